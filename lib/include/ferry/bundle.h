/* SPDX-License-Identifier: MIT */
/*
 * Bundles: many tensors that move as one operation, such as the layers of a KV cache or a model's
 * weights. One goes in an operation's options, in place of its tensor. It never changes, and any
 * threads, nodes and operations may use it at once.
 */
#ifndef FERRY_BUNDLE_H
#define FERRY_BUNDLE_H

#include <ferry/tensor.h>

FERRY_BEGIN_DECLS

struct ferry_bundle;

#define FERRY_MAX_MEMBERS (1u << 20)
#define FERRY_MAX_MEMBER_NAME_LENGTH 4096
/* Its names, shapes, strides and metadata together, with 64 bytes for each member. */
#define FERRY_MAX_DESCRIPTION_BYTES (1u << 30)

/*
 * Each of these flags turns a misfit into a receive that is diverted: it leaves its whole destination
 * alone and allocates, so that the caller can look at what came and convert it.
 */

/*
 * In a destination: what is sent for it may have another type, or not be tied as it is. For a scalar
 * it may be a vector of one.
 */
#define FERRY_MEMBER_CONVERTIBLE 0x1u
/*
 * The other end may lack it. That diverts even with FERRY_OP_PARTIAL, and it is never passed over. In a
 * source it counts only for a destination that has FERRY_BUNDLE_DIVERTIBLE.
 */
#define FERRY_MEMBER_OPTIONAL 0x2u

/**
 * struct ferry_bundle_member - One tensor of a bundle.
 * @name: Up to FERRY_MAX_MEMBER_NAME_LENGTH bytes, and unlike the others'. Members that have names
 *        meet by name, in any order. If all are NULL, they meet by position.
 * @tensor: Any type, shape, strides and device. It is not dead.
 * @flags: FERRY_MEMBER_CONVERTIBLE and FERRY_MEMBER_OPTIONAL.
 *
 * Members that are the same view of the same memory are tied. Those travel once to a receive that
 * allocates or has them tied too. No others may overlap in a destination.
 */
struct ferry_bundle_member {
	const char *name;
	struct ferry_tensor tensor;
	uint64_t flags;
};

/**
 * typedef ferry_member_intact_fn - As ferry_intact_fn, for one member.
 * @context: From the bundle's options.
 * @index: The member's.
 */
typedef bool ferry_member_intact_fn(void *context, size_t index);

/* It keeps no registration with a NIC, so a whole pool is not registered for the sake of a few blocks. */
#define FERRY_BUNDLE_ONE_USE 0x1u
/* As a destination, it may be diverted by a source's optional members. */
#define FERRY_BUNDLE_DIVERTIBLE 0x2u

/**
 * struct ferry_bundle_options - What else a bundle has. Zero means the default.
 * @size: The size of this struct.
 * @metadata: A source's own bytes for its receivers. They are copied, and reach each peer once.
 * @metadata_bytes: How many.
 * @intact: For members whose memory a framework may free or move. It is asked only on behalf of
 *          an operation that has not been released. Unless it also tells of memory that was freed
 *          and allocated again at the same address, the bundle needs FERRY_BUNDLE_ONE_USE.
 * @context: Passed to @intact.
 * @flags: FERRY_BUNDLE_ONE_USE and FERRY_BUNDLE_DIVERTIBLE.
 */
struct ferry_bundle_options {
	size_t size;
	const void *metadata;
	size_t metadata_bytes;
	ferry_member_intact_fn *intact;
	void *context;
	uint64_t flags;
};

/**
 * ferry_bundle_create() - Check some tensors, and find their memory, once for many operations.
 * @members: Their descriptions are copied. Their memory must stay allocated until the bundle and
 *           its operations have been released, or else @options must tell of its loss.
 * @count: How many, at most FERRY_MAX_MEMBERS.
 * @options: May be NULL.
 * @bundle: Receives the bundle, for ferry_bundle_release().
 * @why: The cause of a failure, which names the member.
 */
FERRY_API enum ferry_code ferry_bundle_create(const struct ferry_bundle_member *members,
					      size_t count,
					      const struct ferry_bundle_options *options,
					      struct ferry_bundle **bundle,
					      struct ferry_status *why);

/**
 * ferry_bundle_members() - A bundle's members, which last as long as it does.
 * @bundle: The bundle.
 * @count: Receives how many there are.
 */
FERRY_API const struct ferry_bundle_member *ferry_bundle_members(const struct ferry_bundle *bundle,
								 size_t *count);

/**
 * ferry_bundle_release() - Give up a bundle. The operations that use it go on.
 * @bundle: May be NULL.
 */
FERRY_API void ferry_bundle_release(struct ferry_bundle *bundle);

FERRY_END_DECLS

#endif
