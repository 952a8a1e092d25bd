// SPDX-License-Identifier: GPL-2.0-only
/* Connecting while descriptors, threads or memory run out. The linker wraps the calls that fail. */
#include "table.h"

#include <errno.h>
#include <kselftest_harness.h>
#include <sys/resource.h>

#include "support/net/wire.h"
#include "support/node/nodes.h"

#define JOB(rank) (self->table.jobs[rank])
/* A node's own thread polls this many, and a listener's more. */
#define NODES_OWN_FDS 2

/* The call that brings it to 0 fails. */
static atomic_int countdown;
static atomic_uint polls, accepts;

static bool fails(int error)
{
	if (countdown <= 0 || --countdown)
		return false;
	errno = error;
	return true;
}

#define WRAP(type, name, parameters, result) \
	type __real_##name parameters;       \
	type __wrap_##name parameters;       \
	type __wrap_##name parameters        \
	{                                    \
		return result;               \
	}

/* NOLINTBEGIN(bugprone-reserved-identifier) */
WRAP(void *, malloc, (size_t bytes), fails(ENOMEM) ? NULL : __real_malloc(bytes))
WRAP(void *, calloc, (size_t count, size_t bytes),
     fails(ENOMEM) ? NULL : __real_calloc(count, bytes))
WRAP(int, socket, (int family, int type, int protocol),
     fails(EMFILE) ? -1 : __real_socket(family, type, protocol))
WRAP(int, accept4, (int fd, void *from, void *length, int flags),
     ((void)accepts++, fails(EMFILE) ? -1 : __real_accept4(fd, from, length, flags)))
WRAP(int, eventfd, (unsigned int count, int flags),
     fails(EMFILE) ? -1 : __real_eventfd(count, flags))
WRAP(int, memfd_create, (const char *name, unsigned int flags),
     fails(EMFILE) ? -1 : __real_memfd_create(name, flags))
WRAP(int, pthread_create, (pthread_t * thread, void *how, void *run, void *argument),
     fails(EAGAIN) ? EAGAIN : __real_pthread_create(thread, how, run, argument))
WRAP(int, ppoll, (void *fds, unsigned long count, void *timeout, void *mask),
     ((void)(polls += count > NODES_OWN_FDS), __real_ppoll(fds, count, timeout, mask)))
/* NOLINTEND(bugprone-reserved-identifier) */

FIXTURE(shortage)
{
	struct table table;
};

FIXTURE_VARIANT(shortage)
{
	enum ferry_transport demanded, expected;
};

FIXTURE_VARIANT_ADD(shortage, any){ FERRY_TRANSPORT_AUTO, FERRY_TRANSPORT_SHM };
FIXTURE_VARIANT_ADD(shortage, tcp){ FERRY_TRANSPORT_TCP, FERRY_TRANSPORT_TCP };

static enum ferry_code join(struct table *table, uint32_t rank, enum ferry_transport transport)
{
	const struct ferry_node_options *node =
		NODE_OPTIONS(.transport = transport, .tcp_connections = 1);

	return table_join(table, rank, JOB_OPTIONS(.node = node), PATIENCE_NS);
}

FIXTURE_SETUP(shortage)
{
	table_open(&self->table, MAX_RANKS);
	ASSERT_OK(join(&self->table, 0, variant->demanded));
	ASSERT_OK(join(&self->table, 1, variant->demanded));
	ASSERT_TRUE(can_tell(JOB(1), JOB(0)));
}

FIXTURE_TEARDOWN(shortage)
{
	table_close(&self->table);
}

/* Where only one end had the memory for its peer, the other sees that peer go, and reconnects. */
static bool reaches(struct ferry_job *from, struct ferry_job *to)
{
	struct ferry_peer *sender, *receiver;

	return !ferry_job_reconnect(from, ferry_job_rank(to), PATIENCE_NS, &receiver, &last) &&
	       !ferry_job_reconnect(to, ferry_job_rank(from), PATIENCE_NS, &sender, &last) &&
	       signal_peer(receiver, "signal") && await_signal(sender, "signal");
}

TEST_F(shortage, each_call_of_a_handshake_may_fail)
{
	bool struck = true;
	uint32_t rank = 2;

	for (int nth = 1; struck; nth++, rank++) {
		struct ferry_peer *peer = NULL;
		enum ferry_code code;

		ASSERT_LT(rank, MAX_RANKS);
		ASSERT_OK(join(&self->table, rank, variant->demanded));
		countdown = nth;
		code = ferry_job_peer(JOB(rank), 0, PATIENCE_NS, &peer, &last);
		struck = atomic_exchange(&countdown, 0) <= 0;
		EXPECT_TRUE(!code || code == FERRY_RESOURCE_EXHAUSTED)
		TH_LOG("call %d: %s", nth, last.message);
		ASSERT_NE(NULL, peer = peer_of(JOB(rank), 0)) TH_LOG("%s", last.message);
		EXPECT_EQ(variant->expected, ferry_peer_transport(peer));
		EXPECT_TRUE(in_time(reaches(JOB(0), JOB(rank))))
		TH_LOG("call %d: %s", nth, last.message);
		EXPECT_TRUE(can_tell(JOB(0), JOB(1)));
		table_leave(&self->table, rank);
	}
	EXPECT_LT(10, rank);
}

/* Under the lower of the two limits even ppoll() fails. */
TEST_F(shortage, a_listener_without_descriptors_rests_and_recovers)
{
	const struct timespec shortage = { .tv_nsec = 150 * NS_PER_MS };
	struct rlimit usual;

	ASSERT_EQ(0, getrlimit(RLIMIT_NOFILE, &usual));
	for (rlim_t limit = 0; limit <= 3; limit += 3) {
		struct ferry_endpoints at;
		int visitor = socket(AF_INET, SOCK_STREAM, 0);
		uint64_t began = ferry_now();

		ASSERT_OK(ferry_address_resolve(ferry_node_address(ferry_job_node(JOB(0))), false,
						0, &at, &last));
		polls = accepts = 0;
		ASSERT_EQ(0, setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit, usual.rlim_max }));
		EXPECT_EQ(0, connect(visitor, &at.at->any, at.at->length));
		nanosleep(&shortage, NULL);
		ASSERT_EQ(0, setrlimit(RLIMIT_NOFILE, &usual));
		/* Each thread tries once a millisecond, where spinning would make hundreds. */
		EXPECT_GT(10 * (ferry_now() - began) / NS_PER_MS, polls + accepts);
		close(visitor);
	}
	EXPECT_TRUE(can_tell(JOB(0), JOB(1)));
	ASSERT_OK(join(&self->table, 2, variant->demanded));
	EXPECT_TRUE(can_tell(JOB(2), JOB(0)));
}

TEST_HARNESS_MAIN
