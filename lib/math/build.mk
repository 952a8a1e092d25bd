# SPDX-License-Identifier: MIT
# libferry-math. The files here check arguments, and are always built. Each directory below calls one
# of NVIDIA's libraries, and is built only with that library's headers.

CUDNN_HOME ?= $(CUDA_HOME)
MATH_INCLUDE_DIRS := $(wildcard $(CUDNN_HOME)/include $(CUDA_HOME)/extras/CUPTI/include)
MATH_SEARCHED := $(MATH_INCLUDE_DIRS) $(CUDA_HOME)/include /usr/include /usr/include/*-linux-gnu

# Sets $(1) to 1 if the header $(2) is there, unless the caller has set it.
define math_probe
ifeq ($$(CUDA),0)
override $(1) := 0
else ifeq ($$(origin $(1)),undefined)
$(1) := $$(if $$(wildcard $$(addsuffix /$(2),$$(MATH_SEARCHED))),1,0)
endif
MATH_CPPFLAGS += -DFERRY_WITH_$(1)=$$($(1))
MATH_BUILT += $$(if $$(filter 1,$$($(1))),$(3))
MATH_LEFT_OUT += $$(if $$(filter 1,$$($(1))),,$(3) ($(2)))
endef
MATH_CPPFLAGS := $(addprefix -isystem ,$(MATH_INCLUDE_DIRS))
MATH_BUILT :=
MATH_LEFT_OUT :=
$(eval $(call math_probe,CUBLAS,cublas_v2.h,cublas))
$(eval $(call math_probe,CUDNN,cudnn_graph.h,cudnn))
$(eval $(call math_probe,CUFFT,cufftXt.h,cufft))
$(eval $(call math_probe,CURAND,curand.h,curand))
$(eval $(call math_probe,CUPTI,cupti.h,cupti))

MATH_OBJECTS := $(call objects,$(sort $(wildcard lib/math/*.c $(MATH_BUILT:%=lib/math/%/*.c))))
MATH_HEADERS := $(sort $(wildcard lib/include/ferry/math/*.h))

all: $(BUILD)/lib/libferry-math.so

$(MATH_OBJECTS): private FERRY_CPPFLAGS += $(MATH_CPPFLAGS)
$(MATH_OBJECTS): $(BUILD)/math-settings

$(BUILD)/math-settings: FORCE
	@mkdir -p $(@D)
	$(if $(strip $(MATH_LEFT_OUT)),@echo 'Building libferry-math without $(strip $(MATH_LEFT_OUT)).')
	@echo '$(MATH_CPPFLAGS)' | cmp -s - $@ || echo '$(MATH_CPPFLAGS)' >$@

$(BUILD)/libferry-math.map: $(wildcard lib/abi/libferry-math.symbols) $(MATH_HEADERS) \
		lib/include/ferry/version.h lib/exports.awk
	$(call say,GEN)
	@mkdir -p $(@D)
	$(Q)$(call version_script,FERRY_MATH,$(filter %.symbols,$^) $(MATH_HEADERS))

# Links it as the file $(1). nodelete: streams and CUPTI keep pointers to its functions.
link_math = $(LINK) -shared $(if $(SANITIZE),,-Wl,-z,defs) -Wl,-z,nodelete \
	-Wl,-soname,libferry-math.so.$(SOVERSION) -Wl,--version-script,$(BUILD)/libferry-math.map \
	-o $(1) $(MATH_OBJECTS) -L$(BUILD)/lib -lferry

$(BUILD)/lib/libferry-math.so.$(SOVERSION): $(MATH_OBJECTS) $(BUILD)/libferry-math.map \
		$(BUILD)/lib/libferry.so
	$(call say,LD)
	$(Q)$(call link_math,$@) -Wl,-rpath,'$$ORIGIN'

# Links a program that uses both libraries, and finds them from $(1), its way up to $(BUILD).
link_with_math = $(LINK) -o $@ $(filter %.o,$^) -L$(BUILD)/lib -lferry-math -lferry \
	-Wl,-rpath,'$$ORIGIN/$(1)/lib' -lm
