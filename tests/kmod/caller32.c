// SPDX-License-Identifier: GPL-2.0-only
/*
 * An i386 program that makes each ioctl. It uses no C library, so that it builds without a 32-bit
 * one. It exits with 0, or with the line of the check that failed.
 */
#include <asm/unistd_32.h>
#include <linux/errno.h>
#include <linux/fcntl.h>
#include <linux/mman.h>

#include "layout.h"

#define PAGE 4096
#define CHECK(condition) ((condition) ? 0 : system_call(__NR_exit, __LINE__, 0, 0))

static long system_call(long number, long first, long second, long third)
{
	__asm__ volatile("int $0x80"
			 : "+a"(number)
			 : "b"(first), "c"(second), "d"(third)
			 : "memory");
	return number;
}

static long call(long fd, long command, void *args)
{
	return system_call(__NR_ioctl, fd, command, (long)args);
}

/* The old mmap, which takes its six arguments from memory. */
static volatile void *map(long length, long protection, long flags, long fd)
{
	long args[] = { 0, length, protection, flags, fd, 0 };
	unsigned long address = system_call(__NR_mmap, (long)args, 0, 0);

	CHECK(address % PAGE == 0);
	return (void *)address;
}

static void use_host_memory(long fd, volatile const struct ferry_watch *watch)
{
	static struct ferry_ioctl_pin_host pin = { sizeof(pin), .length = 2 * PAGE };
	static struct ferry_ioctl_share share = { sizeof(share), .offset = PAGE, .length = PAGE };
	static struct ferry_ioctl_unpin unpin = { sizeof(unpin) };
	static struct ferry_ioctl_list list = { sizeof(list) };
	volatile char *memory, *view;

	memory = map(2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
	pin.address = (unsigned long)memory + (1ULL << 32);
	CHECK(call(fd, FERRY_PIN_HOST, &pin) < 0);
	pin.address = (unsigned long)memory;
	CHECK(!call(fd, FERRY_PIN_HOST, &pin));
	CHECK(pin.out_flags == FERRY_REGION_WRITABLE && watch->intact[pin.out_id]);

	share.id = pin.out_id;
	CHECK(!call(fd, FERRY_SHARE, &share));
	view = map(PAGE, PROT_READ, MAP_SHARED, share.out_fd);
	memory[PAGE + 7] = 42;
	CHECK(view[7] == 42);

	do
		CHECK(!call(fd, FERRY_LIST, &list));
	while (list.out_pid != system_call(__NR_getpid, 0, 0, 0));
	CHECK(list.out_length == 2 * PAGE && list.out_shares == 1);

	CHECK(!system_call(__NR_munmap, (long)memory, PAGE, 0));
	CHECK(!watch->intact[pin.out_id] && watch->changes == 1);
	unpin.id = pin.out_id;
	CHECK(!call(fd, FERRY_UNPIN, &unpin));
}

void _start(void);

void _start(void)
{
	static struct ferry_ioctl_query query = { sizeof(query) };
	static struct ferry_ioctl_pin_dmabuf dmabuf = { sizeof(dmabuf), .fd = -1 };
	static struct ferry_ioctl_pin_nvidia nvidia = { sizeof(nvidia), .length = PAGE };
	long fd = system_call(__NR_open, (long)FERRY_DEVICE_PATH, O_RDWR, 0);

	CHECK(!call(fd, FERRY_QUERY, &query));
	CHECK(query.out_features & FERRY_FEATURE_HOST);
	use_host_memory(fd, map(query.out_watch_size, PROT_READ, MAP_SHARED, fd));
	CHECK(call(fd, FERRY_PIN_DMABUF, &dmabuf) == -EBADF);
	CHECK(call(fd, FERRY_PIN_NVIDIA, &nvidia) == -EINVAL);
	system_call(__NR_exit, 0, 0, 0);
}
