# SPDX-License-Identifier: GPL-2.0-only
# The libraries that the loader's tests link into directories of their own.

FAKE_DIR := $(BUILD)/tests/standins/library
FAKE_good := -Wl,-soname,libfake.so.3
FAKE_previous := -Wl,-soname,libfake.so.2 -DVERSION=200
FAKE_ancient := -Wl,-soname,libfake.so.1
FAKE_outdated := $(FAKE_good) -DVERSION=7
FAKE_stub := $(FAKE_good) -DRESULT=34
FAKE_other := -Wl,-soname,libother.so.1 -Dfake_version=other_version
FAKE_unresolved := $(FAKE_good) -DNEEDS=other_version
FAKE_dependent := $(FAKE_unresolved) $(FAKE_DIR)/other.so
FAKE_KINDS := good previous ancient outdated stub other unresolved dependent

$(FAKE_DIR)/%.so: tests/standins/library/fake.c
	$(call say,CC)
	@mkdir -p $(@D)
	$(Q)$(CC) -shared -fPIC -o $@ $< $(FAKE_$*)

$(FAKE_DIR)/dependent.so: $(FAKE_DIR)/other.so
$(BUILD)/tests/lib/dso/loader_test: | $(FAKE_KINDS:%=$(FAKE_DIR)/%.so)
