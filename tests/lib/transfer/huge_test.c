// SPDX-License-Identifier: GPL-2.0-only
/* A tensor above 4 GiB. A few pages are mapped over and over, so that it needs little memory. */
#include "support/node/linked.h"

#include <sys/mman.h>

#define TILE (64 * MIB)
#define BYTES (65 * TILE)

/* The first and the last tile have pages of their own, and all between share one tile's. */
static char *map_tiles(void)
{
	char *data =
		mmap(NULL, BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	int fd = memfd_create("tiles", MFD_CLOEXEC);

	if (data == MAP_FAILED || ftruncate(fd, 3 * TILE))
		return NULL;
	for (size_t at = 0; at < BYTES; at += TILE) {
		off_t tile = !at ? 0 : at + TILE < BYTES ? 1 : 2;

		if (mmap(data + at, TILE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd,
			 tile * TILE) == MAP_FAILED)
			return NULL;
	}
	close(fd);
	return data;
}

TEST_F_TIMEOUT(linked, offsets_past_four_gibibytes_do_not_wrap, 1800)
{
	const size_t tiles[] = { 0, TILE, BYTES - TILE };
	char *from = map_tiles(), *to = map_tiles();
	struct ferry_op *send, *recv;

	ASSERT_TRUE(from && to);
	for (unsigned int i = 0; i < ARRAY_SIZE(tiles); i++)
		pattern_fill(from + tiles[i], TILE, i + 1);
	send = post_send(self->to_b, "x", VECTOR(from, BYTES), NULL);
	recv = post_recv(self->to_a, "x", VECTOR(to, BYTES), NULL);
	ASSERT_OK(ferry_op_wait(recv, 1700 * NS_PER_S, &last));
	EXPECT_EQ(BYTES, result_of(send).bytes);
	for (unsigned int i = 0; i < ARRAY_SIZE(tiles); i++)
		EXPECT_TRUE(pattern_holds(to + tiles[i], TILE, i + 1));
}

TEST_HARNESS_MAIN
