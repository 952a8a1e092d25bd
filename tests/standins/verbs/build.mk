# SPDX-License-Identifier: GPL-2.0-only
# The stand-in for libibverbs, which the tests in tests/lib/verbs open in its place.

ifeq ($(VERBS),1)
$(BUILD)/obj/tests/standins/verbs/%.o: FERRY_CPPFLAGS += -Ilib

$(BUILD)/tests/standins/verbs/libibverbs.so.1: $(call objects,$(wildcard tests/standins/verbs/*.c))
	$(call say,LD)
	@mkdir -p $(@D)
	$(Q)$(LINK) -shared -Wl,-Bsymbolic -Wl,-soname,$(@F) -o $@ $^

tests: $(BUILD)/tests/standins/verbs/libibverbs.so.1
endif
