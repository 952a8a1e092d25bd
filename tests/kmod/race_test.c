// SPDX-License-Identifier: GPL-2.0-only
/* Threads and signals against the ioctls. The debug kernel judges what these cannot see. */
#include <kselftest_harness.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/time.h>

#include "support.h"

#define LENGTH (8 * PAGE)
#define ROUNDS 200

FIXTURE(race)
{
	struct device device;
	pthread_barrier_t barrier;
	char *memory;
	int id, result;
};

FIXTURE_SETUP(race)
{
	DEVICE_SETUP(&self->device);
	self->memory = map_filled(LENGTH, 1);
	pthread_barrier_init(&self->barrier, NULL, 2);
}

FIXTURE_TEARDOWN(race)
{
	device_close(&self->device);
}

struct rival {
	FIXTURE_DATA(race) * race;
	int (*move)(FIXTURE_DATA(race) * race);
	pthread_t thread;
};

/* Makes its move between each two meetings, after a delay that sweeps across the other side's. */
static void *rival_run(void *argument)
{
	struct rival *rival = argument;

	for (int round = 0; round < ROUNDS; round++) {
		pthread_barrier_wait(&rival->race->barrier);
		for (int n = 0; n < round % 20; n++)
			getppid();
		rival->race->result = rival->move(rival->race);
		pthread_barrier_wait(&rival->race->barrier);
	}
	return NULL;
}

static void rival_start(struct rival *rival)
{
	MUST(!pthread_create(&rival->thread, NULL, rival_run, rival));
}

static int replace_memory(FIXTURE_DATA(race) * race)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;

	return mmap(race->memory, LENGTH, READ_WRITE, flags, -1, 0) == race->memory ? 0 : -errno;
}

static int unmap_memory(FIXTURE_DATA(race) * race)
{
	return munmap(race->memory, LENGTH);
}

static int unpin_region(FIXTURE_DATA(race) * race)
{
	return unpin(&race->device, race->id);
}

TEST_F(race, unpin_against_munmap)
{
	struct rival rival = { self, unmap_memory };

	rival_start(&rival);
	for (int round = 0; round < ROUNDS; round++) {
		self->memory = map_file(-1, LENGTH, READ_WRITE, MAP_PRIVATE);
		self->id = pin_host(&self->device, self->memory, LENGTH);
		pthread_barrier_wait(&self->barrier);
		EXPECT_EQ(0, unpin_region(self));
		pthread_barrier_wait(&self->barrier);
		EXPECT_EQ(0, self->result);
		EXPECT_FALSE(intact(&self->device, self->id));
	}
	pthread_join(rival.thread, NULL);
	EXPECT_EQ(0, list_regions(&self->device, getpid(), NULL));
}

TEST_F(race, pin_against_remapping_is_never_stale)
{
	struct rival rival = { self, replace_memory };

	rival_start(&rival);
	for (int round = 0; round < ROUNDS; round++) {
		pthread_barrier_wait(&self->barrier);
		self->id = pin_host(&self->device, self->memory, LENGTH);
		pthread_barrier_wait(&self->barrier);
		ASSERT_LE(0, self->id);
		ASSERT_EQ(0, self->result);

		fill(self->memory, LENGTH, round);
		if (intact(&self->device, self->id)) {
			char *seen = view(&self->device, self->id, LENGTH);

			EXPECT_TRUE(holds(seen, LENGTH, round));
			munmap(seen, LENGTH);
		}
		EXPECT_EQ(0, unpin_region(self));
	}
	pthread_join(rival.thread, NULL);
}

/* Waits until a pin has passed the first page of @memory, and takes that page away. */
static void *drop_first_page(void *memory)
{
	unsigned char resident = 0;

	while (!resident)
		MUST(!mincore((char *)memory + 32 * PAGE, PAGE, &resident));
	MUST(!madvise(memory, PAGE, MADV_DONTNEED));
	return NULL;
}

TEST_F(race, change_behind_a_pin_in_progress_is_not_missed)
{
	const size_t length = 4 * MIB;
	char *memory = map_filled(length, 1), *seen;
	pthread_t thread;
	int id;

	for (int round = 1; round <= 10; round++) {
		ASSERT_EQ(0, madvise(memory, length, MADV_DONTNEED));
		ASSERT_EQ(0, pthread_create(&thread, NULL, drop_first_page, memory));
		id = pin_host(&self->device, memory, length);
		ASSERT_LE(0, id);
		pthread_join(thread, NULL);
		if (intact(&self->device, id)) {
			seen = view(&self->device, id, PAGE);
			fill(memory, PAGE, round);
			EXPECT_TRUE(holds(seen, PAGE, round));
			munmap(seen, PAGE);
		}
		ASSERT_EQ(0, unpin(&self->device, id));
	}
}

static atomic_bool toggling = true;

static void *toggle_protection(void *page)
{
	while (toggling)
		MUST(!mprotect(page, PAGE, PROT_READ) && !mprotect(page, PAGE, READ_WRITE));
	return NULL;
}

/* NUMA balancing raises the same event, for as long as a large pin takes. */
TEST_F(race, changes_of_protection_do_not_fail_a_pin)
{
	const size_t length = 4 * MIB;
	char *memory = map_filled(length, 1);
	pthread_t thread;

	ASSERT_EQ(0, mprotect(memory, length, PROT_READ));
	ASSERT_EQ(0, pthread_create(&thread, NULL, toggle_protection, memory + PAGE));
	for (int round = 0; round < 30; round++) {
		ASSERT_EQ(0, pin_host(&self->device, memory, length));
		EXPECT_TRUE(intact(&self->device, 0));
		ASSERT_EQ(0, unpin(&self->device, 0));
	}
	toggling = false;
	pthread_join(thread, NULL);
}

TEST_F(race, one_of_two_unpins_wins)
{
	struct rival rival = { self, unpin_region };
	int err;

	rival_start(&rival);
	for (int round = 0; round < ROUNDS; round++) {
		self->id = pin_host(&self->device, self->memory, LENGTH);
		pthread_barrier_wait(&self->barrier);
		err = unpin_region(self);
		pthread_barrier_wait(&self->barrier);
		EXPECT_EQ(-ENOENT, err + self->result);
	}
	pthread_join(rival.thread, NULL);
}

TEST_F(race, share_against_unpin)
{
	struct rival rival = { self, unpin_region };
	int fd;

	rival_start(&rival);
	for (int round = 0; round < ROUNDS; round++) {
		self->id = pin_host(&self->device, self->memory, LENGTH);
		pthread_barrier_wait(&self->barrier);
		fd = share(&self->device, self->id, 0, LENGTH, 0);
		pthread_barrier_wait(&self->barrier);
		EXPECT_EQ(0, self->result);
		if (fd != -ENOENT) {
			char *seen = map_share(fd);

			EXPECT_TRUE(holds(seen, LENGTH, 1));
			munmap(seen, LENGTH);
			close(fd);
		}
	}
	pthread_join(rival.thread, NULL);
	EXPECT_EQ(0, list_regions(&self->device, getpid(), NULL));
}

TEST_F(race, id_is_reused_only_when_its_byte_is_free)
{
	struct rival rival = { self, unpin_region };
	int id;

	rival_start(&rival);
	self->id = pin_host(&self->device, self->memory, LENGTH);
	for (int round = 0; round < ROUNDS; round++) {
		pthread_barrier_wait(&self->barrier);
		id = pin_host(&self->device, self->memory, PAGE);
		pthread_barrier_wait(&self->barrier);
		EXPECT_TRUE(intact(&self->device, id));
		self->id = id;
	}
	pthread_join(rival.thread, NULL);
}

static volatile sig_atomic_t signals;

static void count_signal(int number)
{
	signals++;
}

TEST_F(race, signals_interrupt_nothing)
{
	struct itimerval storm = { { 0, 2000 }, { 0, 2000 } }, calm = {};
	struct sigaction action = { .sa_handler = count_signal };
	char *memory = map_filled(MIB, 1);
	int id;

	ASSERT_EQ(0, sigaction(SIGALRM, &action, NULL));
	ASSERT_EQ(0, setitimer(ITIMER_REAL, &storm, NULL));
	while (signals < 200) {
		ASSERT_EQ(0, madvise(memory, MIB, MADV_DONTNEED));
		id = pin_host(&self->device, memory, MIB);
		ASSERT_LE(0, id);
		ASSERT_EQ(0, munmap(view(&self->device, id, MIB), MIB));
		ASSERT_EQ(1, list_regions(&self->device, getpid(), NULL));
		ASSERT_EQ(0, unpin(&self->device, id));
	}
	setitimer(ITIMER_REAL, &calm, NULL);
}

/* A process's first pin locks each of its mappings, and the kernel gives that up for a signal. */
TEST_F(race, signal_does_not_interrupt_a_first_pin)
{
	struct sigaction action = { .sa_handler = count_signal };
	char *many = map_filled(256 * PAGE, 1);

	ASSERT_EQ(0, sigaction(SIGALRM, &action, NULL));
	for (size_t page = 0; page < 256; page += 2)
		ASSERT_EQ(0, mprotect(many + page * PAGE, PAGE, PROT_READ));
	for (long delay_us = 4; delay_us < 10000; delay_us += delay_us / 3) {
		struct itimerval once = { .it_value.tv_usec = delay_us };
		pid_t child = fork();

		if (!child) {
			MUST(!device_open(&self->device));
			MUST(!setitimer(ITIMER_REAL, &once, NULL));
			_exit(pin_host(&self->device, self->memory, PAGE) < 0);
		}
		EXPECT_EQ(0, wait_status(child));
	}
}

TEST_HARNESS_MAIN
