// SPDX-License-Identifier: GPL-2.0-only
/*
 * plan cut|spread TENSORS OWNERS: prints the CPU time for the plan of a reader that wants all of each
 * tensor. Either each tensor's rows are cut over all owners, or each tensor is whole at one of them.
 * Tensors that are alike share a sharding, as they do in a fetch.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <ferry/plan.h>

#define KINDS 16
#define ROWS_PER_OWNER 16
#define COLUMNS 4096
#define ELEMENT_BITS 16

struct work {
	bool is_cut;
	size_t tensors, owners;
	struct ferry_want *wants;
	uint64_t *loads;
};

struct shard_numbers {
	int64_t offset[2], shape[2];
	uint32_t owner;
};

static void *allocate(size_t count, size_t size)
{
	void *memory = calloc(count, size);

	if (!memory)
		err(1, "calloc");
	return memory;
}

static double cpu_seconds(void)
{
	struct timespec time;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

/* What a plan is to have for an entry. The entries of a tensor that is cut go by owner. */
static struct ferry_plan_entry expected_entry(const struct work *work, size_t index)
{
	uint32_t owner = index % work->owners;

	return work->is_cut ? (struct ferry_plan_entry){ index / work->owners, owner, owner } :
			      (struct ferry_plan_entry){ index, 0, owner };
}

static void check(const struct work *work, const struct ferry_plan *plan)
{
	size_t count, expected_count = work->tensors * (work->is_cut ? work->owners : 1);
	const struct ferry_plan_entry *entries = ferry_plan_entries(plan, &count);

	if (count != expected_count)
		errx(1, "the plan has %zu entries, and not %zu", count, expected_count);
	for (size_t i = 0; i < count; i++) {
		struct ferry_plan_entry expected = expected_entry(work, i);

		if (memcmp(&entries[i], &expected, sizeof(expected)) != 0)
			errx(1, "entry %zu of the plan is wrong", i);
	}
}

static double time_plan(const struct work *work)
{
	struct ferry_status why;
	struct ferry_plan *plan;
	double start = cpu_seconds(), seconds;

	if (ferry_plan_create(work->wants, work->tensors, work->loads, work->owners, &plan, &why))
		errx(1, "%s", why.message);
	seconds = cpu_seconds() - start;
	check(work, plan);
	ferry_plan_destroy(plan);
	return seconds;
}

/* Each kind of tensor has a shard at each owner. A tensor has all of those, or is one of them. */
static double measure(struct work *work)
{
	static const int64_t origin[2];
	size_t count = KINDS * work->owners;
	struct shard_numbers *numbers = allocate(count, sizeof(*numbers));
	struct ferry_shard *shards = allocate(count, sizeof(*shards));
	struct ferry_sharding *shardings = allocate(count, sizeof(*shardings));
	int64_t wholes[KINDS][2];
	double seconds;

	for (size_t i = 0; i < count; i++) {
		size_t kind = i / work->owners, owner = i % work->owners;
		int64_t rows = (kind + 1) * ROWS_PER_OWNER;
		struct shard_numbers *own = &numbers[i];

		*own = (struct shard_numbers){ { work->is_cut ? owner * rows : 0 },
					       { rows, COLUMNS },
					       owner };
		shards[i] = (struct ferry_shard){ { own->offset, own->shape }, &own->owner, 1 };
		shardings[i] = (struct ferry_sharding){ 2, ELEMENT_BITS, &shards[i],
							work->is_cut ? work->owners - owner : 1 };
		wholes[kind][0] = own->offset[0] + rows;
		wholes[kind][1] = COLUMNS;
	}
	for (size_t i = 0; i < work->tensors; i++) {
		size_t first = (work->is_cut ? i * work->owners : i) % count;

		work->wants[i] = (struct ferry_want){ &shardings[first],
						      { origin, wholes[first / work->owners] } };
	}
	seconds = time_plan(work);
	free(shardings);
	free(shards);
	free(numbers);
	return seconds;
}

int main(int argc, char **argv)
{
	struct work work;

	if (argc != 4 || (strcmp(argv[1], "cut") != 0 && strcmp(argv[1], "spread") != 0) ||
	    atoi(argv[2]) < 1 || atoi(argv[3]) < 1)
		errx(2, "usage: plan cut|spread TENSORS OWNERS");
	work = (struct work){ !strcmp(argv[1], "cut"), atoi(argv[2]), atoi(argv[3]) };
	work.wants = allocate(work.tensors, sizeof(*work.wants));
	work.loads = allocate(work.owners, sizeof(*work.loads));
	printf("%.9f\n", measure(&work));
	free(work.loads);
	free(work.wants);
	return 0;
}
