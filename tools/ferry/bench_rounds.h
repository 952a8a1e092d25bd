/* SPDX-License-Identifier: MIT */
/*
 * The rounds of a transfer benchmark. The leader sends and keeps the time; the follower does as it
 * is told. Before each round both write fresh data and poison, and after it they check.
 */
#ifndef FERRY_TOOL_BENCH_ROUNDS_H
#define FERRY_TOOL_BENCH_ROUNDS_H

#include "bench_slots.h"
#include "channel.h"

#define BENCH_MAX_IN_FLIGHT 65536

/* What the leader decides for both ends. */
struct bench_plan {
	uint64_t bytes, in_flight;
	uint64_t buffers; /* @in_flight, or 1 */
};

struct bench_end {
	struct channel *channel;
	struct host_view *view;
	bool leads, ping_pong, from_malloc;
	struct bench_plan plan;
	struct slots outgoing, incoming;
	struct ferry_op **ops;
};

/* What a round took: the leader's time, and both ends' CPU time and threads. */
struct bench_round {
	uint64_t elapsed_ns, cpu_ns, threads;
	uint32_t path, copies; /* of its last transfer */
};

/* Gives the follower the plan, and allocates. End with bench_end_close(), after a failure too. */
enum ferry_code bench_end_open(struct bench_end *end, struct ferry_status *why);
void bench_end_close(struct bench_end *end);

enum ferry_code bench_lead_round(struct bench_end *end, uint64_t iterations,
				 struct bench_round *round, struct ferry_status *why);
enum ferry_code bench_lead_finish(struct bench_end *end, struct ferry_status *why);
/* Follows rounds until the leader finishes. */
enum ferry_code bench_follow(struct bench_end *end, struct ferry_status *why);

#endif
