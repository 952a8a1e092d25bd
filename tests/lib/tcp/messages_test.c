// SPDX-License-Identifier: GPL-2.0-only
/* Messages on a TCP link: order, back pressure, waking, and how the link ends. */
#include "support/net/pair.h"

#include <poll.h>

#include "transport/tls.h"

static size_t size_of_message(unsigned int number)
{
	return number % 16 ? number * 7 % 301 : number * 7919 % (FERRY_TCP_MAX_MESSAGE + 1);
}

static bool send_numbered(struct end *end, unsigned int number)
{
	static char message[FERRY_TCP_MAX_MESSAGE];

	memset(message, (int)number, size_of_message(number));
	return end_send(end, message, size_of_message(number));
}

/* Consumes what has come, and stops at the first message that is not the expected one. */
static unsigned int receive_numbered(struct ferry_link *link, unsigned int number)
{
	static char expected[FERRY_TCP_MAX_MESSAGE];
	const void *message;
	size_t bytes;

	while ((message = link->ops->peek(link, &bytes))) {
		memset(expected, (int)number, size_of_message(number));
		if ((uintptr_t)message % 8 || bytes != size_of_message(number) ||
		    memcmp(message, expected, bytes) != 0)
			break;
		link->ops->consume(link);
		number++;
	}
	return number;
}

static bool would_wake(struct end *end, int timeout_ms)
{
	return poll(&(struct pollfd){ end->loop.epoll_fd, POLLIN }, 1, timeout_ms) == 1;
}

TEST_F(pair, arrive_in_order_through_back_pressure)
{
	unsigned int sent = 0, received = 0;

	for (int round = 0; round < 3; round++) {
		while (send_numbered(&self->sender, sent))
			sent++;
		ASSERT_TRUE(
			comes_true((received = receive_numbered(self->in, received)) > sent / 2));
	}
	EXPECT_TRUE(comes_true((received = receive_numbered(self->in, received)) == sent));
	EXPECT_GT(sent, 100);
}

TEST_F(pair, the_largest_message_fits)
{
	static char message[FERRY_TCP_MAX_MESSAGE] = { [FERRY_TCP_MAX_MESSAGE - 1] = 7 };
	size_t bytes = 0;

	ASSERT_GE(self->out->max_message, self->out->inline_limit + FERRY_MIN_MAX_MESSAGE);
	ASSERT_TRUE(end_send(&self->sender, message, self->out->max_message));
	ASSERT_TRUE(comes_true(self->ops->peek(self->in, &bytes)));
	ASSERT_EQ(sizeof(message), bytes);
	EXPECT_EQ(0, memcmp(message, self->ops->peek(self->in, &bytes), sizeof(message)));
}

TEST_F(pair, a_peeked_message_stays_while_more_arrive)
{
	unsigned int sent = 0, received = 0;
	const void *first;
	size_t bytes;

	ASSERT_TRUE(end_send(&self->sender, "first", 6));
	ASSERT_TRUE(comes_true(self->ops->peek(self->in, &bytes)));
	first = self->ops->peek(self->in, &bytes);
	for (; send_numbered(&self->sender, sent); sent++)
		end_drive(&self->receiver, 0);
	EXPECT_STREQ("first", first);
	self->ops->consume(self->in);
	EXPECT_TRUE(comes_true((received = receive_numbered(self->in, received)) == sent));
}

TEST_F(pair, an_idle_link_sleeps_and_a_message_wakes_it)
{
	ASSERT_TRUE(comes_true(self->ops->arm(self->in)));
	EXPECT_FALSE(would_wake(&self->receiver, 0));
	ASSERT_TRUE(end_send(&self->sender, "up", 3));
	EXPECT_TRUE(would_wake(&self->receiver, 10000));
	end_drive(&self->receiver, 0);
	EXPECT_FALSE(self->ops->arm(self->in));
}

TEST_F(pair, room_coming_free_wakes_the_sender)
{
	unsigned int sent = 0, received = 0;

	while (send_numbered(&self->sender, sent))
		sent++;
	ASSERT_TRUE(holds_after(self->ops->poll(self->out), self->ops->arm(self->out)));
	ASSERT_TRUE(holds_after(
		end_drive(&self->receiver, NS_PER_MS),
		(received = receive_numbered(self->in, received), would_wake(&self->sender, 0))));
	ferry_loop_collect(&self->sender.loop);
	EXPECT_TRUE(self->ops->poll(self->out));
}

TEST_F(pair, the_last_messages_come_before_the_failure)
{
	/* The lanes see the end before the trunk is read. */
	for (unsigned int i = 0; i < 15; i++)
		ASSERT_TRUE(send_numbered(&self->sender, i));
	end_sever(&self->sender);
	ASSERT_TRUE(eventually(ferry_tcp_of(self->in)->news));
	ASSERT_TRUE(comes_true(self->in->failure.code));
	EXPECT_EQ(15, receive_numbered(self->in, 0));
	EXPECT_EQ(FERRY_UNAVAILABLE, self->in->failure.code);
	EXPECT_SAYS(self->in->failure, "closed the connection");
}

TEST_F(pair, sending_to_a_peer_that_left_raises_no_signal)
{
	end_sever(&self->receiver);
	for (int i = 0; i < 20; i++) {
		end_send(&self->sender, "anybody?", 9);
		nap();
	}
	ASSERT_TRUE(comes_true(self->out->failure.code));
	EXPECT_EQ(FERRY_UNAVAILABLE, self->out->failure.code);
}

TEST_F(pair, tls_changes_its_key_before_it_wears_out)
{
	struct ferry_channel *channel = &ferry_tcp_of(self->out)->trunk.stream.channel;
	unsigned int received = 0;

	ASSERT_EQ(variant->flags == FERRY_NODE_TLS, channel->tls != NULL);
	channel->tls_records = channel->tls ? FERRY_TLS_RECORDS_PER_KEY - 3 : 0;
	for (unsigned int i = 0; i < 10; i++)
		ASSERT_TRUE(send_numbered(&self->sender, i));
	EXPECT_TRUE(comes_true((received = receive_numbered(self->in, received)) == 10));
	EXPECT_LT(channel->tls_records, 10);
}

TEST_HARNESS_MAIN
