// SPDX-License-Identifier: GPL-2.0-only
/* What a user can hold: RLIMIT_MEMLOCK, the cgroup, the number of regions, and time. */
#include <kselftest_harness.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "support.h"

#define LIMIT (16 * PAGE)
#define CGROUP "/sys/fs/cgroup/limits_test"

DEVICE_FIXTURE(limits)

TEST_F(limits, memlock_is_exact_and_overlaps_count_twice)
{
	struct device *device = &self->device;
	char *memory = map_filled(LIMIT + PAGE, 1);
	int id;

	NEEDS_ROOT();
	become(TEST_UID, LIMIT);
	EXPECT_EQ(-ENOBUFS, pin_host(device, memory, LIMIT + PAGE));
	EXPECT_EQ(0, locked_bytes(device));
	id = pin_host(device, memory, LIMIT - PAGE);
	EXPECT_LE(0, pin_host(device, memory, PAGE));
	EXPECT_EQ(LIMIT, locked_bytes(device));
	EXPECT_EQ(-ENOBUFS, pin_host(device, memory, PAGE));
	EXPECT_EQ(0, unpin(device, id));
	EXPECT_EQ(PAGE, locked_bytes(device));
}

TEST_F(limits, failed_pin_is_not_charged)
{
	char *memory = map_file(memfd_filled(PAGE, 1), 2 * PAGE, READ_WRITE, MAP_SHARED);

	NEEDS_ROOT();
	become(TEST_UID, LIMIT);
	EXPECT_EQ(-EFAULT, pin_host(&self->device, memory, 2 * PAGE));
	EXPECT_EQ(0, locked_bytes(&self->device));
}

TEST_F(limits, memlock_is_for_the_user_and_not_the_process)
{
	char *memory = map_filled(LIMIT, 1);
	struct device own;
	pid_t child;

	NEEDS_ROOT();
	ASSERT_EQ(0, device_open(&own));
	become(TEST_UID, LIMIT);
	ASSERT_LE(0, pin_host(&own, memory, LIMIT));
	EXPECT_EQ(-ENOBUFS, pin_host(&self->device, memory, PAGE));

	NEEDS(!access(FERRY_DEVICE_PATH, R_OK | W_OK), "path:/.vm: a device that all may open");
	child = fork();
	if (!child)
		_exit(device_open(&own) || pin_host(&own, memory, PAGE) != -ENOBUFS);
	EXPECT_EQ(0, wait_status(child));
}

/* Verbs checks pinned_vm against the same limit, so a charge there would count twice. */
TEST_F(limits, pinned_vm_is_left_to_verbs)
{
	FILE *status = fopen("/proc/self/status", "re");
	char line[128] = "";

	ASSERT_NE(NULL, status);
	if (!geteuid())
		become(TEST_UID, LIMIT);
	ASSERT_LE(0, pin_host(&self->device, map_filled(LIMIT, 1), LIMIT));
	while (strncmp(line, "VmPin:", 6) != 0)
		ASSERT_NE(NULL, fgets(line, sizeof(line), status));
	EXPECT_EQ(0, strtol(line + 6, NULL, 10));
	fclose(status);
}

TEST_F(limits, share_keeps_the_charge_on_whoever_pinned)
{
	struct rlimit limit = { LIMIT, LIMIT };
	struct device *device = &self->device;
	int id, fd;

	NEEDS_ROOT();
	ASSERT_EQ(0, setrlimit(RLIMIT_MEMLOCK, &limit));
	ASSERT_EQ(0, setresuid(TEST_UID, TEST_UID, OTHER_UID));
	/* A page stays pinned, or the kernel would forget the user and a wrong count with it. */
	ASSERT_LE(0, pin_host(device, map_filled(PAGE, 1), PAGE));
	id = pin_host(device, map_filled(LIMIT, 1), LIMIT - PAGE);
	fd = share(device, id, 0, PAGE, 0);
	ASSERT_EQ(0, unpin(device, id));
	EXPECT_EQ(LIMIT, locked_bytes(device));

	ASSERT_EQ(0, setresuid(OTHER_UID, OTHER_UID, TEST_UID));
	close(fd);
	EXPECT_EQ(0, locked_bytes(device));
	ASSERT_EQ(0, setresuid(TEST_UID, TEST_UID, TEST_UID));
	EXPECT_EQ(PAGE, locked_bytes(device));
}

TEST_F(limits, only_the_real_capability_lifts_the_limit)
{
	struct rlimit none = {};
	char *memory = map_filled(LIMIT, 1);

	NEEDS_ROOT();
	ASSERT_EQ(0, setrlimit(RLIMIT_MEMLOCK, &none));
	EXPECT_LE(0, pin_host(&self->device, memory, LIMIT));
	NEEDS(!unshare(CLONE_NEWUSER), "path:/.vm: user namespaces, as the guest has");
	EXPECT_EQ(-ENOBUFS, pin_host(&self->device, memory, PAGE));
}

TEST_F(limits, huge_range_is_refused_before_it_is_touched)
{
	char *memory = map_file(-1, 1ULL << 42, PROT_READ, MAP_PRIVATE | MAP_NORESERVE);

	NEEDS_ROOT();
	EXPECT_EQ(-ENOMEM, pin_host(&self->device, memory, 1ULL << 42));
	become(TEST_UID, LIMIT);
	EXPECT_EQ(-ENOBUFS, pin_host(&self->device, memory, 1ULL << 42));
}

TEST_F(limits, regions_are_capped)
{
	struct device *device = &self->device;
	int last = device->query.out_max_regions - 1;
	char *memory = map_filled(PAGE, 1);

	NEEDS_ROOT();
	for (int id = 0; id <= last; id++)
		ASSERT_EQ(id, pin_host(device, memory, PAGE));
	EXPECT_TRUE(intact(device, last));
	EXPECT_EQ(-ENOSPC, pin_host(device, memory, PAGE));
	EXPECT_EQ(0, unpin(device, 1000));
	EXPECT_EQ(1000, pin_host(device, memory, PAGE));

	ASSERT_EQ(0, munmap(memory, PAGE));
	EXPECT_FALSE(intact(device, 0) || intact(device, last));
	EXPECT_EQ(last + 1, device->watch->changes);
}

TEST_F(limits, bookkeeping_is_charged_to_the_cgroup)
{
	const size_t length = 16 * MIB, pins = 64, arrays = pins * length / PAGE * sizeof(void *);
	char *memory = map_file(-1, length, READ_WRITE, MAP_PRIVATE | MAP_POPULATE);
	long long before;

	NEEDS_GUEST();
	write_text("/sys/fs/cgroup/cgroup.subtree_control", "+memory");
	ASSERT_TRUE(!mkdir(CGROUP, 0755) || errno == EEXIST);
	write_text(CGROUP "/cgroup.procs", "0");
	before = read_number(CGROUP "/memory.current");
	for (size_t n = 0; n < pins; n++)
		ASSERT_LE(0, pin_host(&self->device, memory, length));
	/* Each processor draws on a reserve that may have been counted before. */
	EXPECT_LE((long long)arrays / 2, read_number(CGROUP "/memory.current") - before);
}

TEST_F(limits, long_pin_can_be_killed)
{
	const size_t length = 1024 * MIB;
	char *memory = map_file(-1, length, READ_WRITE, MAP_SHARED | MAP_NORESERVE);
	unsigned char resident = 0;
	pid_t child;

	NEEDS_ROOT();
	child = fork();
	if (!child) {
		MUST(!device_open(&self->device));
		_exit(pin_host(&self->device, memory, length) < 0);
	}
	while (!resident) {
		usleep(1000);
		ASSERT_EQ(0, mincore(memory + 4 * MIB, PAGE, &resident));
	}
	kill(child, SIGKILL);
	EXPECT_EQ(SIGKILL, wait_status(child));
	ASSERT_EQ(0, mincore(memory + length - PAGE, PAGE, &resident));
	EXPECT_EQ(0, resident);
	EXPECT_EQ(0, list_regions(&self->device, child, NULL));
}

TEST_HARNESS_MAIN
