/* SPDX-License-Identifier: MIT */
/*
 * Sharded weights. The ranks of a job each publish the parts that they hold of some tensors. A reader
 * that is connected to any one of them pulls the parts that it wants from their owners, or from other
 * readers. ferry_fetch() takes such a publication too, as a bundle of whole tensors with names. Every
 * call is thread-safe.
 */
#ifndef FERRY_SHARDS_H
#define FERRY_SHARDS_H

#include <ferry/job.h>
#include <ferry/publish.h>

FERRY_BEGIN_DECLS

struct ferry_relay;

/**
 * struct ferry_shard_place - Which part of which tensor a member of a bundle is.
 * @name: The tensor's. Several members may be parts of one.
 * @offset: The index, in each dimension of the tensor, of the member's first element. NULL for zeros.
 * @shape: The tensor's. NULL for the member's own in a publication, and for any in a fetch.
 */
struct ferry_shard_place {
	const char *name;
	const int64_t *offset;
	const int64_t *shape;
};

/**
 * ferry_job_publish() - Publish this rank's shards, and wait until every rank has.
 * @job: All of its ranks make this call or ferry_job_decline(), for each name in the same order.
 * @name: As for ferry_publish().
 * @version: The same on all ranks.
 * @places: One for each member of the options' bundle, which may have none. They are copied.
 * @options: As for ferry_publish(), with a bundle and without blocks, readers, a callback or a queue.
 *           The lease begins once the version stands. Readers of whole tensors get rank 0's metadata.
 * @timeout_ns: How long to wait for the other ranks.
 * @op: As for ferry_publish(). Withdrawing it on one rank takes that rank's shards away.
 * @why: The cause of a failure, in which case the version has not stood.
 *
 * Ranks that have the same box of a tensor are replicas, and must have the same values there.
 *
 * Return: FERRY_INVALID_ARGUMENT on every rank, with the tensor's name and the ranks, if shards leave
 * a gap, overlap, or disagree in type or shape. A rank's own failure fails the others too.
 */
FERRY_API enum ferry_code ferry_job_publish(struct ferry_job *job, const char *name,
					    uint64_t version,
					    const struct ferry_shard_place *places,
					    const struct ferry_op_options *options,
					    uint64_t timeout_ns, struct ferry_op **op,
					    struct ferry_status *why);

/**
 * ferry_job_decline() - In place of ferry_job_publish(), make the other ranks' calls fail.
 * @job: The job.
 * @name: What they publish.
 * @cause: Why this rank cannot.
 * @timeout_ns: How long to wait for them to hear it.
 */
FERRY_API void ferry_job_decline(struct ferry_job *job, const char *name,
				 const struct ferry_status *cause, uint64_t timeout_ns);

/* If the fetch fails, the destination is as it was. All of it first arrives in memory of Ferry's. */
#define FERRY_SHARDS_ATOMIC 0x1u

/**
 * struct ferry_shard_options - What a reader holds, and how it gets that. Zero means the default.
 * @size: The size of this struct.
 * @places: One for each member of the destination. They are copied. By default members are whole
 *          tensors, which meet as in any fetch.
 * @relay: Takes bytes from earlier readers that want the same, and passes them on to later ones.
 * @flags: FERRY_SHARDS_ATOMIC or 0.
 */
struct ferry_shard_options {
	size_t size;
	const struct ferry_shard_place *places;
	struct ferry_relay *relay;
	uint64_t flags;
};

/**
 * ferry_fetch_shards() - Copy parts of a published bundle from whoever has them. Does not wait.
 * @peer: Any rank of the job that has published it; or the node that has, with ferry_publish().
 * @name: What it is published as.
 * @selection: As for ferry_fetch(), without a slice or blocks.
 * @shards: May be NULL.
 * @options: As for ferry_fetch(), without blocks. Its bundle is the destination.
 * @op: As for ferry_fetch(). With places, its result has no bundle.
 * @why: The cause of a failure, in which case there is no operation.
 *
 * The node connects to the other owners, and keeps those connections and the plan for the next version.
 * With places, each name has to be at both ends unless the options have FERRY_OP_PARTIAL. The operation
 * fails with the name of an owner that is lost, unless that is not @peer and another has the same shards.
 * Its failure says whether the destination was written, and another fetch mends that.
 */
FERRY_API enum ferry_code ferry_fetch_shards(struct ferry_peer *peer, const char *name,
					     const struct ferry_selection *selection,
					     const struct ferry_shard_options *shards,
					     const struct ferry_op_options *options,
					     struct ferry_op **op, struct ferry_status *why);

/**
 * ferry_relay_open() - Make a relay, for the fetches of one name by one node.
 * @relay: Receives the relay. End it with ferry_relay_close(), before that node.
 * @why: The cause of a failure.
 *
 * Other readers read the destination of its fetch while that is pending and after it has succeeded,
 * until its next fetch begins to write. The caller may change the values: readers verify them.
 */
FERRY_API enum ferry_code ferry_relay_open(struct ferry_relay **relay, struct ferry_status *why);

/**
 * ferry_relay_uses() - Whether a relay may still read a destination, or ask if that is intact.
 * @relay: The relay.
 * @bundle: That one of its fetches had.
 */
FERRY_API bool ferry_relay_uses(struct ferry_relay *relay, const struct ferry_bundle *bundle);

/**
 * ferry_relay_close() - Stop passing on. It reads nothing once this returns, and its fetches go on.
 * @relay: May be NULL.
 */
FERRY_API void ferry_relay_close(struct ferry_relay *relay);

FERRY_END_DECLS

#endif
