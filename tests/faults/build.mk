# SPDX-License-Identifier: GPL-2.0-only
# The fault tests, and the benchmark of scale. The simulator's objects come before the library,
# whose clock and connector they replace; --wrap gives them its threads and sleeps too.

SIM_SOURCES := $(wildcard tests/standins/link/*.c)
SIM_WRAPPED := ferry_thread_start ferry_loop_kick \
	ferry_loop_collect ferry_loop_sleep ferry_memlock_limit pthread_join pthread_mutex_unlock \
	pthread_cond_wait pthread_cond_clockwait pthread_cond_signal pthread_cond_broadcast
SIM_LDFLAGS := $(SIM_WRAPPED:%=-Wl,--wrap=%)
FAULT_PROGRAMS := $(addprefix $(BUILD)/tests/faults/,simulate side)
FAULT_SOURCES := $(filter-out %/simulate.c %/side.c,$(wildcard tests/faults/*.c))

$(BUILD)/obj/tests/faults/%.o: FERRY_CPPFLAGS += $(INTERNAL_CPPFLAGS) -Itests
$(call objects,$(SIM_SOURCES)): FERRY_CPPFLAGS += $(INTERNAL_CPPFLAGS) -Itests

$(BUILD)/tests/faults/simulate: $(call objects,$(SIM_SOURCES))
$(BUILD)/tests/faults/simulate: FAULT_LDFLAGS := $(SIM_LDFLAGS)
$(FAULT_PROGRAMS): $(BUILD)/%: $(BUILD)/obj/%.o $(call objects,$(FAULT_SOURCES)) $(BUILD)/lib/libferry.a
	$(call say,LD)
	@mkdir -p $(@D)
	$(Q)$(LINK) $(FAULT_LDFLAGS) -o $@ $(filter %.o,$^) $(filter %.a,$^) $(LIB_LDLIBS)

$(BUILD)/obj/tests/bench/scale.o: FERRY_CPPFLAGS += $(INTERNAL_CPPFLAGS)
$(BUILD)/tests/bench/scale: $(BUILD)/obj/tests/bench/scale.o $(BUILD)/lib/libferry.a
	$(call say,LD)
	@mkdir -p $(@D)
	$(Q)$(LINK) -o $@ $^ $(LIB_LDLIBS)

tests: $(FAULT_PROGRAMS) $(BUILD)/tests/bench/scale
