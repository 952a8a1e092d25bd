// SPDX-License-Identifier: MIT
/*
 * A trainer publishes two versions of a weight matrix, and does not know who reads them. Two workers
 * each fetch their half of its columns in place, and a third borrows all of it without a copy.
 */
#include <ferry/ferry.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define TIMEOUT_NS (30 * 1000000000ull)
#define LEASE_NS (60 * 1000000000ull)
#define ROWS 512L
#define COLUMNS 2048L
#define SHARDS 2
#define READERS (SHARDS + 1)
#define VERSIONS 2

static const struct ferry_dtype float32 = { FERRY_DTYPE_FLOAT, 32, 1 };
static struct ferry_status why;

static void must(enum ferry_code code)
{
	if (!code)
		return;
	fprintf(stderr, "%s: %s\n", ferry_code_name(code), why.message);
	exit(1);
}

static float weight(uint64_t version, int64_t row, int64_t column)
{
	return (float)((int64_t)version * ROWS * COLUMNS + row * COLUMNS + column);
}

static void publish_for_a_while(struct ferry_node *node, uint64_t version)
{
	const struct ferry_op_options leased = { sizeof(leased), .timeout_ns = LEASE_NS,
						 .flags = FERRY_OP_LEND };
	const int64_t shape[] = { ROWS, COLUMNS };
	struct ferry_tensor tensor = { .dtype = float32, .rank = 2, .shape = shape };
	struct ferry_op *publication, *report;

	/* New memory for each version, because what has been borrowed must never change. */
	must(ferry_alloc(tensor.device, sizeof(float) * ROWS * COLUMNS, &tensor.data, &why));
	for (int64_t i = 0; i < ROWS * COLUMNS; i++)
		((float *)tensor.data)[i] = weight(version, i / COLUMNS, i % COLUMNS);
	must(ferry_publish(node, "layer0/weight", version, &tensor, &leased, &publication, &why));

	for (int i = 0; i < READERS; i++) {
		must(ferry_recv_any(node, "loaded", NULL, NULL, &report, &why));
		must(ferry_op_wait(report, TIMEOUT_NS, &why));
		ferry_op_release(report);
		must(ferry_op_renew(publication, LEASE_NS, &why));
	}
	/* This withdraws it. A borrower keeps the pages for as long as it likes. */
	ferry_op_release(publication);
	ferry_free(tensor.data);
}

/* Checks what a fetch or a borrow got, and tells the trainer. */
static void load(struct ferry_peer *trainer, struct ferry_op *op, int64_t first_column)
{
	const struct ferry_tensor nothing = { .dtype = float32,
					      .rank = 1,
					      .shape = &(int64_t){ 0 } };
	struct ferry_result got = { sizeof(got) };
	struct ferry_op *report;
	int64_t columns;

	must(ferry_op_wait(op, TIMEOUT_NS, &why));
	must(ferry_op_result(op, &got, &why));
	columns = got.tensor.shape[1];
	for (int64_t i = 0; i < ROWS * columns; i++) {
		if (((const float *)got.tensor.data)[i] !=
		    weight(got.version, i / columns, first_column + i % columns)) {
			fprintf(stderr, "element %ld of version %d is wrong\n", (long)i,
				(int)got.version);
			exit(1);
		}
	}
	printf("version %d: %ld columns came whole by %s, with %u copies\n", (int)got.version,
	       (long)columns, ferry_path_name(got.path), got.copies);
	fflush(stdout);
	ferry_op_release(op);
	must(ferry_send(trainer, "loaded", &nothing, NULL, &report, &why));
	must(ferry_op_wait(report, TIMEOUT_NS, &why));
	ferry_op_release(report);
}

static int read_weights(const char *address, int reader)
{
	static float shard[ROWS][COLUMNS / SHARDS];
	const int64_t start[] = { 0, reader * COLUMNS / SHARDS };
	const int64_t shape[] = { ROWS, COLUMNS / SHARDS };
	const struct ferry_tensor into = { shard, .dtype = float32, .rank = 2, .shape = shape };
	struct ferry_node *node;
	struct ferry_peer *trainer;
	struct ferry_op *op;

	must(ferry_node_open(NULL, &node, &why));
	must(ferry_node_connect(node, address, TIMEOUT_NS, &trainer, &why));
	for (uint64_t version = 1; version <= VERSIONS; version++) {
		const struct ferry_selection all = { sizeof(all), version, FERRY_SELECT_WAIT };
		const struct ferry_selection part = { sizeof(part), version, FERRY_SELECT_WAIT,
						      .rank = 2,    start,   shape };

		if (reader < SHARDS)
			must(ferry_fetch(trainer, "layer0/weight", &part, &into, NULL, &op, &why));
		else
			must(ferry_borrow(trainer, "layer0/weight", &all, NULL, &op, &why));
		load(trainer, op, reader < SHARDS ? start[1] : 0);
	}
	ferry_node_close(node);
	return 0;
}

int main(void)
{
	char address[64];
	const struct ferry_node_options listening = { sizeof(listening), .listen = address };
	struct ferry_node *node;
	int status, failed = 0;

	snprintf(address, sizeof(address), "unix:/tmp/ferry-weights-%d", (int)getpid());
	for (int reader = 0; reader < READERS; reader++)
		if (!fork())
			return read_weights(address, reader);
	must(ferry_node_open(&listening, &node, &why));
	for (uint64_t version = 1; version <= VERSIONS; version++)
		publish_for_a_while(node, version);
	while (wait(&status) > 0)
		failed |= status;
	ferry_node_close(node);
	return !!failed;
}
