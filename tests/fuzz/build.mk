# SPDX-License-Identifier: GPL-2.0-only
# `make fuzzers` needs clang. Only the code that a peer's messages reach is instrumented; the rest
# comes from the ordinary library.

FUZZ_CC ?= clang
FUZZ_FLAGS := -O1 -g -DFERRY_DEBUG -fsanitize=address,undefined -fno-sanitize-recover=all
FUZZ_CORE := engine buffer session transfer op peer match publish shard node
FUZZ_TARGETS := $(wildcard tests/fuzz/*.c)
FUZZ_PARTS := $(wildcard tests/fuzz/protocol/*.c)
FUZZERS := $(FUZZ_TARGETS:%.c=$(BUILD)/%)
fuzz_objects = $(patsubst %.c,$(BUILD)/obj/fuzz/%.o,$(1))

$(BUILD)/obj/fuzz/%.o: %.c $(BUILD)/settings
	$(call say,FUZZ)
	@mkdir -p $(@D)
	$(Q)$(FUZZ_CC) $(FERRY_CPPFLAGS) $(INTERNAL_CPPFLAGS) -Itests -std=gnu11 $(FUZZ_FLAGS) \
		$(if $(filter $(SIM_SOURCES),$<),,-fsanitize=fuzzer-no-link) -MMD -MP -c $< -o $@

$(BUILD)/tests/fuzz/wire: $(call fuzz_objects,lib/session/wire.c lib/base/tensor.c)
$(BUILD)/tests/fuzz/ring: $(call fuzz_objects,lib/transport/shm/ring.c)
$(BUILD)/tests/fuzz/layout: $(call fuzz_objects,$(wildcard lib/buffer/*.c) \
	lib/transfer/layout_wire.c lib/base/runs.c)
$(BUILD)/tests/fuzz/layout: FUZZ_LDFLAGS := -Wl,--wrap=ferry_session_send
$(BUILD)/tests/fuzz/bundle: $(call fuzz_objects,$(wildcard lib/buffer/*.c) lib/base/runs.c \
	lib/base/tensor.c)
$(BUILD)/tests/fuzz/shards: $(call fuzz_objects,$(wildcard lib/shard/*.c lib/buffer/*.c) \
	lib/publish/slice.c lib/copy/checksum.c lib/base/tensor.c)
$(BUILD)/tests/fuzz/protocol: $(call fuzz_objects,$(SIM_SOURCES) $(FUZZ_PARTS) lib/base/tensor.c \
	$(wildcard $(FUZZ_CORE:%=lib/%/*.c)))
$(BUILD)/tests/fuzz/protocol: FUZZ_LDFLAGS := $(SIM_LDFLAGS) -Wl,--wrap=pthread_detach
$(FUZZERS): $(BUILD)/%: $(BUILD)/obj/fuzz/%.o $(call fuzz_objects,lib/base/debug.c) $(UNJOINED_LIBRARY)
	$(call say,LD)
	@mkdir -p $(@D)
	$(Q)$(FUZZ_CC) $(FUZZ_FLAGS) -fsanitize=fuzzer $(FUZZ_LDFLAGS) -o $@ $(filter %.o,$^) \
		$(filter %.a,$^) $(LIB_LDLIBS)

.PHONY: fuzzers
fuzzers: $(FUZZERS)

# The ordinary compiler and the linter see the targets too.
$(BUILD)/obj/tests/fuzz/%.o: FERRY_CPPFLAGS += $(INTERNAL_CPPFLAGS) -Itests
tests: $(call objects,$(FUZZ_TARGETS) $(FUZZ_PARTS))
