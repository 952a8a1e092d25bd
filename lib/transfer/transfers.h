/* SPDX-License-Identifier: MIT */
/*
 * Moving data to or from one peer, once a send and a receive have matched.
 *
 * The receiver picks the path. Either it pulls, copying from the sender's memory itself, or it
 * grants windows and the sender pushes into them. Memory that the link cannot reach goes through
 * bounce buffers. An inbound and an outbound are the two ends of a transfer: state machines that
 * ferry_transfers_advance() steps, and that tell their owners of nothing but their end.
 */
#ifndef FERRY_TRANSFER_TRANSFERS_H
#define FERRY_TRANSFER_TRANSFERS_H

#include "base/pool.h"
#include "copy/copy.h"
#include "transfer/bounce.h"
#include "transfer/descriptions.h"
#include "transfer/layout_wire.h"
#include "transfer/mapping/mappings.h"
#include "transfer/remote.h"

/* How many of a peer's windows may be open before their sends are known. */
#define FERRY_MAX_EARLY_GRANTS 128

/* Inbounds wait only behind those of their own class of sizes, so a small one passes large ones. */
#define FERRY_SIZE_CLASSES 3

struct ferry_inbound;

struct ferry_outcome {
	enum ferry_path path;
	uint32_t copies;
};

/* A send's id is its place's generation and index, so a late message finds no later send. */
struct ferry_send_ids {
	struct ferry_bytes places;
	uint32_t count, first_free;
};

/* One peer's transfers, and what they share. */
struct ferry_transfers {
	struct ferry_session *session;
	struct ferry_list receiving, sending; /* those that are stepped */
	size_t inbound_count, receiving_count;
	size_t failed_writes; /* inbounds that have failed, and may still write exposed memory */
	struct ferry_size_class {
		struct ferry_list waiting;
		unsigned int running;
	} classes[FERRY_SIZE_CLASSES + 1]; /* the last is for local copies, which need no peer */
	unsigned int
		further_windows; /* that inbounds have open on a destination, besides their first */
	bool moved; /* during this step */

	struct ferry_hash inbounds; /* by send */
	struct ferry_send_ids ids;
	struct ferry_pool inbound_pool, piece_pool, served_pool;

	bool force_copy;
	bool sent_last; /* of the GPU tensors that have begun, in either direction */
	uint64_t
		gpus_joined; /* the pair of this process's that a kernel last had to reach across */
	struct ferry_copies copies;
	struct ferry_bounces bounces_in, bounces_out;
	struct ferry_bounces bounces_on_gpu; /* the peer's, which each inbound has an import of */
	struct ferry_layout_exchange layouts;
	struct ferry_descriptions descriptions;
	struct ferry_mappings mappings;
};

/* The sender's end. It lives in its owner, who sets @done. */
struct ferry_outbound {
	/* It has let go of its source. @failure is NULL if the receiver has it all. */
	void (*done)(struct ferry_outbound *outbound, const struct ferry_status *failure);
	struct ferry_outcome outcome;

	struct ferry_list link;
	struct ferry_transfers *transfers;
	struct ferry_exportable source;
	uint64_t send;
	bool ending;
	struct ferry_cause *failure;
	struct ferry_grace grace;

	bool has_sent_layout;
	size_t layout_credit; /* that sending it ahead has taken */

	struct ferry_list served, pieces, turn;
	unsigned int served_count;
	struct ferry_remote destination; /* if that is written remotely and has gaps */
};

/* An inbound has let go of its destination and is gone. @failure is NULL if that has it all. */
typedef void ferry_inbound_done_fn(void *owner, struct ferry_outcome outcome,
				   const struct ferry_status *failure);

/* transfers.c. Their mappings are initialised already. */
void ferry_transfers_init(struct ferry_transfers *transfers, struct ferry_session *session,
			  struct ferry_copier *copier, bool force_copy);
/* Returns whether anything moved. */
bool ferry_transfers_advance(struct ferry_transfers *transfers);
/* A failure means that the peer has broken the protocol, unless it is ferry_session_starve()'s. */
enum ferry_code ferry_transfers_handle(struct ferry_transfers *transfers,
				       const struct ferry_message *message,
				       struct ferry_status *why);
/* Lets go of what has not been used for a while; of all that is not in use, once the peer is lost. */
void ferry_transfers_sweep(struct ferry_transfers *transfers, uint64_t now);
/* For those of a lost peer that are swept and quiet. Needs no lock. */
void ferry_transfers_destroy(struct ferry_transfers *transfers);

static inline bool ferry_transfers_busy(const struct ferry_transfers *transfers)
{
	return transfers->inbound_count || !ferry_list_empty(&transfers->sending) ||
	       atomic_load_explicit(&transfers->mappings.has_ended, memory_order_relaxed);
}

/* Whether they wait for something that will not wake a sleeping node. */
static inline bool ferry_transfers_need_polling(const struct ferry_transfers *transfers)
{
	/* A GPU's copy, or a commit word that another node of this process holds. */
	return transfers->copies.on_gpu ||
	       (transfers->mappings.same_process && !ferry_list_empty(&transfers->sending));
}

/* Whether nothing is under way, offloads included. */
static inline bool ferry_transfers_quiet(const struct ferry_transfers *transfers)
{
	return !ferry_transfers_busy(transfers) && !transfers->mappings.offloads &&
	       !transfers->bounces_in.changing && !transfers->bounces_out.changing;
}

/* Gives the header of an announcement the bundle that it names. A failure breaks the protocol. */
enum ferry_code ferry_transfers_find_members(struct ferry_transfers *transfers,
					     struct ferry_header *header, struct ferry_status *why);

/* prepare.c. After a failure of any of these, the data may hold regions. */

/* Holds, pins and registers data, and works out its paths. May block, and needs no lock. */
enum ferry_code ferry_transfers_prepare(const struct ferry_transfers *transfers,
					struct ferry_data *data, bool destination,
					struct ferry_status *why);
/*
 * The same without blocking. Sets *@whole unless blocking could have given it more paths, or found
 * out more about it.
 */
enum ferry_code ferry_transfers_prepare_now(const struct ferry_transfers *transfers,
					    struct ferry_data *data, bool destination, bool *whole,
					    struct ferry_status *why);

/*
 * inbound.c. NULL if there is no memory. @waiters hear when its last copy is queued on a GPU, and
 * when more has landed of a bundle that has watchers.
 */
struct ferry_inbound *ferry_inbound_new(struct ferry_transfers *transfers,
					const struct ferry_data *destination,
					ferry_inbound_done_fn *done, void *owner,
					struct ferry_list *waiters);
/* Whether a destination can have a window before there is a send, given how many of those stand. */
bool ferry_transfers_may_grant_early(const struct ferry_transfers *transfers,
				     const struct ferry_data *destination, size_t standing);
/* NULL if there is no memory. */
const struct ferry_window_name *ferry_inbound_open_early(struct ferry_inbound *inbound);
/* If its window is open, the sender is writing to it already. */
void ferry_inbound_start(struct ferry_inbound *inbound, const struct ferry_header *sent,
			 const struct ferry_offer *offer);
/*
 * Copies from this process's host memory, where @bytes stay until it is done. A bundle lies there as
 * ferry_bundle_pack() says. Their send has succeeded already, so it cannot be stopped.
 */
void ferry_inbound_start_local(struct ferry_inbound *inbound, const struct ferry_header *sent,
			       const void *bytes);
/* For one that has started. It tells the sender, and is done at once if it can be. */
void ferry_inbound_stop(struct ferry_inbound *inbound, const struct ferry_status *cause);
/* Frees one that has not started, and whose window the sender will not write. */
void ferry_inbound_discard(struct ferry_inbound *inbound);
/* NULL if that send has no inbound. */
struct ferry_inbound *ferry_inbound_find(struct ferry_transfers *transfers, uint64_t send);
/* All that travels before this byte is in place. */
size_t ferry_inbound_landed(struct ferry_inbound *inbound);
/* Whether its last copy is queued on a GPU. */
bool ferry_inbound_is_queued(const struct ferry_inbound *inbound);
/* The event behind that copy, or NULL. */
struct ferry_event *ferry_inbound_last_event(const struct ferry_inbound *inbound);

/* Ends a send for its sender, with @failure or else with @outcome. */
void ferry_send_result(struct ferry_session *session, uint64_t send, struct ferry_outcome outcome,
		       const struct ferry_status *failure);

static inline void ferry_refuse_offer(struct ferry_session *session, uint64_t send,
				      const struct ferry_status *failure)
{
	ferry_send_result(session, send, (struct ferry_outcome){ 0 }, failure);
}

/* outbound.c. Fills in the offer, which the caller then sends. */
enum ferry_code ferry_outbound_start(struct ferry_outbound *outbound,
				     struct ferry_transfers *transfers,
				     const struct ferry_data *source, struct ferry_offer *offer,
				     struct ferry_status *why);
/* Returns false if the grant is not one that a receiver could have made. */
bool ferry_outbound_serve(struct ferry_outbound *outbound, const struct ferry_grant *grant);
/* It is done at once if it can be, and may still succeed. */
void ferry_outbound_stop(struct ferry_outbound *outbound, const struct ferry_status *cause);
/* NULL if that send has ended. */
struct ferry_outbound *ferry_outbound_find(struct ferry_transfers *transfers, uint64_t send);

#endif
