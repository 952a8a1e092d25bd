// SPDX-License-Identifier: GPL-2.0-only
/*
 * scale [shm|tcp [SECONDS]]: what a node costs while it idles with 8 peers, and what its operations cost with
 * 64 peers and 100,000 pending keys against 10,000. A child process holds the peers' nodes.
 * With SECONDS it only idles, for that long.
 */
#include <ferry/ferry.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/macros.h"

#define PEERS 64
#define IDLE_PEERS 8
#define IDLE_SECONDS 15
#define MAX_IDLE_SECONDS 3600
/* Enough to have touched every page of a link's rings. */
#define ECHOES_BEFORE_IDLE 5000
#define SETTLE_US 200000
#define ROUNDS 9
#define OPS_PER_PEER 100
#define OPS (PEERS * OPS_PER_PEER)
#define TIMEOUT_NS (60 * NS_PER_S)
#define TARGET_RATIO 2.0

static const unsigned int pending_counts[] = { 10000, 100000 };

/* What the child is to do for each of its peers. */
struct order {
	enum {
		CONNECT,
		SEND,
		ECHO
	} action;
	unsigned int count;
	char address[64];
};

static enum ferry_transport transport;
static struct ferry_peer *peers[PEERS];
static unsigned int peer_count;
static struct ferry_node *hub;
static struct ferry_queue *queue;
static struct ferry_status why;
static int orders[2];
/* Every peer has receives pending for the keys from the first of these to the second. */
static unsigned int oldest_key, next_key;
static uint64_t sent_word, received_word;
static const struct ferry_tensor source = { &sent_word, .dtype = { FERRY_DTYPE_UINT, 64 } };
static const struct ferry_tensor destination = { &received_word,
						 .dtype = { FERRY_DTYPE_UINT, 64 } };

static void must(enum ferry_code code)
{
	if (!code)
		return;
	fprintf(stderr, "scale: %s\n", why.message);
	exit(1);
}

static void finish(struct ferry_op *op)
{
	must(ferry_op_wait(op, TIMEOUT_NS, &why));
	ferry_op_release(op);
}

static void send_word(struct ferry_peer *peer, const char *key)
{
	struct ferry_op *op;

	must(ferry_send(peer, key, &source, NULL, &op, &why));
	finish(op);
}

static struct ferry_op *receive_word(struct ferry_peer *peer, const char *key, uint64_t step)
{
	const struct ferry_op_options options = { sizeof(options), step };
	struct ferry_op *op;

	must(ferry_recv(peer, key, &destination, &options, &op, &why));
	return op;
}

static const char *key_of(unsigned int number)
{
	static char key[32];

	snprintf(key, sizeof(key), "layer%u/kv", number);
	return key;
}

static struct ferry_node *open_node(const char *listen)
{
	const struct ferry_node_options options = { sizeof(options), .listen = listen,
						    .secret = "only for this benchmark",
						    .transport = transport };
	struct ferry_node *node;

	must(ferry_node_open(&options, &node, &why));
	return node;
}

static void obey(const struct order *order)
{
	if (order->action == CONNECT) {
		must(ferry_node_connect(open_node(NULL), order->address, TIMEOUT_NS,
					&peers[peer_count++], &why));
		return;
	}
	for (unsigned int i = 0; i < order->count; i++) {
		const char *key = order->action == SEND ? key_of(oldest_key++) : "pong";

		for (unsigned int j = 0; j < peer_count; j++) {
			if (order->action == ECHO)
				finish(receive_word(peers[j], "ping", 0));
			send_word(peers[j], key);
		}
	}
}

static void give(struct order order)
{
	snprintf(order.address, sizeof(order.address), "%s", ferry_node_address(hub));
	if (write(orders[1], &order, sizeof(order)) != sizeof(order))
		exit(1);
}

static void grow_to(unsigned int count)
{
	while (peer_count < count) {
		give((struct order){ CONNECT });
		must(ferry_node_accept(hub, TIMEOUT_NS, &peers[peer_count++], &why));
	}
}

static void echo(unsigned int count)
{
	give((struct order){ ECHO, count });
	for (unsigned int i = 0; i < count * peer_count; i++) {
		struct ferry_op *op = receive_word(peers[i % peer_count], "pong", 0);

		send_word(peers[i % peer_count], "ping");
		finish(op);
	}
}

static void post_keys(unsigned int count)
{
	const struct ferry_op_options options = { sizeof(options), .queue = queue };

	for (; count; count--) {
		const char *key = key_of(next_key++);

		for (unsigned int i = 0; i < PEERS; i++)
			must(ferry_recv(peers[i], key, &destination, &options, NULL, &why));
	}
}

static void complete_keys(unsigned int count)
{
	struct ferry_op *op;

	give((struct order){ SEND, count });
	oldest_key += count;
	for (unsigned int i = 0; i < count * PEERS; i++) {
		must(ferry_queue_next(queue, TIMEOUT_NS, &op, &why));
		finish(op);
	}
}

static void time_post(void)
{
	post_keys(OPS_PER_PEER);
}

static void time_match(void)
{
	complete_keys(OPS_PER_PEER);
}

static void time_round_trip(void)
{
	echo(OPS_PER_PEER);
}

static void time_cancel(void)
{
	for (unsigned int i = 0; i < OPS; i++)
		ferry_op_release(receive_word(peers[i % PEERS], key_of(next_key + i), 0));
}

static void time_cleanup(void)
{
	for (unsigned int step = 1; step <= OPS; step++) {
		struct ferry_op *op = receive_word(peers[step % PEERS], "key", step);

		ferry_step_cleanup(hub, step);
		ferry_op_release(op);
	}
}

/* The first two go together, and leave as many keys pending as they found. */
static const struct row {
	const char *name;
	void (*run)(void);
} rows[] = {
	{ "post a receive", time_post },
	{ "send to a pending key", time_match },
	{ "round trip", time_round_trip },
	{ "post and cancel", time_cancel },
	{ "post, and clean up its step", time_cleanup },
};

static void keep_pending(unsigned int total)
{
	unsigned int wanted = DIV_ROUND_UP(total, PEERS), held = next_key - oldest_key;

	if (wanted > held)
		post_keys(wanted - held);
	else
		complete_keys(held - wanted);
}

static int compare(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

static double median(double *values)
{
	qsort(values, ROUNDS, sizeof(*values), compare);
	return values[ROUNDS / 2];
}

static void measure_scale(void)
{
	double ns[ARRAY_SIZE(rows)][2][ROUNDS];

	grow_to(PEERS);
	must(ferry_queue_open(hub, &queue, &why));
	for (unsigned int turn = 0; turn < 2 * ROUNDS; turn++) {
		keep_pending(pending_counts[turn % 2]);
		for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
			uint64_t start = ferry_now();

			rows[i].run();
			ns[i][turn % 2][turn / 2] = (double)(ferry_now() - start) / OPS;
		}
	}
	printf("%d peers, median of %d rounds %8u keys %8u keys  ratio\n", PEERS, ROUNDS,
	       pending_counts[0], pending_counts[1]);
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		double few = median(ns[i][0]), many = median(ns[i][1]);

		printf("%-28s %10.0f ns %10.0f ns %6.2f%s\n", rows[i].name, few, many, many / few,
		       many > TARGET_RATIO * few ? "  misses the target of 2" : "");
	}
}

/* Private and shared pages, without those of the program's files. */
static long resident_kib(void)
{
	FILE *status = fopen("/proc/self/status", "re");
	char line[256];
	long sum = 0;

	while (status && fgets(line, sizeof(line), status))
		if (!strncmp(line, "RssAnon:", 8) || !strncmp(line, "RssShmem:", 9))
			sum += strtol(strchr(line, ':') + 1, NULL, 10);
	if (status)
		fclose(status);
	return sum;
}

static double cpu_seconds(void)
{
	struct timespec time;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
	return time.tv_sec + ferry_seconds(time.tv_nsec);
}

static void measure_idle(double seconds)
{
	long first_kib;
	double start;

	/* The first peer also pays for what a process sets up once. */
	grow_to(1);
	echo(ECHOES_BEFORE_IDLE);
	first_kib = resident_kib();
	grow_to(IDLE_PEERS);
	echo(ECHOES_BEFORE_IDLE);
	usleep(SETTLE_US);
	start = cpu_seconds();
	usleep(seconds * 1e6);
	printf("idle with %d peers over %s for %g s: %.4f%% of a core, %ld KiB for each peer\n",
	       IDLE_PEERS, ferry_transport_name(transport), seconds,
	       100 * (cpu_seconds() - start) / seconds,
	       (resident_kib() - first_kib) / (IDLE_PEERS - 1));
}

int main(int argc, char **argv)
{
	double idle_seconds = argc > 2 ? strtod(argv[2], NULL) : IDLE_SECONDS;
	struct order order;
	pid_t child;

	transport = argc > 1 && !strcmp(argv[1], "tcp") ? FERRY_TRANSPORT_TCP : FERRY_TRANSPORT_SHM;
	if (argc > 3 || !(idle_seconds > 0 && idle_seconds <= MAX_IDLE_SECONDS) ||
	    (argc > 1 && strcmp(argv[1], ferry_transport_name(transport)) != 0)) {
		fprintf(stderr, "usage: %s [shm|tcp [SECONDS]]\n", argv[0]);
		return 2;
	}
	child = pipe(orders) ? -1 : fork();
	if (child < 0) {
		perror("scale");
		return 1;
	}
	close(orders[!child]);
	if (!child) {
		while (read(orders[0], &order, sizeof(order)) == sizeof(order))
			obey(&order);
		_exit(0);
	}
	hub = open_node("127.0.0.1:0");
	measure_idle(idle_seconds);
	if (argc < 3)
		measure_scale();
	ferry_node_close(hub);
	close(orders[1]);
	waitpid(child, NULL, 0);
	return 0;
}
