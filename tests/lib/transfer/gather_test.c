// SPDX-License-Identifier: GPL-2.0-only
/* Strides and blocks in GPU memory, on a real GPU and on the stand-in libcuda. */
#include "support/node/linked.h"
#include "support/node/views.h"

#include "../../standins/cuda/standin.h"

FIXTURE(gpus)
{
	struct remote remote;
	struct nodes nodes;
	const struct cuda_standin *standin;
};

FIXTURE_VARIANT(gpus)
{
	bool real;
};

/* clang-format off */
FIXTURE_VARIANT_ADD(gpus, standin) { false };
FIXTURE_VARIANT_ADD(gpus, real) { true };
/* clang-format on */

/* The stand-in runs a kernel one element at a time, so it gets fewer rounds. */
static unsigned int rounds;

FIXTURE_SETUP(gpus)
{
	if (!FERRY_WITH_CUDA)
		SKIP(return, "needs cuda-build: built with CUDA=0");
	if (variant->real && access("/dev/nvidiactl", F_OK))
		SKIP(return, "needs gpu: there is no NVIDIA device");
	rounds = variant->real ? 300 : 45;
	if (!variant->real) {
		self->standin = cuda_standin_select();
		ASSERT_NE(NULL, self->standin);
	}
}

FIXTURE_TEARDOWN(gpus)
{
	remote_end(&self->remote);
	nodes_close(&self->nodes);
}

struct round {
	enum memory from, to;
	struct form form;
	bool whole_rows;
};

/* The sizes go inline, through one staging slot, and through several. */
static struct round round_at(unsigned int number)
{
	static const enum memory pairs[][2] = { { ON_GPU, ON_GPU },
						{ ON_GPU, ON_HEAP },
						{ ON_GPU, ON_GPU },
						{ ON_HEAP, ON_GPU },
						{ FROM_FERRY, ON_GPU } };
	static const size_t sizes[] = { 2000, 90 * KIB, 2500 * KIB };
	size_t bytes = sizes[number % ARRAY_SIZE(sizes)];
	bool whole_rows = bytes > MIB && number % 7;

	return (struct round){ pairs[number % ARRAY_SIZE(pairs)][0],
			       pairs[number % ARRAY_SIZE(pairs)][1],
			       form_at_random(number, bytes, whole_rows ? 4 * KIB : 0),
			       whole_rows };
}

static int send_views(struct ferry_peer *parent, void *argument)
{
	for (unsigned int number = 0; number < rounds; number++) {
		struct round round = round_at(number);
		struct ferry_op *send;
		struct view from;

		CHILD_CHECK(view_at_random(&from, round.form, round.from, false, round.whole_rows));
		send = post_send(parent, "x", &from.tensor, &from.options);
		CHILD_CHECK(!outcome(send));
		ferry_op_release(send);
		view_free(&from);
	}
	CHILD_CHECK(await_signal(parent, "end"));
	return 0;
}

static void receive_views(struct __test_metadata *_metadata, struct ferry_peer *peer,
			  struct ferry_peer *own_sender)
{
	for (unsigned int number = 0; number < rounds; number++) {
		struct round round = round_at(number);
		struct ferry_op *send = NULL, *recv;
		struct view from, to;

		if (own_sender) {
			ASSERT_TRUE(view_at_random(&from, round.form, round.from, false,
						   round.whole_rows));
			send = post_send(own_sender, "x", &from.tensor, &from.options);
		}
		ASSERT_TRUE(view_at_random(&to, round.form, round.to, true, round.whole_rows));
		recv = post_recv(peer, "x", &to.tensor, &to.options);
		ASSERT_EQ(FERRY_OK, outcome(recv)) TH_LOG("round %u: %s", number, last.message);
		EXPECT_TRUE(view_has_received(&to, round.whole_rows))
		TH_LOG("round %u, over %s", number, ferry_path_name(result_of(recv).path));
		ferry_op_release(recv);
		view_free(&to);
		if (own_sender) {
			EXPECT_DONE(send);
			ferry_op_release(send);
			view_free(&from);
		}
	}
	EXPECT_LT(rounds / 2, ferry_counter_read(FERRY_COUNTER_GATHER_KERNELS));
}

static void between_processes(struct __test_metadata *_metadata, struct remote *remote,
			      enum ferry_transport transport)
{
	ASSERT_OK(remote_start(remote, NODE_OPTIONS(.transport = transport), send_views, NULL));
	receive_views(_metadata, remote->peer, NULL);
	EXPECT_TRUE(signal_peer(remote->peer, "end"));
	EXPECT_EQ(0, remote_finish(remote));
}

TEST_F_TIMEOUT(gpus, random_views_on_one_machine, 300)
{
	between_processes(_metadata, &self->remote, FERRY_TRANSPORT_SHM);
}

TEST_F_TIMEOUT(gpus, random_views_over_tcp, 300)
{
	between_processes(_metadata, &self->remote, FERRY_TRANSPORT_TCP);
}

TEST_F_TIMEOUT(gpus, random_views_over_verbs, 300)
{
	SKIP_WITHOUT(FERRY_TRANSPORT_VERBS);
	/* The stand-in NIC reaches no other process. */
	ASSERT_OK(nodes_open(&self->nodes, NODE_OPTIONS(.transport = FERRY_TRANSPORT_VERBS)));
	receive_views(_metadata, self->nodes.to_a, self->nodes.to_b);
}

TEST_F_TIMEOUT(gpus, random_views_within_one_process, 300)
{
	ASSERT_OK(nodes_open(&self->nodes, NULL));
	receive_views(_metadata, self->nodes.to_a, self->nodes.to_b);
}

TEST_HARNESS_MAIN
