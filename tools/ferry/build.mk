# SPDX-License-Identifier: MIT
# The ferry command. It sees the public headers only, and finds libferry beside itself.

TOOL_SOURCES := $(sort $(wildcard tools/ferry/*.c))
YAJL_LDLIBS ?= -lyajl
TOOL_LDLIBS = $(YAJL_LDLIBS) -ldl -lm

all: $(BUILD)/bin/ferry

$(BUILD)/bin/ferry: $(call objects,$(TOOL_SOURCES)) $(BUILD)/lib/libferry.so
	$(call say,LD)
	@mkdir -p $(@D)
	$(Q)$(LINK) -o $@ $(filter %.o,$^) -L$(BUILD)/lib -lferry -Wl,-rpath,'$$ORIGIN/../lib' \
		$(TOOL_LDLIBS)

# These benchmarks time the bare driver beside Ferry.
ifeq ($(CUDA),1)
$(BUILD)/obj/tools/ferry/bench_exec%o: FERRY_CPPFLAGS += -isystem $(CUDA_HOME)/include
endif

ifeq ($(VERBS),1)
$(BUILD)/obj/tools/ferry/soft_roce.o: FERRY_CPPFLAGS += \
	$(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags-only-I libnl-3.0))
endif

# The command writes a page for itself and for each subcommand, from the tables behind --help.
.PHONY: man
all: man
man: $(BUILD)/share/man/man1/ferry.1

$(BUILD)/share/man/man1/ferry.1: $(BUILD)/bin/ferry
	$(call say,GEN)
	@mkdir -p $(@D)
	$(Q)rm -f $(@D)/ferry*.1 && $< --write-manual $(@D)
