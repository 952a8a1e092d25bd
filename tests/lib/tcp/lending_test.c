// SPDX-License-Identifier: GPL-2.0-only
/* Sends whose pages are lent to TCP: what a cancel may not deliver, and where lending is refused. */
#include "support/node/linked.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "rendezvous/peer.h"
#include "transport/tcp/tcp.h"

/* Too large for the trunk, and small enough to lie in the lanes' sockets all at once. */
#define BYTES (260 * KIB)
#define LARGE_BYTES (9 * MIB + 5)
#define LANES 2

FIXTURE(lending)
{
	struct nodes nodes;
	struct ferry_tcp *out, *in;
	char *from, *to;
	struct ferry_op *send, *recv;
};

FIXTURE_VARIANT(lending)
{
	uint32_t flags;
};

FIXTURE_VARIANT_ADD(lending, plain){ 0 };
FIXTURE_VARIANT_ADD(lending, tls){ FERRY_NODE_TLS };
FIXTURE_VARIANT_ADD(lending, forced_copies){ FERRY_NODE_FORCE_COPY };

FIXTURE_SETUP(lending)
{
	ASSERT_OK(nodes_open(&self->nodes,
			     NODE_OPTIONS(.transport = FERRY_TRANSPORT_TCP, .flags = variant->flags,
					  .secret = "correct horse battery staple",
					  .tcp_connections = LANES)));
	self->out = ferry_tcp_of(self->nodes.to_b->link);
	self->in = ferry_tcp_of(self->nodes.to_a->link);
}

FIXTURE_TEARDOWN(lending)
{
	nodes_close(&self->nodes);
}

/* Some kernels and sandboxes copy in vmsplice(), or lack it. */
static bool kernel_lends(void)
{
	char byte = 1;
	int fds[2];
	bool lent = false;

	if (pipe(fds))
		return false;
	if (vmsplice(fds[1], &(struct iovec){ &byte, 1 }, 1, 0) == 1) {
		byte = 2;
		lent = read(fds[0], &byte, 1) == 1 && byte == 2;
	}
	close(fds[0]);
	close(fds[1]);
	return lent;
}

static bool lies_in_sockets(FIXTURE_DATA(lending) * self)
{
	bool begun = false, ended;

	for (unsigned int i = 0; i < LANES; i++) {
		int unread = 0;

		begun |= !ioctl(self->in->lanes[i].stream.channel.fd, FIONREAD, &unread) && unread;
	}
	pthread_mutex_lock(&self->out->lock);
	ended = ferry_list_empty(&self->out->writes);
	for (unsigned int i = 0; i < LANES; i++)
		ended &= !self->out->lanes[i].stream.out.left;
	pthread_mutex_unlock(&self->out->lock);
	return begun && ended;
}

static void post(FIXTURE_DATA(lending) * self, size_t bytes)
{
	self->from = pattern_new(bytes, 1);
	self->to = pattern_new(bytes, 0);
	self->recv = post_recv(self->nodes.to_a, "x", VECTOR(self->to, bytes), NULL);
	self->send = post_send(self->nodes.to_b, "x", VECTOR(self->from, bytes), NULL);
}

/* Sends every byte to a receiver that handles messages, but reads nothing from its lanes. */
static bool send_unread(FIXTURE_DATA(lending) * self)
{
	int room = 2 * BYTES;

	for (unsigned int i = 0; i < LANES; i++)
		setsockopt(self->out->lanes[i].stream.channel.fd, SOL_SOCKET, SO_SNDBUF, &room,
			   sizeof(room));
	if (self->out->lend_bytes <= LARGE_BYTES)
		self->out->lend_bytes = BYTES;
	self->in->lanes_served = true;
	post(self, BYTES);
	/* Once for the sender to announce what it will, and once for the receiver to hear that. */
	return in_time(lies_in_sockets(self)) && nodes_sync(&self->nodes) &&
	       nodes_sync(&self->nodes);
}

/* Under the receiver's node lock, so that it hears no message until the bytes are in. */
static bool read_lanes(FIXTURE_DATA(lending) * self)
{
	const struct ferry_window *window = self->in->windows[0];

	self->in->lanes_served = false;
	ferry_tcp_lanes_start(self->in);
	return window && in_time(window->arrived == BYTES);
}

static bool moves(FIXTURE_DATA(lending) * self, size_t bytes)
{
	post(self, bytes);
	return !outcome(self->send) && !outcome(self->recv) && pattern_holds(self->to, bytes, 1);
}

TEST_F(lending, a_source_that_changes_right_after_a_cancel_is_not_delivered)
{
	bool lent = !variant->flags && kernel_lends();

	ASSERT_TRUE(send_unread(self));
	ferry_node_lock(self->nodes.b);
	ferry_op_cancel(self->send);
	EXPECT_OUTCOME(FERRY_CANCELLED, self->send);
	pattern_fill(self->from, BYTES, 2);
	EXPECT_TRUE(read_lanes(self));
	EXPECT_EQ(!lent, pattern_holds(self->to, BYTES, 1));
	/* The receiver looks at its window before it hears of the cancel. */
	ferry_route_advance(&self->nodes.to_a->route);
	ferry_node_unlock(self->nodes.b);
	EXPECT_OUTCOME(variant->flags ? FERRY_OK : FERRY_CANCELLED, self->recv);
	EXPECT_TRUE(moves(self, LARGE_BYTES));
}

TEST_F(lending, a_send_that_was_read_late_succeeds)
{
	ASSERT_TRUE(send_unread(self));
	ferry_node_lock(self->nodes.b);
	EXPECT_TRUE(read_lanes(self));
	ferry_node_unlock(self->nodes.b);
	EXPECT_DONE(self->send);
	EXPECT_DONE(self->recv);
	EXPECT_TRUE(pattern_holds(self->to, BYTES, 1));
}

TEST_F(lending, losing_the_peer_ends_the_sends_that_await_receipts)
{
	struct ferry_op *first;

	ASSERT_TRUE(send_unread(self));
	first = self->send;
	post(self, BYTES);
	ASSERT_TRUE(nodes_sync(&self->nodes));
	/* The node closes the socket as soon as it notices. */
	ferry_node_lock(self->nodes.a);
	shutdown(self->out->trunk.stream.channel.fd, SHUT_RDWR);
	ferry_node_unlock(self->nodes.a);
	EXPECT_OUTCOME(FERRY_UNAVAILABLE, first);
	EXPECT_OUTCOME(FERRY_UNAVAILABLE, self->send);
}

TEST_F(lending, many_cross_in_both_directions)
{
	struct ferry_peer *peers[] = { self->nodes.to_a, self->nodes.to_b };
	const size_t bytes = 4 * MIB + 1;
	struct ferry_op *sends[6], *receives[6];
	char *from = pattern_new(bytes, 1), *to[6];

	for (size_t i = 0; i < ARRAY_SIZE(to); i++) {
		to[i] = pattern_new(bytes, 0);
		receives[i] = post_recv(peers[i % 2], "x", VECTOR(to[i], bytes), NULL);
	}
	for (size_t i = 0; i < ARRAY_SIZE(to); i++)
		sends[i] = post_send(peers[!(i % 2)], "x", VECTOR(from, bytes), NULL);
	for (size_t i = 0; i < ARRAY_SIZE(to); i++) {
		EXPECT_DONE(sends[i]);
		EXPECT_DONE(receives[i]);
		EXPECT_EQ(0, memcmp(to[i], from, bytes));
	}
}

TEST_F(lending, a_receipt_that_was_not_asked_for_breaks_the_link)
{
	struct ferry_tcp_head head = { htole32(FERRY_TCP_RECEIPT) };
	struct ferry_op *waiting = post_recv(self->nodes.to_b, "y", NULL, NULL);
	size_t sent;

	ASSERT_OK(ferry_channel_send(&self->in->lanes[0].stream.channel,
				     &(struct iovec){ &head, sizeof(head) }, 1, &sent, &last));
	ferry_node_lock(self->nodes.a);
	ferry_tcp_lanes_start(self->out);
	ferry_node_unlock(self->nodes.a);
	EXPECT_OUTCOME(FERRY_DATA_LOSS, waiting);
	EXPECT_TOLD("a receipt that was not asked for");
}

/* As a sandbox does, for all of the process's threads. */
static bool forbid(int call)
{
	struct sock_filter program[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	return !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
	       !syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC,
			&(struct sock_fprog){ ARRAY_SIZE(program), program });
}

TEST_F(lending, whichever_call_is_refused_the_bytes_are_copied)
{
	/* Each is made before the one that was forbidden last. */
	static const int calls[] = { SYS_splice, SYS_vmsplice, SYS_fcntl };

	for (size_t i = 0; i < ARRAY_SIZE(calls); i++) {
		ASSERT_TRUE(forbid(calls[i]));
		EXPECT_TRUE(moves(self, LARGE_BYTES)) TH_LOG("call %d: %s", calls[i], last.message);
	}
}

TEST_HARNESS_MAIN
