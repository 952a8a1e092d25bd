# SPDX-License-Identifier: MIT
# The examples, built as a user's program is: with the public headers and the shared library.

EXAMPLES := executor loader transfer

$(BUILD)/docs/examples/%: $(BUILD)/obj/docs/examples/%.o $(BUILD)/lib/libferry.so
	$(call say,LD)
	@mkdir -p $(@D)
	$(Q)$(LINK) -o $@ $< -L$(BUILD)/lib -lferry -Wl,-rpath,'$$ORIGIN/../../lib'

tests: $(EXAMPLES:%=$(BUILD)/docs/examples/%)
