# SPDX-License-Identifier: GPL-2.0-only
# A program for each X_test.c, linked statically so that it can reach the library's inside.

# Asked for only when a test is compiled, because the first call downloads it.
find_harness = $(or $(shell KSELFTEST_DIR=$(call quote,$(KSELFTEST_DIR)) tests/kselftest-dir), \
	$(error the tests need the kselftest harness))
HARNESS_DIR = $(eval HARNESS_DIR := $$(find_harness))$(HARNESS_DIR)
TEST_CPPFLAGS = $(INTERNAL_CPPFLAGS) -Itests/lib -isystem $(HARNESS_DIR)

LIB_TESTS := $(patsubst %.c,$(BUILD)/%,$(shell find tests/lib -name '*_test.c' $(LEFT_OUT)))
TEST_SUPPORT := $(BUILD)/tests/lib/support.a

$(BUILD)/obj/tests/lib/%.o: FERRY_CPPFLAGS += $(TEST_CPPFLAGS)
$(BUILD)/obj/tests/lib/%.o: FERRY_CFLAGS += -Wno-sign-compare

$(TEST_SUPPORT): $(call objects,$(shell find tests/lib/support -name '*.c' $(LEFT_OUT)))
	$(call say,AR)
	@mkdir -p $(@D)
	$(Q)rm -f $@ && $(AR) qcs $@ $^

$(BUILD)/tests/lib/%_test: $(BUILD)/obj/tests/lib/%_test.o $(TEST_SUPPORT) $(BUILD)/lib/libferry.a
	$(call say,LD)
	@mkdir -p $(@D)
	$(Q)$(LINK) -o $@ $(filter %.o,$^) $(filter %.a,$^) $(LIB_LDLIBS) -lm

# This one counts the library's allocations.
$(BUILD)/tests/lib/rendezvous/steady_test: private FERRY_LDFLAGS += \
	-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=mmap

# And these fail them.
$(BUILD)/tests/lib/%/scarcity_test: private FERRY_LDFLAGS += \
	-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=posix_memalign,--wrap=mmap \
	-Wl,--wrap=pthread_create

tests: all $(LIB_TESTS)
