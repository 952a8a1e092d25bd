# SPDX-License-Identifier: GPL-2.0-only
# The module's tests. They link nothing of the library. ./Makefile builds them alone.

KMOD_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/kmod/*_test.c))
KMOD_PROGRAMS := $(KMOD_TESTS)
ifneq ($(filter x86_64-%,$(shell $(CC) -dumpmachine)),)
KMOD_PROGRAMS += $(BUILD)/tests/kmod/caller32
endif

$(BUILD)/obj/tests/kmod/%.o: FERRY_CPPFLAGS += -Iinclude -isystem $(HARNESS_DIR)
$(BUILD)/obj/tests/kmod/%.o: FERRY_CFLAGS += -Wno-sign-compare

$(KMOD_TESTS): $(BUILD)/%: $(BUILD)/obj/%.o $(call objects,tests/kmod/device.c tests/kmod/system.c)
	$(call say,LD)
	@mkdir -p $(@D)
	$(Q)$(LINK) -o $@ $^

# The kernel's headers serve both word sizes, but only the 64-bit compiler looks for them there.
$(BUILD)/tests/kmod/caller32: tests/kmod/caller32.c tests/kmod/layout.h include/uapi/ferry.h
	$(call say,CC)
	@mkdir -p $(@D)
	$(Q)$(CC) -m32 -O1 -Wall -ffreestanding -fno-pie -fno-stack-protector -nostdlib -static \
		-Iinclude -isystem /usr/include/x86_64-linux-gnu -Wl,-z,noexecstack -o $@ $<

.PHONY: kmod-tests
kmod-tests: $(KMOD_PROGRAMS)

# Under a sanitizer they would test its runtime's mappings, and nothing of the library.
ifeq ($(SANITIZE),)
tests: kmod-tests
endif
