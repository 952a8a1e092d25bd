// SPDX-License-Identifier: MIT
/* Writing a node's board. */
#include "rendezvous/board.h"

#include <ferry/version.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "rendezvous/peer.h"

/* Room for some dozens of peers, so that the steady state allocates nothing. */
#define FIRST_DRAFT_BYTES (8 * KIB)

static uint64_t time_of_day_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return now.tv_sec * NS_PER_S + now.tv_nsec;
}

/* @texts ends with NULL. Returns false if there is no memory. */
static bool add_record(struct ferry_board *board, enum ferry_board_kind kind,
		       const uint64_t *numbers, size_t count, const char *const *texts)
{
	size_t bytes = sizeof(struct ferry_board_record) + count * sizeof(*numbers);
	struct ferry_board_record *record;
	char *text;

	for (size_t i = 0; texts[i]; i++)
		bytes += strlen(texts[i]) + 1;
	bytes = ALIGN_UP(bytes, sizeof(*numbers));
	if (!ferry_bytes_fit(&board->draft, board->used + bytes))
		return false;
	record = memset((char *)board->draft.data + board->used, 0, bytes);
	*record = (struct ferry_board_record){ bytes, kind, count };
	text = mempcpy(record->numbers, numbers, count * sizeof(*numbers));
	for (size_t i = 0; texts[i]; i++)
		text = stpcpy(text, texts[i]) + 1;
	board->used += bytes;
	return true;
}

static bool add_node(struct ferry_node *node)
{
	const uint64_t numbers[] = { getpid(), node->identity.incarnation, node->board.opened_ns,
				     time_of_day_ns() };
	const char *const texts[] = { node->identity.name, ferry_node_address(node) ?: "",
				      FERRY_VERSION, NULL };

	return add_record(&node->board, FERRY_BOARD_NODE, numbers, ARRAY_SIZE(numbers), texts);
}

/* Whether only nodes' own tallies count it. */
static bool is_of_node(enum ferry_counter counter)
{
	switch (counter) {
	case FERRY_COUNTER_SENDS:
	case FERRY_COUNTER_RECEIVES:
	case FERRY_COUNTER_FAILURES:
	case FERRY_COUNTER_BYTES_SENT:
	case FERRY_COUNTER_BYTES_RECEIVED:
	case FERRY_COUNTER_COPIES:
	case FERRY_COUNTER_PEERS_CONNECTED:
	case FERRY_COUNTER_PEERS_LOST:
		return true;
	default:
		return false;
	}
}

static bool add_counter(struct ferry_node *node, enum ferry_counter counter)
{
	bool own = is_of_node(counter);
	const uint64_t numbers[] = { own ? node->tally.values[counter] :
					   ferry_counter_read(counter),
				     !own };
	const char *const texts[] = { ferry_counter_name(counter), NULL };

	return add_record(&node->board, FERRY_BOARD_COUNTER, numbers, ARRAY_SIZE(numbers), texts);
}

static bool add_peer(struct ferry_board *board, const struct ferry_peer *peer)
{
	const uint64_t numbers[] = {
		peer->identity.incarnation,	peer->transport,
		peer->sending.pending,		peer->receiving.pending,
		peer->receiving.arrivals.count, peer->silent_ns,
	};
	const char *const texts[] = { peer->identity.name, NULL };

	return add_record(board, FERRY_BOARD_PEER, numbers, ARRAY_SIZE(numbers), texts);
}

static bool draft(struct ferry_node *node)
{
	struct ferry_peer *peer;
	bool whole;

	node->board.used = sizeof(struct ferry_board_header);
	whole = add_node(node);
	for (int counter = 0; whole && counter < FERRY_COUNTERS; counter++)
		whole = add_counter(node, counter);
	ferry_list_for_each(peer, &node->peers, in_node)
		whole = whole && (peer->lost || add_peer(&node->board, peer));
	return whole;
}

/* Writing past RLIMIT_FSIZE raises SIGXFSZ. */
static bool may_write(size_t bytes)
{
	struct rlimit limit;

	return bytes <= FERRY_BOARD_MAX_BYTES && !getrlimit(RLIMIT_FSIZE, &limit) &&
	       bytes <= limit.rlim_cur;
}

static bool write_board(struct ferry_node *node)
{
	struct ferry_board *board = &node->board;
	struct ferry_board_header *header;

	if (!draft(node) || !may_write(board->used))
		return false;
	header = board->draft.data;
	header->bytes = board->used - sizeof(*header);
	header->checksum = ferry_board_checksum((uint64_t *)(header + 1), header->bytes);
	/* In one call, so that a process that is stopped leaves a whole board. */
	return pwrite(board->fd, header, board->used, 0) == (ssize_t)board->used;
}

void ferry_board_write(struct ferry_node *node)
{
	if (node->board.open && !write_board(node))
		ferry_log(FERRY_LOG_DEBUG, "no room to update what `ferry stats` reads");
}

void ferry_board_open(struct ferry_node *node)
{
	struct ferry_board *board = &node->board;

	board->fd = memfd_create(FERRY_BOARD_NAME, MFD_CLOEXEC);
	board->open = board->fd >= 0;
	board->opened_ns = time_of_day_ns();
	if (board->open && ferry_bytes_fit(&board->draft, FIRST_DRAFT_BYTES) && write_board(node))
		return;
	ferry_log(FERRY_LOG_WARNING,
		  "`ferry stats` will not see the node %s: there is no room for its memfd",
		  node->identity.name);
	ferry_board_close(board);
}

void ferry_board_close(struct ferry_board *board)
{
	if (board->open)
		close(board->fd);
	board->open = false;
	ferry_bytes_free(&board->draft);
}
