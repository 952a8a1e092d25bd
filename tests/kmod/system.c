// SPDX-License-Identifier: GPL-2.0-only
/* Memory of each kind, processes and the guest: what the tests set up around the module. */
#include <limits.h>
#include <linux/magic.h>
#include <linux/udmabuf.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/vfs.h>

#include "support.h"

#define HUGE_PAGE (2 * MIB)

bool in_guest(void)
{
	return !access("/.vm/job/guest", F_OK);
}

/* Word n is seed + n, so a part that starts at byte b holds seed + b / 4. */
void fill(void *memory, size_t length, uint32_t seed)
{
	uint32_t *words = memory;

	for (size_t n = 0; n < length / 4; n++)
		words[n] = seed + n;
}

bool holds(const void *memory, size_t length, uint32_t seed)
{
	const volatile uint32_t *words = memory;

	for (size_t n = 0; n < length / 4; n++)
		if (words[n] != (uint32_t)(seed + n))
			return false;
	return true;
}

char *map_file(int fd, size_t length, int protection, int flags)
{
	char *memory =
		mmap(NULL, length, protection, flags | (fd == -1 ? MAP_ANONYMOUS : 0), fd, 0);

	MUST(memory != MAP_FAILED);
	return memory;
}

char *map_filled(size_t length, uint32_t seed)
{
	char *memory = map_file(-1, length + 2 * PAGE, PROT_NONE, MAP_PRIVATE) + PAGE;

	MUST(!mprotect(memory, length, READ_WRITE));
	madvise(memory, length, MADV_NOHUGEPAGE);
	fill(memory, length, seed);
	return memory;
}

static bool has_transparent_huge_pages(void)
{
	FILE *file = fopen("/proc/self/smaps_rollup", "re");
	bool found = false;
	char line[128];

	MUST(file);
	while (fgets(line, sizeof(line), file))
		found |= !strncmp(line, "AnonHugePages:", 14) && strtol(line + 14, NULL, 10);
	fclose(file);
	return found;
}

char *map_transparent_huge(uint32_t seed)
{
	char *memory = map_file(-1, 2 * HUGE_PAGE, READ_WRITE, MAP_PRIVATE);

	memory += -(uintptr_t)memory % HUGE_PAGE;
	madvise(memory, HUGE_PAGE, MADV_HUGEPAGE);
	fill(memory, HUGE_PAGE, seed);
	return has_transparent_huge_pages() ? memory : NULL;
}

char *map_hugetlb(int flags, uint32_t seed)
{
	char *memory;

	write_text("/proc/sys/vm/nr_overcommit_hugepages", "8");
	memory = map_file(-1, HUGE_PAGE, READ_WRITE, flags | MAP_HUGETLB);
	fill(memory, HUGE_PAGE, seed);
	return memory;
}

int mmap_error(int fd, size_t length, int protection, int flags, off_t offset)
{
	void *memory = mmap(NULL, length, protection, flags, fd, offset);

	return memory == MAP_FAILED ? -errno : munmap(memory, length);
}

static int file_filled(int fd, size_t length, uint32_t seed)
{
	char *memory = map_filled(length, seed);

	MUST(write(fd, memory, length) == length);
	munmap(memory - PAGE, length + 2 * PAGE);
	return fd;
}

int memfd_filled(size_t length, uint32_t seed)
{
	return file_filled(memfd_create("test", MFD_ALLOW_SEALING), length, seed);
}

int disk_file_filled(size_t length, uint32_t seed)
{
	const char *directory = in_guest() ? "/.vm/disk" : "/var/tmp";
	struct statfs system;
	char path[PATH_MAX];
	int fd;

	if (statfs(directory, &system) || system.f_type == TMPFS_MAGIC)
		return -1;
	snprintf(path, sizeof(path), "%s/ferry-test-XXXXXX", directory);
	fd = mkstemp(path);
	/* 9p cannot work on a file with no name, and the guest's disk is removed anyway. */
	if (!in_guest())
		unlink(path);
	return file_filled(fd, length, seed);
}

int udmabuf_create(size_t length, uint32_t seed)
{
	struct udmabuf_create args = { .memfd = memfd_filled(length, seed), .size = length };
	int exporter = open("/dev/udmabuf", O_RDWR), fd;

	MUST(exporter >= 0);
	MUST(!fcntl(args.memfd, F_ADD_SEALS, F_SEAL_SHRINK));
	fd = syscall(SYS_ioctl, exporter, UDMABUF_CREATE, &args);
	MUST(fd >= 0);
	close(exporter);
	close(args.memfd);
	return fd;
}

/* Sends or receives one byte with one descriptor. */
static int pass_fd(int socket, int fd, bool sending)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(fd))] = {};
	struct cmsghdr *header = (struct cmsghdr *)control;
	char byte = 0;
	struct iovec data = { &byte, 1 };
	struct msghdr message = { .msg_iov = &data,
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = sizeof(control) };

	*header = (struct cmsghdr){ CMSG_LEN(sizeof(fd)), SOL_SOCKET, SCM_RIGHTS };
	memcpy(CMSG_DATA(header), &fd, sizeof(fd));
	MUST((sending ? sendmsg(socket, &message, 0) : recvmsg(socket, &message, 0)) == 1);
	memcpy(&fd, CMSG_DATA(header), sizeof(fd));
	MUST(fd >= 0);
	return fd;
}

void send_fd(int socket, int fd)
{
	pass_fd(socket, fd, true);
}

int receive_fd(int socket)
{
	return pass_fd(socket, -1, false);
}

int wait_status(pid_t pid)
{
	int status = -1;

	MUST(pid > 0 && waitpid(pid, &status, 0) == pid);
	return status;
}

/* Leaving root drops CAP_IPC_LOCK and CAP_SYS_ADMIN. */
void become(uid_t uid, size_t memlock_limit)
{
	struct rlimit limit = { memlock_limit, memlock_limit };

	MUST(!setrlimit(RLIMIT_MEMLOCK, &limit));
	MUST(!setresuid(uid, uid, uid));
}

void write_text(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY);

	must(fd >= 0 && write(fd, text, strlen(text)) == strlen(text), __FILE__, __LINE__, path);
	close(fd);
}

long long read_number(const char *path)
{
	int fd = open(path, O_RDONLY);
	char text[32] = {};

	must(fd >= 0 && read(fd, text, sizeof(text) - 1) > 0, __FILE__, __LINE__, path);
	close(fd);
	return strtoll(text, NULL, 0);
}

void standin_load(const char *name)
{
	const char *directory = getenv("FERRY_VM_STANDINS");
	char path[PATH_MAX];
	int fd;

	MUST(in_guest() && directory);
	snprintf(path, sizeof(path), "%s/%s.ko", directory, name);
	fd = open(path, O_RDONLY);
	MUST(!syscall(SYS_finit_module, fd, "", 0));
	close(fd);
}

int module_unload(const char *name)
{
	MUST(in_guest());
	return syscall(SYS_delete_module, name, O_NONBLOCK) ? -errno : 0;
}
