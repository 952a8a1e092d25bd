# SPDX-License-Identifier: MIT
# The examples, built as a user's program is: with the public headers and the shared libraries.

EXAMPLES := $(patsubst %.c,$(BUILD)/%,$(wildcard docs/examples/*.c))

$(BUILD)/docs/examples/%: $(BUILD)/obj/docs/examples/%.o $(BUILD)/lib/libferry.so
	$(call say,LD)
	@mkdir -p $(@D)
	$(Q)$(LINK) -o $@ $< -L$(BUILD)/lib $(EXAMPLE_LDLIBS) -lferry -lm \
		-Wl,-rpath,'$$ORIGIN/../../lib'

$(BUILD)/docs/examples/train: $(BUILD)/lib/libferry-math.so
$(BUILD)/docs/examples/train: private EXAMPLE_LDLIBS := -lferry-math

.PHONY: examples
examples: $(EXAMPLES)
tests: examples
