/* SPDX-License-Identifier: GPL-2.0-only */
/* Short ways to publish, fetch and borrow. Each gives NULL if posting fails, and sets `last`. */
#ifndef TESTS_SUPPORT_NODE_PUBLISHED_H
#define TESTS_SUPPORT_NODE_PUBLISHED_H

#include "support/node/tensors.h"

#define SELECT(...) (&(struct ferry_selection){ sizeof(struct ferry_selection), __VA_ARGS__ })
#define INDICES(...) ((const int64_t[]){ __VA_ARGS__ })

static inline struct ferry_op *publish(struct ferry_node *node, const char *name, uint64_t version,
				       const struct ferry_tensor *tensor,
				       const struct ferry_op_options *options)
{
	struct ferry_op *op = NULL;

	ferry_publish(node, name, version, tensor, options, &op, &last);
	return op;
}

static inline struct ferry_op *fetch(struct ferry_peer *peer, const char *name,
				     const struct ferry_selection *selection,
				     const struct ferry_tensor *into,
				     const struct ferry_op_options *options)
{
	struct ferry_op *op = NULL;

	ferry_fetch(peer, name, selection, into, options, &op, &last);
	return op;
}

static inline struct ferry_op *borrow(struct ferry_peer *peer, const char *name,
				      const struct ferry_selection *selection)
{
	struct ferry_op *op = NULL;

	ferry_borrow(peer, name, selection, NULL, &op, &last);
	return op;
}

static inline struct ferry_op *post_recv_any(struct ferry_node *node, const char *prefix,
					     const struct ferry_tensor *into,
					     const struct ferry_op_options *options)
{
	struct ferry_op *op = NULL;

	ferry_recv_any(node, prefix, into, options, &op, &last);
	return op;
}

/* From ferry_alloc(). */
static inline void *pattern_alloc(size_t bytes, unsigned int seed)
{
	void *data = NULL;

	if (!ferry_alloc(HOST, bytes, &data, &last))
		pattern_fill(data, bytes, seed);
	return data;
}

#endif
