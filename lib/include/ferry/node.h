/* SPDX-License-Identifier: MIT */
/*
 * Nodes and their peers. A node is one process's end of its connections. Every call is thread-safe,
 * except that nothing may use a handle while or after it is closed. In a forked child, calls on an
 * inherited node fail with FERRY_FAILED_PRECONDITION, and it holds none of the parent's connections.
 */
#ifndef FERRY_NODE_H
#define FERRY_NODE_H

#include <ferry/status.h>

FERRY_BEGIN_DECLS

struct ferry_node;
struct ferry_peer;

#define FERRY_MAX_NAME_LENGTH 255

/* What joins two nodes. With AUTO it is the first of the other three that both ends can use. */
enum ferry_transport {
	FERRY_TRANSPORT_AUTO = 0,
	FERRY_TRANSPORT_SHM = 1,
	FERRY_TRANSPORT_VERBS = 2,
	FERRY_TRANSPORT_TCP = 3,
};

/* Peers are never given access to tensors' memory: the bytes go through Ferry's own buffers. */
#define FERRY_NODE_FORCE_COPY 0x1u
/* Everything that crosses TCP is carried in TLS 1.3, keyed by the secret. Both ends must set it. */
#define FERRY_NODE_TLS 0x2u
/*
 * The CPU writes inline tensors straight into GPU memory, which it maps through the module and
 * NVIDIA's open driver. Where that is not to be had they are copied as usual, with two more copies.
 */
#define FERRY_NODE_MAP_GPU 0x4u

/**
 * typedef ferry_peer_fn - Hears of a peer that came or went, on the node's callback thread.
 * @peer: Valid during the call, and after it only if the application holds it.
 * @lost: NULL if it has connected; otherwise why it is gone.
 * @context: From the node's options.
 */
typedef void ferry_peer_fn(struct ferry_peer *peer, const struct ferry_status *lost, void *context);

/**
 * struct ferry_node_options - How to open a node. Zero means the default.
 * @size: The size of this struct.
 * @name: What peers and messages call it. Default "HOSTNAME:PID".
 * @listen: "HOST:PORT", "[IPV6]:PORT" or "unix:PATH". Port 0 picks a free one. By default the node
 *          accepts no connections. Anything beyond loopback needs a secret.
 * @secret: What peers must prove they know. Default: FERRY_SECRET in the environment. Without one,
 *          only processes of the same user on the same machine can connect.
 * @transport: The only transport to use. Connecting fails, with the reason, if it is not there.
 * @flags: FERRY_NODE_FORCE_COPY, FERRY_NODE_TLS and FERRY_NODE_MAP_GPU.
 * @copy_threads: How many threads share a large copy. Default: up to 8, by the CPUs allowed.
 * @tcp_connections: How many connections share a large tensor over TCP. Default: up to 8, by the
 *                   CPUs allowed, and up to 4 in a job.
 * @peer_timeout_ns: A peer that is silent for this long is lost. Default 15 s.
 * @grace_ns: How long a cancelled RDMA operation waits for its peer before it cuts the connection,
 *            and how long closing waits for a peer to hang up. Default 5 s.
 * @on_peer: Hears of peers.
 * @context: Passed to @on_peer.
 */
struct ferry_node_options {
	size_t size;
	const char *name;
	const char *listen;
	const char *secret;
	enum ferry_transport transport;
	uint32_t flags;
	uint32_t copy_threads;
	uint32_t tcp_connections;
	uint64_t peer_timeout_ns;
	uint64_t grace_ns;
	ferry_peer_fn *on_peer;
	void *context;
};

/**
 * ferry_node_open() - Start a node.
 * @options: May be NULL. Strings are copied.
 * @node: Receives the node. End it with ferry_node_close().
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_node_open(const struct ferry_node_options *options,
					  struct ferry_node **node, struct ferry_status *why);

/**
 * ferry_node_close() - Disconnect, and free the node with all its peers, queues and operations.
 * @node: May be NULL. Not to be called from one of its callbacks.
 *
 * Pending operations complete as cancelled and their callbacks run. Sends that have completed are
 * delivered unless their peer is lost, as they are if the process exits without this call. No buffer
 * is touched after this returns. Threads that are blocked in a connect, an accept or a wait return
 * with FERRY_CANCELLED, and must not call again.
 */
FERRY_API void ferry_node_close(struct ferry_node *node);

/**
 * ferry_node_shutdown() - All of ferry_node_close() but the freeing, which that must still do.
 * @node: May be NULL, or shut down already. Not to be called from one of its callbacks.
 *
 * Other threads may go on calling: what would begin something fails with FERRY_CANCELLED. Handles,
 * results and borrowed memory stay valid, and afterwards a queue gives what has completed.
 */
FERRY_API void ferry_node_shutdown(struct ferry_node *node);

/**
 * ferry_node_flush() - ferry_peer_flush() for all of a node's peers at once.
 * @node: The node.
 * @timeout_ns: How long to wait.
 * @why: The first failure. A lost peer is reported once.
 */
FERRY_API enum ferry_code ferry_node_flush(struct ferry_node *node, uint64_t timeout_ns,
					   struct ferry_status *why);

/**
 * ferry_node_name() - The node's name, valid as long as the node.
 * @node: The node.
 */
FERRY_API const char *ferry_node_name(const struct ferry_node *node);

/**
 * ferry_node_address() - Where the node listens, with the real port; NULL if it does not.
 * @node: The node.
 */
FERRY_API const char *ferry_node_address(const struct ferry_node *node);

/**
 * ferry_node_incarnation() - A random number that tells this node from a restart of it.
 * @node: The node.
 */
FERRY_API uint64_t ferry_node_incarnation(const struct ferry_node *node);

/**
 * ferry_node_connect() - Connect to the node that listens at an address.
 * @node: This end.
 * @address: As for the listen option. NULL, or the node's own address, gives the node itself.
 * @timeout_ns: Until then it keeps trying while nobody listens, so either side may start first.
 * @peer: Receives the peer. Give it up with ferry_peer_close().
 * @why: The cause of a failure.
 *
 * Two nodes share one connection, whoever made it: connecting again, or from both sides at once,
 * gives the same peer. Once that peer is lost, connecting makes a new one.
 */
FERRY_API enum ferry_code ferry_node_connect(struct ferry_node *node, const char *address,
					     uint64_t timeout_ns, struct ferry_peer **peer,
					     struct ferry_status *why);

/**
 * ferry_node_connect_to_running() - Connect to a node that is known to have been listening.
 * @node: This end.
 * @address: As for ferry_node_connect().
 * @timeout_ns: For a node that does not answer.
 * @peer: Receives the peer. Give it up with ferry_peer_close().
 * @why: The cause of a failure.
 *
 * It fails at once with FERRY_UNAVAILABLE if nobody listens there, since that node is then gone.
 */
FERRY_API enum ferry_code ferry_node_connect_to_running(struct ferry_node *node,
							const char *address, uint64_t timeout_ns,
							struct ferry_peer **peer,
							struct ferry_status *why);

/**
 * ferry_set_cancel_fd() - Let another thread, or a signal handler, end this thread's dials.
 * @fd: Such as an eventfd or a pipe, which stays the caller's and is never read; -1 for none.
 *
 * While @fd is readable, ferry_node_connect() and the calls of <ferry/job.h> that this thread makes
 * fail with FERRY_CANCELLED instead of waiting. A barrier is then resumed by the next call, as after
 * a timeout. A name look-up, or a call to a store or to PMIx, is finished first. A call that was
 * about to succeed may still do so.
 */
FERRY_API void ferry_set_cancel_fd(int fd);

/**
 * ferry_node_accept() - Take the next peer that has connected and that the caller does not hold.
 * @node: A node that listens.
 * @timeout_ns: How long to wait for one.
 * @peer: Receives the peer. Give it up with ferry_peer_close().
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_node_accept(struct ferry_node *node, uint64_t timeout_ns,
					    struct ferry_peer **peer, struct ferry_status *why);

/**
 * ferry_peer_hold() - Take one more handle on a peer, for ferry_peer_close().
 * @peer: One that is valid now, such as a callback's or ferry_op_peer().
 */
FERRY_API void ferry_peer_hold(struct ferry_peer *peer);

/**
 * ferry_peer_close() - Give up what one connect, accept or hold gave. The last one disconnects.
 * @peer: May be NULL.
 *
 * Disconnecting cancels the peer's pending operations, delivers the sends that have completed, and
 * drops what the peer sent that nobody has received. If the peer had gone already and this node uses
 * ferry_recv_any(), that stays instead.
 */
FERRY_API void ferry_peer_close(struct ferry_peer *peer);

/**
 * ferry_peer_flush() - Wait until a peer's node has every send to it that has completed so far.
 * @peer: The peer. It need not have posted the receives.
 * @timeout_ns: How long to wait.
 * @why: That the wait timed out, or why the peer was lost before it had confirmed them.
 */
FERRY_API enum ferry_code ferry_peer_flush(struct ferry_peer *peer, uint64_t timeout_ns,
					   struct ferry_status *why);

/**
 * ferry_peer_unreceived() - How many of a peer's sends have succeeded, and wait here for a receive.
 * @peer: The peer, which may be lost.
 */
FERRY_API size_t ferry_peer_unreceived(struct ferry_peer *peer);

/**
 * ferry_peer_check() - Find out whether a peer is still connected.
 * @peer: The peer.
 * @why: If not, why it was lost.
 */
FERRY_API enum ferry_code ferry_peer_check(struct ferry_peer *peer, struct ferry_status *why);

/**
 * ferry_peer_name() - The name that the peer gave itself, valid as long as the handle.
 * @peer: The peer.
 */
FERRY_API const char *ferry_peer_name(const struct ferry_peer *peer);

/**
 * ferry_peer_incarnation() - The peer's ferry_node_incarnation().
 * @peer: The peer.
 */
FERRY_API uint64_t ferry_peer_incarnation(const struct ferry_peer *peer);

/**
 * ferry_peer_is_initiator() - Whether the peer made the connection, and not this node.
 * @peer: The peer.
 */
FERRY_API bool ferry_peer_is_initiator(const struct ferry_peer *peer);

/**
 * ferry_peer_transport() - The transport that joins the two nodes.
 * @peer: The peer.
 */
FERRY_API enum ferry_transport ferry_peer_transport(const struct ferry_peer *peer);

/**
 * ferry_peer_transport_note() - Why each faster transport was passed over; "" if none was.
 * @peer: The peer.
 */
FERRY_API const char *ferry_peer_transport_note(const struct ferry_peer *peer);

/**
 * ferry_transport_name() - "auto", "shm", "verbs" or "tcp"; NULL for any other value.
 * @transport: Any value.
 */
FERRY_API const char *ferry_transport_name(enum ferry_transport transport);

FERRY_END_DECLS

#endif
