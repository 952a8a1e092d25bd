// SPDX-License-Identifier: GPL-2.0-only
/* Addresses, names and socket files. Names are looked up in files and a server of the test's own. */
#include "support/net/ends.h"

#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>

struct socket_file {
	char directory[32], address[64];
	const char *path;
};

static void name_socket_file(struct socket_file *file)
{
	snprintf(file->directory, sizeof(file->directory), "/tmp/ferry-test-XXXXXX");
	if (!mkdtemp(file->directory))
		abort();
	snprintf(file->address, sizeof(file->address), "unix:%s/a b:c", file->directory);
	file->path = file->address + strlen("unix:");
}

static bool write_file(const char *path, const char *text)
{
	FILE *file = fopen(path, "we");

	return file && (fputs(text, file) >= 0) + !fclose(file) == 2;
}

/* Returns the socket of a name server that never answers, or -1. */
static int isolate_names(const char *sources)
{
	struct sockaddr_in server = { AF_INET, htons(53), { htonl(INADDR_LOOPBACK) } };
	int fd;

	if (netns_create() < 0 || unshare(CLONE_NEWNS) ||
	    mount("none", "/", "none", MS_REC | MS_PRIVATE, NULL) ||
	    mount("none", "/etc", "tmpfs", 0, NULL))
		return -1;
	fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (bind(fd, (struct sockaddr *)&server, sizeof(server)) ||
	    !write_file("/etc/nsswitch.conf", sources) ||
	    !write_file("/etc/host.conf", "multi on\n") ||
	    !write_file("/etc/resolv.conf", "nameserver 127.0.0.1\noptions timeout:30\n") ||
	    !write_file("/etc/hosts", "127.0.0.1 both\n::1 both\n"))
		abort();
	return fd;
}

TEST(mistakes_are_named)
{
	static const char *const cases[][2] = {
		{ "", "is empty" },
		{ "127.0.0.1", "has no port" },
		{ "127.0.0.1:", "has no port" },
		{ "[::1]", "has no port" },
		{ "[::1]7400", "has no port" },
		{ "7400", "has no host" },
		{ ":7400", "has no host" },
		{ "*:7400", "0.0.0.0 listens everywhere" },
		{ "::1:7400", "IPv6 needs brackets" },
		{ "[::1:7400", "no closing bracket" },
		{ "[nonsense]:7400", "no IPv6 address" },
		{ "127.0.0.1:65536", "not a number up to 65535" },
		{ "127.0.0.1:-1", "not a number" },
		{ "127.0.0.1:http", "not a number" },
		{ "127.0.0.1:4294974696", "not a number" },
		{ "127.0.0.1:0", "port 0" },
		{ "127.1:7400", "not a valid IPv4 address" },
		{ "127.0.0.256:7400", "not a valid IPv4 address" },
		{ "127.0.0.1: 7400", "white space" },
		{ "tcp://127.0.0.1:7400", "is a URL" },
		{ "/tmp/socket", "looks like a path" },
		{ "unix:", "has no path" },
	};
	struct ferry_endpoints endpoints;
	char too_long[400];
	struct ferry_status why;

	netns_create();
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		ASSERT_EQ(FERRY_INVALID_ARGUMENT,
			  ferry_address_resolve(cases[i][0], false, 0, &endpoints, &why));
		EXPECT_SAYS(why, cases[i][0]);
		EXPECT_SAYS(why, cases[i][1]);
	}
	snprintf(too_long, sizeof(too_long), "unix:%0108d", 0);
	ASSERT_EQ(FERRY_INVALID_ARGUMENT,
		  ferry_address_resolve(too_long, true, 0, &endpoints, &why));
	EXPECT_SAYS(why, "limit is 107");
	snprintf(too_long, sizeof(too_long), "%0256d:1", 0);
	ASSERT_EQ(FERRY_INVALID_ARGUMENT,
		  ferry_address_resolve(too_long, true, 0, &endpoints, &why));
	EXPECT_SAYS(why, "more than 255 bytes");
}

TEST(only_loopback_and_paths_are_local)
{
	static const struct {
		const char *address;
		bool local;
	} cases[] = {
		{ "127.9.9.9:1", true },
		{ "[::1]:1", true },
		{ "unix:x", true },
		{ "[::ffff:127.0.0.1]:1", true },
		{ "0.0.0.0:1", false },
		{ "[::]:1", false },
		{ "128.0.0.1:1", false },
		{ "[::ffff:0.0.0.0]:1", false },
		{ "[2001:db8::1]:65535", false },
	};
	char text[FERRY_ENDPOINT_TEXT_SIZE];
	struct ferry_endpoints found;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		ASSERT_EQ(FERRY_OK, ferry_address_resolve(cases[i].address, true, 0, &found, NULL));
		EXPECT_EQ(cases[i].local, ferry_endpoint_is_local(found.at));
		EXPECT_STREQ(cases[i].address, ferry_endpoint_format(found.at, text));
	}
}

TEST_F(ends, ipv6_and_a_name_with_two_addresses)
{
	char named[32];

	if (isolate_names("hosts: files\n") < 0)
		SKIP(return, NEEDS_NETNS);
	OPEN(listener, .listen = "[::1]:0");
	OPEN(dialler, 0);
	ASSERT_EQ(0, strncmp(end_address(&self->listener), "[::1]:", 6));
	snprintf(named, sizeof(named), "both%s", strrchr(end_address(&self->listener), ':'));
	ASSERT_DIALS(&self->dialler, named);

	EXPECT_EQ(FERRY_NOT_FOUND, end_dial(&self->dialler, "neither:7400"));
	EXPECT_SAYS(self->dialler.why, "looking up the host \"neither\"");
}

TEST_F(ends, a_silent_name_server_does_not_outlast_the_timeout)
{
	int server = isolate_names("hosts: dns\n");
	char question[512];

	if (server < 0)
		SKIP(return, NEEDS_NETNS);
	OPEN(dialler, 0);
	EXPECT_EQ(FERRY_DEADLINE_EXCEEDED,
		  end_dial_within(&self->dialler, "slow.test:7400", 100 * NS_PER_MS));
	EXPECT_SAYS(self->dialler.why, "\"slow.test\" took too long");
	EXPECT_GT(recv(server, question, sizeof(question), 0), 0);
}

TEST_F(ends, a_port_is_taken_until_its_listener_closes)
{
	char address[FERRY_ENDPOINT_TEXT_SIZE];
	struct end second;

	OPEN(listener, .listen = END_LOOPBACK);
	OPEN(dialler, 0);
	EXPECT_CONNECTS();
	snprintf(address, sizeof(address), "%s", end_address(&self->listener));
	ASSERT_EQ(FERRY_ALREADY_EXISTS, end_open(&second, .listen = address));
	EXPECT_SAYS(second.why, address);
	end_close(&self->listener);
	OPEN(listener, .listen = address);
}

TEST_F(ends, a_stale_socket_file_is_replaced_and_a_live_one_is_not)
{
	struct ferry_endpoints stale;
	struct socket_file file;
	struct end second;
	int fd = socket(AF_UNIX, SOCK_STREAM, 0);

	name_socket_file(&file);
	ASSERT_EQ(FERRY_OK, ferry_address_resolve(file.address, true, 0, &stale, NULL));
	ASSERT_EQ(0, bind(fd, &stale.at->any, stale.at->length));
	close(fd);
	OPEN(listener, .listen = file.address);
	EXPECT_STREQ(file.address, end_address(&self->listener));
	EXPECT_EQ(FERRY_ALREADY_EXISTS, end_open(&second, .listen = file.address));

	/* Only a listener that is still there can give this answer. */
	OPEN(dialler, 0);
	EXPECT_REFUSED(file.address, FERRY_FAILED_PRECONDITION, "a unix: address and no TCP port");
	end_close(&self->listener);
	EXPECT_EQ(0, rmdir(file.directory));
}

TEST_F(ends, another_file_is_never_removed)
{
	struct socket_file file;
	struct end second;

	name_socket_file(&file);
	OPEN(listener, .listen = file.address);
	ASSERT_TRUE(!unlink(file.path) && write_file(file.path, "precious"));
	ASSERT_EQ(FERRY_ALREADY_EXISTS, end_open(&second, .listen = file.address));
	EXPECT_SAYS(second.why, "is not a socket");
	end_close(&self->listener);
	EXPECT_EQ(0, unlink(file.path));
	EXPECT_EQ(0, rmdir(file.directory));
}

TEST_HARNESS_MAIN
