/* SPDX-License-Identifier: MIT */
/*
 * For tools that look at a machine: the nodes of any process, and the RDMA ports. The library
 * allocates the answers, whose structs may grow at their ends. Every call is thread-safe.
 */
#ifndef FERRY_INSPECT_H
#define FERRY_INSPECT_H

#include <ferry/node.h>

FERRY_BEGIN_DECLS

/**
 * struct ferry_counter_stats - A counter of a node.
 * @size: The size of this struct in the library.
 * @next: The next counter, or NULL.
 * @name: As ferry_counter_name() gives it in that process.
 * @value: Its value.
 * @of_process: It counts for the whole process, not for this node alone.
 */
struct ferry_counter_stats {
	size_t size;
	const struct ferry_counter_stats *next;
	const char *name;
	uint64_t value;
	bool of_process;
};

/**
 * struct ferry_peer_stats - A connected peer of a node.
 * @size: The size of this struct in the library.
 * @next: The next peer, or NULL.
 * @name: Its name, which may hold any bytes and need not be unique.
 * @incarnation: Its ferry_node_incarnation().
 * @pending_sends: Sends to it that have not completed.
 * @pending_receives: Receives from it that have not completed.
 * @unclaimed_keys: Keys under which it has sent something that no receive has asked for.
 * @silent_ns: For how long it has missed its heartbeats.
 * @transport: What joins the two.
 */
struct ferry_peer_stats {
	size_t size;
	const struct ferry_peer_stats *next;
	const char *name;
	uint64_t incarnation;
	uint64_t pending_sends;
	uint64_t pending_receives;
	uint64_t unclaimed_keys;
	uint64_t silent_ns;
	enum ferry_transport transport;
};

/**
 * struct ferry_node_stats - What a node last wrote about itself.
 * @size: The size of this struct in the library.
 * @next: The process's next node, or NULL.
 * @name: Its name, which may hold any bytes and need not be unique.
 * @address: Where it listens; "" if it does not.
 * @version: Its library's ferry_version().
 * @incarnation: Its ferry_node_incarnation().
 * @opened_ns: When it was opened, by CLOCK_REALTIME.
 * @written_ns: When it wrote this. It does so once a second while it has peers.
 * @counters: The first counter.
 * @peers: The first peer, or NULL.
 */
struct ferry_node_stats {
	size_t size;
	const struct ferry_node_stats *next;
	const char *name;
	const char *address;
	const char *version;
	uint64_t incarnation;
	uint64_t opened_ns;
	uint64_t written_ns;
	const struct ferry_counter_stats *counters;
	const struct ferry_peer_stats *peers;
};

/**
 * ferry_stats_read() - Read about a process's nodes. The process takes no part, and may be stopped.
 * @pid: The process, as the caller's /proc numbers it.
 * @nodes: Receives the first node, or NULL if there is none. Release it with ferry_stats_free().
 * @why: The cause of a failure.
 *
 * Return: FERRY_NOT_FOUND if there is no such process, FERRY_PERMISSION_DENIED if the caller may
 * not open its descriptors in /proc, which takes the same user or root.
 */
FERRY_API enum ferry_code ferry_stats_read(uint32_t pid, const struct ferry_node_stats **nodes,
					   struct ferry_status *why);

/**
 * ferry_stats_free() - Release all that ferry_stats_read() gave.
 * @nodes: The first node. May be NULL.
 */
FERRY_API void ferry_stats_free(const struct ferry_node_stats *nodes);

/**
 * struct ferry_rdma_gid - An address that a port offers to peers.
 * @size: The size of this struct in the library.
 * @next: The port's next address, or NULL.
 * @text: Such as "10.0.0.1", "10.0.0.1 (RoCE v1)" or "fe80::1 (LID 4)".
 * @index: Its place in the port's table, as RDMA_GID_INDEX names it.
 */
struct ferry_rdma_gid {
	size_t size;
	const struct ferry_rdma_gid *next;
	const char *text;
	uint32_t index;
};

/**
 * struct ferry_rdma_port - A port as a connection made now would see it, RDMA_* variables included.
 * @size: The size of this struct in the library.
 * @next: The next port, or NULL.
 * @device: Such as "mlx5_0".
 * @gids: The first address that it offers. NULL if it is not used, and the last three are then 0.
 * @refusal: Why it is not used, or NULL. The code is FERRY_CANCELLED if it would do, but the
 *           variables choose others.
 * @number: From 1; 0 stands for a whole device that cannot be opened.
 * @megabits_per_second: Its speed.
 * @mtu_bytes: The MTU that it offers.
 * @takes_dmabuf: Its driver can register a dma-buf.
 */
struct ferry_rdma_port {
	size_t size;
	const struct ferry_rdma_port *next;
	const char *device;
	const struct ferry_rdma_gid *gids;
	const struct ferry_status *refusal;
	uint32_t number;
	uint32_t megabits_per_second;
	uint32_t mtu_bytes;
	bool takes_dmabuf;
};

/**
 * ferry_rdma_ports_list() - Describe every RDMA port.
 * @ports: Receives the first. Release it with ferry_rdma_ports_free().
 * @why: Why there is none: a library, a bad variable (FERRY_INVALID_ARGUMENT), or no device.
 */
FERRY_API enum ferry_code ferry_rdma_ports_list(const struct ferry_rdma_port **ports,
						struct ferry_status *why);

/**
 * ferry_rdma_ports_free() - Release all that ferry_rdma_ports_list() gave.
 * @ports: The first port. May be NULL.
 */
FERRY_API void ferry_rdma_ports_free(const struct ferry_rdma_port *ports);

FERRY_END_DECLS

#endif
