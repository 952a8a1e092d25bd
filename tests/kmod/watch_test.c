// SPDX-License-Identifier: GPL-2.0-only
/*
 * The watch, against each operation that raises an MMU notifier. The promise is one-sided: while
 * a region is intact its address shows the pinned pages. Operations that only change rights must
 * also leave it intact. Those that end an address space are in process_test.c.
 */
#include <kselftest_harness.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/shm.h>

#include "support.h"

#define LENGTH (4 * PAGE)

/* Newer than Debian 12's headers. */
#define ADVICE_COLLAPSE 25
#define UFFD_MOVE _IOC(_IOC_READ | _IOC_WRITE, UFFDIO, 5, 5 * sizeof(uint64_t))

FIXTURE(watch)
{
	struct device device;
	char *memory, *seen;
	size_t length;
	int id;
};

FIXTURE_SETUP(watch)
{
	DEVICE_SETUP(&self->device);
}

FIXTURE_TEARDOWN(watch)
{
	device_close(&self->device);
}

static char *start(FIXTURE_DATA(watch) * self, char *memory, size_t length)
{
	fill(memory, length, 1);
	self->memory = memory;
	self->length = length;
	self->id = pin_host(&self->device, memory, length);
	self->seen = view(&self->device, self->id, length);
	MUST(intact(&self->device, self->id) && !self->device.watch->changes);
	return memory;
}

static char *start_anonymous(FIXTURE_DATA(watch) * self)
{
	return start(self, map_filled(LENGTH, 0), LENGTH);
}

static bool is_flagged(FIXTURE_DATA(watch) * self)
{
	return !intact(&self->device, self->id) && self->device.watch->changes == 1;
}

/* After an operation that replaced pages: shares, old and new, must show the pinned ones. */
static bool has_parted(FIXTURE_DATA(watch) * self)
{
	return is_flagged(self) && holds(self->seen, self->length, 1) &&
	       holds(view(&self->device, self->id, PAGE), PAGE, 1);
}

static bool has_same_pages(FIXTURE_DATA(watch) * self)
{
	fill(self->memory, self->length, 2);
	return holds(self->seen, self->length, 2);
}

static bool is_unmoved(FIXTURE_DATA(watch) * self)
{
	return has_same_pages(self) && intact(&self->device, self->id);
}

/* After an operation that the pin defeats: a false alarm is allowed, and a new pin clears it. */
static bool has_survived(FIXTURE_DATA(watch) * self)
{
	return has_same_pages(self) &&
	       intact(&self->device, pin_host(&self->device, self->memory, self->length));
}

TEST_F(watch, munmap)
{
	ASSERT_EQ(0, munmap(start_anonymous(self), LENGTH));
	EXPECT_TRUE(has_parted(self));
}

TEST_F(watch, munmap_of_the_last_page)
{
	ASSERT_EQ(0, munmap(start_anonymous(self) + LENGTH - PAGE, PAGE));
	EXPECT_TRUE(has_parted(self));
}

TEST_F(watch, brk_shrinks)
{
	char *end = sbrk(0), *memory = end + -(uintptr_t)end % PAGE;

	ASSERT_EQ(0, brk(memory + LENGTH));
	start(self, memory, LENGTH);
	ASSERT_EQ(0, brk(end));
	EXPECT_TRUE(has_parted(self));
}

TEST_F(watch, map_fixed_and_a_new_pin_shows_the_new_bytes)
{
	char *memory = start_anonymous(self);
	int id;

	ASSERT_EQ(memory,
		  mmap(memory, LENGTH, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
	fill(memory, LENGTH, 9);
	EXPECT_TRUE(has_parted(self));
	id = pin_host(&self->device, memory, LENGTH);
	EXPECT_TRUE(holds(view(&self->device, id, LENGTH), LENGTH, 9));
}

TEST_F(watch, shmat_remaps)
{
	int segment = shmget(IPC_PRIVATE, LENGTH, 0600);

	EXPECT_NE(MAP_FAILED, shmat(segment, start_anonymous(self), SHM_REMAP));
	ASSERT_EQ(0, shmctl(segment, IPC_RMID, NULL));
	EXPECT_TRUE(has_parted(self));
}

TEST_F(watch, mremap_moves)
{
	char *to = map_filled(LENGTH, 0), *memory = start_anonymous(self);

	ASSERT_EQ(to, mremap(memory, LENGTH, LENGTH, MREMAP_MAYMOVE | MREMAP_FIXED, to));
	EXPECT_TRUE(has_parted(self));
}

TEST_F(watch, mremap_of_hugetlb)
{
	char *to, *memory;

	NEEDS_GUEST();
	to = map_hugetlb(MAP_PRIVATE, 0);
	memory = start(self, map_hugetlb(MAP_PRIVATE, 0), 2 * MIB);
	ASSERT_EQ(to, mremap(memory, 2 * MIB, 2 * MIB, MREMAP_MAYMOVE | MREMAP_FIXED, to));
	EXPECT_TRUE(has_parted(self));
}

TEST_F(watch, madv_dontneed)
{
	char *memory = start_anonymous(self);

	ASSERT_EQ(0, madvise(memory + PAGE, PAGE, MADV_DONTNEED));
	ASSERT_EQ(0, madvise(memory, PAGE, MADV_DONTNEED));
	EXPECT_EQ(0, memory[PAGE]);
	EXPECT_TRUE(has_parted(self));
}

TEST_F(watch, truncate_by_another_process)
{
	int fd = memfd_filled(LENGTH, 0);
	pid_t child;

	start(self, map_file(fd, LENGTH, READ_WRITE, MAP_SHARED), LENGTH);
	child = fork();
	if (!child)
		_exit(!!ftruncate(fd, PAGE));
	ASSERT_EQ(0, wait_status(child));
	EXPECT_TRUE(has_parted(self));
}

TEST_F(watch, hole_punch)
{
	int fd = memfd_filled(LENGTH, 0);

	start(self, map_file(fd, LENGTH, READ_WRITE, MAP_SHARED), LENGTH);
	ASSERT_EQ(0, fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, PAGE, PAGE));
	EXPECT_TRUE(has_parted(self));
}

/* 6.1 pins the zero page here, which the first store replaces. Later kernels copy it first. */
TEST_F(watch, copy_on_write)
{
	self->memory = map_file(-1, LENGTH, PROT_READ, MAP_PRIVATE);
	self->length = LENGTH;
	self->id = pin_host(&self->device, self->memory, LENGTH);
	self->seen = view(&self->device, self->id, LENGTH);
	ASSERT_EQ(0, mprotect(self->memory, LENGTH, READ_WRITE));
	EXPECT_TRUE(has_same_pages(self) || is_flagged(self));
}

/* The kernel refuses to move pinned pages: with EBUSY, or before 6.8 with EINVAL. */
TEST_F(watch, userfaultfd_move)
{
	char *to = map_file(-1, LENGTH, READ_WRITE, MAP_PRIVATE);
	uint64_t move[5] = { (uintptr_t)to, (uintptr_t)start_anonymous(self), LENGTH };
	struct uffdio_register range = { { move[0], LENGTH }, UFFDIO_REGISTER_MODE_MISSING };
	struct uffdio_api api = { UFFD_API };
	int fd = syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);

	NEEDS(fd >= 0, "path:/.vm: userfaultfd, as the guest has");
	ASSERT_EQ(0, call(fd, UFFDIO_API, &api));
	ASSERT_EQ(0, call(fd, UFFDIO_REGISTER, &range));
	EXPECT_TRUE(call(fd, UFFD_MOVE, move) ? has_survived(self) : has_parted(self));
}

TEST_F(watch, huge_page_splits)
{
	char *memory = map_transparent_huge(0);

	NEEDS(memory, "path:/.vm: transparent huge pages, as the guest has");
	start(self, memory, MIB);
	ASSERT_EQ(0, munmap(memory + 2 * MIB - PAGE, PAGE));
	EXPECT_TRUE(has_survived(self));
}

TEST_F(watch, collapse_is_tried)
{
	char *memory = map_filled(4 * MIB, 0);

	memory += -(uintptr_t)memory % (2 * MIB);
	start(self, memory, MIB);
	madvise(memory, 2 * MIB, MADV_HUGEPAGE);
	EXPECT_EQ(-1, madvise(memory, 2 * MIB, ADVICE_COLLAPSE));
	EXPECT_TRUE(has_survived(self));
}

TEST_F(watch, madv_free_and_reclaim)
{
	char *memory = start_anonymous(self);

	ASSERT_EQ(0, madvise(memory, LENGTH, MADV_FREE));
	ASSERT_EQ(0, madvise(memory, LENGTH, MADV_PAGEOUT));
	EXPECT_TRUE(has_survived(self));
}

TEST_F(watch, migration_is_tried)
{
	int fd = memfd_filled(MIB, 0);

	NEEDS_GUEST();
	start(self, map_file(fd, MIB, READ_WRITE, MAP_SHARED), MIB);
	write_text("/proc/sys/vm/compact_memory", "1");
	EXPECT_TRUE(has_survived(self));
}

TEST_F(watch, ksm_is_tried)
{
	const char *scans = "/sys/kernel/mm/ksm/full_scans";
	long long enough;

	NEEDS_GUEST();
	memset(start_anonymous(self), 7, LENGTH);
	ASSERT_EQ(0, madvise(self->memory, LENGTH, MADV_MERGEABLE));
	enough = read_number(scans) + 3;
	write_text("/sys/kernel/mm/ksm/run", "1");
	while (read_number(scans) < enough)
		usleep(10000);
	write_text("/sys/kernel/mm/ksm/run", "0");
	EXPECT_TRUE(has_survived(self));
}

/* NUMA balancing raises the same event. */
TEST_F(watch, mprotect)
{
	char *memory = start_anonymous(self);

	ASSERT_EQ(0, mprotect(memory, PAGE, PROT_NONE));
	ASSERT_EQ(0, mprotect(memory, LENGTH, PROT_READ));
	ASSERT_EQ(0, mprotect(memory, LENGTH, READ_WRITE));
	EXPECT_TRUE(is_unmoved(self));
}

TEST_F(watch, fork)
{
	pid_t child;

	start_anonymous(self);
	child = fork();
	if (!child) {
		fill(self->memory, LENGTH, 3);
		_exit(0);
	}
	ASSERT_EQ(0, wait_status(child));
	EXPECT_TRUE(holds(self->seen, LENGTH, 1));
	EXPECT_TRUE(is_unmoved(self));
}

TEST_F(watch, writeback)
{
	int fd = disk_file_filled(LENGTH, 1), id;
	char *memory, *seen;

	NEEDS(fd >= 0, "path:/.vm: a /var/tmp that is no tmpfs, or the guest");
	memory = map_file(fd, LENGTH, PROT_READ, MAP_SHARED);
	id = pin_host(&self->device, memory, LENGTH);
	seen = view(&self->device, id, LENGTH);
	fill(map_file(fd, LENGTH, READ_WRITE, MAP_SHARED), LENGTH, 2);
	ASSERT_EQ(0, fsync(fd));
	EXPECT_TRUE(intact(&self->device, id));
	EXPECT_TRUE(holds(seen, LENGTH, 2));
}

TEST_F(watch, neighbours_and_overlaps_are_told_apart)
{
	struct device *device = &self->device;
	char *memory = map_filled(4 * PAGE, 1);
	int left = pin_host(device, memory, PAGE), middle = pin_host(device, memory + PAGE, PAGE);
	int right = pin_host(device, memory + 2 * PAGE, PAGE);
	int whole = pin_host(device, memory, 4 * PAGE);

	ASSERT_EQ(0, munmap(memory + PAGE, PAGE));
	EXPECT_TRUE(intact(device, left) && intact(device, right));
	EXPECT_FALSE(intact(device, middle) || intact(device, whole));
	EXPECT_EQ(2, device->watch->changes);
}

TEST_F(watch, reused_id_forgets_its_old_range)
{
	char *old = start_anonymous(self);

	ASSERT_EQ(0, unpin(&self->device, self->id));
	ASSERT_EQ(self->id, pin_host(&self->device, map_filled(PAGE, 1), PAGE));
	ASSERT_EQ(0, munmap(old, LENGTH));
	EXPECT_TRUE(intact(&self->device, self->id));
	EXPECT_EQ(0, self->device.watch->changes);
}

TEST_F(watch, maps_only_shared_read_only_and_in_range)
{
	size_t size = self->device.query.out_watch_size;
	void *watch = (void *)self->device.watch;
	int fd = self->device.fd;

	EXPECT_EQ(0, mmap_error(fd, PAGE, PROT_READ, MAP_SHARED, 0));
	EXPECT_EQ(-EINVAL, mmap_error(fd, size + PAGE, PROT_READ, MAP_SHARED, 0));
	EXPECT_EQ(-EINVAL, mmap_error(fd, PAGE, PROT_READ, MAP_SHARED, size));
	EXPECT_EQ(-EINVAL, mmap_error(fd, PAGE, PROT_READ, MAP_PRIVATE, 0));
	EXPECT_EQ(-EACCES, mmap_error(fd, PAGE, READ_WRITE, MAP_SHARED, 0));
	EXPECT_EQ(-1, mprotect(watch, size, READ_WRITE));
	EXPECT_EQ(MAP_FAILED, mremap(watch, size, 2 * size, MREMAP_MAYMOVE));
}

TEST_HARNESS_MAIN
