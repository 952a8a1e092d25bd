// SPDX-License-Identifier: GPL-2.0-only
/* Descriptors and pins across fork, exec, exit, SIGKILL and sockets. */
#include <kselftest_harness.h>
#include <sched.h>
#include <sys/ptrace.h>
#include <sys/socket.h>

#include "support.h"

#define LENGTH (8 * PAGE)

FIXTURE(process)
{
	struct device device;
	int near, far;
};

FIXTURE_SETUP(process)
{
	int ends[2];

	DEVICE_SETUP(&self->device);
	ASSERT_EQ(0, socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	self->near = ends[0];
	self->far = ends[1];
}

FIXTURE_TEARDOWN(process)
{
	device_close(&self->device);
}

/* Whether a descriptor, whose region 0 exists, refuses all that touches regions. */
static bool is_foreign(int fd)
{
	struct ferry_ioctl_query query = { sizeof(query) };
	struct device device = { fd };

	return pin_host(&device, map_filled(PAGE, 1), PAGE) == -EPERM &&
	       pin_dmabuf(&device, fd) == -EPERM &&
	       pin_nvidia(&device, 0, FERRY_NVIDIA_ALIGNMENT) == -EPERM &&
	       unpin(&device, 0) == -EPERM && share(&device, 0, 0, PAGE, 0) == -EPERM &&
	       mmap_error(fd, PAGE, PROT_READ, MAP_SHARED, 0) == -EPERM &&
	       !call(fd, FERRY_QUERY, &query) && list_regions(&device, 0, NULL) == 0;
}

/* In a child: opens the device anew, and pins memory filled from @seed as region 0. */
static struct device pin_own(uint32_t seed)
{
	struct device device;

	MUST(!device_open(&device));
	MUST(pin_host(&device, map_filled(LENGTH, seed), LENGTH) == 0);
	return device;
}

static void send_own_share(int socket, uint32_t seed)
{
	struct device device = pin_own(seed);

	send_fd(socket, share(&device, 0, 0, LENGTH, 0));
}

static int flags_of(const struct device *device, pid_t pid)
{
	struct ferry_ioctl_list entry;

	return list_regions(device, pid, &entry) == 1 ? (int)entry.out_flags : -1;
}

TEST_F(process, child_cannot_use_the_descriptor_and_sees_nothing_intact)
{
	pid_t child;

	ASSERT_EQ(0, pin_host(&self->device, map_filled(PAGE, 1), PAGE));
	ASSERT_TRUE(intact(&self->device, 0));
	child = fork();
	if (!child) {
		MUST(is_foreign(self->device.fd));
		_exit(intact(&self->device, 0));
	}
	EXPECT_EQ(0, wait_status(child));
	EXPECT_TRUE(intact(&self->device, 0));
}

TEST_F(process, exit_flags_the_region_and_the_receiver_closes_last)
{
	pid_t child = fork();
	int fd;

	if (!child) {
		send_fd(self->far, pin_own(1).fd);
		_exit(0);
	}
	fd = receive_fd(self->near);
	ASSERT_EQ(0, wait_status(child));
	EXPECT_TRUE(is_foreign(fd));
	EXPECT_EQ(FERRY_REGION_WRITABLE | FERRY_REGION_CHANGED, flags_of(&self->device, child));
	close(fd);
	EXPECT_EQ(0, list_regions(&self->device, child, NULL));
}

TEST_F(process, forked_child_closes_last)
{
	pid_t owner = getpid(), child;
	char byte;

	ASSERT_EQ(0, pin_host(&self->device, map_filled(PAGE, 1), PAGE));
	child = fork();
	if (!child)
		_exit(read(self->far, &byte, 1) != 1);
	device_close(&self->device);
	ASSERT_EQ(0, device_open(&self->device));
	EXPECT_EQ(1, list_regions(&self->device, owner, NULL));
	ASSERT_EQ(1, write(self->near, "", 1));
	EXPECT_EQ(0, wait_status(child));
	EXPECT_EQ(0, list_regions(&self->device, owner, NULL));
}

static int after_exec(void)
{
	struct device device = { STDIN_FILENO };

	MUST(is_foreign(device.fd));
	MUST(flags_of(&device, getpid()) == (FERRY_REGION_WRITABLE | FERRY_REGION_CHANGED));
	return 0;
}

TEST_F(process, exec_flags_the_region_and_unbinds_the_descriptor)
{
	pid_t child = fork();

	if (!child) {
		dup2(pin_own(1).fd, STDIN_FILENO);
		MUST(!execl("/proc/self/exe", "process_test", "--after-exec", NULL));
	}
	EXPECT_EQ(0, wait_status(child));
	EXPECT_EQ(0, list_regions(&self->device, child, NULL));
}

/* process_mrelease() runs the OOM reaper, which must not block, on a process held at its exit. */
TEST_F(process, oom_reaper_flags_the_region)
{
	pid_t child;
	int status;

	NEEDS_ROOT();
	child = fork();
	if (!child) {
		pin_own(1);
		MUST(!ptrace(PTRACE_TRACEME, 0, 0, 0));
		raise(SIGSTOP);
		_exit(0);
	}
	ASSERT_TRUE(WIFSTOPPED(wait_status(child)));
	ASSERT_EQ(0, ptrace(PTRACE_SETOPTIONS, child, 0, PTRACE_O_TRACEEXIT));
	ASSERT_EQ(0, ptrace(PTRACE_CONT, child, 0, 0));
	status = wait_status(child);
	ASSERT_EQ(PTRACE_EVENT_EXIT, status >> 16);

	EXPECT_EQ(FERRY_REGION_WRITABLE, flags_of(&self->device, child));
	EXPECT_EQ(0, syscall(SYS_process_mrelease, syscall(SYS_pidfd_open, child, 0), 0));
	EXPECT_EQ(FERRY_REGION_WRITABLE | FERRY_REGION_CHANGED, flags_of(&self->device, child));
	ASSERT_EQ(0, ptrace(PTRACE_CONT, child, 0, 0));
	EXPECT_EQ(0, wait_status(child));
}

TEST_F(process, share_outlives_a_killed_owner)
{
	pid_t child = fork();
	char *seen;
	int fd;

	if (!child) {
		send_own_share(self->far, 5);
		pause();
	}
	fd = receive_fd(self->near);
	seen = map_share(fd);
	kill(child, SIGKILL);
	ASSERT_EQ(SIGKILL, wait_status(child));
	map_filled(MIB, 9); /* It would reuse pages that had been freed. */
	EXPECT_TRUE(holds(seen, LENGTH, 5));
	EXPECT_TRUE(holds(map_share(fd), LENGTH, 5));
}

TEST_F(process, share_crosses_users_and_pid_namespaces)
{
	pid_t child;

	NEEDS_ROOT();
	ASSERT_EQ(0, unshare(CLONE_NEWPID));
	child = fork();
	if (!child) {
		become(TEST_UID, 0);
		_exit(!holds(map_share(receive_fd(self->far)), LENGTH, 5));
	}
	send_own_share(self->near, 5);
	EXPECT_EQ(0, wait_status(child));
}

TEST_F(process, descriptors_in_flight_die_with_their_socket)
{
	struct device device = pin_own(1);
	int fd = share(&device, 0, 0, LENGTH, 0);

	send_fd(self->near, fd);
	send_fd(self->near, device.fd);
	close(fd);
	device_close(&device);
	EXPECT_EQ(1, list_regions(&self->device, getpid(), NULL));
	close(self->far);
	EXPECT_EQ(0, list_regions(&self->device, getpid(), NULL));
}

/* Keeps trading fresh shares with a twin, and tells @ready once it maps one. */
static void trade_shares(int socket, int ready)
{
	struct device device = pin_own(1);
	char *seen = NULL;

	for (;;) {
		char *memory = map_filled(LENGTH, 5), *old = seen;
		int id = pin_host(&device, memory, LENGTH), fd = share(&device, id, 0, LENGTH, 0);

		send_fd(socket, fd);
		close(fd);
		fd = receive_fd(socket);
		seen = map_share(fd);
		close(fd);
		MUST(holds(seen, LENGTH, 5));
		MUST(old ? !munmap(old, LENGTH) : write(ready, "", 1) == 1);
		MUST(!munmap(memory - PAGE, LENGTH + 2 * PAGE) && !unpin(&device, id));
	}
}

TEST_F(process, sigkill_of_processes_that_map_each_other)
{
	for (int round = 0; round < 16; round++) {
		pid_t twins[2];
		int ends[2];
		char byte;

		ASSERT_EQ(0, socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
		for (int n = 0; n < 2; n++) {
			twins[n] = fork();
			if (!twins[n])
				trade_shares(ends[n], self->far);
		}
		for (int n = 0; n < 2; n++)
			ASSERT_EQ(1, read(self->near, &byte, 1));
		usleep(round * 500);
		kill(twins[round % 2], SIGKILL);
		kill(twins[1 - round % 2], SIGKILL);
		for (int n = 0; n < 2; n++)
			EXPECT_EQ(SIGKILL, wait_status(twins[n]));
		for (int n = 0; n < 2; n++)
			close(ends[n]);
		for (int n = 0; n < 2; n++)
			EXPECT_EQ(0, list_regions(&self->device, twins[n], NULL));
	}
}

int main(int argc, char **argv)
{
	if (argc == 2 && !strcmp(argv[1], "--after-exec"))
		return after_exec();
	return test_harness_run(argc, argv);
}
