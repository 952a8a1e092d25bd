// SPDX-License-Identifier: GPL-2.0-only
/* Borrowing a published tensor, and the freezing that makes that safe. */
#include "support/node/nodes.h"

#include <kselftest_harness.h>
#include <signal.h>
#include <sys/wait.h>

#include "support/node/published.h"

#define BYTES (4 * MIB)
#define A (self->nodes.a)
#define TO_A (self->nodes.to_a)
#define LENT OPTIONS(.flags = FERRY_OP_LEND)

FIXTURE(lending)
{
	struct nodes nodes;
	struct remote remote;
	void *data;
};

FIXTURE_SETUP(lending)
{
}

FIXTURE_TEARDOWN(lending)
{
	nodes_close(&self->nodes);
	remote_end(&self->remote);
	ferry_free(self->data);
}

static struct ferry_op *open_and_publish(struct __test_metadata *_metadata,
					 FIXTURE_DATA(lending) * self,
					 const struct ferry_node_options *options)
{
	ASSERT_OK(nodes_open(&self->nodes, options));
	self->data = pattern_alloc(BYTES, 1);
	return publish(A, "w", 1, VECTOR(self->data, BYTES), LENT);
}

TEST_F(lending, it_is_the_same_pages_until_the_borrower_writes)
{
	struct ferry_result first, second;

	open_and_publish(_metadata, self, NULL);
	first = result_of(borrow(TO_A, "w", NULL));
	ASSERT_EQ(FERRY_PATH_BORROWED, first.path) TH_LOG("%s", last.message);
	EXPECT_TRUE(!first.copies && first.version == 1 && first.bytes == BYTES);
	EXPECT_TRUE(pattern_holds(first.tensor.data, BYTES, 1));
	second = result_of(borrow(TO_A, "w", NULL));
	pattern_fill(second.tensor.data, BYTES, 3);
	EXPECT_TRUE(pattern_holds(self->data, BYTES, 1));
	EXPECT_TRUE(pattern_holds(first.tensor.data, BYTES, 1));
	/* Against the rule, to see that nothing was copied. */
	pattern_fill(self->data, BYTES, 2);
	EXPECT_TRUE(pattern_holds(first.tensor.data, BYTES, 2));
	EXPECT_TRUE(pattern_holds(second.tensor.data, BYTES, 3));
}

TEST_F(lending, by_default_nothing_is_frozen_and_a_borrow_gets_a_copy)
{
	struct ferry_memory_info info = { sizeof(info) };
	struct ferry_op *published;
	struct ferry_result got;

	ASSERT_OK(nodes_open(&self->nodes, NULL));
	self->data = pattern_alloc(BYTES, 1);
	published = publish(A, "w", 1, VECTOR(self->data, BYTES), NULL);
	got = result_of(borrow(TO_A, "w", NULL));
	ASSERT_EQ(FERRY_PATH_LOCAL, got.path) TH_LOG("%s", last.message);
	ASSERT_OK(ferry_memory_query(self->data, &info, &last));
	EXPECT_FALSE(info.frozen);
	ferry_op_release(published);
	pattern_fill(self->data, BYTES, 2);
	EXPECT_TRUE(pattern_holds(got.tensor.data, BYTES, 1));
}

TEST_F(lending, a_forked_child_reads_it_and_no_descriptor_stays)
{
	struct ferry_result got;
	int lowest_free, status;

	open_and_publish(_metadata, self, NULL);
	lowest_free = dup(0);
	close(lowest_free);
	got = result_of(borrow(TO_A, "w", NULL));
	ASSERT_TRUE(nodes_sync(&self->nodes));
	EXPECT_EQ(lowest_free, dup(0));
	if (!fork())
		_exit(!pattern_holds(got.tensor.data, BYTES, 1));
	ASSERT_GT(wait(&status), 0);
	EXPECT_EQ(0, status);
}

TEST_F(lending, a_slice_is_a_view)
{
	struct ferry_tensor matrix = { .dtype = { FERRY_DTYPE_UINT, 16, 1 },
				       .rank = 2,
				       .shape = INDICES(1024, 2048) };
	struct ferry_result part;

	open_and_publish(_metadata, self, NULL);
	matrix.data = self->data;
	publish(A, "matrix", 1, &matrix, LENT);
	part = result_of(borrow(TO_A, "matrix", SELECT(0, 0, 2, INDICES(3, 5), INDICES(10, -1))));
	ASSERT_NE(NULL, part.tensor.strides) TH_LOG("%s", last.message);
	EXPECT_EQ(0, memcmp((uint16_t *)self->data + 3L * 2048 + 5, part.tensor.data, 10 * KIB));
	EXPECT_TRUE(part.tensor.shape[0] == 10 && part.tensor.shape[1] == 2043);
	EXPECT_TRUE(part.tensor.strides[0] == 2048 && part.tensor.strides[1] == 1);
	EXPECT_EQ(10 * 2043 * 2, part.bytes);
	EXPECT_OUTCOME(FERRY_OUT_OF_RANGE,
		       borrow(TO_A, "matrix", SELECT(0, 0, 1, INDICES(1025), INDICES(0))));
}

TEST_F(lending, a_small_tensor_is_copied_and_says_so)
{
	struct ferry_result got;

	open_and_publish(_metadata, self, NULL);
	publish(A, "bias", 1, VECTOR("abcdef", 7), NULL);
	got = result_of(borrow(TO_A, "bias", SELECT(0, 0, 1, INDICES(2), INDICES(-1))));
	ASSERT_EQ(FERRY_PATH_INLINE, got.path) TH_LOG("%s", last.message);
	EXPECT_STREQ("cdef", got.tensor.data);
}

TEST_F(lending, hundreds_can_be_asked_for_at_once_and_some_given_up)
{
	struct ferry_op *loans[300];
	char name[16];

	ASSERT_OK(nodes_open(&self->nodes, NULL));
	for (unsigned int i = 0; i < ARRAY_SIZE(loans); i++) {
		void *data = pattern_alloc(8 * KIB, i + 1);

		snprintf(name, sizeof(name), "%u", i);
		publish(A, name, 1, VECTOR(data, 8 * KIB), LENT);
		loans[i] = borrow(TO_A, name, NULL);
		if (i % 7 == 3)
			ferry_op_cancel(loans[i - 2]);
	}
	for (unsigned int i = 0; i < ARRAY_SIZE(loans); i++) {
		if (i % 7 == 1 && outcome(loans[i]) == FERRY_CANCELLED)
			continue;
		ASSERT_OK(outcome(loans[i]));
		EXPECT_TRUE(pattern_holds(result_of(loans[i]).tensor.data, 8 * KIB, i + 1));
	}
}

static enum ferry_code receive_into(struct nodes *nodes, void *data, size_t bytes)
{
	struct ferry_op *recv = post_recv(nodes->to_b, "x", VECTOR(data, bytes), NULL);

	if (recv)
		post_send(nodes->to_a, "x", VECTOR(pattern_new(bytes, 2), bytes), NULL);
	return outcome(recv);
}

TEST_F(lending, it_is_frozen_while_it_stands_and_for_good_once_it_is_borrowed)
{
	struct ferry_op *published = open_and_publish(_metadata, self, NULL);

	EXPECT_EQ(FERRY_FAILED_PRECONDITION, receive_into(&self->nodes, self->data, BYTES));
	EXPECT_TOLD("the destination is frozen: it is published");
	EXPECT_DONE(fetch(TO_A, "w", NULL, NULL, NULL));
	ferry_op_release(published);
	EXPECT_EQ(FERRY_OK, receive_into(&self->nodes, self->data, BYTES));
	EXPECT_EQ(FERRY_OK, receive_into(&self->nodes, self->data, 8));

	published = publish(A, "w", 2, VECTOR(self->data, BYTES), LENT);
	EXPECT_DONE(borrow(TO_A, "w", NULL));
	ferry_op_release(published);
	EXPECT_EQ(FERRY_FAILED_PRECONDITION, receive_into(&self->nodes, self->data, 8));
	EXPECT_TOLD("the destination is frozen: it has been borrowed");
	EXPECT_OUTCOME(FERRY_FAILED_PRECONDITION,
		       post_recv_any(A, "", VECTOR(self->data, BYTES), NULL));
}

TEST_F(lending, the_pages_go_with_the_last_borrower)
{
	struct ferry_op *published = open_and_publish(_metadata, self, NULL);
	unsigned int with_the_owners = mappings_named("memfd:ferry ");
	struct ferry_op *loan = borrow(TO_A, "w", NULL);

	EXPECT_DONE(loan);
	ferry_op_release(published);
	ferry_free(self->data);
	self->data = NULL;
	ASSERT_TRUE(nodes_sync(&self->nodes) && nodes_sync(&self->nodes));
	EXPECT_EQ(with_the_owners, mappings_named("memfd:ferry "));
	EXPECT_TRUE(pattern_holds(result_of(loan).tensor.data, BYTES, 1));
	EXPECT_EQ(NULL, ferry_op_keep_data(loan));
	ferry_op_release(loan);
	EXPECT_TRUE(in_time(mappings_named("memfd:ferry ") == with_the_owners - 1));
}

static int publish_and_linger(struct ferry_peer *parent, void *argument)
{
	struct ferry_node *node;

	CHILD_CHECK(!node_open(&node, "publisher", NULL));
	CHILD_CHECK(publish(node, "w", 1, VECTOR(pattern_alloc(BYTES, 1), BYTES), LENT));
	post_send(parent, "address",
		  VECTOR((char *)ferry_node_address(node), strlen(ferry_node_address(node)) + 1),
		  NULL);
	return await_signal(parent, "never");
}

TEST_F(lending, it_outlives_its_publisher)
{
	struct ferry_peer *publisher;
	struct ferry_op *loan;
	const char *address;

	ASSERT_OK(remote_start(&self->remote, NULL, publish_and_linger, NULL));
	address = result_of(post_recv(self->remote.peer, "address", NULL, NULL)).tensor.data;
	ASSERT_OK(ferry_node_connect(self->remote.node, address, PATIENCE_NS, &publisher, &last));
	loan = borrow(publisher, "w", NULL);
	ASSERT_OK(outcome(loan));
	kill(self->remote.pid, SIGKILL);
	EXPECT_TRUE(in_time(ferry_peer_check(publisher, NULL)));
	ferry_peer_close(publisher);
	ferry_node_shutdown(self->remote.node);
	EXPECT_TRUE(pattern_holds(result_of(loan).tensor.data, BYTES, 1));
}

TEST_F(lending, part_of_an_allocation_is_lent_and_other_memory_is_copied)
{
	struct ferry_result got;

	open_and_publish(_metadata, self, NULL);
	publish(A, "malloc", 1, VECTOR(pattern_new(BYTES, 1), BYTES), LENT);
	publish(A, "part", 1, VECTOR((char *)self->data + 5000, 100), LENT);
	got = result_of(borrow(TO_A, "malloc", NULL));
	EXPECT_EQ(FERRY_PATH_LOCAL, got.path);
	EXPECT_TRUE(pattern_holds(got.tensor.data, BYTES, 1));
	got = result_of(borrow(TO_A, "part", NULL));
	ASSERT_EQ(FERRY_PATH_BORROWED, got.path);
	EXPECT_EQ(0, memcmp((char *)self->data + 5000, got.tensor.data, 100));
}

TEST_F(lending, a_publisher_that_will_update_in_place_can_refuse)
{
	struct ferry_op *published;

	ferry_op_release(open_and_publish(_metadata, self, NULL));
	published = publish(A, "w", 2, VECTOR(self->data, BYTES),
			    OPTIONS(.flags = FERRY_OP_NO_LENDING));
	EXPECT_OUTCOME(FERRY_FAILED_PRECONDITION, borrow(TO_A, "w", NULL));
	EXPECT_TOLD("FERRY_OP_NO_LENDING");
	EXPECT_DONE(fetch(TO_A, "w", NULL, NULL, NULL));
	ferry_op_release(published);
	EXPECT_EQ(FERRY_OK, receive_into(&self->nodes, self->data, BYTES));
	EXPECT_OUTCOME(FERRY_INVALID_ARGUMENT,
		       post_send(TO_A, "x", VECTOR("", 0), OPTIONS(.flags = FERRY_OP_NO_LENDING)));
}

TEST_F(lending, a_node_that_forces_copies_lends_nothing)
{
	open_and_publish(_metadata, self, NODE_OPTIONS(.flags = FERRY_NODE_FORCE_COPY));
	nodes_act_apart(&self->nodes);
	EXPECT_EQ(FERRY_PATH_SHM_STAGED, result_of(borrow(TO_A, "w", NULL)).path);
}

TEST_F(lending, nothing_is_borrowed_over_a_network)
{
	open_and_publish(_metadata, self, NODE_OPTIONS(.transport = FERRY_TRANSPORT_TCP));
	EXPECT_OUTCOME(FERRY_FAILED_PRECONDITION, borrow(TO_A, "w", NULL));
	EXPECT_TOLD("the peer is connected over tcp");
}

TEST_HARNESS_MAIN
