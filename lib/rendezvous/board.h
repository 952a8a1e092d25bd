/* SPDX-License-Identifier: MIT */
/*
 * A node's board: a memfd with its counters and peers, which other processes find in /proc. The
 * node rewrites it when it wakes for its housekeeping, so transfers pay nothing, and a reader can
 * neither wake nor block it.
 *
 * Other versions of the library read it. So a record only gains numbers and texts at their ends,
 * and a reader passes over the kinds that it does not know.
 */
#ifndef FERRY_RENDEZVOUS_BOARD_H
#define FERRY_RENDEZVOUS_BOARD_H

#include <stdint.h>

#include "base/bytes.h"

#define FERRY_BOARD_NAME "ferry-node"
#define FERRY_BOARD_MAX_BYTES (64 * MIB)

struct ferry_node;

struct ferry_board_header {
	uint64_t bytes; /* of the records that follow */
	uint64_t checksum; /* of them: a read may overlap a write */
};

/* Each with its numbers; and its texts. */
enum ferry_board_kind {
	FERRY_BOARD_NODE = 1, /* pid, incarnation, opened, written; name, address, version */
	FERRY_BOARD_COUNTER = 2, /* value, of the process; name */
	FERRY_BOARD_PEER = 3, /* incarnation, transport, sends, receives, unclaimed, silent; name */
};

/* The texts follow the numbers, each with its NUL, and zeros fill it to a multiple of 8 bytes. */
struct ferry_board_record {
	uint32_t bytes;
	uint16_t kind;
	uint16_t number_count;
	uint64_t numbers[];
};

/* All zeros is a board that is not open. */
struct ferry_board {
	bool open;
	int fd;
	uint64_t opened_ns;
	struct ferry_bytes draft;
	size_t used;
};

static inline uint64_t ferry_board_checksum(const uint64_t *words, size_t bytes)
{
	uint64_t sum = bytes + 1;

	for (size_t i = 0; i < bytes / sizeof(*words); i++)
		sum = (sum ^ (sum >> 32) ^ words[i]) * 0x9e3779b97f4a7c15;
	return sum;
}

/* These need the node's lock. A node works without its board, so a failure is only logged. */
void ferry_board_open(struct ferry_node *node);
void ferry_board_write(struct ferry_node *node);

void ferry_board_close(struct ferry_board *board);

#endif
