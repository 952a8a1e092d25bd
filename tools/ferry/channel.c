// SPDX-License-Identifier: MIT
/* The connection between two ferry commands: meeting, waiting, messages and outcomes. */
#include "channel.h"

#include <stdio.h>
#include <string.h>

#include "cli.h"
#include "interrupt.h"
#include "measure.h"
#include "text.h"
#include "units.h"

/* Changes with the meaning of any message between the commands. */
#define PROTOCOL_VERSION 1
/* Tensors travel in step 0. */
#define MESSAGE_STEP 1
#define OUTCOME_KEY "outcome"
/* How often a wait looks for a signal. */
#define SLICE_NS (100 * NS_PER_MS)
#define TELL_TIMEOUT_NS (2 * NS_PER_SECOND)

static const struct ferry_op_options message_options = {
	.size = sizeof(message_options),
	.step = MESSAGE_STEP,
};

/* True, with the cause, if the peer has told of a failure. Success is an empty message. */
static bool peer_failed(struct channel *channel, struct ferry_status *why)
{
	if (!channel->hearing || !ferry_op_done(channel->hearing) ||
	    ferry_op_wait(channel->hearing, 0, NULL) || !channel->heard[0])
		return false;
	describe_failure(why, FERRY_ABORTED, "the other end (%s) failed: %s",
			 ferry_peer_name(channel->peer), channel->heard);
	return true;
}

/* What the peer has told says more than the failure that followed from it. */
static enum ferry_code blame(struct channel *channel, enum ferry_code code,
			     struct ferry_status *why)
{
	return code && peer_failed(channel, why) ? FERRY_ABORTED : code;
}

enum ferry_code channel_check(struct channel *channel, struct ferry_status *why)
{
	return interrupt_check(why) ?: peer_failed(channel, why) ? FERRY_ABORTED : FERRY_OK;
}

enum ferry_code channel_wait(struct channel *channel, struct ferry_op *op, struct ferry_status *why)
{
	uint64_t timeout_ns = channel->options.timeout_ns;
	enum ferry_code code = interrupt_check(why);

	for (uint64_t waited_ns = 0; !code && waited_ns < timeout_ns; waited_ns += SLICE_NS) {
		if (!ferry_op_wait(op, MIN(SLICE_NS, timeout_ns - waited_ns), NULL))
			return FERRY_OK;
		if (ferry_op_done(op))
			return blame(channel, ferry_op_wait(op, 0, why), why);
		code = channel_check(channel, why);
	}
	if (code)
		return code;
	return fail(why, FERRY_DEADLINE_EXCEEDED,
		    "timed out after waiting %s for the other end (%s) at %s",
		    format_duration(timeout_ns / 1e9).text, ferry_peer_name(channel->peer),
		    QUOTED(ferry_op_key(op), strlen(ferry_op_key(op))));
}

static enum ferry_code post(struct channel *channel, enum direction direction, const char *key,
			    const struct ferry_tensor *tensor,
			    const struct ferry_op_options *options, struct ferry_op **op,
			    struct ferry_status *why)
{
	if (direction == SENDING)
		return blame(channel, ferry_send(channel->peer, key, tensor, options, op, why),
			     why);
	return blame(channel, ferry_recv(channel->peer, key, tensor, options, op, why), why);
}

enum ferry_code channel_post(struct channel *channel, enum direction direction, const char *key,
			     const struct ferry_tensor *tensor, struct ferry_op **op,
			     struct ferry_status *why)
{
	return post(channel, direction, key, tensor, &channel->data_options, op, why);
}

static enum ferry_code post_message(struct channel *channel, enum direction direction,
				    const char *key, const void *data, size_t bytes,
				    struct ferry_op **op, struct ferry_status *why)
{
	const int64_t length = bytes;
	const struct ferry_tensor tensor = {
		.data = (void *)data,
		.dtype = { FERRY_DTYPE_UINT, 8 },
		.rank = 1,
		.shape = &length,
	};

	return post(channel, direction, key, &tensor, &message_options, op, why);
}

/* Waits for a message's operation, unless @code says that it has failed, and releases it. */
static enum ferry_code finish_message(struct channel *channel, enum ferry_code code,
				      struct ferry_op *op, struct ferry_status *why)
{
	if (!code)
		code = channel_wait(channel, op, why);
	if (code)
		channel_tell_failure(channel, why);
	ferry_op_release(op);
	return code;
}

enum ferry_code channel_put(struct channel *channel, const char *key, const void *data,
			    size_t bytes, struct ferry_status *why)
{
	struct ferry_op *op = NULL;
	enum ferry_code code = post_message(channel, SENDING, key, data, bytes, &op, why);

	return finish_message(channel, code, op, why);
}

enum ferry_code channel_get(struct channel *channel, const char *key, void *data, size_t bytes,
			    struct ferry_status *why)
{
	struct ferry_op *op = NULL;
	enum ferry_code code = post_message(channel, RECEIVING, key, data, bytes, &op, why);

	return finish_message(channel, code, op, why);
}

enum ferry_code channel_exchange(struct channel *channel, const char *key, const void *own,
				 void *peers, size_t bytes, struct ferry_status *why)
{
	struct ferry_op *op = NULL;
	enum ferry_code code = post_message(channel, RECEIVING, key, peers, bytes, &op, why);

	if (!code)
		code = channel_put(channel, key, own, bytes, why);
	return finish_message(channel, code, op, why);
}

void channel_tell_failure(struct channel *channel, const struct ferry_status *why)
{
	struct ferry_status ignored;
	struct ferry_op *op;

	if (!channel->peer || channel->told)
		return;
	channel->told = true;
	if (peer_failed(channel, &ignored) ||
	    post_message(channel, SENDING, OUTCOME_KEY, why->message, strlen(why->message), &op,
			 &ignored))
		return;
	ferry_op_wait(op, TELL_TIMEOUT_NS, NULL);
	ferry_op_release(op);
}

enum ferry_code channel_tell_success(struct channel *channel, struct ferry_status *why)
{
	struct ferry_op *op;
	enum ferry_code code = post_message(channel, SENDING, OUTCOME_KEY, NULL, 0, &op, why);

	channel->told = true;
	if (code)
		return code;
	/* Not channel_wait(): a signal must not turn a success that is being told into a failure. */
	code = ferry_op_wait(op, channel->options.timeout_ns, why);
	ferry_op_release(op);
	return blame(channel, code, why);
}

enum ferry_code channel_await_success(struct channel *channel, struct ferry_status *why)
{
	enum ferry_code code = channel_wait(channel, channel->hearing, why);

	return code ?: peer_failed(channel, why) ? FERRY_ABORTED : FERRY_OK;
}

static enum ferry_code place_outcome(struct ferry_tensor *tensor, size_t bytes, void *context)
{
	struct channel *channel = context;

	tensor->data = channel->heard;
	return bytes < sizeof(channel->heard) ? FERRY_OK : FERRY_OUT_OF_RANGE;
}

static enum ferry_code greet(struct channel *channel, struct ferry_status *why)
{
	struct greeting {
		uint8_t version;
		char role[63];
	} own = { PROTOCOL_VERSION }, peers;
	enum ferry_code code;

	snprintf(own.role, sizeof(own.role), "%s", channel->roles.own);
	code = channel_exchange(channel, "greeting", &own, &peers, sizeof(own), why);
	if (code)
		return code;
	peers.role[sizeof(peers.role) - 1] = '\0';
	if (peers.version != own.version)
		return fail(why, FERRY_FAILED_PRECONDITION,
			    "the two ferry commands speak versions %d and %d", own.version,
			    peers.version);
	if (strcmp(peers.role, channel->roles.peer) != 0)
		return fail(why, FERRY_FAILED_PRECONDITION,
			    "'ferry %s' cannot work with 'ferry %s'", own.role, peers.role);
	return FERRY_OK;
}

enum ferry_code channel_greet(struct channel *channel, struct channel_roles roles,
			      struct ferry_status *why)
{
	struct ferry_op_options hearing = message_options;
	enum ferry_code code;

	channel->roles = roles;
	hearing.allocator = place_outcome;
	hearing.context = channel;
	code = ferry_recv(channel->peer, OUTCOME_KEY, NULL, &hearing, &channel->hearing, why);
	return code ?: greet(channel, why);
}

/* Drops a peer that has left without a word, such as `ferry doctor --peer`, and takes the next. */
static enum ferry_code replace_visitor(struct channel *channel, uint64_t began_ns,
				       struct ferry_status *why)
{
	uint64_t timeout_ns = channel->options.timeout_ns;
	enum ferry_code code;

	cli_say("%s has left without a word; still listening",
		QUOTED(ferry_peer_name(channel->peer), strlen(ferry_peer_name(channel->peer))));
	ferry_op_release(channel->hearing);
	ferry_peer_close(channel->peer);
	channel->hearing = NULL;
	channel->peer = NULL;
	channel->told = false;
	do
		code = interrupt_check(why) ?:
			       ferry_node_accept(channel->node, SLICE_NS, &channel->peer, why);
	while (code == FERRY_DEADLINE_EXCEEDED && monotonic_ns() - began_ns < timeout_ns);
	if (code == FERRY_DEADLINE_EXCEEDED)
		return fail(why, code, "nobody else connected within %s",
			    format_duration(timeout_ns / 1e9).text);
	return code;
}

enum ferry_code channel_meet(struct channel *channel, struct channel_roles roles,
			     struct ferry_status *why)
{
	const struct channel_options *options = &channel->options;
	uint64_t began_ns = monotonic_ns();
	enum ferry_code code;

	if (options->to)
		code = ferry_node_connect(channel->node, options->to, options->timeout_ns,
					  &channel->peer, why);
	else
		code = ferry_node_accept(channel->node, options->timeout_ns, &channel->peer, why);
	if (code)
		return code;
	interrupt_catch();
	do
		code = channel_greet(channel, roles, why);
	while (code == FERRY_UNAVAILABLE && !options->to &&
	       !(code = replace_visitor(channel, began_ns, why)));
	return code;
}

void channel_close(struct channel *channel, enum ferry_code code, const struct ferry_status *why)
{
	if (code)
		channel_tell_failure(channel, why);
	ferry_op_release(channel->hearing);
	ferry_peer_close(channel->peer);
	ferry_node_close(channel->node);
}
