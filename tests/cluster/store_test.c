// SPDX-License-Identifier: GPL-2.0-only
/* Members that come, go and come back, in a job whose store is in this process. */
#include "table.h"

#include <kselftest_harness.h>

#include "support/node/nodes.h"

#define RANKS 4
#define JOB(rank) (self->table.jobs[rank])
#define JOIN(rank, ...) table_join(&self->table, rank, JOB_OPTIONS(__VA_ARGS__), PATIENCE_NS)
#define NAMED(text) .node = NODE_OPTIONS(.name = (text))

FIXTURE(store)
{
	struct table table;
};

FIXTURE_SETUP(store)
{
	table_open(&self->table, RANKS);
}

FIXTURE_TEARDOWN(store)
{
	table_close(&self->table);
}

TEST_F(store, every_rank_reaches_every_rank)
{
	ASSERT_OK(table_join_all(&self->table));
	EXPECT_EQ(2, ferry_job_rank(JOB(2)));
	EXPECT_EQ(RANKS, ferry_job_size(JOB(2)));
	EXPECT_EQ(FERRY_JOB_STORE, ferry_job_source(JOB(2)));
	for (int pair = 0; pair < RANKS * RANKS; pair++)
		EXPECT_TRUE(can_tell(JOB(pair / RANKS), JOB(pair % RANKS)))
	TH_LOG("%s", last.message);
	EXPECT_EQ(FERRY_OUT_OF_RANGE,
		  ferry_job_peer(JOB(0), RANKS, 0, &(struct ferry_peer *){ 0 }, &last));
	EXPECT_TOLD("there is no rank 4: the job has ranks 0 to 3");
}

TEST_F(store, a_pair_in_a_large_job_costs_one_lookup_and_stays_connected)
{
	struct ferry_peer *peer;

	self->table.store.ranks = 1000;
	ASSERT_OK(JOIN(7));
	ASSERT_OK(JOIN(9));
	EXPECT_EQ(0, (unsigned int)self->table.gets);
	peer = peer_of(JOB(7), 9);
	ASSERT_NE(NULL, peer);
	ferry_peer_close(peer);
	EXPECT_EQ(peer, peer_of(JOB(7), 9));
	EXPECT_EQ(1, (unsigned int)self->table.gets);
	EXPECT_TRUE(can_tell(JOB(7), JOB(9)));
}

TEST_F(store, a_late_rank_is_waited_for_or_named)
{
	struct aside early;

	ASSERT_OK(JOIN(0));
	EXPECT_EQ(FERRY_DEADLINE_EXCEEDED, ferry_job_peer(JOB(0), 3, BRIEF_NS, &early.peer, &last));
	EXPECT_TOLD("rank 3: timed out: it has not joined");
	aside_start(&early, call_peer, JOB(0), 3);
	EXPECT_TRUE(in_time(job_has_callers(JOB(0), 1)));
	ASSERT_OK(JOIN(3));
	ASSERT_OK(aside_finish(&early));
	EXPECT_STREQ("rank3", ferry_peer_name(early.peer));
}

TEST_F(store, callers_at_both_ends_at_once_get_one_connection)
{
	struct aside callers[8];

	ASSERT_OK(table_join_all(&self->table));
	for (int i = 0; i < 8; i++)
		aside_start(&callers[i], call_peer, JOB(i % 2), !(i % 2));
	for (int i = 0; i < 8; i++) {
		ASSERT_OK(aside_finish(&callers[i]));
		EXPECT_EQ(callers[i % 2].peer, callers[i].peer);
	}
	EXPECT_TRUE(can_tell(JOB(0), JOB(1)));
}

TEST_F(store, a_rank_that_only_receives_knows_who_sent)
{
	struct ferry_peer *sender;
	struct ferry_op *op;
	uint32_t rank = 0;

	ASSERT_OK(JOIN(0));
	ASSERT_OK(JOIN(2, NAMED("decode")));
	ASSERT_OK(ferry_recv_any(ferry_job_node(JOB(0)), "", NULL, NULL, &op, &last));
	EXPECT_DONE(post_send(peer_of(JOB(2), 0), "x", VECTOR(pattern_new(8, 1), 8), NULL));
	EXPECT_DONE(op);
	sender = ferry_op_peer(op);
	ASSERT_OK(ferry_job_rank_of(JOB(0), sender, &rank, &last));
	EXPECT_EQ(2, rank);

	ferry_peer_hold(sender);
	ferry_op_release(op);
	ferry_peer_close(sender);
	self->table.broken = true;
	EXPECT_EQ(sender, peer_of(JOB(0), 2));
	EXPECT_EQ(FERRY_OK, ferry_peer_check(sender, &last));
	EXPECT_EQ(FERRY_DEADLINE_EXCEEDED,
		  ferry_node_accept(ferry_job_node(JOB(0)), 0, &sender, &last));
}

TEST_F(store, an_outsider_is_accepted_and_has_no_rank)
{
	struct ferry_node *outsider, *member;
	struct ferry_peer *peer;

	ASSERT_OK(JOIN(0));
	member = ferry_job_node(JOB(0));
	ASSERT_OK(node_open(&outsider, "rank1", NULL));
	ASSERT_OK(ferry_node_connect(outsider, ferry_node_address(member), PATIENCE_NS, &peer,
				     &last));
	ASSERT_OK(ferry_node_accept(member, PATIENCE_NS, &peer, &last));
	EXPECT_EQ(FERRY_NOT_FOUND, ferry_job_rank_of(JOB(0), peer, &(uint32_t){ 0 }, &last));
	ferry_node_close(outsider);
}

TEST_F(store, the_last_messages_of_a_rank_that_has_left_arrive)
{
	void *got = pattern_new(64, 0);

	ASSERT_OK(table_join_all(&self->table));
	for (unsigned int i = 1; i <= 3; i++)
		EXPECT_DONE(
			post_send(peer_of(JOB(1), 0), "x", VECTOR(pattern_new(64, i), 64), NULL));
	table_leave(&self->table, 1);
	ASSERT_NE(NULL, peer_of(JOB(0), 1));
	EXPECT_TRUE(in_time(ferry_peer_check(peer_of(JOB(0), 1), NULL)));
	for (unsigned int i = 1; i <= 3; i++) {
		EXPECT_DONE(post_recv(peer_of(JOB(0), 1), "x", VECTOR(got, 64), NULL));
		EXPECT_TRUE(pattern_holds(got, 64, i));
	}
	EXPECT_OUTCOME(FERRY_UNAVAILABLE, post_recv(peer_of(JOB(0), 1), "x", NULL, NULL));
	EXPECT_TOLD("it has disconnected");
}

static enum ferry_code call_reconnect(struct aside *aside)
{
	return ferry_job_reconnect(aside->job, aside->rank, PATIENCE_NS, &aside->peer, &aside->why);
}

TEST_F(store, a_rank_that_restarts_elsewhere_is_found_again)
{
	struct aside waiter;
	struct ferry_peer *old;

	ASSERT_OK(table_join_all(&self->table));
	old = peer_of(JOB(0), 1);
	ASSERT_TRUE(can_tell(JOB(1), JOB(2)));
	table_leave(&self->table, 1);
	EXPECT_TRUE(in_time(ferry_peer_check(old, NULL)));
	EXPECT_EQ(FERRY_DEADLINE_EXCEEDED, ferry_job_reconnect(JOB(0), 1, BRIEF_NS, &old, &last));
	EXPECT_TOLD("rank 1: connecting to 127.0.0.1:");

	self->table.gets = 0;
	aside_start(&waiter, call_reconnect, JOB(0), 1);
	EXPECT_TRUE(in_time(self->table.gets));
	ASSERT_OK(JOIN(1));
	ASSERT_OK(aside_finish(&waiter));
	EXPECT_NE(ferry_peer_incarnation(old), ferry_peer_incarnation(waiter.peer));
	EXPECT_TRUE(can_tell(JOB(0), JOB(1)));

	/* Where the new process dials, the other end need do nothing. */
	ASSERT_NE(NULL, peer_of(JOB(1), 2));
	EXPECT_TRUE(in_time(!ferry_peer_check(peer_of(JOB(2), 1), NULL)));
	EXPECT_TRUE(can_tell(JOB(1), JOB(2)));
}

TEST_F(store, a_new_process_displaces_one_that_seems_alive)
{
	struct ferry_peer *old;
	struct ferry_job *silent;

	ASSERT_OK(table_join_all(&self->table));
	old = peer_of(JOB(0), 1);
	silent = JOB(1);
	ASSERT_OK(JOIN(1));
	ASSERT_NE(NULL, peer_of(JOB(1), 0));
	EXPECT_TRUE(in_time(ferry_peer_check(old, &last)));
	EXPECT_TOLD("another process has connected under its rank");
	EXPECT_TRUE(can_tell(JOB(1), JOB(0)));
	ferry_job_close(silent);
}

TEST_F(store, a_stale_address_that_another_job_has_taken_gives_no_peer)
{
	struct ferry_peer *peer;
	char card[100];

	ASSERT_OK(JOIN(0));
	self->table.store.prefix = "other";
	ASSERT_OK(JOIN(1));
	snprintf(card, sizeof(card), "%s\nrank1", ferry_node_address(ferry_job_node(JOB(1))));
	table_put(&self->table, "ferry/rank/1", card);
	EXPECT_TRUE(in_time(ferry_job_peer(JOB(0), 1, 5 * BRIEF_NS, &peer, &last) !=
				    FERRY_DEADLINE_EXCEEDED ||
			    strstr(last.message, "is not")));
	EXPECT_TOLD("is \"rank1\", which is not that member of this job");

	table_put(&self->table, "ferry/rank/1", "rubbish");
	EXPECT_EQ(FERRY_DATA_LOSS, ferry_job_peer(JOB(0), 1, PATIENCE_NS, &peer, &last));
	EXPECT_TOLD("rank 1: what it published, \"rubbish\"");
}

TEST_F(store, members_are_found_by_the_names_that_they_chose)
{
	struct ferry_member member = { sizeof(member) };
	uint32_t rank = 0;

	ASSERT_OK(JOIN(0));
	EXPECT_EQ(FERRY_DEADLINE_EXCEEDED,
		  ferry_job_find(JOB(0), "de code", BRIEF_NS, &rank, &last));
	EXPECT_TOLD("no member has joined as \"de code\"");
	ASSERT_OK(JOIN(3, NAMED("de code")));
	ASSERT_OK(ferry_job_find(JOB(0), "de code", 0, &rank, &last));
	EXPECT_EQ(3, rank);
	ASSERT_OK(ferry_job_describe(JOB(0), 3, 0, &member, &last));
	EXPECT_STREQ("de code", member.name);
	EXPECT_STREQ(ferry_node_address(ferry_job_node(JOB(3))), member.address);
	EXPECT_EQ(FERRY_NOT_FOUND, ferry_job_find(JOB(0), "rank4", PATIENCE_NS, &rank, &last));

	EXPECT_EQ(FERRY_ALREADY_EXISTS, JOIN(2, NAMED("de code")));
	EXPECT_TOLD("joining as rank 2 of 4: rank 3 has joined as \"de code\" already");
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, JOIN(2, NAMED("rank1")));
	table_leave(&self->table, 3);
	EXPECT_EQ(FERRY_OK, JOIN(3, NAMED("de code")));
}

TEST_F(store, a_secret_passes_only_through_a_trusted_store)
{
	const struct ferry_node_options *tls = NODE_OPTIONS(.flags = FERRY_NODE_TLS);

	EXPECT_EQ(FERRY_INVALID_ARGUMENT, JOIN(0, .node = tls));
	EXPECT_TOLD("FERRY_TRUST_STORE=1");
	EXPECT_EQ(NULL, self->table.rows);

	setenv("FERRY_TRUST_STORE", "1", 1);
	EXPECT_EQ(FERRY_DEADLINE_EXCEEDED, table_join(&self->table, 1, NULL, BRIEF_NS));
	EXPECT_TOLD("rank 0 has shared no secret");
	ASSERT_OK(JOIN(0, .node = tls));
	ASSERT_OK(JOIN(1, .node = tls));
	table_leave(&self->table, 0);
	ASSERT_OK(JOIN(0, .node = tls));
	EXPECT_TRUE(can_tell(JOB(0), JOB(1)));
}

TEST_F(store, the_users_secret_is_never_published)
{
	self->table.store.flags |= FERRY_STORE_TRUSTED;
	setenv("FERRY_SECRET", "open sesame", 1);
	ASSERT_OK(table_join_all(&self->table));
	EXPECT_TRUE(can_tell(JOB(0), JOB(1)));
	EXPECT_FALSE(table_holds(&self->table, "sesame"));

	table_leave(&self->table, 2);
	ASSERT_OK(JOIN(2, .node = NODE_OPTIONS(.secret = "another")));
	EXPECT_EQ(NULL, peer_of(JOB(0), 2));
	EXPECT_EQ(FERRY_UNAUTHENTICATED, last.code);
	EXPECT_TOLD("rank 2: ");
}

TEST_F(store, what_is_advertised_can_differ_from_where_the_node_listens)
{
	static const char *const cases[][2] = {
		{ "gateway:99", "gateway:99" },	  { "gateway", "gateway:%s" },
		{ "fd00::1", "[fd00::1]:%s" },	  { "[fd00::1]", "[fd00::1]:%s" },
		{ "[fd00::1]:9", "[fd00::1]:9" },
	};
	struct ferry_member member = { sizeof(member) };

	setenv("FERRY_LISTEN", "127.0.0.1:0", 1);
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		size_t fixed = strcspn(cases[i][1], "%");
		char expected[100];

		ASSERT_OK(JOIN(0, .advertise = cases[i][0]));
		snprintf(expected, sizeof(expected), "%.*s%s", (int)fixed, cases[i][1],
			 cases[i][1][fixed] ?
				 strchr(ferry_node_address(ferry_job_node(JOB(0))), ':') + 1 :
				 "");
		ASSERT_OK(ferry_job_describe(JOB(0), 0, 0, &member, &last));
		EXPECT_STREQ(expected, member.address);
		table_leave(&self->table, 0);
	}
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, JOIN(0, .advertise = "http://gateway"));
	EXPECT_TOLD("FERRY_ADVERTISE");
}

TEST_F(store, a_network_is_the_first_wish_that_the_host_can_grant)
{
	ASSERT_OK(JOIN(0, .network = "no-such*,127.128.0.0/9,127.0.0.0/9"));
	EXPECT_EQ(0, strncmp("127.0.0.1:", ferry_node_address(ferry_job_node(JOB(0))), 10));
	EXPECT_EQ(FERRY_FAILED_PRECONDITION, JOIN(1, .network = "no-such*,127.128.0.0/9"));
	EXPECT_TOLD("(FERRY_NETWORK): this host has no such interface that is up; it has lo 127.0");
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, JOIN(1, .network = "127.0.0.0/33"));
}

TEST_F(store, a_faulty_store_is_explained)
{
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, JOIN(RANKS));
	EXPECT_TOLD("the store gives rank 4 of 4");
	ASSERT_OK(JOIN(0));
	self->table.broken = true;
	EXPECT_EQ(FERRY_PERMISSION_DENIED, JOIN(1));
	EXPECT_TOLD("setting \"ferry/rank/1\" in the store: the table is 100% broken");
	EXPECT_EQ(NULL, peer_of(JOB(0), 1));
	EXPECT_TOLD("rank 1: getting \"ferry/rank/1\" in the store: PERMISSION_DENIED");
	self->table.store.get = NULL;
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, JOIN(1));
}

static enum ferry_code call_find(struct aside *aside)
{
	return ferry_job_find(aside->job, "nobody", FERRY_FOREVER, &aside->rank, &aside->why);
}

TEST_F(store, closing_wakes_every_call)
{
	struct aside finder, dialler, barrier;

	ASSERT_OK(JOIN(0));
	aside_start(&finder, call_find, JOB(0), 0);
	aside_start(&dialler, call_peer, JOB(0), 2);
	aside_start(&barrier, call_barrier, JOB(0), 0);
	ASSERT_TRUE(in_time(job_has_callers(JOB(0), 3)));
	table_leave(&self->table, 0);
	EXPECT_EQ(FERRY_CANCELLED, aside_finish(&finder));
	EXPECT_EQ(FERRY_CANCELLED, aside_finish(&dialler));
	EXPECT_EQ(FERRY_CANCELLED, aside_finish(&barrier));
}

TEST_F(store, a_job_that_is_shut_down_calls_its_store_no_more)
{
	ASSERT_OK(table_join_all(&self->table));
	ferry_job_shutdown(JOB(0));
	ferry_job_shutdown(JOB(0));
	EXPECT_EQ(NULL, peer_of(JOB(0), 1));
	EXPECT_EQ(FERRY_CANCELLED, last.code);
	EXPECT_EQ(FERRY_CANCELLED, ferry_job_find(JOB(0), "x", 0, &(uint32_t){ 0 }, &last));
	EXPECT_EQ(0, (unsigned int)self->table.gets);
}

TEST_HARNESS_MAIN
