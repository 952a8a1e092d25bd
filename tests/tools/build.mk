# SPDX-License-Identifier: GPL-2.0-only
# The library that the ferry command's tests preload into it.

$(BUILD)/tests/tools/faults.so: $(call objects,tests/tools/faults.c) $(BUILD)/lib/libferry.so
	$(call say,LD)
	@mkdir -p $(@D)
	$(Q)$(LINK) -shared -o $@ $< -ldl

tests: $(BUILD)/tests/tools/faults.so
