# SPDX-License-Identifier: GPL-2.0-only
# The stand-in libcuda. standin.h says how a test selects it.

CUDA_STANDIN := $(BUILD)/tests/standins/cuda/libcuda.so.1

$(BUILD)/obj/tests/standins/cuda/%.o: FERRY_CPPFLAGS += $(INTERNAL_CPPFLAGS)

$(BUILD)/tests/standins/cuda/exports.map:
	@mkdir -p $(@D)
	$(Q)echo '{ global: cu[A-Z]*; cuda_standin; local: *; };' >$@

# nodelete: its threads run for as long as the process does.
$(CUDA_STANDIN): $(call objects,$(wildcard tests/standins/cuda/*.c) lib/base/clock.c) \
		$(BUILD)/tests/standins/cuda/exports.map
	$(call say,LD)
	$(Q)$(LINK) -shared -Wl,-Bsymbolic,-z,nodelete,-soname,$(@F) \
		-Wl,--version-script,$(filter %.map,$^) -o $@ $(filter %.o,$^)

ifeq ($(CUDA),1)
tests: $(CUDA_STANDIN)
$(LIB_TESTS): | $(CUDA_STANDIN)
endif
