/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * What the module's tests have in common. They use raw ioctls, so that the library can hide no
 * fault of the kernel's. Unless it says otherwise, a function here fails with a negative errno.
 */
#ifndef KMOD_SUPPORT_H
#define KMOD_SUPPORT_H

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#include <uapi/ferry.h>

#define PAGE ((size_t)sysconf(_SC_PAGESIZE))
#define KIB ((size_t)1024)
#define MIB (1024 * KIB)
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define COUNT(array) (sizeof(array) / sizeof(*(array)))

/* The harness's 30 seconds are too few for an emulated debug kernel on a busy host. */
#undef TEST_TIMEOUT_DEFAULT
#define TEST_TIMEOUT_DEFAULT 300

/* Users that own nothing else, for root to become. */
#define TEST_UID 61001
#define OTHER_UID 61002

/* Ends the process: for children, threads and helpers, where the harness's checks cannot. */
#define MUST(condition) must(condition, __FILE__, __LINE__, #condition)

#define NEEDS(condition, reason)                          \
	do {                                              \
		if (!(condition))                         \
			SKIP(return, "needs %s", reason); \
	} while (0)
#define NEEDS_ROOT() NEEDS(geteuid() == 0, "root: to change user and limits")
#define NEEDS_GUEST()                                                                       \
	do {                                                                                \
		NEEDS(in_guest(), "path:/.vm: it changes the machine, so only in a guest"); \
		NEEDS_ROOT();                                                               \
	} while (0)
#define NEEDS_UDMABUF() \
	NEEDS(!access("/dev/udmabuf", F_OK), "path:/dev/udmabuf: a dma-buf exporter")

struct device {
	int fd;
	const volatile struct ferry_watch *watch;
	struct ferry_ioctl_query query;
};

/* Opens the device in a fixture's set-up, or skips. */
#define DEVICE_SETUP(device)                                                                  \
	do {                                                                                  \
		NEEDS(!access(FERRY_DEVICE_PATH, R_OK | W_OK), "module: to open /dev/ferry"); \
		ASSERT_EQ(0, device_open(device));                                            \
	} while (0)

/* Defines a fixture that has only the open device, as self->device. */
#define DEVICE_FIXTURE(name)                 \
	FIXTURE(name)                        \
	{                                    \
		struct device device;        \
	};                                   \
	FIXTURE_SETUP(name)                  \
	{                                    \
		DEVICE_SETUP(&self->device); \
	}                                    \
	FIXTURE_TEARDOWN(name)               \
	{                                    \
		device_close(&self->device); \
	}

static inline void must(bool holds, const char *file, int line, const char *condition)
{
	if (holds)
		return;
	fprintf(stderr, "# %s:%d: %s failed (errno %d)\n", file, line, condition, errno);
	abort();
}

/* device.c. Pins return the id, and share() the descriptor. */
int device_open(struct device *device);
void device_close(struct device *device);
int call(int fd, unsigned long command, void *args);
int pin_host(const struct device *device, const void *address, size_t length);
int pin_dmabuf(const struct device *device, int fd);
int pin_nvidia(const struct device *device, uint64_t address, uint64_t length);
int unpin(const struct device *device, int id);
int share(const struct device *device, int id, uint64_t offset, uint64_t length, uint32_t flags);
bool intact(const struct device *device, int id);
uint64_t features(const struct device *device);
long long locked_bytes(const struct device *device);
/* Counts the listed regions of @pid, and gives the last in @last unless that is NULL. */
int list_regions(const struct device *device, pid_t pid, struct ferry_ioctl_list *last);
/* Maps a whole share, or a new share of a region's start, for reading. They end on failure. */
char *map_share(int fd);
char *view(const struct device *device, int id, size_t length);

/* system.c. Those that return memory or a descriptor end the process on failure. */
bool in_guest(void);
void fill(void *memory, size_t length, uint32_t seed);
bool holds(const void *memory, size_t length, uint32_t seed);
/* Filled private memory of small pages, between two that cannot be accessed. */
char *map_filled(size_t length, uint32_t seed);
char *map_file(int fd, size_t length, int protection, int flags);
/* Aligned, advised and filled; NULL if the kernel gave no huge page. */
char *map_transparent_huge(uint32_t seed);
/* 2 MiB, filled, from a pool that this grows: only in a guest. */
char *map_hugetlb(int flags, uint32_t seed);
int mmap_error(int fd, size_t length, int protection, int flags, off_t offset);
int memfd_filled(size_t length, uint32_t seed);
/* On a disk; -1 if there is only tmpfs. */
int disk_file_filled(size_t length, uint32_t seed);
int udmabuf_create(size_t length, uint32_t seed);
void send_fd(int socket, int fd);
int receive_fd(int socket);
int wait_status(pid_t pid);
void become(uid_t uid, size_t memlock_limit);
void write_text(const char *path, const char *text);
long long read_number(const char *path);
void standin_load(const char *name);
int module_unload(const char *name);

#endif /* KMOD_SUPPORT_H */
