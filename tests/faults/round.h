/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * One round of traffic. Both actors derive its plan from its number, so each knows every byte that
 * the other sends. Each keeps a record of how its operations ended, and the two records are compared.
 */
#ifndef FERRY_FAULTS_ROUND_H
#define FERRY_FAULTS_ROUND_H

#include "faults/actor.h"

#define GUARD_BYTES 64
#define STEPS 2
#define KEYS 3
/* A lane is one step and key, in one direction. Every round uses the same ones. */
#define LANES (STEPS * KEYS)
#define MAX_SENDS 48
#define MAX_RECEIVES (3 * MAX_SENDS)
/* What a side may publish in a round, and how many publications and fetches it may post. */
#define NAMES 2
#define VERSIONS 8
#define MAX_PUBLISHED 64

static inline uint64_t step_of(unsigned int lane)
{
	return 1 + lane / KEYS;
}

struct planned {
	uint8_t lane;
	bool dead;
	int64_t shape[2];
	size_t bytes;
	uint64_t pattern;
};

/* What one side sends. */
struct plan {
	unsigned int count;
	struct planned sends[MAX_SENDS];
	bool publishes;
	struct planned versions[NAMES][VERSIONS]; /* a name's all have one shape */
};

enum ending {
	PENDING,
	FAILED,
	SUCCEEDED,
	SENT_INLINE, /* which does not say that it arrived */
	FLUSHED, /* sent inline, and then a flush has succeeded */
	GIVEN_BACK, /* a receive that was released while it seemed pending, and so takes nothing */
	UNKNOWN, /* its handle was given up first, as a send's or with its node */
};

struct entry {
	uint8_t lane, ending;
	uint8_t send; /* the one that a receive got */
	bool from_any;
};

/* One name, as this side publishes it and as it fetches the other's. Versions are bits, from 1. */
struct name_record {
	uint8_t standing, awaited; /* not told to end; would do for a fetch that waits */
	bool withdrawn, interrupted; /* some version; some fetch, by a withdrawal */
	bool fetching, probed;
	uint8_t unexplained; /* the code of a fetch that had no reason to fail */
};

/* It crosses the wire. */
struct record {
	uint64_t round; /* 0 if there was none */
	uint16_t send_count, receive_count;
	uint8_t upset_sends, upset_receives; /* a bit for each lane that a fault has touched */
	uint8_t aborted, cleaned, misfits; /* likewise */
	uint8_t before_release[LANES]; /* how many receives had been posted at the last release */
	bool overdue; /* an operation that was told to end is pending */
	bool settled;
	bool drained; /* its peer was lost, and it has then received all that was left */
	struct name_record names[NAMES];
	struct entry sends[MAX_SENDS], receives[MAX_RECEIVES];
};

enum memory {
	MEMORY_MALLOC,
	MEMORY_FERRY,
	MEMORY_REGISTERED,
	MEMORY_KINDS
};

struct buffer {
	enum memory memory;
	unsigned char *base, *data;
	size_t size, bytes; /* from base, and from data */
};

enum style {
	STYLE_POLLED,
	STYLE_CALLBACK,
	STYLE_QUEUE,
	STYLES
};

/* What a fetch asks for. */
struct wish {
	struct ferry_selection selection;
	int64_t start[2], length[2];
	bool outside; /* of the tensor */
	bool certain; /* its version stands until the round is over */
};

/* One operation. A publication counts as a send, a fetch as a receive, and their name as a lane. */
struct transfer {
	struct round *round;
	struct ferry_op *op;
	bool is_send, published, from_any;
	atomic_bool told_to_end;
	enum style style;
	uint8_t lane, send;
	uint64_t version; /* of a publication */
	struct wish wish;
	uint64_t timeout_ns, linger_ns;
	struct buffer buffer;
	int64_t *
		indices; /* where in the buffer each byte is, if it is posted as a list of blocks */
	enum ferry_code code;
	atomic_int completions;
	_Atomic enum ending ending; /* set last */
};

struct round {
	const struct side *side;
	struct ferry_node *node;
	struct ferry_peer *peer;
	struct ferry_queue *queue, *empty_queue;
	uint64_t dice;
	struct plan outgoing, incoming;
	struct record record;
	uint8_t open_lanes; /* those that have receives from any peer */
	uint8_t last_version[NAMES];
	unsigned int count, published_count;
	struct transfer transfers[MAX_SENDS + MAX_RECEIVES + MAX_PUBLISHED + NAMES];
};

#define for_each_transfer(it, round)                      \
	for (struct transfer * (it) = (round)->transfers; \
	     (it) < (round)->transfers + (round)->count; (it)++)

/* plan.c */
void plan_make(struct plan *plan, uint64_t round, int sender, size_t max_bytes);
struct ferry_tensor planned_tensor(const struct planned *planned, void *data);
void planned_fill(const struct planned *planned, unsigned char *data);
bool planned_matches(const struct planned *planned, const struct ferry_tensor *tensor);

/* buffer.c */
void buffer_make(struct buffer *buffer, enum memory memory, size_t offset, size_t bytes);
bool buffer_is_blank(const struct buffer *buffer);
void buffer_poison(struct buffer *buffer);
/* These two check that a poisoned buffer has not changed. */
void buffer_reuse(struct buffer *buffer);
void buffer_free(struct buffer *buffer);

/* transfer.c. The caller may fill in more before it posts. With a @form of NULL a receive allocates. */
struct transfer *transfer_add(struct round *round, bool is_send, unsigned int lane,
			      uint64_t timeout_ns);
void transfer_post(struct transfer *transfer, const struct planned *form);
void transfer_cancel(struct transfer *transfer);
/* For one that has certainly completed, and whose handle is gone. */
void transfer_abandon(struct transfer *transfer, enum ending ending);
/* If the flush succeeds within @ns, the inline sends that had completed count as delivered. */
void round_flush(struct round *round, uint64_t ns);
/* Notes what has completed, after waiting up to @ns in one of the ways there are. */
void round_collect(struct round *round, uint64_t ns);
/* Brings the record up to date, and returns how many are pending. */
unsigned int round_record(struct round *round);
void round_release_handles(struct round *round);
/* Checks that no buffer has changed since its completion, and frees the round. Accepts NULL. */
void round_free(struct round *round);

/* published.c */
extern const char *const published_names[NAMES];
/* Publishes, withdraws, renews or fetches something, if the round has room for more. */
void published_play(struct round *round);
/* Fetches, once, what the other says stands. */
void published_probe(struct round *round, const struct record *theirs);
void fetch_check(const struct transfer *fetch, const struct ferry_result *result);
void published_check_failure(const struct transfer *transfer, const struct ferry_status *why);
void published_record(const struct transfer *transfer, enum ending ending, struct record *record);

/* play.c. Posts the plan, with faults. Returns one that the caller is to cause, or FAULT_KINDS. */
enum fault round_play(struct round *round);

/* audit.c. Each looks at what the side with the record @from sent to the one with @to. */
/* What must still happen before the round is over, or NULL. */
const char *audit_outstanding(const struct record *from, const struct record *to);
/* How many sends on the lane with this @number have no receive that could take them. */
int audit_unclaimed(const struct record *from, const struct record *to, unsigned int number);
/* What a fetch has failed with for no reason, or NULL. The two records have just been exchanged. */
const char *audit_fetches(const struct record *from, const struct record *to);
/* What is wrong with two final records, or NULL. */
const char *audit_final(const struct record *from, const struct record *to);

#endif
