# SPDX-License-Identifier: MIT
# The Python package, in $(BUILD)/python. setup.py builds the extension with these rules too.

PYTHON ?= python3
PYTHON_INCLUDE = $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))')
PYTHON_PACKAGE := $(BUILD)/python/ferry
PYTHON_FILES := $(wildcard $(addprefix lib/python/ferry/,*.py */*.py *.pyi py.typed))

.PHONY: python
python: $(PYTHON_PACKAGE)/_core.abi3.so $(PYTHON_FILES:lib/python/ferry/%=$(PYTHON_PACKAGE)/%)
tests: python

$(BUILD)/obj/lib/python/%.o: private FERRY_CPPFLAGS += -isystem $(call quote,$(PYTHON_INCLUDE))

$(BUILD)/python.map:
	@mkdir -p $(@D)
	$(Q)echo '{ global: PyInit__core; local: *; };' >$@

# The library is linked in and hidden, so another libferry in the process cannot take its place.
$(PYTHON_PACKAGE)/_core.abi3.so: $(call objects,$(wildcard lib/python/core/*.c)) \
		$(LIB_OBJECTS) $(BUILD)/python.map
	$(call say,LD)
	@mkdir -p $(@D)
	$(Q)$(LINK) -shared -Wl,-z,nodelete,--version-script,$(BUILD)/python.map -o $@ \
		$(filter %.o,$^) $(LIB_LDLIBS)

$(PYTHON_PACKAGE)/%: lib/python/ferry/%
	@mkdir -p $(@D)
	$(Q)cp $< $@
