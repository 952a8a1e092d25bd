# SPDX-License-Identifier: MIT
# NIXL's back end, which is part of the Python package wherever there is a C++ compiler.

NIXL_PLUGIN := $(BUILD)/python/ferry/libplugin_FERRY.so

ifneq ($(shell command -v $(firstword $(CXX))),)
python: $(NIXL_PLUGIN)
endif

$(BUILD)/obj/lib/nixl/plugin.o: lib/nixl/plugin.cpp $(BUILD)/settings
	$(call say,CXX)
	@mkdir -p $(@D)
	$(Q)$(CXX) $(FERRY_CPPFLAGS) $(CPPFLAGS) -std=c++17 $(filter-out -std=%,$(FERRY_CFLAGS)) $(CFLAGS) \
		-MMD -MP -c $< -o $@

$(BUILD)/nixl.map:
	@mkdir -p $(@D)
	$(Q)echo '{ global: nixl_plugin_init; nixl_plugin_fini; local: *; };' >$@

# As in the extension, the library is linked in and hidden.
$(NIXL_PLUGIN): $(call objects,$(wildcard lib/nixl/*.c)) $(BUILD)/obj/lib/nixl/plugin.o \
		$(LIB_OBJECTS) $(BUILD)/nixl.map
	$(call say,LD)
	@mkdir -p $(@D)
	$(Q)$(LINK) -shared -Wl,-z,nodelete,--version-script,$(BUILD)/nixl.map -o $@ \
		$(filter %.o,$^) $(LIB_LDLIBS) -lstdc++
