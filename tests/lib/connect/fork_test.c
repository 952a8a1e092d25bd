// SPDX-License-Identifier: GPL-2.0-only
/* A forked child keeps none of Ferry's sockets, and all of the application's descriptors. */
#include "support/net/ends.h"

#include <sys/stat.h>
#include <sys/wait.h>

#include "base/descriptor.h"

#define SCANNED 256

/* By name, since fstat() would race with the threads that close their descriptors. */
static int count_sockets(void)
{
	struct stat file;
	char name[32];
	int count = 0;

	for (int fd = 0; fd < SCANNED; fd++) {
		snprintf(name, sizeof(name), "/proc/self/fd/%d", fd);
		count += !stat(name, &file) && S_ISSOCK(file.st_mode);
	}
	return count;
}

static int sockets_in_a_child(void)
{
	pid_t child = fork();
	int status;

	if (!child)
		_exit(count_sockets());
	return waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

TEST_F(ends, a_child_has_no_port_link_or_visitor)
{
	int before = count_sockets(), silent;

	OPEN(listener, .listen = END_LOOPBACK, .transport = FERRY_TRANSPORT_TCP);
	OPEN(dialler, 0);
	silent = wire_connect(end_address(&self->listener));
	EXPECT_CONNECTS();
	EXPECT_LT(before + 6, count_sockets());
	EXPECT_EQ(before + 1, sockets_in_a_child());
	close(silent);
}

TEST_F(ends, a_child_has_no_socket_that_is_in_a_handshake)
{
	char address[FERRY_ENDPOINT_TEXT_SIZE];
	int port = wire_bind(address, true), before = count_sockets(), accepted;
	struct background_dial dial;

	OPEN(dialler, 0);
	dial_begin(&dial, &self->dialler, address);
	accepted = accept(port, NULL, NULL);
	EXPECT_EQ(before + 1, sockets_in_a_child());
	wire_send(accepted, "garbage", 7);
	dial_finish(&dial);
	close(accepted);
	close(port);
}

TEST(a_child_keeps_what_has_reused_a_number)
{
	int before = count_sockets(), pair[2];

	ASSERT_EQ(0, ferry_socketpair(SOCK_STREAM, pair));
	EXPECT_EQ(before, sockets_in_a_child());
	close(pair[0]);
	ASSERT_EQ(pair[0], socket(AF_UNIX, SOCK_STREAM, 0));
	EXPECT_EQ(before + 1, sockets_in_a_child());
}

TEST(the_child_has_let_go_when_fork_returns)
{
	for (int i = 0; i < 20; i++) {
		int pair[2];
		pid_t child;

		ASSERT_EQ(0, ferry_socketpair(SOCK_STREAM, pair));
		child = fork();
		if (!child)
			_exit(0);
		close(pair[0]);
		EXPECT_EQ(0, recv(pair[1], &(char){ 0 }, 1, MSG_DONTWAIT));
		close(pair[1]);
		waitpid(child, NULL, 0);
	}
}

static void *make_sockets(void *stop)
{
	while (!*(atomic_bool *)stop) {
		close(ferry_socket(AF_UNIX, SOCK_STREAM));
		sched_yield();
	}
	return NULL;
}

TEST(a_fork_never_catches_a_new_socket)
{
	int before = count_sockets(), caught = 0;
	atomic_bool stop = false;
	pthread_t maker;

	ASSERT_EQ(0, pthread_create(&maker, NULL, make_sockets, &stop));
	for (int i = 0; i < 100; i++)
		caught += sockets_in_a_child() != before;
	stop = true;
	pthread_join(maker, NULL);
	EXPECT_EQ(0, caught);
}

TEST_HARNESS_MAIN
