// SPDX-License-Identifier: GPL-2.0-only
/* Which kinds of host memory can be pinned, and that the pin is of the owner's own pages. */
#include <kselftest_harness.h>
#include <sys/auxv.h>
#include <sys/shm.h>

#include "support.h"

#define LENGTH (8 * PAGE)

DEVICE_FIXTURE(host)

/* Returns the pin's flags, or its error. */
static int pin_flags(const struct device *device, const void *memory, size_t length)
{
	struct ferry_ioctl_pin_host args = { sizeof(args), 0, (uintptr_t)memory, length };

	return call(device->fd, FERRY_PIN_HOST, &args) ?: (int)args.out_flags;
}

/* Whether the pin is writable, and what the owner stores later shows through a share. */
static bool follows_owner(const struct device *device, char *memory, size_t length)
{
	int id = pin_host(device, memory, length);
	char *seen = view(device, id, length);

	fill(memory, length, 77);
	return holds(seen, length, 77) && intact(device, id) &&
	       pin_flags(device, memory, length) == FERRY_REGION_WRITABLE;
}

TEST_F(host, anonymous)
{
	EXPECT_TRUE(follows_owner(&self->device, map_filled(LENGTH, 1), LENGTH));
}

TEST_F(host, untouched)
{
	char *memory = map_file(-1, LENGTH, READ_WRITE, MAP_PRIVATE);

	EXPECT_TRUE(follows_owner(&self->device, memory, LENGTH));
}

TEST_F(host, only_read_so_far)
{
	volatile char *memory = map_file(-1, LENGTH, READ_WRITE, MAP_PRIVATE);

	for (size_t n = 0; n < LENGTH; n += PAGE)
		ASSERT_EQ(0, memory[n]);
	EXPECT_TRUE(follows_owner(&self->device, (char *)memory, LENGTH));
}

TEST_F(host, still_shared_with_a_child)
{
	char *memory = map_filled(LENGTH, 1);
	pid_t child = fork();

	if (!child) {
		raise(SIGSTOP);
		_exit(!holds(memory, LENGTH, 1));
	}
	ASSERT_EQ(child, waitpid(child, NULL, WUNTRACED));
	EXPECT_TRUE(follows_owner(&self->device, memory, LENGTH));
	kill(child, SIGCONT);
	EXPECT_EQ(0, wait_status(child));
}

TEST_F(host, malloc)
{
	char *memory = aligned_alloc(PAGE, LENGTH);

	EXPECT_TRUE(follows_owner(&self->device, memory, LENGTH));
	free(memory);
}

TEST_F(host, shmem)
{
	int segment = shmget(IPC_PRIVATE, LENGTH, 0600);
	char *system_v = shmat(segment, NULL, 0);
	char *memfd = map_file(memfd_filled(LENGTH, 1), LENGTH, READ_WRITE, MAP_SHARED);

	ASSERT_EQ(0, shmctl(segment, IPC_RMID, NULL));
	EXPECT_TRUE(follows_owner(&self->device, system_v, LENGTH));
	EXPECT_TRUE(follows_owner(&self->device, memfd, LENGTH));
	EXPECT_TRUE(
		follows_owner(&self->device, map_file(-1, LENGTH, READ_WRITE, MAP_SHARED), LENGTH));
}

TEST_F(host, transparent_huge_page)
{
	char *memory = map_transparent_huge(1);

	NEEDS(memory, "path:/.vm: transparent huge pages, as the guest has");
	EXPECT_TRUE(follows_owner(&self->device, memory + PAGE, MIB));
}

TEST_F(host, hugetlb)
{
	NEEDS_GUEST();
	EXPECT_TRUE(follows_owner(&self->device, map_hugetlb(MAP_PRIVATE, 1), 2 * MIB));
	EXPECT_TRUE(follows_owner(&self->device, map_hugetlb(MAP_SHARED, 1) + PAGE, MIB));
}

TEST_F(host, several_mappings)
{
	char *memory = map_filled(3 * PAGE, 1);

	ASSERT_EQ(memory + PAGE, mmap(memory + PAGE, PAGE, READ_WRITE, MAP_SHARED | MAP_FIXED,
				      memfd_filled(PAGE, 2), 0));
	EXPECT_TRUE(follows_owner(&self->device, memory, 3 * PAGE));
	ASSERT_EQ(0, mprotect(memory + 2 * PAGE, PAGE, PROT_READ));
	EXPECT_EQ(0, pin_flags(&self->device, memory, 3 * PAGE));
}

TEST_F(host, files_only_shared_and_read_only)
{
	struct device *device = &self->device;
	int fd = disk_file_filled(LENGTH, 5);
	char *memory, *seen;
	int id;

	NEEDS(fd >= 0, "path:/.vm: a /var/tmp that is no tmpfs, or the guest");
	memory = map_file(fd, LENGTH + PAGE, PROT_READ, MAP_SHARED);
	EXPECT_EQ(0, pin_flags(device, memory, LENGTH));
	id = pin_host(device, memory, LENGTH);
	seen = view(device, id, LENGTH);
	EXPECT_TRUE(holds(seen, LENGTH, 5));
	/* A write goes into the cached page, or on some file systems drops it. */
	ASSERT_EQ(1, pwrite(fd, "x", 1, PAGE));
	EXPECT_TRUE(seen[PAGE] == 'x' || !intact(device, id));

	EXPECT_EQ(-EFAULT, pin_host(device, memory, LENGTH + PAGE));
	EXPECT_EQ(-EMEDIUMTYPE, pin_host(device, map_file(fd, PAGE, READ_WRITE, MAP_SHARED), PAGE));
	EXPECT_EQ(-EMEDIUMTYPE,
		  pin_host(device, map_file(fd, PAGE, READ_WRITE, MAP_PRIVATE), PAGE));
	EXPECT_EQ(-EMEDIUMTYPE, pin_host(device, map_file(fd, PAGE, PROT_READ, MAP_PRIVATE), PAGE));
}

TEST_F(host, sealed_memfd)
{
	int fd = memfd_filled(LENGTH, 5);
	char path[32], *memory;

	ASSERT_EQ(0, fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK));
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	memory = map_file(open(path, O_RDONLY), LENGTH, PROT_READ, MAP_SHARED);
	EXPECT_EQ(0, pin_flags(&self->device, memory, LENGTH));
}

TEST_F(host, other_kinds_are_refused)
{
	struct device *device = &self->device;
	char *shared = view(device, pin_host(device, map_filled(PAGE, 1), PAGE), PAGE);
	char *private = map_file(memfd_filled(PAGE, 1), PAGE, READ_WRITE, MAP_PRIVATE);

	EXPECT_EQ(-EMEDIUMTYPE, pin_host(device, shared, PAGE));
	EXPECT_EQ(-EMEDIUMTYPE, pin_host(device, private, PAGE));
	EXPECT_EQ(-EMEDIUMTYPE, pin_host(device, (void *)device->watch, PAGE));
	EXPECT_EQ(-EMEDIUMTYPE, pin_host(device, (void *)getauxval(AT_SYSINFO_EHDR), PAGE));
}

TEST_F(host, holes_and_unreadable_pages_are_refused)
{
	char *memory = map_filled(3 * PAGE, 1);

	ASSERT_EQ(0, mprotect(memory + PAGE, PAGE, PROT_NONE));
	EXPECT_EQ(-EFAULT, pin_host(&self->device, memory, 3 * PAGE));
	ASSERT_EQ(0, munmap(memory + PAGE, PAGE));
	EXPECT_EQ(-EFAULT, pin_host(&self->device, memory, 3 * PAGE));
}

TEST_F(host, failure_part_way_pins_nothing)
{
	int fd = memfd_filled(3 * MIB, 1);
	char *memory = map_file(fd, 3 * MIB + PAGE, READ_WRITE, MAP_SHARED);

	EXPECT_EQ(-EFAULT, pin_host(&self->device, memory, 3 * MIB + PAGE));
	ASSERT_EQ(0, munmap(memory, 3 * MIB + PAGE));
	/* This seal waits for pins, and fails if they stay. */
	EXPECT_EQ(0, fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE));
}

TEST_F(host, pin_holds_until_unpin)
{
	int fd = memfd_filled(LENGTH, 1);
	char *memory = map_file(fd, LENGTH, READ_WRITE, MAP_SHARED);
	int id = pin_host(&self->device, memory, LENGTH);

	ASSERT_EQ(0, munmap(memory, LENGTH));
	EXPECT_EQ(-1, fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE));
	EXPECT_EQ(EBUSY, errno);
	EXPECT_EQ(0, unpin(&self->device, id));
	EXPECT_EQ(0, fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE));
}

TEST_HARNESS_MAIN
