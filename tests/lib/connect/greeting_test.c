// SPDX-License-Identifier: GPL-2.0-only
/* Clients and servers that are silent, send garbage or speak another version. */
#include "support/net/ends.h"

#include <endian.h>

#include "session/connect/listener.h"
#include "session/connect/session.h"

#define SIZE FERRY_GREETING_MIN_SIZE

static struct ferry_greeting greeting_of(enum ferry_greeting_kind kind)
{
	struct ferry_greeting greeting;

	if (ferry_greeting_make(&greeting, kind, 0, NULL, NULL))
		abort();
	return greeting;
}

/* Sends @data and nothing more, and returns the size of the answer. */
static size_t visit(struct end *listener, const void *data, size_t bytes,
		    struct ferry_greeting *answer)
{
	int fd = wire_connect(end_address(listener));

	wire_send(fd, data, bytes);
	shutdown(fd, SHUT_WR);
	bytes = wire_receive(fd, answer, sizeof(*answer));
	close(fd);
	return bytes;
}

/* Dials a server that gives this answer, whatever it is asked. */
static enum ferry_code dial_canned(struct end *dialler, const void *answer, size_t bytes)
{
	char address[FERRY_ENDPOINT_TEXT_SIZE];
	int port = wire_bind(address, true), fd;
	struct background_dial dial;

	dial_begin(&dial, dialler, address);
	fd = accept(port, NULL, NULL);
	wire_send(fd, answer, bytes);
	dial_finish(&dial);
	close(fd);
	close(port);
	return dial.code;
}

TEST(the_layout_is_as_documented)
{
	struct ferry_greeting greeting;

	ASSERT_EQ(FERRY_OK, ferry_greeting_make(&greeting, FERRY_GREETING_WELCOME, 3,
						&(struct ferry_greeting_token){ { 0xab } }, NULL));
	EXPECT_EQ(0, memcmp(&greeting, "\2FERRY\x40\0\3\3\0\0\0\0\0", 16));
	EXPECT_EQ(0xab, ((uint8_t *)&greeting)[48]);
	EXPECT_STREQ("ferry-ab000000000000000000000000000000",
		     ferry_token_endpoint(&greeting.token).local.sun_path + 1);
}

TEST_F(ends, truncated_greetings_get_no_answer)
{
	struct ferry_greeting greeting = greeting_of(FERRY_GREETING_CONTROL), answer;

	OPEN(listener, .listen = END_LOOPBACK);
	OPEN(dialler, 0);
	for (size_t bytes = 0; bytes < SIZE; bytes++)
		EXPECT_EQ(0, visit(&self->listener, &greeting, bytes, &answer));
	EXPECT_CONNECTS();
}

TEST_F(ends, garbage_is_dropped_and_logged)
{
	struct ferry_greeting greeting = greeting_of(FERRY_GREETING_WELCOME), answer;

	OPEN(listener, .listen = END_LOOPBACK);
	OPEN(dialler, 0);
	EXPECT_EQ(0, visit(&self->listener, "GET / HTTP/1.1\r\n\r\n", 18, &answer));
	EXPECT_TRUE(log_has("refused a connection from 127.0.0.1:"));
	EXPECT_TRUE(log_has("not a Ferry node"));
	EXPECT_EQ(0, visit(&self->listener, &greeting, SIZE, &answer));
	EXPECT_TRUE(log_has("of kind 3"));
	greeting.kind = FERRY_GREETING_JOIN;
	EXPECT_EQ(0, visit(&self->listener, &greeting, SIZE, &answer));
	EXPECT_TRUE(log_has("no handshake expects its token"));
	greeting.size = htole16(SIZE - 1);
	EXPECT_EQ(0, visit(&self->listener, &greeting, SIZE, &answer));
	EXPECT_TRUE(log_has("claims 63 bytes"));
	greeting.size = htole16(sizeof(greeting) + 1);
	EXPECT_EQ(0, visit(&self->listener, &greeting, SIZE, &answer));
	EXPECT_TRUE(log_has("claims 257 bytes"));
	EXPECT_CONNECTS();
}

TEST_F(ends, an_oversized_record_ends_the_handshake)
{
	struct ferry_greeting greeting = greeting_of(FERRY_GREETING_CONTROL), answer;

	OPEN(listener, .listen = END_LOOPBACK);
	memset(greeting.extension, 0xff, 16);
	visit(&self->listener, &greeting, SIZE + 16, &answer);
	EXPECT_TRUE(log_has("a set-up record of 4294967295 bytes"));
}

TEST_F(ends, a_longer_greeting_with_new_features_is_welcome_byte_by_byte)
{
	struct ferry_greeting greeting = greeting_of(FERRY_GREETING_CONTROL), answer;
	int fd;

	OPEN(listener, .listen = END_LOOPBACK);
	greeting.size = htole16(sizeof(greeting));
	memset(greeting.features, 0xff, sizeof(greeting.features));
	fd = wire_connect(end_address(&self->listener));
	for (size_t i = 0; i < sizeof(greeting); i++) {
		wire_send(fd, (char *)&greeting + i, 1);
		usleep(50);
	}
	ASSERT_EQ(SIZE, wire_receive(fd, &answer, SIZE));
	EXPECT_EQ(FERRY_GREETING_WELCOME, answer.kind);
	close(fd);
}

TEST_F(ends, another_version_is_told_ours_and_named)
{
	struct ferry_greeting greeting = greeting_of(FERRY_GREETING_CONTROL), answer;

	OPEN(listener, .listen = END_LOOPBACK);
	OPEN(dialler, 0);
	for (greeting.version = 1; greeting.version <= 3; greeting.version += 2) {
		char both[64];

		snprintf(both, sizeof(both),
			 "version %u of Ferry's protocol, and this node version 2",
			 greeting.version);
		ASSERT_EQ(SIZE, visit(&self->listener, &greeting, 8, &answer));
		EXPECT_EQ(2, answer.version);
		EXPECT_TRUE(log_has(both));
		EXPECT_EQ(FERRY_UNIMPLEMENTED, dial_canned(&self->dialler, &greeting, 8));
		EXPECT_SAYS(self->dialler.why, both);
	}
}

TEST_F(ends, a_listener_that_closes_in_a_handshake_is_not_taken_for_a_remote_one)
{
	/* Its welcome, an exchange with a token, and its half of the next. Its name is gone. */
	struct ferry_greeting welcome = greeting_of(FERRY_GREETING_WELCOME);
	const uint32_t records[12] = { [3] = htole32(sizeof(struct ferry_greeting_token)) };
	char address[FERRY_ENDPOINT_TEXT_SIZE];
	int port = wire_bind(address, true), fd;
	struct background_dial dial;

	OPEN(dialler, 0);
	dial_begin(&dial, &self->dialler, address);
	fd = accept(port, NULL, NULL);
	wire_send(fd, &welcome, SIZE);
	wire_send(fd, records, sizeof(records));
	shutdown(fd, SHUT_WR);
	EXPECT_EQ(FERRY_UNAVAILABLE, dial_finish(&dial));
	close(fd);
	close(port);
}

TEST_F(ends, another_kind_of_server_is_named)
{
	struct ferry_greeting echo = greeting_of(FERRY_GREETING_CONTROL);
	char address[FERRY_ENDPOINT_TEXT_SIZE];
	int silent = wire_bind(address, true);

	OPEN(dialler, 0);
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, dial_canned(&self->dialler, "220 ready\r\n", 11));
	EXPECT_SAYS(self->dialler.why, "not a Ferry node");
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, dial_canned(&self->dialler, &echo, SIZE));
	EXPECT_SAYS(self->dialler.why, "not a Ferry listener");
	EXPECT_EQ(FERRY_DEADLINE_EXCEEDED,
		  end_dial_within(&self->dialler, address, 50 * NS_PER_MS));
	EXPECT_SAYS(self->dialler.why, "sent no Ferry greeting");
	close(silent);
}

/* The listener has the lower incarnation, so it claims, and that waits for its lock. */
TEST_F(ends, a_proven_peer_that_is_slow_has_until_the_later_deadline)
{
	const uint64_t turn_ns = 500 * NS_PER_MS;
	struct background_dial dial = { &self->dialler, .timeout_ns = turn_ns };

	OPEN(listener, .listen = END_LOOPBACK, .incarnation = 1);
	OPEN(dialler, .incarnation = 2);
	dial.address = end_address(&self->listener);
	self->dialler.proven_deadline = ferry_deadline(END_TIMEOUT_NS);
	pthread_mutex_lock(&self->listener.lock);
	dial_start(&dial);
	usleep(2 * turn_ns / NS_PER_US);
	pthread_mutex_unlock(&self->listener.lock);
	EXPECT_EQ(FERRY_OK, dial_finish(&dial));
}

TEST_F(ends, silent_clients_hold_up_nobody)
{
	int silent[FERRY_MAX_VISITORS + 20];

	OPEN(listener, .listen = END_LOOPBACK);
	OPEN(dialler, 0);
	for (size_t i = 0; i < ARRAY_SIZE(silent); i++)
		silent[i] = wire_connect(end_address(&self->listener));
	EXPECT_CONNECTS();
	/* The oldest has been pushed out, and the newest still has its time. */
	EXPECT_EQ(0, recv(silent[0], &(char){ 0 }, 1, MSG_DONTWAIT));
	EXPECT_EQ(-1, recv(silent[ARRAY_SIZE(silent) - 1], &(char){ 0 }, 1, MSG_DONTWAIT));
	for (size_t i = 0; i < ARRAY_SIZE(silent); i++)
		close(silent[i]);
}

TEST_F(ends, clients_that_greet_and_stall_give_way)
{
	struct ferry_greeting greeting = greeting_of(FERRY_GREETING_CONTROL), answer;
	int stalled[FERRY_MAX_SESSIONS];

	OPEN(listener, .listen = END_LOOPBACK);
	OPEN(dialler, 0);
	for (size_t i = 0; i < ARRAY_SIZE(stalled); i++) {
		stalled[i] = wire_connect(end_address(&self->listener));
		wire_send(stalled[i], &greeting, SIZE);
		ASSERT_EQ(SIZE, wire_receive(stalled[i], &answer, SIZE));
	}
	ASSERT_EQ(SIZE, visit(&self->listener, &greeting, SIZE, &answer));
	EXPECT_EQ(FERRY_GREETING_BUSY, answer.kind);
	EXPECT_CONNECTS();
	/* Closing does not wait for the rest to time out. */
	end_close(&self->listener);
	EXPECT_TRUE(log_has("cut short"));
	EXPECT_FALSE(log_has("did not answer in time"));
	for (size_t i = 0; i < ARRAY_SIZE(stalled); i++)
		close(stalled[i]);
}

TEST_HARNESS_MAIN
