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

$(BUILD)/obj/tests/bench/scale.o: FERRY_CPPFLAGS += $(INTERNAL_CPPFLAGS)
$(BUILD)/tests/bench/scale: $(BUILD)/obj/tests/bench/scale.o $(BUILD)/lib/libferry.a
	$(call say,LD)
	@mkdir -p $(@D)
	$(Q)$(LINK) -o $@ $^ $(LIB_LDLIBS)

# These see only the public headers, and LD_LIBRARY_PATH gives them another build's library.
CLIENT_BENCHMARKS := $(addprefix $(BUILD)/tests/bench/,instructions growth plan)
$(BUILD)/obj/tests/bench/instructions.o: FERRY_CPPFLAGS += -Itools/ferry
$(BUILD)/tests/bench/instructions: $(call objects,tests/bench/instructions.c)
$(BUILD)/tests/bench/growth: $(call objects,$(wildcard tests/bench/growth/*.c))
$(BUILD)/tests/bench/plan: $(call objects,tests/bench/plan.c)
$(CLIENT_BENCHMARKS): $(BUILD)/lib/libferry.so
	$(call say,LD)
	@mkdir -p $(@D)
	$(Q)$(LINK) -o $@ $(filter %.o,$^) -L$(BUILD)/lib -lferry -Wl,-rpath,'$$ORIGIN/../../lib'

tests: $(BUILD)/tests/bench/scale $(CLIENT_BENCHMARKS)

.PHONY: bench
bench: $(BUILD)/bin/ferry $(BUILD)/tests/bench/loopback.so $(BUILD)/tests/bench/scale \
	$(CLIENT_BENCHMARKS) python
