/* SPDX-License-Identifier: MIT */
/*
 * Jobs. A process joins the job that a launcher or a list describes, which opens its node, and gets
 * the other members as peers by rank or by name. Two members connect when one first asks for the
 * other. However short a timeout is, PMIx or a store gets 1 s to answer a lookup.
 * The rules of <ferry/node.h> on threads and forks hold here too.
 */
#ifndef FERRY_JOB_H
#define FERRY_JOB_H

#include <ferry/step.h>

FERRY_BEGIN_DECLS

struct ferry_job;

#define FERRY_MAX_JOB_SIZE (1u << 20)
#define FERRY_MAX_ADDRESS_LENGTH 271
/* Holds any key or value that a job gives to a store, with its final zero. */
#define FERRY_STORE_TEXT_SIZE 1024

/* Who says what the members are. With AUTO it is the first of the other four that is there. */
enum ferry_job_source {
	FERRY_JOB_AUTO = 0,
	FERRY_JOB_STORE = 1, /* the store option, such as torchrun's */
	FERRY_JOB_LIST = 2, /* the members option, or FERRY_MEMBERS */
	FERRY_JOB_TF_CONFIG = 3, /* the members option if it is a JSON object, or TF_CONFIG */
	FERRY_JOB_PMIX = 4, /* mpirun, or srun --mpi=pmix */
};

/* Every rank is on this machine, so the node listens on loopback and needs no secret. */
#define FERRY_STORE_ONE_HOST 0x1u
/* Only the job can read and write the store, so a job without a secret may pass one through it. */
#define FERRY_STORE_TRUSTED 0x2u

/**
 * struct ferry_store - A table of text that all ranks share, and this process's place among them.
 * @size: The size of this struct.
 * @rank: This process's, from 0.
 * @ranks: How many there are.
 * @flags: FERRY_STORE_ONE_HOST and FERRY_STORE_TRUSTED. FERRY_TRUST_STORE=1 also sets the second.
 * @prefix: Up to FERRY_MAX_NAME_LENGTH bytes that tell this job from others and from an earlier run
 *          in other processes, the same for all ranks.
 *          Every key starts with it. May be NULL.
 * @host: A host that all ranks reach, such as the store's. The node listens on the interface that
 *        leads there. May be NULL.
 * @put: Sets a key's value, in place of any earlier one.
 * @get: Copies a key's value, with a final zero, into FERRY_STORE_TEXT_SIZE bytes. If there is none
 *       it returns FERRY_NOT_FOUND without waiting for one.
 * @context: Passed to @put and @get.
 *
 * Both functions run on the threads that call the job, maybe several at once, until it is closed.
 * They should take no longer than their timeout, and may explain a failure in the status's message.
 */
struct ferry_store {
	size_t size;
	uint32_t rank, ranks;
	uint32_t flags;
	const char *prefix;
	const char *host;
	enum ferry_code (*put)(const char *key, const char *value, uint64_t timeout_ns,
			       void *context, struct ferry_status *why);
	enum ferry_code (*get)(const char *key, char *value, uint64_t timeout_ns, void *context,
			       struct ferry_status *why);
	void *context;
};

/**
 * struct ferry_job_options - How to join a job. Zero means the default.
 * @size: The size of this struct.
 * @source: The only source to use.
 * @flags: None yet.
 * @node: How to open the node. Its name defaults to the list's, or else to "rank3" and so on. Where
 *        it listens defaults to FERRY_LISTEN, or else follows from the list or from @network.
 * @store: For FERRY_JOB_STORE. It is copied.
 * @members: Entries "NAME=ADDRESS" or "ADDRESS" in the order of their ranks, between commas or white
 *           space, with comments from "#" to the end of the line; or TF_CONFIG's JSON; or "@PATH"
 *           for a file with either. "NAME=" is a member that only dials.
 *           Default: FERRY_MEMBERS, and then TF_CONFIG.
 * @self: Which of @members this process is: a name, or a rank in digits. Default: the node's name,
 *        TF_CONFIG's task, FERRY_RANK, and then the rank that a launcher has set.
 * @network: Without a list, where to listen: interfaces such as "eth1" or "ib*", or subnets such as
 *           "10.1.0.0/16", between commas and best first. Default: FERRY_NETWORK.
 * @advertise: Without a list, the "HOST" or "HOST:PORT" that the others dial, if that is not where
 *             the node listens. Default: FERRY_ADVERTISE.
 * @port_offset: Added to every port of @members, which may be those of TensorFlow's own servers.
 *               Default: FERRY_PORT_OFFSET.
 * @reserved: Zero.
 */
struct ferry_job_options {
	size_t size;
	enum ferry_job_source source;
	uint32_t flags;
	const struct ferry_node_options *node;
	const struct ferry_store *store;
	const char *members;
	const char *self;
	const char *network;
	const char *advertise;
	uint32_t port_offset, reserved;
};

/**
 * ferry_job_join() - Find this process's job, open its node, and tell the others where that is.
 * @options: May be NULL. Strings are copied.
 * @timeout_ns: How long to wait for the source. Under PMIx all ranks join together, as in
 *              MPI_Init(), and a join that has timed out cannot be tried again.
 * @job: Receives the job. End it with ferry_job_close().
 * @why: The cause of a failure.
 *
 * After ferry_job_close() the process may join again. That is the next job, and ranks that are still
 * in the last are waited for, unless ferry_job_reconnect() is called at either end.
 *
 * Return: FERRY_NOT_FOUND if there is no sign of any source, so that a program can go on alone.
 */
FERRY_API enum ferry_code ferry_job_join(const struct ferry_job_options *options,
					 uint64_t timeout_ns, struct ferry_job **job,
					 struct ferry_status *why);

/**
 * ferry_job_close() - Close the job's node as ferry_node_close() does, and free the job.
 * @job: May be NULL.
 *
 * It waits for no other rank. Call ferry_job_barrier() first if one may still need this node.
 */
FERRY_API void ferry_job_close(struct ferry_job *job);

/**
 * ferry_job_shutdown() - All of ferry_job_close() but the freeing, as ferry_node_shutdown() is.
 * @job: May be NULL, or shut down already. Its store is not called after this returns.
 */
FERRY_API void ferry_job_shutdown(struct ferry_job *job);

/**
 * ferry_job_node() - The job's node, which only ferry_job_close() may close.
 * @job: The job.
 *
 * Members need no accepting: ferry_node_accept() gives only peers from outside the job.
 */
FERRY_API struct ferry_node *ferry_job_node(const struct ferry_job *job);

/**
 * ferry_job_rank() - This process's rank, from 0.
 * @job: The job.
 */
FERRY_API uint32_t ferry_job_rank(const struct ferry_job *job);

/**
 * ferry_job_size() - How many members the job has.
 * @job: The job.
 */
FERRY_API uint32_t ferry_job_size(const struct ferry_job *job);

/**
 * ferry_job_source() - The source that the job came from.
 * @job: The job.
 */
FERRY_API enum ferry_job_source ferry_job_source(const struct ferry_job *job);

/**
 * ferry_job_peer() - The peer that has a rank, connected now if it never was.
 * @job: The job.
 * @rank: Any rank. This process's own gives the node itself.
 * @timeout_ns: How long to wait for a rank that has not started yet.
 * @peer: Receives a handle for ferry_peer_close(). The job keeps one too, so that cuts nothing.
 * @why: The cause of a failure.
 *
 * A rank that has left or died gives its lost peer at once: what it had sent inline can still be
 * received, and all else fails with the cause. That lasts until one of the two connects again.
 */
FERRY_API enum ferry_code ferry_job_peer(struct ferry_job *job, uint32_t rank, uint64_t timeout_ns,
					 struct ferry_peer **peer, struct ferry_status *why);

/**
 * ferry_job_reconnect() - As ferry_job_peer(), but in place of a lost peer wait for the rank's return.
 * @job: The job.
 * @rank: Any rank.
 * @timeout_ns: How long to wait.
 * @peer: Receives a handle for ferry_peer_close().
 * @why: The cause of a failure.
 *
 * If the process at either end has closed this job and joined again, this takes it back in.
 */
FERRY_API enum ferry_code ferry_job_reconnect(struct ferry_job *job, uint32_t rank,
					      uint64_t timeout_ns, struct ferry_peer **peer,
					      struct ferry_status *why);

/**
 * ferry_job_find() - The rank of the member that has a name.
 * @job: The job.
 * @name: Such as "prefill0" from a list or a node's options, "worker:2" from TF_CONFIG, or "rank3".
 * @timeout_ns: With a store, how long to wait for a member to join under that name.
 * @rank: Receives the rank.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_job_find(struct ferry_job *job, const char *name,
					 uint64_t timeout_ns, uint32_t *rank,
					 struct ferry_status *why);

/**
 * ferry_job_rank_of() - The rank of a peer, such as the one that ferry_recv_any() has met.
 * @job: The job.
 * @peer: A peer of the job's node.
 * @rank: Receives the rank.
 * @why: The cause of a failure.
 *
 * Return: FERRY_NOT_FOUND if the peer is not a member.
 */
FERRY_API enum ferry_code ferry_job_rank_of(const struct ferry_job *job,
					    const struct ferry_peer *peer, uint32_t *rank,
					    struct ferry_status *why);

/**
 * struct ferry_member - One member of a job.
 * @size: Set by the caller to the size of this struct.
 * @name: Its node's name.
 * @address: Where this process would dial it; "" if it does not listen.
 */
struct ferry_member {
	size_t size;
	char name[FERRY_MAX_NAME_LENGTH + 1];
	char address[FERRY_MAX_ADDRESS_LENGTH + 1];
};

/**
 * ferry_job_describe() - Look a member up, without connecting to it.
 * @job: The job.
 * @rank: Any rank.
 * @timeout_ns: With a store, how long to wait for that rank to join.
 * @member: Receives the answer.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_job_describe(struct ferry_job *job, uint32_t rank,
					     uint64_t timeout_ns, struct ferry_member *member,
					     struct ferry_status *why);

/**
 * ferry_job_barrier() - Wait until every rank has called this.
 * @job: The job. One thread at a time may be in its barrier.
 * @timeout_ns: How long to wait. After a timeout the next call goes on with the same barrier.
 * @why: The rank that is awaited, or lost.
 *
 * Return: FERRY_UNAVAILABLE if a rank that had connected has left or died.
 */
FERRY_API enum ferry_code ferry_job_barrier(struct ferry_job *job, uint64_t timeout_ns,
					    struct ferry_status *why);

/**
 * ferry_job_source_name() - "auto", "store", "list", "tf-config" or "pmix"; NULL for any other value.
 * @source: Any value.
 */
FERRY_API const char *ferry_job_source_name(enum ferry_job_source source);

FERRY_END_DECLS

#endif
