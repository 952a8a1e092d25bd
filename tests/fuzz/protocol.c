// SPDX-License-Identifier: GPL-2.0-only
/*
 * A whole node on a simulated link, whose other end says whatever the input likes while the
 * application posts, cancels and releases. The node must keep the link's rules and complete each operation
 * once.
 */
#include "fuzz/protocol/run.h"

#define INLINE_LIMIT 256

/* Most answers need what the node has said. */
static void answer(struct run *run, unsigned int number)
{
	static void (*const answers[])(struct run * run) = { write_to_grant, say_grant,
							     write_to_grant, say_result,
							     answer_read };

	if (number < 12)
		sim_sleep(NS_PER_MS);
	hear(run);
	answers[number % ARRAY_SIZE(answers)](run);
}

static void take_action(struct run *run)
{
	static const enum call calls[][3] = { { SEND, RECEIVE, RECEIVE },
					      { PUBLISH, FETCH, RECEIVE_FROM_ANY },
					      { EXPOSE, READ, WRITE } };
	unsigned int bits = take(&run->input, 1), action = bits % 16, number = bits / 16;

	if (action < 3)
		post(run, calls[number % 3][action], !(number & 4));
	else if (action == 3)
		ferry_op_cancel(run->posted[number].op);
	else if (action == 4 && number < 2)
		ferry_step_abort(run->node, number, &failure, NULL);
	else if (action == 4)
		ferry_step_cleanup(run->node, number % 2);
	else if (action < 7)
		answer(run, number);
	else if (action == 7 && number < 4)
		say_bytes(run);
	else if (action == 7)
		hear(run);
	else if (action == 8)
		say_offer(run);
	else if (action == 9)
		say_fetch(run);
	else if (action == 10)
		say_access(run);
	else if (action < 13)
		say_message(run);
	else if (action == 13)
		release(&run->posted[number]);
	else
		sim_sleep(NS_PER_US << number);
	run->far->ops->flush(run->far);
}

static void *run_script(void *argument)
{
	struct ferry_node_options options = { sizeof(options), "fuzzed", .copy_threads = 1,
					      .grace_ns = 20 * NS_PER_MS };
	static const struct ferry_identity far = { "far", 1, 1, NS_PER_S };
	struct ferry_link *links[2];
	struct run *run = argument;

	require(!ferry_node_open(&options, &run->node, NULL));
	sim_link_pair(links);
	run->far = links[1];
	run->far->poller = &run->far_poller;
	require(!ferry_node_connector_hooks.adopt(run->node, links[0], &far, "", &run->peer, NULL));
	while (run->input.left)
		take_action(run);
	sim_sleep(NS_PER_MS);
	ferry_node_shutdown(run->node);
	for (unsigned int i = 0; i < run->post_count; i++) {
		require(!run->posted[i].op || ferry_op_done(run->posted[i].op));
		if (!run->posted[i].calls_back)
			release(&run->posted[i]);
	}
	ferry_node_close(run->node);
	run->far->ops->sever(run->far);
	run->far->ops->destroy(run->far);
	for (unsigned int i = 0; i < run->post_count; i++)
		require(run->posted[i].completions == 1);
	return NULL;
}

static void *start(void *run)
{
	sim_spawn(&((struct run *)run)->process, run_script, run);
	return NULL;
}

static uint64_t bytes_moved(void)
{
	return ferry_counter_read(FERRY_COUNTER_BYTES_SENT) +
	       ferry_counter_read(FERRY_COUNTER_BYTES_RECEIVED);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct run run = { { data, size } };
	unsigned int seed = take(&run.input, 1);
	uint64_t moved_before = bytes_moved();

	sim_network = (struct sim_network){ seed & 1, INLINE_LIMIT, 8 * MIB, .hostile_peer = true };
	sim_offloads = seed / 2 % SIM_OFFLOAD_KINDS;
	sim_run(seed, start, &run);
	/* A change in how inputs are read would otherwise leave the seeds without a meaning. */
	if (getenv("FUZZ_CHECK_SEEDS"))
		require(bytes_moved() - moved_before == MAX_BYTES);
	return 0;
}
