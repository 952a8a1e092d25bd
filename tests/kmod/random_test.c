// SPDX-License-Identifier: GPL-2.0-only
/*
 * Seeded random ioctls, valid and damaged, from threads that also remap the memory under them.
 * FERRY_TEST_SEED and FERRY_TEST_STEPS change the seed and each thread's number of steps.
 */
#include <kselftest_harness.h>
#include <pthread.h>
#include <stdatomic.h>

#include "../standins/nvidia_p2p/standin.h"
#include "support.h"

#define THREADS 4
#define ARENA_PAGES 256
#define IDS 24
#define COMMANDS (_IOC_NR(FERRY_LIST) + 1)

static struct device device;
static char *arena;
static int memfd, dmabuf;
static long steps;
static atomic_long successes[COMMANDS], refusals[COMMANDS];

static size_t below(unsigned int *seed, size_t limit)
{
	return rand_r(seed) % limit;
}

static size_t some_length(unsigned int *seed)
{
	return (1 + below(seed, 1 + below(seed, 16))) * PAGE;
}

static char *some_address(unsigned int *seed)
{
	return arena + below(seed, ARENA_PAGES - 16) * PAGE;
}

/* Never munmap(): another thread's mapping could land in the hole and be replaced in turn. */
static void disturb_memory(unsigned int *seed)
{
	const int advice[] = { MADV_DONTNEED, MADV_FREE, MADV_PAGEOUT, MADV_REMOVE };
	char *address = some_address(seed);
	size_t length = some_length(seed), choice = below(seed, 10);

	if (choice < 4)
		madvise(address, length, advice[choice]);
	else if (choice == 4)
		MUST(!mprotect(address, length, below(seed, 4) ? PROT_READ : PROT_NONE));
	else if (choice == 5)
		MUST(mmap(address, length, READ_WRITE, MAP_SHARED | MAP_FIXED, memfd, 0) ==
		     address);
	else if (choice == 6)
		MUST(!ftruncate(memfd, below(seed, 32) * PAGE));
	else
		MUST(mmap(address, length, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
			  0) == address);
}

union args {
	struct ferry_ioctl_query query;
	struct ferry_ioctl_pin_host host;
	struct ferry_ioctl_pin_dmabuf dmabuf;
	struct ferry_ioctl_pin_nvidia nvidia;
	struct ferry_ioctl_unpin unpin;
	struct ferry_ioctl_share share;
	struct ferry_ioctl_list list;
	/* Room for any size that the kernel would read. */
	unsigned char bytes[64 * KIB];
};

static void make_args(unsigned int *seed, unsigned long command, union args *args)
{
	memset(args, 0, sizeof(args->list));
	args->query.size = sizeof(args->list);
	if (command == FERRY_PIN_HOST) {
		args->host.address = (uintptr_t)some_address(seed);
		args->host.length = some_length(seed);
	} else if (command == FERRY_PIN_DMABUF) {
		args->dmabuf.fd = dmabuf;
	} else if (command == FERRY_PIN_NVIDIA) {
		args->nvidia.address = STANDIN_BASE + below(seed, 8) * FERRY_NVIDIA_ALIGNMENT;
		args->nvidia.length = (1 + below(seed, 4)) * FERRY_NVIDIA_ALIGNMENT;
	} else if (command == FERRY_UNPIN) {
		args->unpin.id = below(seed, IDS);
	} else if (command == FERRY_SHARE) {
		args->share.id = below(seed, IDS);
		args->share.flags = !below(seed, 4);
		args->share.offset = below(seed, 2) * PAGE;
		args->share.length = some_length(seed);
	} else if (command == FERRY_LIST) {
		args->list.cursor = below(seed, IDS);
	}
	if (!below(seed, 4))
		args->bytes[below(seed, 40)] ^= 1 << below(seed, 8);
}

static bool is_documented(int err)
{
	const int errors[] = { EINVAL,	E2BIG,	EOPNOTSUPP, EOVERFLOW, EFAULT, EMEDIUMTYPE,
			       ENOBUFS, ENOSPC, EAGAIN,	    EBADF,     ENOENT, EACCES };

	for (size_t n = 0; n < COUNT(errors); n++)
		if (err == -errors[n])
			return true;
	fprintf(stderr, "# error %d\n", err);
	return false;
}

static void read_share(int fd, size_t length)
{
	const volatile char *seen = map_share(fd);

	close(fd);
	for (size_t offset = 0; offset < length; offset += PAGE)
		(void)seen[offset];
	MUST(!munmap((void *)seen, length));
}

static void make_call(unsigned int *seed, union args *args)
{
	unsigned int number = below(seed, COMMANDS + 2);
	unsigned long command = number < COMMANDS ? _IO(FERRY_IOCTL_TYPE, number) : FERRY_UNPIN;
	int err;

	make_args(seed, command, args);
	err = call(device.fd, command, args);
	MUST(!err || is_documented(err));
	(err ? refusals : successes)[_IOC_NR(command)]++;
	if (!err && command == FERRY_SHARE)
		read_share(args->share.out_fd, args->share.length);
	/* Ids beyond the few that the threads name would never be unpinned. */
	if (!err && command == FERRY_PIN_DMABUF && args->dmabuf.out_id >= IDS)
		unpin(&device, args->dmabuf.out_id);
	if (!err && (command == FERRY_PIN_HOST || command == FERRY_PIN_NVIDIA) &&
	    args->host.out_id >= IDS)
		unpin(&device, args->host.out_id);
}

static void *run_steps(void *argument)
{
	union args args = {};

	for (long step = 0; step < steps; step++) {
		if (below(argument, 4))
			make_call(argument, &args);
		else
			disturb_memory(argument);
	}
	return NULL;
}

static long setting(const char *name, long otherwise)
{
	const char *text = getenv(name);

	return text ? strtol(text, NULL, 0) : otherwise;
}

FIXTURE(random)
{
	bool loaded;
};

FIXTURE_SETUP(random)
{
	NEEDS_GUEST();
	NEEDS_UDMABUF();
	DEVICE_SETUP(&device);
	standin_load(STANDIN_MODULE);
	self->loaded = true;
}

FIXTURE_TEARDOWN_PARENT(random)
{
	if (self->loaded)
		EXPECT_EQ(0, module_unload(STANDIN_MODULE));
}

TEST_F_TIMEOUT(random, ioctls, 3600)
{
	long seed = setting("FERRY_TEST_SEED", 1);
	unsigned int seeds[THREADS];
	pthread_t threads[THREADS];

	steps = setting("FERRY_TEST_STEPS", 25000);
	TH_LOG("seed %ld, %ld steps", seed, steps);
	arena = map_filled(ARENA_PAGES * PAGE, 1);
	memfd = memfd_filled(16 * PAGE, 1);
	dmabuf = udmabuf_create(PAGE, 1);
	become(TEST_UID, 64 * PAGE);

	for (int n = 0; n < THREADS; n++) {
		seeds[n] = seed * THREADS + n;
		ASSERT_EQ(0, pthread_create(&threads[n], NULL, run_steps, &seeds[n]));
	}
	for (int n = 0; n < THREADS; n++)
		pthread_join(threads[n], NULL);
	for (int n = 0; n < COMMANDS; n++) {
		TH_LOG("command %d: %ld succeeded, %ld refused", n, successes[n], refusals[n]);
		EXPECT_TRUE(successes[n] > steps / 100 && refusals[n]);
	}

	device_close(&device);
	ASSERT_EQ(0, device_open(&device));
	EXPECT_EQ(0, list_regions(&device, getpid(), NULL));
	EXPECT_EQ(0, locked_bytes(&device));
	EXPECT_EQ(0, read_number(STANDIN_PARAMETERS "live"));
}

TEST_HARNESS_MAIN
