// SPDX-License-Identifier: MIT
/* Host segments are memfds whose size is sealed, so that no holder can cause another a SIGBUS. */
#include "exec/vmm.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "exec/host/host.h"

#define NOTHING (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

static enum ferry_code host_granularity(struct ferry_executor *executor, size_t *bytes,
					struct ferry_status *why)
{
	*bytes = sysconf(_SC_PAGESIZE);
	return FERRY_OK;
}

static enum ferry_code host_reserve(struct ferry_executor *executor, size_t bytes, void **data,
				    struct ferry_status *why)
{
	*data = mmap(NULL, bytes, PROT_NONE, NOTHING, -1, 0);
	return *data == MAP_FAILED ? ferry_fail_errno(why, errno, "mmap") : FERRY_OK;
}

static void host_unreserve(struct ferry_executor *executor, void *data, size_t bytes)
{
	munmap(data, bytes);
}

static enum ferry_code map_over(void *data, size_t bytes, int flags, int fd,
				struct ferry_status *why)
{
	if (mmap(data, bytes, PROT_NONE, flags | MAP_FIXED, fd, 0) == MAP_FAILED)
		return ferry_fail_errno(why, errno, "mmap");
	return FERRY_OK;
}

static enum ferry_code host_map(struct ferry_segment *segment, void *data, struct ferry_status *why)
{
	return map_over(data, segment->bytes, MAP_SHARED, segment->handle, why);
}

static enum ferry_code host_unmap(struct ferry_executor *executor, void *data, size_t bytes,
				  struct ferry_status *why)
{
	return map_over(data, bytes, NOTHING, -1, why);
}

static enum ferry_code host_protect(struct ferry_executor *executor, void *data, size_t bytes,
				    enum ferry_access access, struct ferry_status *why)
{
	static const int rights[] = {
		[FERRY_ACCESS_READ_WRITE] = PROT_READ | PROT_WRITE,
		[FERRY_ACCESS_READ] = PROT_READ,
		[FERRY_ACCESS_NONE] = PROT_NONE,
	};

	if (mprotect(data, bytes, rights[access]))
		return ferry_fail_errno(why, errno, "mprotect");
	return FERRY_OK;
}

static enum ferry_code host_create(struct ferry_segment *segment, struct ferry_status *why)
{
	enum ferry_code code;
	int fd;

	if (segment->bytes > segment->object.executor->info.memory_bytes)
		return ferry_fail_errno(why, ENOMEM, "the host");
	fd = memfd_create("ferry-segment", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (fd < 0)
		return ferry_fail_errno(why, errno, "memfd_create");
	if (ftruncate(fd, segment->bytes) ||
	    fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)) {
		code = ferry_fail_errno(why, errno, "sizing a memfd");
		close(fd);
		return code;
	}
	segment->handle = fd;
	return FERRY_OK;
}

static enum ferry_code duplicate(int fd, int *copy, struct ferry_status *why)
{
	int made = fcntl(fd, F_DUPFD_CLOEXEC, 0);

	if (made < 0)
		return ferry_fail_errno(why, errno, "duplicating the descriptor");
	*copy = made;
	return FERRY_OK;
}

static enum ferry_code host_import(struct ferry_segment *segment, int fd, struct ferry_status *why)
{
	int seals = fcntl(fd, F_GET_SEALS);
	enum ferry_code code;
	struct stat info;

	if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &info))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "it is no exported host segment");
	if ((size_t)info.st_size != segment->bytes)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "it has %zu bytes",
				  (size_t)info.st_size);
	code = duplicate(fd, &fd, why);
	segment->handle = fd;
	return code;
}

static enum ferry_code host_export(struct ferry_segment *segment, int *fd, struct ferry_status *why)
{
	return duplicate(segment->handle, fd, why);
}

static void host_release(struct ferry_segment *segment)
{
	close(segment->handle);
}

const struct ferry_vmm_ops ferry_host_vmm = {
	.granularity = host_granularity,
	.reserve = host_reserve,
	.unreserve = host_unreserve,
	.map = host_map,
	.unmap = host_unmap,
	.protect = host_protect,
	.create = host_create,
	.import = host_import,
	.export = host_export,
	.release = host_release,
};
