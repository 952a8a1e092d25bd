// SPDX-License-Identifier: GPL-2.0-only
/*
 * footprint shm|tcp|verbs PEERS: what that many peers cost one node. This process is rank 0, and
 * the other ranks are threads of a few children. It prints the figures of docs/clusters.md.
 */
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "table.h"

#define MAX_PEERS 4096
#define RANKS_PER_CHILD 100
#define TIMEOUT_NS (300 * NS_PER_S)
#define SMALL (4 * KIB)
#define LARGE MIB
/* Enough small tensors to go once round any buffer. */
#define BURST 80
#define PINGS 500
/* Two rounds of heartbeats. */
#define IDLE_S 8

static struct {
	_Atomic bool there[MAX_PEERS + 1];
	char cards[MAX_PEERS + 1][64];
	_Atomic unsigned int lookups;
} * shared;

static struct ferry_node_options node = { sizeof(node), .tcp_connections = 4 };
static uint32_t peers;
static void *outgoing, *incoming;

static void must(enum ferry_code code)
{
	if (!code)
		return;
	fprintf(stderr, "%s: %s\n", ferry_code_name(code), last.message);
	_exit(1);
}

static enum ferry_code put(const char *key, const char *value, uint64_t timeout_ns, void *context,
			   struct ferry_status *why)
{
	size_t rank = strtoul(strrchr(key, '/') + 1, NULL, 10);

	snprintf(shared->cards[rank], sizeof(shared->cards[rank]), "%s", value);
	shared->there[rank] = true;
	return FERRY_OK;
}

static enum ferry_code get(const char *key, char *value, uint64_t timeout_ns, void *context,
			   struct ferry_status *why)
{
	size_t rank = strtoul(strrchr(key, '/') + 1, NULL, 10);

	if (!shared->there[rank])
		return FERRY_NOT_FOUND;
	shared->lookups++;
	memcpy(value, shared->cards[rank], sizeof(shared->cards[rank]));
	return FERRY_OK;
}

static struct ferry_job *join(uint32_t rank)
{
	const struct ferry_store store = {
		.size = sizeof(store),
		.rank = rank,
		.ranks = peers + 1,
		.flags = FERRY_STORE_ONE_HOST,
		.put = put,
		.get = get,
	};
	struct ferry_job *job;

	must(ferry_job_join(JOB_OPTIONS(.node = &node, .store = &store), TIMEOUT_NS, &job, &last));
	return job;
}

static void move(struct ferry_peer *peer, bool sends, size_t bytes)
{
	struct ferry_op *op;

	must(sends ? ferry_send(peer, "x", VECTOR(outgoing, bytes), NULL, &op, &last) :
		     ferry_recv(peer, "x", VECTOR(incoming, bytes), NULL, &op, &last));
	must(ferry_op_wait(op, TIMEOUT_NS, &last));
	ferry_op_release(op);
}

static void volley(struct ferry_peer *peer, bool serves, size_t bytes, unsigned int times)
{
	for (unsigned int i = 0; i < 2 * times; i++)
		move(peer, serves == (i < times), bytes);
}

static double round_trip_us(struct ferry_peer *peer, bool serves)
{
	uint64_t start = ferry_now();

	for (unsigned int i = 0; i < PINGS; i++)
		volley(peer, serves, 8, 1);
	return (double)(ferry_now() - start) / PINGS / NS_PER_US;
}

static struct ferry_peer *reach(struct ferry_job *job, uint32_t rank)
{
	struct ferry_peer *peer;

	must(ferry_job_peer(job, rank, TIMEOUT_NS, &peer, &last));
	return peer;
}

static enum ferry_code be_member(struct aside *aside)
{
	struct ferry_job *job = aside->job;
	struct ferry_op *op;

	/* It waits to be dialled. */
	must(ferry_recv_any(ferry_job_node(job), "hello", NULL, NULL, &op, &last));
	must(ferry_op_wait(op, TIMEOUT_NS, &last));
	if (aside->rank == 1) {
		round_trip_us(reach(job, 0), false);
		round_trip_us(reach(job, 0), false);
	}
	volley(reach(job, 0), false, SMALL, BURST);
	volley(reach(job, 0), false, LARGE, 1);
	must(ferry_job_barrier(job, TIMEOUT_NS, &last));
	ferry_job_close(job);
	return FERRY_OK;
}

static void make_buffers(void)
{
	must(ferry_alloc(HOST, LARGE, &outgoing, &last));
	must(ferry_alloc(HOST, LARGE, &incoming, &last));
	pattern_fill(outgoing, LARGE, 1);
	pattern_fill(incoming, LARGE, 0);
}

static void be_child(uint32_t first)
{
	static struct aside members[RANKS_PER_CHILD];
	uint32_t count = MIN(RANKS_PER_CHILD, peers + 1 - first);

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	make_buffers();
	for (uint32_t i = 0; i < count; i++)
		aside_start(&members[i], be_member, join(first + i), first + i);
	for (uint32_t i = 0; i < count; i++)
		aside_finish(&members[i]);
	_exit(!pattern_holds(incoming, LARGE, 1));
}

static long count_entries(const char *path)
{
	DIR *directory = opendir(path);
	long count = -2;

	if (!directory)
		abort();
	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

/* The number after @label, or without one the number of lines. */
static long read_figure(const char *path, const char *label)
{
	FILE *file = fopen(path, "re");
	char line[PATH_MAX];
	long figure = 0;

	if (!file)
		abort();
	while (fgets(line, sizeof(line), file))
		if (!label)
			figure++;
		else if (!strncmp(line, label, strlen(label)))
			figure = strtol(line + strlen(label), NULL, 10);
	fclose(file);
	return figure;
}

static void report(const char *when)
{
	static const char *const sizes[] = { "RssAnon:", "RssShmem:", "VmPin:" };

	printf("%-16s %11ld %7ld %8ld", when, count_entries("/proc/self/fd") - 1,
	       count_entries("/proc/self/task"), read_figure("/proc/self/maps", NULL));
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
		printf(" %11.1f", (double)read_figure("/proc/self/status", sizes[i]) / KIB);
	putchar('\n');
}

static double idle_load(void)
{
	clock_t start = clock();

	sleep(IDLE_S);
	return (double)(clock() - start) / CLOCKS_PER_SEC / IDLE_S;
}

static void greet(struct ferry_job *job, uint32_t rank)
{
	must(outcome(post_send(reach(job, rank), "hello", VECTOR(NULL, 0), NULL)));
}

static void be_hub(void)
{
	struct ferry_job *job;
	double alone_us;
	uint64_t start;

	make_buffers();
	job = join(0);
	printf("%-16s descriptors threads mappings private/MiB  shared/MiB  pinned/MiB\n", "");
	report("joined");
	for (uint32_t rank = 1; rank <= peers; rank++)
		while (!shared->there[rank])
			pause_briefly();
	greet(job, 1);
	alone_us = round_trip_us(reach(job, 1), true);
	start = ferry_now();
	for (uint32_t rank = 2; rank <= peers; rank++)
		greet(job, rank);
	start = ferry_now() - start;
	report("connected");
	printf("connecting took %.2f s\n", ferry_seconds(start));
	printf("a round trip takes %.1f us with one peer, and %.1f us beside all the others\n",
	       alone_us, round_trip_us(reach(job, 1), true));
	printf("when idle it takes %.1f%% of a core\n", 100 * idle_load());
	for (uint32_t rank = 1; rank <= peers; rank++)
		volley(reach(job, rank), true, SMALL, BURST);
	report("small tensors");
	for (uint32_t rank = 1; rank <= peers; rank++)
		volley(reach(job, rank), true, LARGE, 1);
	report("large tensors");
	must(ferry_job_barrier(job, TIMEOUT_NS, &last));
	printf("the whole job made %u lookups\n", shared->lookups);
	ferry_job_close(job);
}

int main(int count, char **words)
{
	struct rlimit files;
	int status, failed = 0;

	for (int transport = 1; count == 3 && ferry_transport_name(transport); transport++)
		if (!strcmp(words[1], ferry_transport_name(transport)))
			node.transport = transport;
	peers = node.transport ? strtoul(words[2], NULL, 10) : 0;
	if (!peers || peers > MAX_PEERS) {
		fprintf(stderr, "usage: footprint shm|tcp|verbs PEERS (1 to %d)\n", MAX_PEERS);
		return 2;
	}
	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
	forget_launchers();
	setlinebuf(stdout);
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	if (shared == MAP_FAILED)
		return 1;
	for (uint32_t first = 1; first <= peers; first += RANKS_PER_CHILD)
		if (!fork())
			be_child(first);
	be_hub();
	while (wait(&status) > 0)
		failed |= status;
	return failed || !pattern_holds(incoming, LARGE, 1);
}
