/* SPDX-License-Identifier: GPL-2.0-only */
/* The fixture `linked`: two nodes of this process, joined in turn by each transport. */
#ifndef TESTS_SUPPORT_NODE_LINKED_H
#define TESTS_SUPPORT_NODE_LINKED_H

#include "support/node/nodes.h"

#include <kselftest_harness.h>

/* One travels inside its message on every transport, and the other on none. */
#define SMALL 24
#define LARGE (200 * KIB + 3)

#define SKIP_WITHOUT(transport)                                                  \
	do {                                                                     \
		if ((transport) == FERRY_TRANSPORT_VERBS && !FERRY_WITH_VERBS)   \
			SKIP(return, "needs verbs-build: built with VERBS=0");   \
		if ((transport) == FERRY_TRANSPORT_VERBS && !machine_has_rdma()) \
			SKIP(return, "needs rdma: there is no RDMA device");     \
	} while (0)

FIXTURE(linked)
{
	struct nodes nodes;
	struct ferry_peer *to_b, *to_a;
};

FIXTURE_VARIANT(linked)
{
	enum ferry_transport transport;
	bool one_process;
};

/* clang-format off */
FIXTURE_VARIANT_ADD(linked, local) { FERRY_TRANSPORT_SHM, true };
FIXTURE_VARIANT_ADD(linked, shm) { FERRY_TRANSPORT_SHM };
FIXTURE_VARIANT_ADD(linked, tcp) { FERRY_TRANSPORT_TCP };
FIXTURE_VARIANT_ADD(linked, verbs) { FERRY_TRANSPORT_VERBS };
/* clang-format on */

FIXTURE_SETUP(linked)
{
	SKIP_WITHOUT(variant->transport);
	ASSERT_OK(nodes_open(&self->nodes, NODE_OPTIONS(.transport = variant->transport)));
	if (!variant->one_process)
		nodes_act_apart(&self->nodes);
	self->to_b = self->nodes.to_b;
	self->to_a = self->nodes.to_a;
}

FIXTURE_TEARDOWN(linked)
{
	nodes_close(&self->nodes);
}

#define SYNC() ASSERT_TRUE(nodes_sync(&self->nodes)) TH_LOG("%s", last.message)

#define for_both_sizes(bytes) for (size_t bytes = SMALL; (bytes) <= LARGE; (bytes) += LARGE - SMALL)

#endif
