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

# The executor tests' kernels, in each form that a program can be loaded from.
NVCC ?= $(CUDA_HOME)/bin/nvcc
TEST_KERNELS := $(addprefix $(BUILD)/tests/standins/cuda/kernels.,ptx cubin fatbin)
NVCC_TARGET_ptx := -arch=compute_75
NVCC_TARGET_cubin := -arch=sm_90
NVCC_TARGET_fatbin := -gencode=arch=compute_90,code=sm_90 -gencode=arch=compute_75,code=compute_75

$(BUILD)/tests/standins/cuda/kernels.%: tests/lib/support/exec/kernels.cu
	$(call say,NVCC)
	@mkdir -p $(@D)
	$(Q)$(NVCC) -$* $(NVCC_TARGET_$*) -o $@ $<

ifeq ($(CUDA),1)
$(filter $(BUILD)/tests/lib/exec/%,$(LIB_TESTS)): | $(TEST_KERNELS)
endif
