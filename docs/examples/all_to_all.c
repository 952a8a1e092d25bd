// SPDX-License-Identifier: MIT
/*
 * Every rank sends a tensor to every rank, and checks what it gets. Start it in any of these ways:
 *
 *   mpirun -n 4 ./all_to_all
 *   srun --mpi=pmix -n 4 ./all_to_all
 *   export FERRY_MEMBERS=127.0.0.1:7400,127.0.0.1:7401; FERRY_RANK=0 ./all_to_all & FERRY_RANK=1 ./all_to_all
 */
#include <ferry/ferry.h>
#include <stdio.h>
#include <stdlib.h>

#define TIMEOUT_NS (60 * 1000000000ull)
#define ELEMENTS 65536

struct exchange {
	struct ferry_peer *peer;
	struct ferry_op *send, *recv;
	uint32_t out[ELEMENTS], in[ELEMENTS];
};

static struct ferry_status why;

static void must(enum ferry_code code)
{
	if (!code)
		return;
	fprintf(stderr, "%s: %s\n", ferry_code_name(code), why.message);
	exit(1);
}

static uint32_t element(uint32_t from, uint32_t to, uint32_t index)
{
	return from * 1000003 + to * 1009 + index;
}

static void start(struct ferry_job *job, uint32_t other, struct exchange *exchange)
{
	static const int64_t shape[] = { ELEMENTS };
	struct ferry_tensor tensor = { .dtype = { FERRY_DTYPE_UINT, 32, 1 },
				       .rank = 1,
				       .shape = shape };

	for (uint32_t i = 0; i < ELEMENTS; i++)
		exchange->out[i] = element(ferry_job_rank(job), other, i);
	must(ferry_job_peer(job, other, TIMEOUT_NS, &exchange->peer, &why));
	tensor.data = exchange->in;
	must(ferry_recv(exchange->peer, "part", &tensor, NULL, &exchange->recv, &why));
	tensor.data = exchange->out;
	must(ferry_send(exchange->peer, "part", &tensor, NULL, &exchange->send, &why));
}

static bool finish(struct ferry_job *job, uint32_t other, struct exchange *exchange)
{
	bool right = true;

	must(ferry_op_wait(exchange->recv, TIMEOUT_NS, &why));
	must(ferry_op_wait(exchange->send, TIMEOUT_NS, &why));
	for (uint32_t i = 0; right && i < ELEMENTS; i++)
		right = exchange->in[i] == element(other, ferry_job_rank(job), i);
	printf("%s got rank %u's part %s over %s\n", ferry_node_name(ferry_job_node(job)), other,
	       right ? "whole" : "wrong",
	       ferry_transport_name(ferry_peer_transport(exchange->peer)));

	ferry_op_release(exchange->recv);
	ferry_op_release(exchange->send);
	ferry_peer_close(exchange->peer);
	return right;
}

int main(void)
{
	const struct ferry_device host = { FERRY_PLATFORM_HOST };
	struct exchange *exchanges;
	struct ferry_job *job;
	uint32_t rank, size;
	bool right = true;
	void *memory;

	/* Whole lines, because the launcher mixes the output of all ranks. */
	setvbuf(stdout, NULL, _IOLBF, 0);
	must(ferry_job_join(NULL, TIMEOUT_NS, &job, &why));
	rank = ferry_job_rank(job);
	size = ferry_job_size(job);
	/* One allocation for all, because each takes a descriptor. */
	must(ferry_alloc(host, size * sizeof(*exchanges), &memory, &why));
	exchanges = memory;

	/* Each begins with itself and goes round, so that not all dial rank 0 at once. */
	for (uint32_t i = 0; i < size; i++)
		start(job, (rank + i) % size, &exchanges[i]);
	for (uint32_t i = 0; i < size; i++)
		right &= finish(job, (rank + i) % size, &exchanges[i]);

	/* Nobody leaves while another rank may still need it. */
	must(ferry_job_barrier(job, TIMEOUT_NS, &why));
	ferry_job_close(job);
	ferry_free(memory);
	return !right;
}
