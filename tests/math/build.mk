# SPDX-License-Identifier: GPL-2.0-only
# The tests of libferry-math that need no GPU. They see only what the two libraries export.

MATH_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/math/*_test.c))
MATH_STANDIN := $(BUILD)/tests/standins/math/libstandin.so
MATH_TEST_OBJECTS := $(call objects,$(wildcard tests/math/*.c tests/standins/math/*.c))

$(MATH_TEST_OBJECTS): private FERRY_CPPFLAGS += $(TEST_CPPFLAGS) $(MATH_CPPFLAGS) -Itests
$(MATH_TEST_OBJECTS): private FERRY_CFLAGS += -Wno-sign-compare
$(MATH_TEST_OBJECTS): $(BUILD)/math-settings

$(BUILD)/tests/math/%_test: $(BUILD)/obj/tests/math/%_test.o $(BUILD)/lib/libferry-math.so
	$(call say,LD)
	@mkdir -p $(@D)
	$(Q)$(call link_with_math,../..) -ldl

$(MATH_STANDIN): $(call objects,tests/standins/math/library.c)
	$(call say,LD)
	@mkdir -p $(@D)
	$(Q)$(LINK) -shared -o $@ $^

tests: $(MATH_TESTS) $(if $(filter 11,$(CUFFT)$(CURAND)),$(MATH_STANDIN))
