// SPDX-License-Identifier: GPL-2.0-only
#include "support/memory/process.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "uapi/ferry.h"

#define MAX_COUNTERS 64

static uint64_t marks[MAX_COUNTERS];

void preload_verbs(void)
{
	void *library = machine_has_rdma() ? dlopen("libibverbs.so.1", RTLD_NOW) : NULL;
	void *(*list)(int *count);
	void (*release)(void *devices);
	void *devices;

	if (!library)
		return;
	list = dlsym(library, "ibv_get_device_list");
	release = dlsym(library, "ibv_free_device_list");
	devices = list(NULL);
	if (devices)
		release(devices);
}

bool module_is_loaded(void)
{
	return !access(FERRY_DEVICE_PATH, R_OK | W_OK);
}

struct holdings holdings(void)
{
	struct ferry_held_region region = { sizeof(region) };
	struct holdings own = { 0 };
	uint64_t cursor = 0;

	while (!ferry_module_list(&cursor, &region, NULL)) {
		if (region.pid != (uint32_t)getpid())
			continue;
		own.count++;
		own.bytes += region.bytes;
		own.shares += region.shares;
		own.last = region;
	}
	return own;
}

struct ferry_memory_info query(const void *address)
{
	struct ferry_memory_info info = { sizeof(info) };

	if (ferry_memory_query(address, &info, &last))
		abort();
	return info;
}

size_t open_descriptors(void)
{
	DIR *directory = opendir("/proc/self/fd");
	size_t count = 0;

	if (!directory)
		abort();
	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

bool is_mapped(const void *address)
{
	return !msync((char *)address - (uintptr_t)address % PAGE, 1, MS_ASYNC);
}

void counters_mark(void)
{
	for (size_t i = 0; i < MAX_COUNTERS; i++)
		marks[i] = ferry_counter_read(i);
}

uint64_t counted(enum ferry_counter counter)
{
	return ferry_counter_read(counter) - marks[counter];
}

static char *map_private(int fd, size_t bytes, unsigned int seed)
{
	char *data =
		mmap(NULL, bytes, READ_WRITE, MAP_PRIVATE | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);

	if (data == MAP_FAILED)
		abort();
	pattern_fill(data, bytes, seed);
	return data;
}

char *map_pattern(size_t bytes, unsigned int seed)
{
	return map_private(-1, bytes, seed);
}

char *map_private_file(size_t bytes, unsigned int seed)
{
	int fd = memfd_create("file", MFD_CLOEXEC);
	char *data;

	if (fd < 0 || ftruncate(fd, bytes))
		abort();
	data = map_private(fd, bytes, seed);
	close(fd);
	return data;
}

bool set_limit(int resource, size_t value)
{
	struct rlimit limit;

	if (getrlimit(resource, &limit))
		return false;
	limit = (struct rlimit){ value, MAX(value, limit.rlim_max) };
	return !setrlimit(resource, &limit);
}

bool become_unprivileged(size_t memlock_bytes)
{
	/* A change of user makes a process undumpable, which one started by that user is not. */
	return set_limit(RLIMIT_MEMLOCK, memlock_bytes) && !setgroups(0, NULL) &&
	       !setgid(UNPRIVILEGED_UID) && !setuid(UNPRIVILEGED_UID) && !prctl(PR_SET_DUMPABLE, 1);
}

bool become_root_of_user_namespace(void)
{
	static const char map[] = "0 0 1";
	int fd = unshare(CLONE_NEWUSER) ? -1 : open("/proc/self/uid_map", O_WRONLY | O_CLOEXEC);
	bool mapped = fd >= 0 && write(fd, map, strlen(map)) > 0;

	if (fd >= 0)
		close(fd);
	return mapped;
}

bool hide_module(void)
{
	return !unshare(CLONE_NEWNS) && !mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) &&
	       !mount("/dev/null", FERRY_DEVICE_PATH, NULL, MS_BIND, NULL);
}

int in_child(int (*run)(void *argument), void *argument)
{
	struct remote child = { .pid = fork() };

	if (!child.pid)
		_exit(run(argument));
	return child.pid < 0 ? -1 : remote_finish(&child);
}

struct ferry_result move_tensor(struct nodes *nodes, const struct ferry_tensor *from,
				const struct ferry_tensor *into, enum ferry_path demand)
{
	struct ferry_op *receive = post_recv(nodes->to_a, "moved", into, NULL), *send = NULL;
	struct ferry_result result = { 0 };

	if (receive)
		send = post_send(nodes->to_b, "moved", from, OPTIONS(.path = demand));
	if (send && !outcome(receive))
		result = result_of(send);
	ferry_op_release(send);
	ferry_op_release(receive);
	return result;
}
