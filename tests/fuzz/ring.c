// SPDX-License-Identifier: GPL-2.0-only
/*
 * The shared-memory ring. Messages come out as they went in, and a sleeping writer is woken. Once
 * the input has scribbled on the shared part, neither end may leave the ring.
 */
#include "transport/shm/ring.h"

#include <string.h>

#include "fuzz/input.h"

#define MAX_RECORDS (FERRY_RING_BYTES / CACHE_LINE)

static struct ferry_ring ring;

struct run {
	struct ferry_ring_writer writer;
	struct ferry_ring_reader reader;
	uint32_t sizes[MAX_RECORDS];
	size_t written, read;
	bool writer_sleeps, scribbled;
};

static void require_inside(const char *data, size_t bytes)
{
	require(data >= ring.records && bytes <= FERRY_RING_MAX_MESSAGE &&
		data + bytes <= ring.records + FERRY_RING_BYTES && !((uintptr_t)data % 8));
}

static void write_message(struct run *run, size_t bytes)
{
	char *room = ferry_ring_reserve(&run->writer, bytes);

	if (!room) {
		require(run->scribbled || run->read < run->written);
		ferry_ring_announce_sleep(&ring.writer_sleeps);
		run->writer_sleeps = true;
		return;
	}
	require_inside(room, bytes);
	memset(room, (char)~run->written, bytes);
	ferry_ring_commit(&run->writer, bytes);
	run->sizes[run->written++ % MAX_RECORDS] = bytes;
}

static void read_message(struct run *run)
{
	size_t bytes = 0;
	const char *message = ferry_ring_peek(&run->reader, &bytes);

	if (!message) {
		require(run->scribbled ||
			(run->read == run->written && !run->reader.corrupt && !run->writer_sleeps));
		return;
	}
	require_inside(message, bytes);
	require(run->scribbled ||
		(run->read < run->written && bytes == run->sizes[run->read % MAX_RECORDS] &&
		 *message == (char)~run->read && !memcmp(message, message + 1, bytes - 1)));
	run->read++;
	if (ferry_ring_consume(&run->reader))
		run->writer_sleeps = false;
}

static void scribble(struct run *run, struct input *input)
{
	uint64_t position = run->reader.position + CACHE_LINE * take(input, 1);
	uint64_t value = take(input, 1 + take(input, 1) % 8);

	run->scribbled = true;
	if (take(input, 1) % 2)
		ring.read_position = value;
	else
		memcpy(&ring.records[position % FERRY_RING_BYTES], &value, sizeof(value));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct run run = { { &ring }, { &ring } };
	struct input input = { data, size };

	memset(&ring, 0, sizeof(ring));
	while (input.left) {
		unsigned int action = take(&input, 1), repeats = 1 + action / 16;
		size_t bytes = action % 16 < 8 ? 1 + take(&input, 2) % FERRY_RING_MAX_MESSAGE : 0;

		if (action == UINT8_MAX)
			scribble(&run, &input);
		while (action != UINT8_MAX && repeats--) {
			if (bytes)
				write_message(&run, bytes);
			else
				read_message(&run);
		}
	}
	return 0;
}
