// SPDX-License-Identifier: GPL-2.0-only
/* A peer in another process that is killed or stopped, and a node that a forked child inherits. */
#include "support/node/linked.h"

#include <signal.h>
#include <sys/wait.h>

#define TIMEOUT_NS (1500 * NS_PER_MS)

FIXTURE(apart)
{
	struct remote remote;
};

FIXTURE_VARIANT(apart)
{
	enum ferry_transport transport;
};

/* clang-format off */
FIXTURE_VARIANT_ADD(apart, shm) { FERRY_TRANSPORT_SHM };
FIXTURE_VARIANT_ADD(apart, tcp) { FERRY_TRANSPORT_TCP };
FIXTURE_VARIANT_ADD(apart, verbs) { FERRY_TRANSPORT_VERBS };
/* clang-format on */

FIXTURE_SETUP(apart)
{
	SKIP_WITHOUT(variant->transport);
}

FIXTURE_TEARDOWN(apart)
{
	remote_end(&self->remote);
}

#define START(run, ...)                                                                         \
	ASSERT_OK(remote_start(&self->remote,                                                   \
			       NODE_OPTIONS(.transport = variant->transport, __VA_ARGS__), run, \
			       NULL))

static int offer_and_wait(struct ferry_peer *parent, void *argument)
{
	post_send(parent, "large", VECTOR(pattern_new(LARGE, 1), LARGE), NULL);
	post_send(parent, "small", VECTOR(pattern_new(SMALL, 2), SMALL), NULL);
	CHILD_CHECK(signal_peer(parent, "ready") && await_signal(parent, "end"));
	return 0;
}

static bool stop(const struct remote *remote)
{
	int status;

	return !kill(remote->pid, SIGSTOP) &&
	       waitpid(remote->pid, &status, WUNTRACED) == remote->pid;
}

TEST_F(apart, a_killed_peer_fails_what_is_pending_and_no_other_peer)
{
	struct ferry_peer *peer, *to_other, *from_other;
	struct ferry_op *send, *recv, *unharmed;
	struct ferry_node *other;

	START(offer_and_wait);
	peer = self->remote.peer;
	ASSERT_OK(node_open(&other, "other", NULL));
	ASSERT_OK(ferry_node_connect(self->remote.node, ferry_node_address(other), PATIENCE_NS,
				     &to_other, &last));
	ASSERT_OK(ferry_node_accept(other, PATIENCE_NS, &from_other, &last));
	unharmed = post_recv(to_other, "x", NULL, NULL);
	send = post_send(peer, "x", VECTOR(pattern_new(LARGE, 1), LARGE), NULL);
	recv = post_recv(peer, "x", VECTOR(pattern_new(LARGE, 0), LARGE), NULL);
	ASSERT_TRUE(await_signal(peer, "ready"));

	ASSERT_EQ(0, kill(self->remote.pid, SIGKILL));
	EXPECT_OUTCOME(FERRY_UNAVAILABLE, send);
	EXPECT_OUTCOME(FERRY_UNAVAILABLE, recv);
	EXPECT_TOLD("from child: the peer is lost");
	EXPECT_OUTCOME(FERRY_UNAVAILABLE, post_recv(peer, "large", NULL, NULL));
	EXPECT_EQ(SMALL, result_of(post_recv(peer, "small", NULL, NULL)).bytes);

	post_send(from_other, "x", VECTOR(pattern_new(LARGE, 1), LARGE), NULL);
	EXPECT_DONE(unharmed);
	ferry_node_close(other);
}

TEST_F(apart, heartbeats_keep_an_idle_peer_and_find_a_stopped_one)
{
	struct ferry_op *recv;

	START(offer_and_wait, .peer_timeout_ns = TIMEOUT_NS);
	ASSERT_TRUE(await_signal(self->remote.peer, "ready"));
	recv = post_recv(self->remote.peer, "x", VECTOR(pattern_new(LARGE, 0), LARGE), NULL);
	ferry_op_wait(recv, TIMEOUT_NS * 3 / 2, NULL);
	ASSERT_FALSE(ferry_op_done(recv));
	ASSERT_TRUE(stop(&self->remote));
	EXPECT_OUTCOME(FERRY_UNAVAILABLE, recv);
	EXPECT_TOLD("silent for 1.5 s");
}

TEST_F(apart, cancelling_does_not_need_a_stopped_peer)
{
	char *to = pattern_new(LARGE, 0);
	struct ferry_op *send, *recv;
	struct ferry_peer *peer;

	START(offer_and_wait, .peer_timeout_ns = FERRY_FOREVER, .grace_ns = 100 * NS_PER_MS);
	peer = self->remote.peer;
	ASSERT_TRUE(await_signal(peer, "ready"));
	ASSERT_TRUE(stop(&self->remote));
	send = post_send(peer, "x", VECTOR(pattern_new(LARGE, 1), LARGE), NULL);
	ferry_op_cancel(send);
	EXPECT_OUTCOME(FERRY_CANCELLED, send);
	recv = post_recv(peer, "never", VECTOR(to, LARGE), NULL);
	ferry_op_cancel(recv);
	EXPECT_OUTCOME(FERRY_CANCELLED, recv);

	/* Only a NIC could still write, so only there does the connection have to go. */
	if (variant->transport == FERRY_TRANSPORT_VERBS) {
		EXPECT_EQ(FERRY_UNAVAILABLE, ferry_peer_check(peer, &last));
		EXPECT_TOLD("within the grace time");
		return;
	}
	ASSERT_EQ(0, kill(self->remote.pid, SIGCONT));
	EXPECT_DONE(post_recv(peer, "large", VECTOR(to, LARGE), NULL));
	EXPECT_TRUE(pattern_holds(to, LARGE, 1));
}

static int use_inherited(struct remote *remote, struct ferry_op *pending)
{
	struct ferry_peer *peer;

	CHILD_CHECK(outcome(post_send(remote->peer, "x", VECTOR(NULL, 0), NULL)) ==
		    FERRY_FAILED_PRECONDITION);
	CHILD_CHECK(strstr(last.message, "forked"));
	CHILD_CHECK(outcome(post_recv(remote->peer, "small", NULL, NULL)) ==
		    FERRY_FAILED_PRECONDITION);
	CHILD_CHECK(outcome(pending) == FERRY_FAILED_PRECONDITION);
	CHILD_CHECK(ferry_node_accept(remote->node, PATIENCE_NS, &peer, NULL) ==
		    FERRY_FAILED_PRECONDITION);
	ferry_op_release(pending);
	ferry_peer_close(remote->peer);
	ferry_node_close(remote->node);
	return 0;
}

TEST_F(apart, a_forked_child_gets_errors_and_the_parent_carries_on)
{
	struct remote forked = { 0 };
	struct ferry_op *pending;

	START(offer_and_wait);
	pending = post_recv(self->remote.peer, "never", NULL, NULL);
	forked.pid = fork();
	if (!forked.pid)
		_exit(use_inherited(&self->remote, pending));
	EXPECT_EQ(0, remote_finish(&forked));
	EXPECT_FALSE(ferry_op_done(pending));
	EXPECT_EQ(LARGE, result_of(post_recv(self->remote.peer, "large", NULL, NULL)).bytes);
	EXPECT_TRUE(signal_peer(self->remote.peer, "end"));
	EXPECT_EQ(0, remote_finish(&self->remote));
}

TEST_HARNESS_MAIN
