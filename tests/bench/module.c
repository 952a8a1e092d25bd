// SPDX-License-Identifier: GPL-2.0-only
/*
 * The guest's half of tests/bench/module. One process sends ordinary memory to another, which
 * receives into memory from ferry_alloc(). Pairs with and without the module take turns. System
 * calls are counted for the whole guest, in a turn of their own because counting slows them.
 */
#include <fcntl.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "support/memory/process.h"

#define TURNS 7
#define MAX_BYTES (4 * MIB)
#define MAX_CPUS 8
#define TRACEPOINT "/sys/kernel/debug/tracing/events/raw_syscalls/sys_enter/id"

static const struct job {
	const char *name;
	size_t bytes;
	unsigned int transfers;
	bool fresh; /* the source gets new pages before each transfer, so the cache never hits */
} jobs[] = {
	{ "64 KiB, reused", 64 * KIB, 64 },
	{ "256 KiB, reused", 256 * KIB, 32 },
	{ "4 MiB, reused", MAX_BYTES, 4 },
	{ "256 KiB, new each time", 256 * KIB, 16, true },
};

/* For each transfer. */
struct figures {
	enum ferry_path path;
	double seconds, pins, registrations, copies, calls, memory_calls;
};

struct turn {
	enum ferry_transport transport;
	bool with_module, counting;
	struct figures figures[ARRAY_SIZE(jobs)];
};

struct call_counter {
	int fds[MAX_CPUS];
	int count;
};

static bool counter_open(struct call_counter *counter, const char *filter)
{
	struct perf_event_attr event = { PERF_TYPE_TRACEPOINT, sizeof(event) };
	int fd = open(TRACEPOINT, O_RDONLY | O_CLOEXEC);
	char id[16] = "";
	bool found = read(fd, id, sizeof(id) - 1) > 0;

	close(fd);
	event.config = strtoull(id, NULL, 10);
	while (found && counter->count < MIN(sysconf(_SC_NPROCESSORS_ONLN), MAX_CPUS)) {
		fd = syscall(SYS_perf_event_open, &event, -1, counter->count, -1, 0);
		found = fd >= 0 && !ioctl(fd, PERF_EVENT_IOC_SET_FILTER, filter);
		counter->fds[counter->count++] = fd;
	}
	return found;
}

static double counter_read(const struct call_counter *counter)
{
	uint64_t total = 0, value;

	for (int cpu = 0; cpu < counter->count; cpu++)
		if (read(counter->fds[cpu], &value, sizeof(value)) > 0)
			total += value;
	return total;
}

/* Reading the clock is a system call only under emulation. */
static bool counters_open(struct call_counter *all, struct call_counter *memory)
{
	char not_clock[32], on_memory[128];

	snprintf(not_clock, sizeof(not_clock), "id != %d", SYS_clock_gettime);
	snprintf(on_memory, sizeof(on_memory), "id == %d || id == %d || id == %d || id == %d",
		 SYS_ioctl, SYS_mmap, SYS_munmap, SYS_process_vm_readv);
	return counter_open(all, not_clock) && counter_open(memory, on_memory);
}

static struct ferry_result finish_op(struct ferry_op *op)
{
	struct ferry_result result = result_of(op);

	ferry_op_release(op);
	return result;
}

static int receive_all(struct ferry_peer *sender, void *unused)
{
	void *into;

	CHILD_CHECK(!ferry_alloc(HOST, MAX_BYTES, &into, &last));
	for (unsigned int n = 0; n < ARRAY_SIZE(jobs); n++) {
		for (unsigned int i = 0; i <= jobs[n].transfers; i++)
			CHILD_CHECK(
				finish_op(post_recv(sender, "k", VECTOR(into, jobs[n].bytes), NULL))
					.bytes);
		CHILD_CHECK(await_signal(sender, "measured"));
		CHILD_CHECK(pattern_holds(into, jobs[n].bytes, 1 + n));
		CHILD_CHECK(signal_peer(sender, "checked"));
	}
	return 0;
}

/* Adds the time of the transfer alone. */
static bool send_one(struct ferry_peer *receiver, const struct job *job, char *data,
		     struct figures *figures)
{
	uint64_t start;

	if (job->fresh) {
		madvise(data, job->bytes, MADV_DONTNEED);
		pattern_fill(data, job->bytes, 1 + job - jobs);
	}
	start = ferry_now();
	figures->path = finish_op(post_send(receiver, "k", VECTOR(data, job->bytes), NULL)).path;
	figures->seconds += (double)(ferry_now() - start) / NS_PER_S / job->transfers;
	return figures->path;
}

static int send_all(void *argument)
{
	struct call_counter all = { 0 }, memory = { 0 };
	struct remote receiver = { 0 };
	struct turn *turn = argument;

	CHILD_CHECK(turn->with_module ? !ferry_module_check(&last) : hide_module());
	CHILD_CHECK(!remote_start(&receiver, NODE_OPTIONS(.transport = turn->transport),
				  receive_all, NULL));
	CHILD_CHECK(!turn->counting || counters_open(&all, &memory));
	for (unsigned int n = 0; n < ARRAY_SIZE(jobs); n++) {
		const struct job *job = &jobs[n];
		struct figures *figures = &turn->figures[n];
		char *data = map_pattern(job->bytes, 1 + n);
		double calls, memory_calls;

		CHILD_CHECK(send_one(receiver.peer, job, data, &(struct figures){ 0 }));
		counters_mark();
		memory_calls = counter_read(&memory);
		calls = counter_read(&all);
		for (unsigned int i = 0; i < job->transfers; i++)
			CHILD_CHECK(send_one(receiver.peer, job, data, figures));
		figures->calls = (counter_read(&all) - calls) / job->transfers - job->fresh;
		figures->memory_calls = (counter_read(&memory) - memory_calls) / job->transfers;
		figures->pins = (double)COUNTED(PINS) / job->transfers;
		figures->registrations = (double)COUNTED(REGISTRATIONS) / job->transfers;
		figures->copies = (double)COUNTED(COPIES) / job->transfers;
		CHILD_CHECK(signal_peer(receiver.peer, "measured"));
		CHILD_CHECK(await_signal(receiver.peer, "checked"));
	}
	CHILD_CHECK(!remote_finish(&receiver));
	remote_end(&receiver);
	return 0;
}

static int compare_doubles(const void *left, const void *right)
{
	double a = *(const double *)left, b = *(const double *)right;

	return (a > b) - (a < b);
}

static void print_counts(const struct turn *turn, size_t n)
{
	const struct figures *it = &turn->figures[n];

	printf("| %s | %s | %s | %s | %.3g | %.3g | %.3g | %.1f | %.1f |",
	       ferry_transport_name(turn->transport), jobs[n].name,
	       turn->with_module ? "yes" : "no", ferry_path_name(it->path), it->pins,
	       it->registrations, it->copies, it->memory_calls, it->calls);
}

/* turns[0] are the counting ones. In each pair, the second has the module. */
static void print_job(struct turn (*turns)[2], size_t n)
{
	double ratios[TURNS];

	for (int i = 0; i < TURNS; i++)
		ratios[i] = turns[1 + i][1].figures[n].seconds / turns[1 + i][0].figures[n].seconds;
	qsort(ratios, TURNS, sizeof(*ratios), compare_doubles);
	print_counts(&turns[0][0], n);
	printf(" 1 |\n");
	print_counts(&turns[0][1], n);
	printf(" %.2f (%.2f to %.2f) |\n", ratios[TURNS / 2], ratios[0], ratios[TURNS - 1]);
}

static bool compare_on(enum ferry_transport transport)
{
	struct turn(*turns)[2] = mmap(NULL, (1 + TURNS) * sizeof(*turns), READ_WRITE,
				      MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	if (turns == MAP_FAILED)
		return false;
	for (int i = 0; i <= TURNS; i++) {
		for (int order = 0; order < 2; order++) {
			int with_module = (i + order) % 2;

			turns[i][with_module] = (struct turn){ transport, with_module, !i };
			if (in_child(send_all, &turns[i][with_module]))
				return false;
		}
	}
	for (size_t n = 0; n < ARRAY_SIZE(jobs); n++)
		print_job(turns, n);
	return !fflush(stdout);
}

int main(void)
{
	preload_verbs();
	puts("For each transfer, under emulation. Memory calls are ioctl, mmap, munmap and process_vm_readv.\n\n"
	     "| Transport | Source | Module | Path | Pins | Registrations | Copies | Memory calls | All system calls | Time: median (range) |\n"
	     "|---|---|---|---|---|---|---|---|---|---|");
	fflush(stdout);
	return !compare_on(FERRY_TRANSPORT_SHM) || !compare_on(FERRY_TRANSPORT_VERBS);
}
