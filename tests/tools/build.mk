# SPDX-License-Identifier: GPL-2.0-only
# The libraries that the ferry command's tests preload into it, and a node for it to look at.

$(BUILD)/obj/tests/tools/%.o: FERRY_CPPFLAGS += -Itests

$(BUILD)/tests/tools/%.so: $(BUILD)/obj/tests/tools/%.o $(BUILD)/lib/libferry.so
	$(call say,LD)
	@mkdir -p $(@D)
	$(Q)$(LINK) -shared -o $@ $< -ldl

$(BUILD)/tests/tools/node: $(BUILD)/obj/tests/tools/node.o $(BUILD)/lib/libferry.a
	$(call say,LD)
	@mkdir -p $(@D)
	$(Q)$(LINK) -o $@ $^ $(LIB_LDLIBS)

tests: $(addprefix $(BUILD)/tests/tools/,faults.so ailments.so node)
