/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * One round of traffic. Both actors derive its plan from its number, so each knows every byte that
 * the other sends. Each keeps a record of how its operations ended, and the two records are compared.
 */
#ifndef FERRY_FAULTS_ROUND_H
#define FERRY_FAULTS_ROUND_H

#include "faults/actor.h"

#define STEPS 2
#define KEYS 3
/* A lane is one step and key, in one direction. Every round uses the same ones. */
#define LANES (STEPS * KEYS)
#define MAX_SENDS 48
#define MAX_RECEIVES (3 * MAX_SENDS)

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
};

enum ending {
	PENDING,
	FAILED,
	SUCCEEDED,
	SENT_INLINE, /* which does not say that it arrived */
	UNKNOWN, /* its handle was given up first */
};

struct entry {
	uint8_t lane, ending;
	uint8_t send; /* the one that a receive got */
};

/* It crosses the wire. */
struct record {
	uint64_t round; /* 0 if there was none */
	uint16_t send_count, receive_count;
	uint8_t upset_sends, upset_receives; /* a bit for each lane that a fault has touched */
	uint8_t aborted, cleaned; /* likewise */
	bool overdue; /* an operation that was told to end is pending */
	bool settled;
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

/* One send or receive. */
struct transfer {
	struct round *round;
	struct ferry_op *op;
	bool is_send, told_to_end;
	enum style style;
	uint8_t lane, send;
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
	unsigned int count;
	struct transfer transfers[MAX_SENDS + MAX_RECEIVES];
};

#define for_each_transfer(transfer, round)                      \
	for (struct transfer * (transfer) = (round)->transfers; \
	     (transfer) < (round)->transfers + (round)->count; (transfer)++)

/* plan.c */
void plan_make(struct plan *plan, uint64_t round, int sender, size_t max_bytes);
struct ferry_tensor planned_tensor(const struct planned *planned, void *data);
void planned_fill(const struct planned *planned, unsigned char *data);
bool planned_matches(const struct planned *planned, const struct ferry_tensor *tensor);

/* transfer.c. With a @form of NULL a receive allocates. */
void transfer_post(struct round *round, bool is_send, unsigned int lane, const struct planned *form,
		   uint64_t timeout_ns);
/* For one that has certainly completed, and whose handle is gone. */
void transfer_abandon(struct transfer *transfer);
/* Notes what has completed, after waiting up to @ns in one of the ways there are. */
void round_collect(struct round *round, uint64_t ns);
/* Brings the record up to date, and returns how many are pending. */
unsigned int round_record(struct round *round);
void round_release_handles(struct round *round);
/* Checks that no buffer has changed since its completion, and frees the round. Accepts NULL. */
void round_free(struct round *round);

/* play.c. Posts the plan, with faults. Returns one that the caller is to cause, or FAULT_KINDS. */
enum fault round_play(struct round *round);

/* audit.c. Each looks at what the side with the record @from sent to the one with @to. */
/* What must still happen before the round is over, or NULL. */
const char *audit_outstanding(const struct record *from, const struct record *to);
/* How many sends on the lane with this @number have no receive that could take them. */
int audit_unclaimed(const struct record *from, const struct record *to, unsigned int number);
/* What is wrong with two final records, or NULL. */
const char *audit_final(const struct record *from, const struct record *to);

#endif
