/* SPDX-License-Identifier: MIT */
/*
 * A link joins two nodes over one transport. It carries messages, reliably and in order, and writes
 * bytes into windows that the other end has opened. It knows no keys and makes no CUDA calls.
 *
 * Unless it says otherwise, every operation runs under the node's lock, never blocks, and allocates
 * nothing in the steady state. A link never calls back: it sets flags that the node polls, and a
 * thread of its own that sets one then calls ferry_loop_kick(). Once it has started, a shortage of
 * descriptors, threads or memory delays it and does not break it.
 */
#ifndef FERRY_TRANSPORT_LINK_H
#define FERRY_TRANSPORT_LINK_H

#include <ferry/node.h>
#include <stdatomic.h>

#include "base/list.h"
#include "base/runs.h"
#include "memory/region.h"
#include "transport/loop.h"

/* Every link takes messages of this size, which holds the longest key with the largest shape. */
#define FERRY_MIN_MAX_MESSAGE 6144

/* The most NICs that one link stripes over. */
#define FERRY_MAX_RAILS 4

/* How the other end addresses a window. It crosses the wire, and only the transport reads it. */
struct ferry_window_name {
	uint64_t address;
	uint32_t keys[FERRY_MAX_RAILS];
};

/* Memory that the other end may write, each byte once. The caller fills in the first group. */
struct ferry_window {
	char *data;
	size_t bytes;
	void *registration; /* from register_region(), if the link has that */
	const struct ferry_layout *layout; /* if it has gaps; @data is then its lowest byte */

	struct ferry_window_name name;
	_Atomic size_t arrived; /* the link's own */
};

/* The caller fills in the first group and zeroes the rest. */
struct ferry_write {
	const char *data;
	size_t bytes; /* never 0; may be above 4 GiB */
	void *registration;
	struct ferry_window_name window;
	size_t offset; /* in the window */
	/* With a layout, @data is the source's lowest byte. */
	const struct ferry_layout *layout;
	/* The window's, only if link->writes_unseen; otherwise its own end scatters. @offset is 0. */
	const struct ferry_layout *window_layout;
	size_t first; /* with either, the byte of the tensor at which the write begins */

	/* All of it is on its way, so a message sent now may announce it: see window_filled(). */
	atomic_bool issued;
	/* The link has let go of the struct and of the data, whether or not it was cancelled. */
	atomic_bool done;

	/* The link's own. */
	struct ferry_list link;
	size_t posted;
	struct ferry_runs runs;
	unsigned int in_flight;
	bool cancelled;
};

/*
 * For a link. Takes up to @most of the bytes that are not posted, as far as the next gap. Says where
 * they go, from write->offset on, and where they are, from write->data on.
 */
static inline size_t ferry_write_take(struct ferry_write *write, size_t most, size_t *to_at,
				      size_t *from_at)
{
	size_t bytes;

	if (!write->posted)
		ferry_runs_begin(&write->runs, write->window_layout, write->layout, write->first,
				 write->bytes);
	bytes = ferry_runs_next(&write->runs, most, to_at, from_at);
	write->posted += bytes;
	return bytes;
}

struct ferry_link_ops {
	/* Begins to watch its descriptors. link->loop is set just before. */
	enum ferry_code (*start)(struct ferry_link *link, struct ferry_status *why);

	/*
	 * Moves what can move, and returns whether anything did. Called on every pass of a waiting
	 * thread, so it makes no system call unless link->signalled, which it clears, or unless it
	 * has output. It sets link->failure only once the messages that came before can be peeked.
	 */
	bool (*poll)(struct ferry_link *link);

	/*
	 * The node is about to sleep: from now on, whatever poll() or peek() could act on must signal
	 * a watched descriptor. Returns false if there is such a thing already.
	 */
	bool (*arm)(struct ferry_link *link);

	/*
	 * Optional. Called every @period_ns, just before a heartbeat is sent. Returns whether the link
	 * has seen a sign of the peer's life since the last call, other than a whole message.
	 * *@timeout_ns is how long the peer may be silent. The link lengthens it while the network may
	 * be back without having delivered yet, and breaks if a part of it has stalled for longer.
	 */
	bool (*beat)(struct ferry_link *link, uint64_t period_ns, uint64_t *timeout_ns);

	/*
	 * Room for one message of up to max_message bytes, 8-byte aligned, or NULL for now. After
	 * NULL, room coming free is something that poll() reports and arm() covers.
	 */
	void *(*reserve)(struct ferry_link *link, size_t bytes);
	void (*commit)(struct ferry_link *link, size_t bytes);
	/* Sends what was committed. What cannot leave yet leaves in poll(). */
	void (*flush)(struct ferry_link *link);

	/* The next message, 8-byte aligned and valid until consume(), or NULL. */
	const void *(*peek)(struct ferry_link *link, size_t *bytes);
	void (*consume)(struct ferry_link *link);

	/*
	 * NULL if any host memory will do. Makes a whole region reachable, as a source or as a
	 * destination too, and keeps that in one of the region's slots. May block, and may run on
	 * any thread without the node's lock, also after sever(). A lack of lockable memory is
	 * FERRY_RESOURCE_EXHAUSTED.
	 */
	enum ferry_code (*register_region)(struct ferry_link *link, struct ferry_region *region,
					   bool destination, void **registration,
					   struct ferry_status *why);

	/* At most FERRY_MAX_WINDOWS are open at once. Sets window->name. */
	void (*open_window)(struct ferry_link *link, struct ferry_window *window);
	/* Asked once a message has said that its writes are issued: are all its bytes in place? */
	bool (*window_filled)(struct ferry_link *link, struct ferry_window *window);
	/* Unless link->writes_unseen, nothing writes the window after this. */
	void (*close_window)(struct ferry_link *link, struct ferry_window *window);

	/* Queues a write, without limit. A write that fails breaks the link. */
	void (*write)(struct ferry_link *link, struct ferry_write *write);
	/*
	 * Stops a write soon. If link->writes_unseen, done then means that no part of it can land
	 * any more; otherwise done is set at once. A write that was cut short never sets issued.
	 */
	void (*cancel_write)(struct ferry_link *link, struct ferry_write *write);

	/*
	 * Cuts the connection so that the other end notices, and stops watching. When it returns,
	 * no thread, NIC or peer reads or writes any window or write of this link, and every write
	 * is done. Messages that had left still reach a peer that can be reached. May block briefly.
	 * After it only register_region() and destroy() are called.
	 */
	void (*sever)(struct ferry_link *link);

	/* Frees a link that is severed or was never started. With or without the node's lock. */
	void (*destroy)(struct ferry_link *link);
};

#define FERRY_MAX_WINDOWS 256

struct ferry_link {
	const struct ferry_link_ops *ops;
	struct ferry_loop *loop;
	enum ferry_transport transport;
	size_t max_message;
	size_t inline_limit; /* the largest tensor that is worth putting in a message */
	unsigned int inline_copies; /* ferry_result.copies for such a tensor */
	unsigned int write_copies; /* and for one that is written */
	/* The peer's writes land without this end's help, so closing a window does not stop them. */
	bool writes_unseen;
	/* Its messages come through descriptors, so a spinning thread has to ask epoll. */
	bool needs_epoll;
	bool signalled;
	/* It will break once its input has ended, and reserve() never gives room again. */
	bool ending;
	/* Its code is FERRY_OK until the link breaks. Written under the node's lock. */
	struct ferry_status failure;
};

#endif
