/* SPDX-License-Identifier: MIT */
/*
 * Sends and receives. A send meets the receive that has its peer, step and key, whichever is posted
 * first; repeats queue in order. Each operation completes exactly once, and from then on nothing
 * touches its buffer. Every call is thread-safe.
 */
#ifndef FERRY_OP_H
#define FERRY_OP_H

#include <ferry/node.h>
#include <ferry/tensor.h>

FERRY_BEGIN_DECLS

struct ferry_blocks;
struct ferry_bundle;
struct ferry_op;
struct ferry_queue;
struct ferry_stream;

#define FERRY_MAX_KEY_LENGTH 4096
#define FERRY_MAX_NOTE_BYTES 256
/* Sends, and likewise receives, that may be pending for one peer. */
#define FERRY_MAX_PENDING (1u << 20)

/* How the bytes travel. */
enum ferry_path {
	FERRY_PATH_AUTO = 0,
	FERRY_PATH_INLINE = 1, /* inside the message that announces the send */
	FERRY_PATH_LOCAL = 2, /* copied within one process */
	FERRY_PATH_SHM_MAP = 3, /* the receiver maps memory from ferry_alloc() */
	FERRY_PATH_SHM_SHARE = 4, /* the receiver maps memory that the module has pinned */
	FERRY_PATH_SHM_READ = 5, /* the receiver calls process_vm_readv() */
	FERRY_PATH_SHM_STAGED = 6, /* pipelined through a shared buffer */
	FERRY_PATH_CUDA_IPC = 7, /* the receiver maps the sender's GPU memory */
	FERRY_PATH_VERBS = 8, /* an RDMA write from the source into the destination */
	FERRY_PATH_VERBS_STAGED = 9, /* RDMA, with a pinned buffer at one end or both */
	FERRY_PATH_TCP = 10,
	FERRY_PATH_TCP_STAGED = 11, /* TCP, through buffers at an end on a GPU or with short runs */
	FERRY_PATH_BORROWED = 12, /* they stay where they are: see ferry_borrow() */
	FERRY_PATH_CUDA_STAGED = 13, /* pipelined through a shared buffer in the sender's GPU */
};

/**
 * typedef ferry_op_fn - Hears of a completion, on the node's callback thread.
 * @op: The operation, for ferry_op_result(). Valid during the call.
 * @failure: NULL on success.
 * @context: From the operation's options.
 *
 * It may block, and may call anything but ferry_node_close(). Callbacks run one at a time.
 */
typedef void ferry_op_fn(struct ferry_op *op, const struct ferry_status *failure, void *context);

/**
 * typedef ferry_allocator_fn - Gives a destination to a receive that has none.
 * @tensor: The type and shape that were sent. Set its data, and its device if that should differ.
 * @bytes: How much memory it needs; never 0. The memory stays the caller's.
 * @context: From the operation's options.
 *
 * Runs inside the node, so it must be quick and must not call the node or its peers.
 *
 * Return: FERRY_OK, or the code to fail the receive with, which leaves the send for another.
 */
typedef enum ferry_code ferry_allocator_fn(struct ferry_tensor *tensor, size_t bytes,
					   void *context);

/**
 * typedef ferry_intact_fn - Tells whether a tensor's memory is still where it was when it was posted.
 * @context: From the operation's options.
 *
 * Runs inside the node, on any thread, so it must be quick and must not call Ferry.
 */
typedef bool ferry_intact_fn(void *context);

/* Flags of a publication, which ferry_publish() explains. */
#define FERRY_OP_NO_LENDING 0x1u
#define FERRY_OP_LEND 0x2u
#define FERRY_OP_FINISH_FETCHES 0x4u
/* A send succeeds only once a receive has it, however small it is. */
#define FERRY_OP_CONFIRM 0x8u
/*
 * Either end's bundle may have names that the other lacks. A receive allocates the members that it has
 * no place for, and a fetch passes them over.
 */
#define FERRY_OP_PARTIAL 0x10u
/* What an exposure's token allows. See <ferry/access.h>. */
#define FERRY_OP_READABLE 0x20u
#define FERRY_OP_WRITABLE 0x40u

/**
 * struct ferry_op_options - How to send or receive. Zero means the default.
 * @size: The size of this struct.
 * @step: Keys match only within a step, and a step can be aborted as a whole.
 * @timeout_ns: The operation fails with FERRY_DEADLINE_EXCEEDED this long after it is posted. Over
 *              RDMA that can take the node's grace time more. By default it has no deadline.
 * @path: Fail with FERRY_FAILED_PRECONDITION and the reason rather than take any other path.
 * @flags: For a send, FERRY_OP_CONFIRM. For a receive or a fetch, FERRY_OP_PARTIAL. For a publication,
 *         FERRY_OP_LEND or FERRY_OP_NO_LENDING, and FERRY_OP_FINISH_FETCHES.
 * @device: Where a receive allocates what it has no destination for. Default: the host.
 * @allocator: Allocates for such a receive. By default Ferry does, and on the host that is ordinary
 *             private memory. A bundle takes one allocation, which is asked for as bytes.
 * @callback: Called once when the operation completes.
 * @queue: Gets the operation when it completes. Not together with @callback.
 * @context: Passed to @allocator, @callback and @intact, and kept for ferry_op_context().
 * @note: A send's own bytes for the receiver, such as where the tensor came from. They are copied.
 * @note_bytes: How many, at most FERRY_MAX_NOTE_BYTES.
 * @blocks: Only these blocks of the tensor, or of each member, are sent or received. See <ferry/blocks.h>.
 * @stream: The buffer is read or written only after the work that is queued on this stream now.
 *          Posting does not wait for that work. Later operations under the same key keep their turn.
 *          The stream may be destroyed once the call has returned.
 * @intact: For memory that a framework may free or move while the operation is pending. It is asked
 *          before and after the bytes move, and false fails the operation with
 *          FERRY_FAILED_PRECONDITION. A receive that has not begun then leaves the send.
 * @bundle: The source or the destination, in place of a tensor. See <ferry/bundle.h>.
 * @readers: A publication succeeds once so many fetches of it have. By default it goes on.
 */
struct ferry_op_options {
	size_t size;
	uint64_t step;
	uint64_t timeout_ns;
	enum ferry_path path;
	uint32_t flags;
	struct ferry_device device;
	ferry_allocator_fn *allocator;
	ferry_op_fn *callback;
	struct ferry_queue *queue;
	void *context;
	const void *note;
	size_t note_bytes;
	const struct ferry_blocks *blocks;
	struct ferry_stream *stream;
	ferry_intact_fn *intact;
	struct ferry_bundle *bundle;
	uint64_t readers;
};

/**
 * ferry_send() - Offer a tensor under a key. Does not wait for the peer.
 * @peer: Who may receive it.
 * @key: Any text of 1 to FERRY_MAX_KEY_LENGTH bytes. It is copied.
 * @tensor: The description is copied. The bytes must be ready now, or once the options' stream has
 *          done its work, and stay unchanged until the operation completes. NULL with a bundle.
 * @options: May be NULL.
 * @op: Receives the operation, for ferry_op_release(). May be NULL with a callback or a queue.
 * @why: The cause of a failure, in which case there is no operation.
 *
 * A send on FERRY_PATH_INLINE completes as soon as its bytes are in the message, and
 * ferry_peer_flush() waits until it has arrived. Any other succeeds once the receiver has the whole
 * tensor. If a receive cannot take a send, the sender logs why, and a later failure repeats that.
 */
FERRY_API enum ferry_code ferry_send(struct ferry_peer *peer, const char *key,
				     const struct ferry_tensor *tensor,
				     const struct ferry_op_options *options, struct ferry_op **op,
				     struct ferry_status *why);

/**
 * ferry_recv() - Ask for the next tensor that a peer sends under a key. Does not wait for the peer.
 * @peer: Who sends it.
 * @key: As for ferry_send().
 * @into: The destination, whose description is copied; NULL with a bundle, or to have one
 *        allocated. If its type or shape, or any member's, is not what was sent, the receive fails
 *        with FERRY_INVALID_ARGUMENT, nothing is written, and the send stays for the next receive.
 *        A dead tensor fits any destination.
 * @options: May be NULL.
 * @op: As for ferry_send().
 * @why: The cause of a failure, in which case there is no operation.
 *
 * A receive that fails after it has begun may have written part of its destination.
 */
FERRY_API enum ferry_code ferry_recv(struct ferry_peer *peer, const char *key,
				     const struct ferry_tensor *into,
				     const struct ferry_op_options *options, struct ferry_op **op,
				     struct ferry_status *why);

/**
 * ferry_recv_any() - Ask for the next tensor that any peer sends under a key with a prefix.
 * @node: The node. Peers that connect later count too, and losing a peer fails only what has begun.
 * @prefix: Up to FERRY_MAX_KEY_LENGTH bytes; "" matches every key.
 * @into: As for ferry_recv().
 * @options: May be NULL.
 * @op: As for ferry_recv(). Once it has met a send, even one that did not fit, ferry_op_key() and
 *      ferry_op_peer() tell which.
 * @why: The cause of a failure, in which case there is no operation.
 *
 * Sends are taken in the order in which they came. A receive that names the peer and the key is
 * served first, and otherwise the oldest whose prefix matches. A send that does not fit fails one
 * receive and stays. Other peers' sends pass it, and so do later receives that it does not fit.
 * One that was refused for anything but its type and shape waits for a receive that is posted later.
 */
FERRY_API enum ferry_code ferry_recv_any(struct ferry_node *node, const char *prefix,
					 const struct ferry_tensor *into,
					 const struct ferry_op_options *options,
					 struct ferry_op **op, struct ferry_status *why);

/**
 * ferry_op_wait() - Wait for an operation, and drive the node's progress meanwhile.
 * @op: The operation.
 * @timeout_ns: How long to wait.
 * @why: The operation's failure, or that the wait timed out.
 *
 * Return: The operation's outcome; or FERRY_DEADLINE_EXCEEDED if the wait ended first, which leaves
 * the operation pending. ferry_op_done() tells the two apart.
 */
FERRY_API enum ferry_code ferry_op_wait(struct ferry_op *op, uint64_t timeout_ns,
					struct ferry_status *why);

/**
 * ferry_op_wait_parts() - Wait until the first members of a destination are in place.
 * @op: A receive or a fetch that has a bundle or, as its only member, a tensor.
 * @count: How many members.
 * @timeout_ns: How long to wait.
 * @why: The operation's failure, or that the wait timed out.
 *
 * Work on any stream may read them then. The operation can still fail, so what that computes counts
 * only once ferry_op_wait() has succeeded. One that is diverted is waited for to its end.
 */
FERRY_API enum ferry_code ferry_op_wait_parts(struct ferry_op *op, size_t count,
					      uint64_t timeout_ns, struct ferry_status *why);

/**
 * ferry_op_order_stream() - Make a stream's later work wait for a receive.
 * @op: A receive or a fetch.
 * @stream: A stream on any GPU.
 * @timeout_ns: How long to wait until the receive's last GPU copy is queued.
 * @why: The operation's failure, or that the wait timed out.
 *
 * The host waits only until then, and the stream waits for that copy. A receive that ends without
 * one is waited for to its end. It can still fail afterwards, if its send is withdrawn at the last
 * moment, so what the stream computes counts only once ferry_op_wait() has succeeded.
 */
FERRY_API enum ferry_code ferry_op_order_stream(struct ferry_op *op, struct ferry_stream *stream,
						uint64_t timeout_ns, struct ferry_status *why);

/**
 * ferry_op_done() - Whether an operation has completed. Makes some progress, and never waits.
 * @op: The operation.
 */
FERRY_API bool ferry_op_done(struct ferry_op *op);

/**
 * ferry_op_cancel() - Ask for an operation to complete soon, as FERRY_CANCELLED. Does not wait.
 * @op: The operation. It may still succeed, and its buffer is in use until it completes.
 *
 * A cancelled receive takes no send away unless that send fails too. A cancelled send is either not
 * received, or received as it was before the send completed.
 */
FERRY_API void ferry_op_cancel(struct ferry_op *op);

/**
 * ferry_op_give_back() - End a receive so that it takes nothing, whether or not it has completed.
 * @op: From ferry_recv() or ferry_recv_any(). Its destination must be as the receive has left it. If
 *      it has a callback, it must have completed.
 * @misfit: Why the caller cannot use the tensor, which its sender logs; or NULL.
 * @why: The cause of a failure.
 *
 * The tensor, if it has met one, is kept in host memory and goes to the next receive under its key,
 * before any that was sent later. The operation reads as FERRY_CANCELLED from then on, and nothing
 * touches the caller's destination. A transfer into that gets a second to finish, and otherwise
 * fails at both ends.
 *
 * Return: FERRY_OK if there is a tensor to give back. Otherwise the operation's failure, such as
 * FERRY_CANCELLED; or FERRY_FAILED_PRECONDITION if its step has ended, or a live peer was closed, since
 * it succeeded.
 */
FERRY_API enum ferry_code ferry_op_give_back(struct ferry_op *op, const struct ferry_status *misfit,
					     struct ferry_status *why);

/**
 * ferry_op_misfit() - Find out whether a receive has failed to take a send that is still pending.
 * @op: The operation.
 * @why: If so, that receive's failure, whose code is returned.
 */
FERRY_API enum ferry_code ferry_op_misfit(struct ferry_op *op, struct ferry_status *why);

/**
 * ferry_op_renew() - Give a pending operation a new deadline, or a publication a new lease.
 * @op: The operation.
 * @timeout_ns: From now; 0 for none.
 * @why: The cause of a failure.
 *
 * Return: FERRY_FAILED_PRECONDITION if it has completed, or is about to fail.
 */
FERRY_API enum ferry_code ferry_op_renew(struct ferry_op *op, uint64_t timeout_ns,
					 struct ferry_status *why);

/* Nothing was written to the destination, and every member was allocated. See <ferry/bundle.h>. */
#define FERRY_RESULT_DIVERTED 0x1u

/**
 * struct ferry_result - What a successful operation did.
 * @size: Set by the caller to the size of this struct.
 * @path: How the bytes travelled; or most of them, if members on different devices took several.
 * @copies: How often they were copied besides the one move from source to destination. Passing
 *          through TCP's socket buffers counts as one.
 * @bytes: The tensor's size, or that of the members that travelled.
 * @tensor: What was sent or received. Its shape lasts until the operation is released; so does its
 *          data, if Ferry allocated it, unless ferry_op_keep_data() is called. It has the strides
 *          that were posted. For a list of blocks it has the shape that travelled, and no data
 *          unless they lie in one piece.
 * @note: The send's note, which lasts as long as the shape; NULL if it had none.
 * @note_bytes: Its length.
 * @version: What a fetch or a borrow got; otherwise 0.
 * @bundle: NULL unless a bundle was received, and then @tensor means nothing. It has the members
 *          that were sent, in the sender's order, each where it is now: in the destination, in what
 *          Ferry has allocated or, if it was passed over, at NULL. It lasts as long as a shape.
 * @metadata: That of the bundle that was sent, which lasts as long.
 * @metadata_bytes: Its length.
 * @flags: FERRY_RESULT_DIVERTED or 0.
 * @relayed_bytes: How many came from a relay, and not from their owners. See <ferry/shards.h>.
 * @relay_note: Why a fetch that has a relay passes nothing on; otherwise NULL. It lasts as a shape does.
 * @unpublished: With places and FERRY_OP_PARTIAL, the destination's members whose names were not
 *               published, and which are as they were. It lasts as long.
 * @unpublished_count: How many.
 */
struct ferry_result {
	size_t size;
	enum ferry_path path;
	uint32_t copies;
	size_t bytes;
	struct ferry_tensor tensor;
	const void *note;
	size_t note_bytes;
	uint64_t version;
	const struct ferry_bundle *bundle;
	const void *metadata;
	size_t metadata_bytes;
	uint64_t flags;
	size_t relayed_bytes;
	const char *relay_note;
	const uint32_t *unpublished;
	size_t unpublished_count;
};

/**
 * ferry_op_result() - Describe a completed operation.
 * @op: The operation.
 * @result: Receives the description.
 * @why: The operation's failure.
 *
 * Return: The operation's outcome, or FERRY_FAILED_PRECONDITION while it is pending.
 */
FERRY_API enum ferry_code ferry_op_result(struct ferry_op *op, struct ferry_result *result,
					  struct ferry_status *why);

/**
 * ferry_op_members_by_path() - How many members of a bundle that was received took a path.
 * @op: The operation. Unless it has succeeded, the answer is 0.
 * @path: Which path. Members without bytes take none.
 */
FERRY_API size_t ferry_op_members_by_path(const struct ferry_op *op, enum ferry_path path);

/**
 * ferry_op_keep_data() - Take over the memory that Ferry allocated for a successful receive.
 * @op: The operation.
 *
 * Return: The memory, for ferry_free(); NULL if there is none to take.
 */
FERRY_API void *ferry_op_keep_data(struct ferry_op *op);

/**
 * ferry_op_key() - An operation's key, valid until it is released.
 * @op: The operation. If it is from ferry_recv_any(), it has completed.
 */
FERRY_API const char *ferry_op_key(const struct ferry_op *op);

/**
 * ferry_op_peer() - Who made the send that a completed ferry_recv_any() has met; otherwise NULL.
 * @op: The operation. The peer is valid until that is released, or longer with ferry_peer_hold().
 */
FERRY_API struct ferry_peer *ferry_op_peer(const struct ferry_op *op);

/**
 * ferry_op_context() - The context from an operation's options.
 * @op: The operation.
 */
FERRY_API void *ferry_op_context(const struct ferry_op *op);

/**
 * ferry_op_release() - Give up an operation's handle.
 * @op: May be NULL.
 *
 * A pending operation is ended first, so the buffer is the caller's again when this returns. Only a
 * peer that does not answer makes that slow: it gets three seconds and the node's grace time at most.
 *
 * A receive without a callback or a queue is given back, as by ferry_op_give_back(), if the caller
 * cannot have its tensor: it is pending, the last call on it said so, it was cancelled before any call
 * said otherwise, or Ferry has allocated memory that nobody has asked for. That reads its
 * destination and asks its @intact, so both must last until this returns.
 */
FERRY_API void ferry_op_release(struct ferry_op *op);

/**
 * ferry_path_name() - A path's name, such as "shm-map"; NULL past the last one.
 * @path: Any value.
 */
FERRY_API const char *ferry_path_name(enum ferry_path path);

FERRY_END_DECLS

#endif
