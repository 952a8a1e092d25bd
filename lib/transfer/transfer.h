/* SPDX-License-Identifier: MIT */
/*
 * Moving one tensor's bytes over a link, once a send and a receive have matched.
 *
 * A route is a link with what its transfers share. The receiver picks the path. Either it pulls,
 * copying from the sender's memory itself, or it grants windows and the sender pushes into them.
 * An end whose memory the link cannot reach goes through the route's staging slots.
 *
 * Transfers are state machines that ferry_route_advance() steps. Everything runs under the node's
 * lock unless it says otherwise. The structs that cross the wire have no padding.
 */
#ifndef FERRY_TRANSFER_TRANSFER_H
#define FERRY_TRANSFER_TRANSFER_H

#include <ferry/op.h>
#include <pthread.h>

#include "base/hash.h"
#include "base/pool.h"
#include "transfer/copy.h"
#include "transfer/export.h"
#include "transfer/layout_wire.h"
#include "transport/link.h"

#define FERRY_PATHS (FERRY_PATH_CUDA_STAGED + 1)
#define FERRY_PATH_BIT(path) (1u << (path))

#define FERRY_STAGING_SLOTS 8
/* How many of a route's windows may be open before their sends are known. */
#define FERRY_MAX_EXPECTED 128

/*
 * Registering this much takes too long to do under the node's lock. An inbound whose destination has
 * not been prepared does that on a thread of its own.
 */
#define FERRY_SLOW_REGISTRATION_BYTES (32 * MIB)

/* The source or the destination of a transfer. */
struct ferry_end {
	char *data;
	size_t bytes;
	struct ferry_device device;
	uint32_t paths; /* the FERRY_PATH_BIT of each path that it can and may take */
	enum ferry_path demand;
	bool fetched; /* a destination whose source serves any number of readers */
	struct ferry_region *region;
	void *registration;
	/* Both are 0 unless it is strided or a list of blocks. @data is then its lowest byte. */
	size_t span; /* from @data to the end of its highest byte */
	struct ferry_layout *layout;
	ferry_intact_fn *intact; /* NULL unless its owner may free or move the memory */
	void *context;
};

static inline bool ferry_end_is_intact(const struct ferry_end *end)
{
	return likely(!end->intact) || end->intact(end->context);
}

static inline enum ferry_code ferry_end_check(const struct ferry_end *end, struct ferry_status *why)
{
	if (ferry_end_is_intact(end))
		return FERRY_OK;
	return ferry_fail(why, FERRY_FAILED_PRECONDITION,
			  "the tensor's storage was freed, resized or moved after it was posted");
}

/* tensor_copy.c. What ferry_tensor_copy() does once it has checked its two ends. Needs no lock. */
enum ferry_code ferry_end_copy(const struct ferry_end *to, const struct ferry_end *from,
			       struct ferry_stream *stream, struct ferry_status *why);

/* How much memory an end reaches over. */
static inline size_t ferry_end_extent(const struct ferry_end *end)
{
	return end->span ?: end->bytes;
}

/* What a copy or a write that begins at byte @offset of the tensor takes for this end. */
static inline char *ferry_end_from(const struct ferry_end *end, size_t offset)
{
	return end->layout ? end->data : end->data + offset;
}

/* What keeps an end that has a layout from a path, or NULL. */
const char *ferry_layout_obstacle(const struct ferry_end *end, enum ferry_path path,
				  bool destination);

/* The source is lent: it never changes again, so a borrow may keep a mapping of it. */
#define FERRY_OFFER_LENT 0x1u
/* Its owner may free or move the source, so a pull has the sender check it before and after. */
#define FERRY_OFFER_MOVABLE 0x2u

/* What a receiver needs to know of a source. */
struct ferry_offer {
	uint64_t send; /* its low half is below FERRY_MAX_PENDING, and unique among pending sends */
	union {
		uint64_t address; /* only with a path that reads the sender's address space */
		uint64_t gpu_slots; /* only with cuda-staged: what to import */
	};
	uint64_t region, region_offset; /* only with a path that maps the region */
	uint32_t paths;
	uint32_t on_gpu; /* from ferry_offer_gpu() */
	uint64_t span; /* of a source that has a layout; otherwise 0 */
	uint64_t flags;
};

/* Asks the sender to write part of the tensor to the start of a window. */
struct ferry_grant {
	uint64_t send;
	uint64_t offset, bytes;
	struct ferry_window_name window;
};

struct ferry_outcome {
	enum ferry_path path;
	uint32_t copies;
};

struct ferry_route;
struct ferry_inbound;
struct ferry_outbound;

/* How a route talks to its peer and reports to its operations. */
struct ferry_route_hooks {
	void (*grant)(struct ferry_route *route, const struct ferry_grant *grant);
	void (*written)(struct ferry_route *route, uint64_t send, uint64_t offset);
	void (*import)(struct ferry_route *route, const struct ferry_import_request *request);
	void (*forget)(struct ferry_route *route, uint64_t region);
	void (*layout)(struct ferry_route *route, const struct ferry_layout_part *part,
		       const void *bytes);
	void (*ask_layout)(struct ferry_route *route, uint64_t send);
	void (*ask_check)(struct ferry_route *route, uint64_t send);
	/* An inbound has all its bytes. It has let go of its destination, and is gone. */
	void (*received)(void *owner, struct ferry_outcome outcome);
	/* An inbound cannot go on. The hook stops it. */
	void (*receive_failed)(void *owner, const struct ferry_status *why);
	/* A stopped inbound has let go of its destination. */
	void (*receive_stopped)(void *owner);
	/* An outbound cannot go on. The hook stops it. */
	void (*send_failed)(struct ferry_outbound *outbound, const struct ferry_status *why);
	/* A stopped outbound has let go of its source. @taken: the receiver had it all by then. */
	void (*send_stopped)(struct ferry_outbound *outbound, const struct ferry_outcome *taken);
};

struct ferry_staging {
	char *data; /* NULL until it is needed */
	size_t slot_bytes;
	uint32_t busy; /* a bit for each slot */
	struct ferry_region *region;
	void *registration;
	struct ferry_executor *pinned_by;
	bool used; /* since the last sweep */
	uint64_t idle_since;
};

struct ferry_route {
	struct ferry_link *link;
	struct ferry_shm_link *shm; /* NULL for other transports */
	const struct ferry_route_hooks *hooks;
	bool same_process, force_copy;
	bool severed;
	bool slots_met_gpu; /* so either end may have pinned the incoming ones */
	bool sent_last; /* of the GPU tensors that have begun on it, in either direction */

	struct ferry_copier copier;
	struct ferry_staging staging_in, staging_out;
	struct ferry_staging staging_on_gpu; /* the peer's, which each inbound has an import of */
	struct ferry_list gpu_slots; /* this end's */

	struct ferry_hash inbounds; /* by send */
	struct ferry_list waiting, receiving, sending;
	unsigned int receiving_count;
	struct ferry_pool inbound_pool, piece_pool, served_pool;

	struct ferry_layout_exchange layouts;

	struct ferry_hash imports; /* by region */
	struct ferry_list import_list;
	/* Exported regions that have ended. Any thread adds to it, under this lock alone. */
	pthread_mutex_t ended_lock;
	struct ferry_list ended;
	atomic_bool has_ended;
};

/* The sender's side of a transfer. It lives in the send. */
struct ferry_outbound {
	struct ferry_list link;
	struct ferry_route *route;
	const struct ferry_end *source;
	uint64_t send;
	struct ferry_list served, pieces;
	unsigned int served_count;
	uint32_t layout_credit; /* that sending its source's layout ahead has taken */
	struct ferry_layout *destination_layout;
	struct ferry_gpu_slots *gpu_slots;
	bool stopping, granted, layout_sent;
};

/* route.c. The caller fills in link, hooks, same_process and force_copy. */
void ferry_route_init(struct ferry_route *route, unsigned int copy_threads);
/* Returns whether anything moved. */
bool ferry_route_advance(struct ferry_route *route);
/* Cuts the link. The caller then stops every transfer, and advances until they have let go. */
void ferry_route_sever(struct ferry_route *route);
/* Lets go of imports and staging memory that are not in use and have not been for a while. */
void ferry_route_sweep(struct ferry_route *route, uint64_t now);
/* For a severed route that is not busy. */
void ferry_route_destroy(struct ferry_route *route);

static inline bool ferry_route_busy(const struct ferry_route *route)
{
	return !ferry_list_empty(&route->receiving) || !ferry_list_empty(&route->sending) ||
	       !ferry_list_empty(&route->waiting);
}

/* Whether it waits for something that will not wake a sleeping node. */
bool ferry_route_needs_polling(const struct ferry_route *route);

/*
 * path.c. Works out the paths that an end can take, and pins and registers what those need. The
 * caller fills in data, bytes, device and demand. May block, and needs no lock.
 */
enum ferry_code ferry_end_prepare(struct ferry_route *route, struct ferry_end *end,
				  bool destination, struct ferry_status *why);
void ferry_end_release(struct ferry_end *end);
/* The best path that is offered and that a destination can take. */
enum ferry_code ferry_path_choose(const struct ferry_route *route, const struct ferry_offer *offer,
				  const struct ferry_end *destination, enum ferry_path *path,
				  struct ferry_status *why);
/* Whether the link reaches the memory of an end that has these paths. */
bool ferry_paths_are_direct(uint32_t bits);
/* Registers with the link's NICs, making room under the memlock limit if it has to. */
enum ferry_code ferry_route_register(struct ferry_route *route, struct ferry_region *region,
				     bool destination, void **registration,
				     struct ferry_status *why);
bool ferry_path_pulls(enum ferry_path path);

/* inbound.c. NULL if there is no memory. */
struct ferry_inbound *ferry_inbound_new(struct ferry_route *route, struct ferry_end *destination,
					void *owner);
/* Whether there is room for one more early window, given how many stand. */
bool ferry_route_may_expect(const struct ferry_route *route, size_t standing);
/* Opens the window of a direct destination before there is a send. */
const struct ferry_window_name *ferry_inbound_expect(struct ferry_inbound *inbound);
/* If its window is open, the sender is writing to it already. */
void ferry_inbound_start(struct ferry_inbound *inbound, const struct ferry_offer *offer);
bool ferry_inbound_exists(struct ferry_route *route, uint64_t send);
/* Copies a tensor that is in this process's host memory. @bytes stay until the inbound lets go. */
void ferry_inbound_start_inline(struct ferry_inbound *inbound, const void *bytes);
/* The event behind its last GPU copy, once that is queued; otherwise NULL. */
struct ferry_event *ferry_inbound_last_event(const struct ferry_inbound *inbound);
/* Frees one that has not started, and whose window the sender will not write. */
void ferry_inbound_discard(struct ferry_inbound *inbound);
/* For one that has started. It lingers, without its owner, for as long as the sender may write. */
void ferry_inbound_stop(struct ferry_inbound *inbound);
/* Returns false if @offset is not one that was granted. */
bool ferry_inbound_written(struct ferry_route *route, uint64_t send, uint64_t offset);
/* The sender has found its source intact. */
void ferry_inbound_checked(struct ferry_route *route, uint64_t send);
/* The sender has ended this send and writes no more. Returns its owner, if any, to be stopped. */
void *ferry_inbound_withdrawn(struct ferry_route *route, uint64_t send);

/* outbound.c */
void ferry_outbound_start(struct ferry_outbound *outbound, struct ferry_route *route,
			  const struct ferry_end *source, uint64_t send, struct ferry_offer *offer);
/* Returns false if the grant is not one that a receiver could have made. */
bool ferry_outbound_serve(struct ferry_outbound *outbound, const struct ferry_grant *grant);
/* send_stopped() follows, at once if it can. */
void ferry_outbound_stop(struct ferry_outbound *outbound);

#endif
