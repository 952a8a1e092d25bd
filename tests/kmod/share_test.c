// SPDX-License-Identifier: GPL-2.0-only
/* Shares of host memory: what they map, what they refuse and how long they last. */
#include <kselftest_harness.h>
#include <sys/resource.h>
#include <sys/uio.h>

#include "support.h"

#define PAGES 6
#define LENGTH (PAGES * PAGE)

/* A share of all but the first and the last page of a region. */
FIXTURE(share)
{
	struct device device;
	char *memory;
	int id, fd;
};

FIXTURE_SETUP(share)
{
	DEVICE_SETUP(&self->device);
	self->memory = map_filled(LENGTH + 2 * PAGE, -(uint32_t)(PAGE / 4)) + PAGE;
	self->id = pin_host(&self->device, self->memory - PAGE, LENGTH + 2 * PAGE);
	self->fd = share(&self->device, self->id, PAGE, LENGTH, 0);
	ASSERT_LE(0, self->fd);
}

FIXTURE_TEARDOWN(share)
{
	device_close(&self->device);
}

TEST_F(share, descriptor)
{
	char byte;

	EXPECT_EQ(FD_CLOEXEC, fcntl(self->fd, F_GETFD));
	EXPECT_EQ(O_RDONLY, fcntl(self->fd, F_GETFL) & O_ACCMODE);
	EXPECT_EQ(LENGTH, lseek(self->fd, 0, SEEK_END));
	EXPECT_EQ(-1, read(self->fd, &byte, 1));
	EXPECT_EQ(-ENOTTY, call(self->fd, FERRY_QUERY, &self->device.query));
}

TEST_F(share, every_offset_and_length)
{
	for (size_t offset = 0; offset <= LENGTH + PAGE; offset += PAGE) {
		for (size_t length = PAGE; length <= LENGTH + PAGE; length += PAGE) {
			char *seen = mmap(NULL, length, PROT_READ, MAP_SHARED, self->fd, offset);

			ASSERT_EQ(offset + length > LENGTH, seen == MAP_FAILED);
			EXPECT_TRUE(seen == MAP_FAILED ? errno == EINVAL :
							 holds(seen, length, offset / 4));
			EXPECT_EQ(-EINVAL,
				  mmap_error(self->fd, length, PROT_READ, MAP_PRIVATE, offset));
		}
	}
	EXPECT_GT(0, mmap_error(self->fd, 2 * PAGE, PROT_READ, MAP_SHARED, -PAGE));
	EXPECT_GT(0, mmap_error(self->fd, PAGE, PROT_READ, MAP_SHARED, 1LL << 44));
}

TEST_F(share, cannot_be_made_writable)
{
	char *seen = map_share(self->fd), path[32];
	struct iovec from = { "x", 1 }, to = { seen, 1 };
	int zeros = open("/dev/zero", O_RDONLY);

	EXPECT_EQ(-EACCES, mmap_error(self->fd, PAGE, READ_WRITE, MAP_SHARED, 0));
	EXPECT_EQ(-EINVAL, mmap_error(self->fd, PAGE, READ_WRITE, MAP_PRIVATE, 0));
	EXPECT_EQ(-1, mprotect(seen, LENGTH, READ_WRITE));
	EXPECT_EQ(-1, read(zeros, seen, PAGE));
	EXPECT_EQ(-1, process_vm_writev(getpid(), &from, 1, &to, 1, 0));
	EXPECT_EQ(-1, pwrite(open("/proc/self/mem", O_RDWR), "x", 1, (off_t)seen));
	snprintf(path, sizeof(path), "/proc/self/fd/%d", self->fd);
	EXPECT_EQ(-1, open(path, O_RDWR));
	EXPECT_TRUE(holds(self->memory, LENGTH, 0));
}

TEST_F(share, cannot_be_executed)
{
	EXPECT_GT(0, mmap_error(self->fd, PAGE, PROT_READ | PROT_EXEC, MAP_SHARED, 0));
	EXPECT_EQ(-1, mprotect(map_share(self->fd), LENGTH, PROT_READ | PROT_EXEC));
}

TEST_F_SIGNAL(share, store_is_fatal, SIGSEGV)
{
	*(volatile char *)map_share(self->fd) = 1;
}

/* Verbs registers through the same lookup as process_vm_readv(), and fails as it does. */
TEST_F(share, can_be_written_out_but_not_looked_up)
{
	char *seen = map_share(self->fd), *copy = map_filled(PAGE, 9);
	struct iovec from = { seen, PAGE }, to = { copy, PAGE };
	int fd = memfd_filled(PAGE, 9);

	EXPECT_EQ(-1, process_vm_readv(getpid(), &to, 1, &from, 1, 0));
	EXPECT_EQ(EFAULT, errno);
	ASSERT_EQ(PAGE, pwrite(fd, seen, PAGE, 0));
	EXPECT_TRUE(holds(map_file(fd, PAGE, PROT_READ, MAP_SHARED), PAGE, 0));
}

TEST_F(share, mapping_moves_but_neither_grows_nor_splits)
{
	char *seen = map_share(self->fd), *to = map_filled(LENGTH, 9);

	EXPECT_EQ(MAP_FAILED, mremap(seen, LENGTH, LENGTH + PAGE, MREMAP_MAYMOVE));
	EXPECT_EQ(-1, munmap(seen + PAGE, PAGE));
	EXPECT_EQ(-1, madvise(seen, LENGTH, MADV_DONTNEED));
	ASSERT_EQ(to, mremap(seen, LENGTH, LENGTH, MREMAP_MAYMOVE | MREMAP_FIXED, to));
	EXPECT_TRUE(holds(to, LENGTH, 0));
	EXPECT_EQ(0, munmap(to, LENGTH));
}

/* A mapping of one run of frames takes a path of its own through x86's memory types. */
TEST_F(share, mapping_of_one_page_moves_and_hides)
{
	char *seen = map_file(self->fd, PAGE, PROT_READ, MAP_SHARED), *to = map_filled(PAGE, 9);
	char *hidden = map_file(self->fd, PAGE, PROT_NONE, MAP_SHARED);

	ASSERT_EQ(to, mremap(seen, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, to));
	EXPECT_TRUE(holds(to, PAGE, 0));
	EXPECT_EQ(0, munmap(to, PAGE));
	EXPECT_EQ(0, munmap(hidden, PAGE));
}

TEST_F(share, mapping_is_not_inherited)
{
	char *seen = map_share(self->fd);
	pid_t child;

	EXPECT_EQ(-1, madvise(seen, LENGTH, MADV_DOFORK));
	child = fork();
	if (!child)
		_exit(!msync(seen, PAGE, MS_ASYNC) || !holds(map_share(self->fd), LENGTH, 0));
	EXPECT_EQ(0, wait_status(child));
}

TEST_F(share, mapping_alone_keeps_the_pages)
{
	char *seen = map_share(self->fd);
	struct ferry_ioctl_list entry;

	close(self->fd);
	ASSERT_EQ(0, munmap(self->memory, LENGTH));
	device_close(&self->device);
	map_filled(MIB, 9); /* It would reuse pages that had been freed. */
	EXPECT_TRUE(holds(seen, LENGTH, 0));

	ASSERT_EQ(0, device_open(&self->device));
	ASSERT_EQ(1, list_regions(&self->device, getpid(), &entry));
	EXPECT_TRUE(entry.out_flags & FERRY_REGION_UNPINNED);
	ASSERT_EQ(0, munmap(seen, LENGTH));
	EXPECT_EQ(0, list_regions(&self->device, getpid(), NULL));
}

TEST_F(share, reading_takes_no_faults)
{
	size_t length = geteuid() ? 2 * MIB : 64 * MIB;
	char *memory = map_file(-1, length, READ_WRITE, MAP_PRIVATE);
	const volatile char *seen;
	struct rusage before, after;
	size_t sum = 0;

	seen = view(&self->device, pin_host(&self->device, memory, length), length);
	for (size_t n = 0; n < length; n += PAGE)
		memory[n] = 1;
	getrusage(RUSAGE_THREAD, &before);
	for (size_t n = 0; n < length; n += PAGE)
		sum += seen[n];
	getrusage(RUSAGE_THREAD, &after);
	EXPECT_EQ(length / PAGE, sum);
	EXPECT_GE(2, after.ru_minflt - before.ru_minflt);
}

TEST_F(share, no_free_descriptor)
{
	struct rlimit limit = { self->fd + 1, self->fd + 1 };
	struct ferry_ioctl_list entry;

	ASSERT_EQ(0, setrlimit(RLIMIT_NOFILE, &limit));
	EXPECT_EQ(-EMFILE, share(&self->device, self->id, 0, PAGE, 0));
	ASSERT_EQ(1, list_regions(&self->device, getpid(), &entry));
	EXPECT_EQ(1, entry.out_shares);
}

TEST_HARNESS_MAIN
