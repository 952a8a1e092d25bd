/* SPDX-License-Identifier: GPL-2.0-only */
/* A fixture of two ends that a TCP link joins, with and without TLS. One thread drives both. */
#ifndef TESTS_SUPPORT_NET_PAIR_H
#define TESTS_SUPPORT_NET_PAIR_H

#include "support/net/end.h"
#include "transport/tcp/tcp.h"

#include <kselftest_harness.h>

FIXTURE(pair)
{
	struct end sender, receiver;
	struct ferry_link *out, *in;
	const struct ferry_link_ops *ops;
};

FIXTURE_VARIANT(pair)
{
	uint32_t flags;
};

FIXTURE_VARIANT_ADD(pair, plain){ 0 };
FIXTURE_VARIANT_ADD(pair, tls){ FERRY_NODE_TLS };

FIXTURE_SETUP(pair)
{
	struct end_options options = { .secret = END_SECRET, .flags = variant->flags, .lanes = 3 };

	ASSERT_EQ(FERRY_OK, end_open_with(&self->sender, &options));
	options.listen = END_LOOPBACK;
	ASSERT_EQ(FERRY_OK, end_open_with(&self->receiver, &options));
	ASSERT_DIALS(&self->sender, end_address(&self->receiver));
	ASSERT_TRUE(end_start(&self->sender));
	ASSERT_TRUE(end_start(&self->receiver));
	self->out = self->sender.link;
	self->in = self->receiver.link;
	self->ops = self->in->ops;
}

FIXTURE_TEARDOWN(pair)
{
	end_close(&self->sender);
	end_close(&self->receiver);
}

static inline void drive_pair(FIXTURE_DATA(pair) * self)
{
	if (self->sender.link)
		end_drive(&self->sender, 0);
	if (self->receiver.link)
		end_drive(&self->receiver, 100 * NS_PER_US);
}

#define comes_true(condition) holds_after(drive_pair(self), condition)

#endif
