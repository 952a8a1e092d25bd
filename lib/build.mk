# SPDX-License-Identifier: MIT
# libferry. A directory named cuda or verbs is built only with those headers.

LEFT_OUT := $(if $(filter 0,$(CUDA)),-not -path '*/cuda/*') \
	$(if $(filter 0,$(VERBS)),-not -path '*/verbs/*')
LIB_SOURCES := $(sort $(filter-out lib/math/% lib/nixl/% lib/python/%,$(shell find lib -name '*.c' $(LEFT_OUT))))
# A small message passes through all of these, so GCC optimises them as one. The result is an
# ordinary object, which asks nothing of whoever links the static library.
LTO_LINK := -r -flto -flto-partition=one -flinker-output=nolto-rel
ifeq ($(origin LTO)$(SANITIZE),undefined)
LTO := $(shell $(CC) $(LTO_LINK) -E -x c /dev/null >/dev/null 2>&1 && echo 1)
endif
JOINED_SOURCES := $(if $(filter 1,$(LTO)),$(filter lib/op/% lib/peer/% lib/match/% \
	lib/base/hash.c lib/base/tensor.c lib/memory/recent.c lib/engine/progress.c lib/buffer/data.c lib/session/outbox.c \
	lib/session/session.c lib/node/polling.c lib/transport/shm/link.c lib/transport/shm/ring.c,$(LIB_SOURCES)))
LIB_OBJECTS := $(call objects,$(filter-out $(JOINED_SOURCES),$(LIB_SOURCES))) \
	$(if $(JOINED_SOURCES),$(BUILD)/obj/joined.o)
LIB_LDLIBS := -lssl -lcrypto -ldl

$(BUILD)/obj/lib/%.o: FERRY_CPPFLAGS += $(INTERNAL_CPPFLAGS)
# Symbols are bound at load anyway, and a small message makes several calls into libc.
$(BUILD)/obj/lib/%.o: FERRY_CFLAGS += -fno-plt

$(call objects,$(JOINED_SOURCES)): FERRY_CFLAGS += -flto
$(BUILD)/obj/joined.o: $(call objects,$(JOINED_SOURCES))
	$(call say,LTO)
	$(Q)$(CC) $(FERRY_CFLAGS) $(CFLAGS) $(LTO_LINK) -o $@ $^

all: $(BUILD)/lib/libferry.so $(BUILD)/lib/libferry.a

# The version script exports what the public headers mark FERRY_API, and nothing else.
PUBLIC_HEADERS := $(sort $(wildcard lib/include/ferry/*.h))
version_script = awk -v family=$(1) -v release=$(basename $(VERSION)) -f lib/exports.awk \
	$(2) >$@
$(BUILD)/libferry.map: $(wildcard lib/abi/libferry.symbols) $(PUBLIC_HEADERS) lib/exports.awk
	$(call say,GEN)
	@mkdir -p $(@D)
	$(Q)$(call version_script,FERRY,$(filter %.symbols %.h,$^))

# nodelete: the library's threads outlive a dlclose().
$(BUILD)/lib/libferry.so.$(SOVERSION): $(LIB_OBJECTS) $(BUILD)/libferry.map
	$(call say,LD)
	@mkdir -p $(@D)
	$(Q)$(LINK) -shared $(if $(SANITIZE),,-Wl,-z,defs) -Wl,-z,nodelete -Wl,-soname,$(@F) \
		-Wl,--version-script,$(BUILD)/libferry.map -o $@ $(filter %.o,$^) $(LIB_LDLIBS)

$(BUILD)/lib/%.so: $(BUILD)/lib/%.so.$(SOVERSION)
	$(Q)ln -sf $(<F) $@

$(BUILD)/lib/libferry.a: $(LIB_OBJECTS)
	$(call say,AR)
	@mkdir -p $(@D)
	$(Q)rm -f $@ && $(AR) qcs $@ $(filter %.o,$^)
