// SPDX-License-Identifier: GPL-2.0-only
/* How a TCP link ends: no message is thrown away that could be delivered, and the cause is told. */
#include "support/net/pair.h"

#include <fcntl.h>

#define MESSAGE_BYTES (10 * KIB)

static bool send_numbered(struct end *end, unsigned int number)
{
	static char message[MESSAGE_BYTES];

	memcpy(message, &number, sizeof(number));
	return end_send(end, message, sizeof(message));
}

/* Reads as a node does, until the link has failed. Returns how many messages came in order. */
static unsigned int read_to_the_end(FIXTURE_DATA(pair) * self, bool answer)
{
	uint64_t deadline = ferry_deadline(END_TIMEOUT_NS);
	const unsigned int *number;
	unsigned int count = 0;
	size_t bytes;

	while (!self->in->failure.code && ferry_now() < deadline) {
		if (answer)
			end_send(&self->receiver, "credit", 7);
		drive_pair(self);
		while ((number = self->ops->peek(self->in, &bytes)) && *number == count) {
			self->ops->consume(self->in);
			count++;
		}
	}
	return count;
}

static bool reset(struct ferry_tcp_stream *stream)
{
	return !connect(stream->channel.fd, &(struct sockaddr){ AF_UNSPEC },
			sizeof(struct sockaddr));
}

/* Returns how many messages the kernel has taken in full. The receiver has room for only some. */
static unsigned int fill_socket(FIXTURE_DATA(pair) * self)
{
	unsigned int sent = 0;

	while (send_numbered(&self->sender, sent) &&
	       !ferry_tcp_has_output(&ferry_tcp_of(self->out)->trunk))
		sent++;
	return sent;
}

TEST_F(pair, a_reset_lane_loses_no_message_and_is_named_at_both_ends)
{
	unsigned int sent = 0;

	while (send_numbered(&self->sender, sent))
		sent++;
	ferry_tcp_lanes_stop(ferry_tcp_of(self->in));
	ASSERT_TRUE(reset(&ferry_tcp_of(self->in)->lanes[1].stream));
	ASSERT_TRUE(holds_after(end_drive(&self->sender, NS_PER_MS),
				ferry_tcp_of(self->out)->cause.code));
	EXPECT_TRUE(self->out->ending);
	EXPECT_EQ(NULL, self->ops->reserve(self->out, 1));

	EXPECT_EQ(sent, read_to_the_end(self, false));
	EXPECT_SAYS(self->in->failure, "it reports: TCP connection 2 of 3");
	end_sever(&self->receiver);
	ASSERT_TRUE(comes_true(self->out->failure.code));
	EXPECT_EQ(ECONNRESET, self->out->failure.native);
}

TEST_F(pair, a_failed_write_discards_no_input)
{
	struct ferry_tcp_stream *trunk = &ferry_tcp_of(self->out)->trunk.stream;

	for (unsigned int i = 0; i < 3; i++)
		ASSERT_TRUE(send_numbered(&self->sender, i));
	ASSERT_TRUE(eventually(!ferry_channel_unacknowledged(&trunk->channel)));
	ASSERT_TRUE(reset(trunk));
	ASSERT_TRUE(eventually(!end_send(&self->receiver, "anybody?", 9)));
	EXPECT_EQ(FERRY_OK, self->in->failure.code);
	EXPECT_EQ(3, read_to_the_end(self, false));
	EXPECT_EQ(ECONNRESET, self->in->failure.native);
}

TEST_F(pair, severing_keeps_what_was_written_while_the_peer_talks_on)
{
	int fd = ferry_tcp_of(self->out)->trunk.stream.channel.fd;
	unsigned int sent = fill_socket(self);

	/* The receiver would otherwise see the lanes end, and fall silent. */
	ferry_tcp_lanes_stop(ferry_tcp_of(self->in));
	ASSERT_TRUE(end_send(&self->receiver, "never read", 11));
	end_sever(&self->sender);
	EXPECT_EQ(sent, read_to_the_end(self, true));
	EXPECT_SAYS(self->in->failure, "closed the connection");
	end_sever(&self->receiver);
	EXPECT_TRUE(eventually(fcntl(fd, F_GETFD) < 0));
}

TEST_HARNESS_MAIN
