// SPDX-License-Identifier: MIT
/* The public calls that name a node, and that the layers below carry out. */
#include <ferry/queue.h>

#include "node/node.h"

enum ferry_code ferry_recv_any(struct ferry_node *node, const char *prefix,
			       const struct ferry_tensor *into,
			       const struct ferry_op_options *options, struct ferry_op **op,
			       struct ferry_status *why)
{
	return ferry_matcher_receive(node ? &node->matcher : NULL,
				     node && node->options.flags & FERRY_NODE_MAP_GPU, prefix, into,
				     options, op, why);
}

/* What stands may have made an entry in the cache, and the node may have no peers. */
static enum ferry_code sweep_after(struct ferry_node *node, enum ferry_code code)
{
	if (code || !node)
		return code;
	ferry_engine_lock(&node->engine);
	ferry_node_keep_sweeping(node);
	ferry_engine_unlock(&node->engine);
	return FERRY_OK;
}

enum ferry_code ferry_publish(struct ferry_node *node, const char *name, uint64_t version,
			      const struct ferry_tensor *tensor,
			      const struct ferry_op_options *options, struct ferry_op **op,
			      struct ferry_status *why)
{
	return sweep_after(node, ferry_publisher_publish(node ? &node->publisher : NULL, name,
							 version, tensor, options, op, why));
}

enum ferry_code ferry_node_publish_shards(struct ferry_node *node, const char *name,
					  uint64_t version, const struct ferry_op_options *options,
					  struct ferry_op **op, struct ferry_status *why)
{
	return sweep_after(node, ferry_publisher_publish_shards(&node->publisher, name, version,
								options, op, why));
}

enum ferry_code ferry_expose(struct ferry_node *node, const struct ferry_tensor *memory,
			     const struct ferry_op_options *options, struct ferry_token *token,
			     struct ferry_op **op, struct ferry_status *why)
{
	if (!node || !token)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "exposing: the node or the token's place is NULL");
	return sweep_after(
		node, ferry_publisher_expose(&node->publisher, memory, options, token, op, why));
}

enum ferry_code ferry_queue_open(struct ferry_node *node, struct ferry_queue **opened,
				 struct ferry_status *why)
{
	if (!node || !opened)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "the node or the queue's place is NULL");
	return ferry_engine_check_process(&node->engine, why) ?:
		       ferry_queue_create(&node->ops, opened, why);
}
