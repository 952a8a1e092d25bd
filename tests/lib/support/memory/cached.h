/* SPDX-License-Identifier: GPL-2.0-only */
/* The fixture `cached`: the module, and a partner over each transport that it makes zero-copy. */
#ifndef TESTS_SUPPORT_MEMORY_CACHED_H
#define TESTS_SUPPORT_MEMORY_CACHED_H

#include "support/memory/partner.h"

#include <kselftest_harness.h>

/* The least that is pinned for a peer on the same machine. */
#define BYTES (64 * KIB)

__attribute__((constructor)) static void prepare(void)
{
	preload_verbs();
}

FIXTURE(cached)
{
	struct remote partner;
};

FIXTURE_VARIANT(cached)
{
	enum ferry_transport transport;
	enum ferry_path path;
	unsigned int registrations; /* for each entry */
	unsigned int imports;
};

/* clang-format off */
FIXTURE_VARIANT_ADD(cached, shm) { FERRY_TRANSPORT_SHM, FERRY_PATH_SHM_SHARE, .imports = 1 };
FIXTURE_VARIANT_ADD(cached, verbs) { FERRY_TRANSPORT_VERBS, FERRY_PATH_VERBS, .registrations = 1 };
/* clang-format on */

FIXTURE_SETUP(cached)
{
	NEEDS_MODULE();
	NEEDS_TRANSPORT(variant->transport);
	ASSERT_OK(partner_start(&self->partner, variant->transport));
	counters_mark();
}

FIXTURE_TEARDOWN(cached)
{
	remote_end(&self->partner);
}

/* The partner gets the pattern without a copy. */
#define EXPECT_GIVEN(data, bytes, seed)                                        \
	EXPECT_EQ(variant->path, give(&self->partner, data, bytes, seed).path) \
	TH_LOG("%s", last.message)

#endif
