/* SPDX-License-Identifier: MIT */
/* One connection to another node, and all that is pending on it. A peer that is lost stays lost. */
#ifndef FERRY_RENDEZVOUS_PEER_H
#define FERRY_RENDEZVOUS_PEER_H

#include "rendezvous/by_step.h"
#include "rendezvous/express.h"
#include "rendezvous/node.h"
#include "rendezvous/wire.h"

/* How much of a receiver's memory one peer's inline tensors may hold until they are received. */
#define FERRY_CREDIT_BYTES (4 * MIB)

#define FERRY_KEY_BUCKETS 256

/* Messages that wait for room on the link. */
struct ferry_backlog {
	struct ferry_bytes buffer;
	size_t start, end;
	uint64_t entered, left; /* messages so far */
};

struct ferry_send_slot {
	struct ferry_op *op; /* NULL if the slot is free */
	uint32_t generation, next_free;
};

struct ferry_peer_sending {
	/* A send's id is its slot's generation and index, so a late message finds no later send. */
	struct ferry_bytes slots;
	uint32_t slot_count, first_free, pending;
	size_t credit;
	struct ferry_list throttled; /* inline sends whose message is in the backlog */

	/* These four count announcements: so far, at the last inline one, at a flush, and arrived. */
	uint64_t announcements, last_inline, asked, confirmed;
	bool loss_reported; /* by a flush of the node */

	uint64_t last_announcement[FERRY_KEY_BUCKETS]; /* by the hash of step and key */
	struct ferry_hash expectations, expectations_by_id;
	struct ferry_pool expectation_pool;

	struct ferry_hash gated;
	struct ferry_hash readers; /* by the number of their fetch */
	struct ferry_list reader_list;
};

struct ferry_peer_receiving {
	struct ferry_hash receives, arrivals; /* those that wait for their match */
	struct ferry_hash offers; /* the arrivals that are not inline, by send */
	struct ferry_by_step held;
	size_t unreceived; /* those of the arrivals whose sends have succeeded */
	size_t given_back; /* of those */
	struct ferry_list returns; /* those that the waiting receives have yet to be offered */
	uint32_t pending;
	size_t credit_used, credit_owed;
	struct ferry_shared_hold hold;
	uint64_t last_hash; /* of an inline message, since the next often has the same key */
	unsigned int streak; /* express messages since this end last sent one or watched */

	uint64_t announcements;
	struct ferry_hash expecting; /* receives that have granted early, by id */
	uint64_t last_expectation;
	struct ferry_known_form *forms;

	struct ferry_hash gated;
	struct ferry_hash fetches; /* those that wait for their answer, by number */
	uint64_t last_fetch;
	struct ferry_list borrowing; /* those that wait for their mapping */
};

struct ferry_peer {
	struct ferry_list in_node, in_unaccepted;
	struct ferry_node *node;
	struct ferry_link *link;
	enum ferry_transport transport; /* which the link no longer tells once it is stripped */
	struct ferry_route route;
	struct ferry_identity identity;

	unsigned int holders; /* the application's handles */
	unsigned int pins; /* what else keeps it whole: notices, and operations that name it */
	struct ferry_notice came, went;
	bool leaving; /* it has said goodbye, and waits for its messages to leave */
	bool dormant; /* it is in its node's list of that name */
	struct ferry_cause *lost;

	struct ferry_alarm heartbeat;
	uint64_t heartbeat_ns, silent_ns;
	bool heard;

	struct ferry_backlog backlog;
	bool unflushed;
	struct ferry_alarm retry; /* set while its next message waits for memory */

	/*
	 * Every pending operation, and the receives that can be given back. Fetches, and the sends that
	 * serve them, belong to no step.
	 */
	struct ferry_by_step ops;
	struct ferry_list stepless;
	struct ferry_peer_sending sending;
	struct ferry_peer_receiving receiving;
	struct ferry_aborts aborts; /* the peer's */
	struct ferry_aborts unanswered; /* this node's, of which the peer may not know yet */
	char note[];
};

static inline bool ferry_peer_is_self(const struct ferry_peer *peer)
{
	return peer->identity.incarnation == peer->node->identity.incarnation;
}

/* peer.c */

/* Takes the link over only on success. */
enum ferry_code ferry_peer_start(struct ferry_node *node, struct ferry_link *link,
				 const struct ferry_identity *identity, const char *note,
				 struct ferry_peer **started, struct ferry_status *why);

/* Stops the operations of one step, or of all if @step is NULL. None can be given back any more. */
void ferry_peer_stop_ops(struct ferry_peer *peer, const uint64_t *step,
			 const struct ferry_status *cause);

/* For a lost peer: fails the receives under a key for which nothing is held. */
void ferry_peer_fail_unmatched(struct ferry_peer *peer, const struct ferry_label *label);

/* Cuts the link and fails what is pending. Not from inside the peer's own pass. */
void ferry_peer_lose(struct ferry_peer *peer, const struct ferry_status *cause);

/* Cancels what is pending and says goodbye. ferry_peer_finish_leaving() must follow. */
void ferry_peer_leave(struct ferry_peer *peer, const char *reason);
/*
 * Waits for its completed sends to arrive, until @deadline for the goodbye, and then for the
 * operations. Drops the lock meanwhile.
 */
void ferry_peer_finish_leaving(struct ferry_peer *peer, uint64_t deadline);

/*
 * Closes a lost peer, but keeps what it sent for the receives from any peer. Drops the lock
 * meanwhile.
 */
void ferry_peer_set_aside(struct ferry_peer *peer, const char *reason);

bool ferry_peer_is_quiet(const struct ferry_peer *peer);

/*
 * Frees the link of a lost and quiet peer that nobody holds, and leaves one of no transport.
 * Returns false if there is no memory for that.
 */
bool ferry_peer_strip(struct ferry_peer *peer);

/* For a lost and quiet peer that is off the node's list. Without the lock. */
void ferry_peer_destroy(struct ferry_peer *peer);

/* polling.c */

/* One pass. Once @wait, which may be NULL, is ready, it reads only what the express lane takes. */
bool ferry_peer_poll(struct ferry_peer *peer, const struct ferry_wait *wait);

/*
 * Spins briefly, without the lock, on the place of the peer's next message. That sees it sooner
 * than making passes does. Returns false, at once, if there is no such place or other work is due.
 */
bool ferry_peer_watch(struct ferry_peer *peer);

/* For the handler of a message that lacks memory, and has had no effect: it is tried again soon. */
enum ferry_code ferry_peer_starve(struct ferry_peer *peer, struct ferry_status *why);

/* Returns false if the peer has work, so that the node must not sleep. */
bool ferry_peer_arm(struct ferry_peer *peer);

/* Ends an application's call: starts what it set up, and sends what it queued. */
void ferry_peer_settle(struct ferry_peer *peer);

/* outbox.c */

/*
 * The backlog keeps room for the messages that end or answer something, which cannot fail. What
 * begins something asks here first, with the layout that it will send, if any.
 */
enum ferry_code ferry_peer_grow_backlog(struct ferry_peer *peer, const struct ferry_layout *layout,
					struct ferry_status *why);
/* Returns false if the message had to go into the backlog. */
bool ferry_peer_send(struct ferry_peer *peer, const struct ferry_message *message);
void ferry_peer_send_number(struct ferry_peer *peer, enum ferry_message_type type, uint64_t number,
			    const struct ferry_status *failure);
void ferry_peer_send_credit(struct ferry_peer *peer);
/* Returns whether any of the backlog left. That completes inline sends, of any step or reader. */
bool ferry_peer_transmit(struct ferry_peer *peer);

static inline bool ferry_peer_has_backlog(const struct ferry_peer *peer)
{
	return peer->backlog.start != peer->backlog.end;
}

static inline enum ferry_code ferry_peer_make_room(struct ferry_peer *peer,
						   const struct ferry_layout *layout,
						   struct ferry_status *why)
{
	if (likely(!layout && !ferry_peer_has_backlog(peer)))
		return FERRY_OK;
	return ferry_peer_grow_backlog(peer, layout, why);
}

/* flush.c */

void ferry_flush_answer(struct ferry_peer *peer);
enum ferry_code ferry_flush_answered(struct ferry_peer *peer, uint64_t announcements,
				     struct ferry_status *why);
/* Whether a send that has completed might not arrive if this process ended now. */
bool ferry_flush_is_due(const struct ferry_peer *peer);
/* Drops the lock meanwhile. */
void ferry_flush_before_exit(struct ferry_node *node);

/* protocol.c */

extern const struct ferry_route_hooks ferry_protocol_hooks;

/* A failure means that the peer must be given up, unless it is ferry_peer_starve()'s. */
enum ferry_code ferry_protocol_handle(struct ferry_peer *peer, const void *bytes, size_t size,
				      struct ferry_status *why);

#define ferry_fail_protocol(why, what) \
	ferry_fail(why, FERRY_DATA_LOSS, "it broke the protocol: %s", what)

/* What an inline tensor costs in credit: about the memory that holding it takes. */
static inline size_t ferry_inline_cost(size_t shape_key_note_and_bytes)
{
	return 256 + shape_key_note_and_bytes;
}

static inline size_t ferry_credit_cost(const struct ferry_label *label)
{
	return ferry_inline_cost(label->tensor.rank * sizeof(int64_t) + label->key_length +
				 label->note_bytes + label->bytes);
}

static inline void ferry_return_credit(struct ferry_peer *peer, size_t cost)
{
	peer->receiving.credit_owed += cost;
	if (unlikely(peer->receiving.credit_owed >= FERRY_CREDIT_BYTES / 16))
		ferry_peer_send_credit(peer);
}

/* Before an application's send. Credit in shared memory wakes nobody, so a sender looks for it. */
static inline void ferry_peer_collect_credit(struct ferry_peer *peer)
{
	if (unlikely(peer->sending.credit < FERRY_CREDIT_BYTES / 2) && peer->route.shm &&
	    ferry_peer_poll(peer, NULL))
		ferry_node_rouse(peer->node);
}

#endif
