// SPDX-License-Identifier: GPL-2.0-only
/* Which relay a reader is given, on machines that are only numbers. */
#include "shard/registry.h"

#include <kselftest_harness.h>

#define OWNERS 0

FIXTURE(relays)
{
	struct ferry_registry registry;
	struct ferry_writer reply;
};

FIXTURE_SETUP(relays)
{
}

FIXTURE_TEARDOWN(relays)
{
	ferry_bytes_free(&self->registry.readers);
	ferry_writer_free(&self->reply);
}

/* Gives its upstream's id. */
static uint64_t join(FIXTURE_DATA(relays) * self, struct ferry_join join)
{
	struct ferry_reader reply;

	join.contact.incarnation = join.contact.incarnation ?: join.id;
	self->reply.size = 0;
	ferry_registry_join(&self->registry, &join, &self->reply);
	reply = ferry_reader_of(&self->reply);
	return ferry_take_word(&reply);
}

static void leave(FIXTURE_DATA(relays) * self, uint64_t id, bool has_failed)
{
	self->reply.size = 0;
	ferry_registry_leave(&self->registry, &(struct ferry_leave){ id, has_failed },
			     &self->reply);
}

#define JOIN(id, on, ...)                                                                     \
	join(self, (struct ferry_join){ id, .contact.machine = on, .contact.address[0] = 'x', \
					__VA_ARGS__ })

TEST_F(relays, readers_that_come_at_once_form_a_chain)
{
	for (uint64_t id = 1; id < 9; id++)
		EXPECT_EQ(id - 1, JOIN(id, id));
}

TEST_F(relays, one_that_has_finished_frees_its_upstream)
{
	JOIN(1, 1);
	JOIN(2, 2);
	leave(self, 2, false);
	EXPECT_EQ(1, JOIN(3, 3));
	EXPECT_EQ(2, JOIN(4, 4));
}

TEST_F(relays, its_own_machine_comes_first_however_busy)
{
	JOIN(1, 1);
	EXPECT_EQ(1, JOIN(2, 2));
	EXPECT_EQ(1, JOIN(3, 1));
	leave(self, 2, false);
	EXPECT_EQ(2, JOIN(4, 2));
	EXPECT_EQ(3, JOIN(5, 1));
}

TEST_F(relays, readers_of_one_machine_share_its_link)
{
	JOIN(1, 1);
	JOIN(2, 1);
	EXPECT_EQ(1, JOIN(3, 2));
	EXPECT_EQ(3, JOIN(4, 3));
}

TEST_F(relays, only_one_that_has_the_same_bytes_and_can_be_reached_is_given)
{
	JOIN(1, 1, .signature = 7);
	EXPECT_EQ(OWNERS, join(self, (struct ferry_join){ 2, .contact.machine = 1 }));
	EXPECT_EQ(OWNERS, JOIN(3, 1, .flags = FERRY_JOIN_NEAR_ONLY));
	EXPECT_EQ(OWNERS, JOIN(4, 2));
	EXPECT_EQ(3, JOIN(5, 1));
	EXPECT_EQ(OWNERS, JOIN(6, 3, .flags = FERRY_JOIN_HAS_NEAR_OWNERS));
}

TEST_F(relays, one_that_was_given_up_is_not_given_again_and_hears_why)
{
	JOIN(1, 1);
	JOIN(2, 2);
	EXPECT_EQ(2, JOIN(3, 3));
	EXPECT_EQ(1, JOIN(3, 3, .complaint = "stalled"));
	EXPECT_EQ(OWNERS, JOIN(3, 3));
	EXPECT_EQ(OWNERS, JOIN(2, 2));
	leave(self, 2, false);
	EXPECT_STREQ("stalled", self->reply.bytes.data);
}

TEST_F(relays, nor_is_one_that_has_failed_or_fetches_again)
{
	JOIN(1, 1);
	leave(self, 1, true);
	EXPECT_EQ(OWNERS, JOIN(2, 2));
	EXPECT_EQ(OWNERS, JOIN(3, 2, .contact.incarnation = 2));
}

TEST_HARNESS_MAIN
