# SPDX-License-Identifier: GPL-2.0-only
# The tests of jobs. Those that need PMIx's or MPI's headers are built where those are installed.

CLUSTER := $(BUILD)/tests/cluster
CLUSTER_PROGRAMS := $(addprefix $(CLUSTER)/,barrier_test list_test pmix_abi_test shortage_test \
	store_test succession_test footprint member)
headers_of = $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --silence-errors --cflags-only-I $(1)))

$(BUILD)/obj/tests/cluster/%.o: FERRY_CPPFLAGS += $(TEST_CPPFLAGS)
$(BUILD)/obj/tests/cluster/%.o: FERRY_CFLAGS += -Wno-sign-compare
$(BUILD)/obj/tests/cluster/pmix_abi_test.o: private FERRY_CPPFLAGS += $(call headers_of,pmix)
$(BUILD)/obj/tests/cluster/member.o: private FERRY_CPPFLAGS += $(call headers_of,ompi-c)

$(CLUSTER_PROGRAMS): $(CLUSTER)/%: $(BUILD)/obj/tests/cluster/%.o \
		$(BUILD)/obj/tests/cluster/table.o $(BUILD)/tests/lib/support.a $(BUILD)/lib/libferry.a
	$(call say,LD)
	@mkdir -p $(@D)
	$(Q)$(LINK) -o $@ $(filter %.o,$^) $(filter %.a,$^) $(LIB_LDLIBS) $(MPI_LDLIBS) -lm

$(CLUSTER)/member: private MPI_LDLIBS = $(shell $(PKG_CONFIG) --silence-errors --libs ompi-c)
$(CLUSTER)/shortage_test: private FERRY_LDFLAGS += $(foreach name,malloc calloc socket accept4 \
	eventfd memfd_create pthread_create ppoll,-Xlinker --wrap=$(name))

.PHONY: cluster-tests
cluster-tests: $(CLUSTER_PROGRAMS) $(BUILD)/docs/examples/all_to_all
tests: cluster-tests
