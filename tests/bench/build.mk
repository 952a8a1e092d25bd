# SPDX-License-Identifier: GPL-2.0-only
# The program behind tests/bench/module. It is built like the library's tests, and with them.

$(BUILD)/obj/tests/bench/module.o: FERRY_CPPFLAGS += $(INTERNAL_CPPFLAGS) -Itests/lib

$(BUILD)/tests/bench/module: $(BUILD)/obj/tests/bench/module.o $(BUILD)/tests/lib/support.a \
		$(BUILD)/lib/libferry.a
	$(call say,LD)
	@mkdir -p $(@D)
	$(Q)$(LINK) -o $@ $^ $(LIB_LDLIBS) -lm

tests: $(BUILD)/tests/bench/module

# What tests/bench/compare preloads into Ferry's peers.
$(BUILD)/tests/bench/loopback.so: $(call objects,tests/bench/loopback.c)
	$(call say,LD)
	@mkdir -p $(@D)
	$(Q)$(LINK) -shared -o $@ $<

tests: $(BUILD)/tests/bench/loopback.so

.PHONY: bench
bench: $(BUILD)/bin/ferry $(BUILD)/tests/bench/loopback.so $(BUILD)/tests/bench/scale
