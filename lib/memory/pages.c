// SPDX-License-Identifier: MIT
#include "memory/pages.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/status.h"

/* The kernel's fixed inode number for the initial user namespace. */
#define INITIAL_USER_NAMESPACE 0xEFFFFFFD

static _Atomic size_t descriptors;

static int seal(int fd, bool others_write)
{
	const int fixed = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

	/* Kernels before 5.1 have no F_SEAL_FUTURE_WRITE. */
	if (!others_write && !fcntl(fd, F_ADD_SEALS, fixed | F_SEAL_FUTURE_WRITE))
		return 0;
	return fcntl(fd, F_ADD_SEALS, fixed);
}

/* Growing a file past RLIMIT_FSIZE raises SIGXFSZ, and a memfd is a file. */
static bool within_file_size_limit(size_t bytes)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_FSIZE, &limit) || bytes <= limit.rlim_cur;
}

enum ferry_code ferry_pages_create(const char *name, size_t bytes, bool others_write, void **data,
				   int *fd, struct ferry_status *why)
{
	void *mapping = MAP_FAILED;
	enum ferry_code code;
	int memfd;

	if (!within_file_size_limit(bytes))
		return ferry_fail_errno(why, EFBIG, "%zu bytes of shared memory exceed `ulimit -f`",
					bytes);
	memfd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (memfd < 0)
		return ferry_fail_errno(why, errno, "memfd_create");
	if (!ftruncate(memfd, bytes))
		mapping = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);
	if (mapping != MAP_FAILED && !seal(memfd, others_write)) {
		*data = mapping;
		*fd = memfd;
		return FERRY_OK;
	}
	code = ferry_fail_errno(why, errno, "making %zu bytes of shared memory", bytes);
	if (mapping != MAP_FAILED)
		munmap(mapping, bytes);
	close(memfd);
	return code;
}

static enum ferry_code map_peers(int fd, size_t offset, size_t bytes, int protection, int flags,
				 void **data, struct ferry_status *why)
{
	/* A module share has no seals, and never shrinks. */
	int seals = fcntl(fd, F_GET_SEALS);
	off_t size = lseek(fd, 0, SEEK_END);
	void *mapping;

	if (size < 0 || (size_t)size < offset + bytes || (seals >= 0 && !(seals & F_SEAL_SHRINK)))
		return ferry_fail(why, FERRY_DATA_LOSS,
				  "the peer's shared memory is not sealed, or has under %zu bytes",
				  offset + bytes);
	mapping = mmap(NULL, bytes, protection, flags, fd, (off_t)offset);
	if (mapping == MAP_FAILED)
		return ferry_fail_errno(why, errno, "mapping %zu bytes of the peer's memory",
					bytes);
	*data = mapping;
	return FERRY_OK;
}

enum ferry_code ferry_pages_map(int fd, size_t bytes, bool writable, void **data,
				struct ferry_status *why)
{
	enum ferry_code code = map_peers(fd, 0, bytes, PROT_READ | (writable ? PROT_WRITE : 0),
					 MAP_SHARED, data, why);

	/* A forked child has no use for it, and would keep it alive. */
	if (!code)
		madvise(*data, bytes, MADV_DONTFORK);
	return code;
}

enum ferry_code ferry_pages_map_private(int fd, size_t offset, size_t bytes, void **data,
					struct ferry_status *why)
{
	return map_peers(fd, offset, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
			 data, why);
}

enum ferry_code ferry_descriptor_reserve(struct ferry_status *why)
{
	size_t held = descriptors++;
	struct rlimit files;

	if (getrlimit(RLIMIT_NOFILE, &files) || held < files.rlim_cur / 2)
		return FERRY_OK;
	descriptors--;
	return ferry_fail(why, FERRY_RESOURCE_EXHAUSTED,
			  "allocations and GPU registrations hold half of `ulimit -n`");
}

void ferry_descriptor_unreserve(void)
{
	descriptors--;
}

static bool in_initial_user_namespace(void)
{
	struct stat namespace;

	return stat("/proc/self/ns/user", &namespace) || namespace.st_ino == INITIAL_USER_NAMESPACE;
}

/* The root of a rootless container has the capability, and the kernel does not honour it. */
static bool may_lock_without_limit(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };

	return !syscall(SYS_capget, &header, sets) &&
	       sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective & CAP_TO_MASK(CAP_IPC_LOCK) &&
	       in_initial_user_namespace();
}

size_t ferry_memlock_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur == RLIM_INFINITY ||
	    may_lock_without_limit())
		return SIZE_MAX;
	return limit.rlim_cur;
}

size_t ferry_memlock_used(void)
{
	static const char field[] = "VmPin:";
	FILE *status = fopen("/proc/self/status", "re");
	size_t used = 0;
	char line[128];

	if (!status)
		return 0;
	while (fgets(line, sizeof(line), status))
		if (!strncmp(line, field, strlen(field)))
			used = strtoull(line + strlen(field), NULL, 10) * KIB;
	fclose(status);
	return used;
}
