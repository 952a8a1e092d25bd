// SPDX-License-Identifier: MIT
/* One transfer between two doctors. They take turns, and each tells how its step went. */
#include "doctor_trial.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <ferry/memory.h>

#include "host_view.h"

struct end {
	struct channel *channel;
	const struct trial *trial;
	struct trial_outcome *outcome;
	enum trial_memory memory;
	struct host_view view;
	void *data;
	uint64_t flip; /* a destination starts as the complement of what is to come */
	struct ferry_op *op;
};

static uint64_t word_at(const struct end *end, uint64_t offset)
{
	uint64_t word = (end->trial->seed + offset) * 0x9e3779b97f4a7c15;

	return word ^ (word >> 29);
}

static enum ferry_code fill(void *chunk, size_t bytes, uint64_t offset, void *context,
			    struct ferry_status *why)
{
	const struct end *end = context;

	for (size_t at = 0; at < bytes; at += sizeof(uint64_t)) {
		uint64_t word = word_at(end, offset + at) ^ end->flip;

		memcpy((char *)chunk + at, &word, MIN(sizeof(word), bytes - at));
	}
	return FERRY_OK;
}

static enum ferry_code compare(void *chunk, size_t bytes, uint64_t offset, void *context,
			       struct ferry_status *why)
{
	const struct end *end = context;

	for (size_t at = 0; at < bytes; at += sizeof(uint64_t)) {
		uint64_t word = word_at(end, offset + at);

		if (!memcmp((char *)chunk + at, &word, MIN(sizeof(word), bytes - at)))
			continue;
		end->outcome->wrong_data = true;
		return fail(why, FERRY_DATA_LOSS, "wrong data arrived over %s, at byte %" PRIu64,
			    ferry_path_name(end->outcome->path), offset + at);
	}
	return FERRY_OK;
}

static enum ferry_code make_buffer(struct end *end, struct ferry_status *why)
{
	struct ferry_device device = { FERRY_PLATFORM_HOST };
	size_t bytes = end->trial->bytes;
	enum ferry_code code;

	if (end->memory > MEMORY_SECOND_GPU)
		return fail(why, FERRY_UNIMPLEMENTED, "the other doctor is of a newer version");
	if (end->memory >= MEMORY_GPU)
		device = (struct ferry_device){ FERRY_PLATFORM_CUDA, end->memory - MEMORY_GPU };
	code = host_view_open(&end->view, device, end->channel->options.timeout_ns, why);
	if (code)
		return code;
	if (end->memory != MEMORY_MALLOC)
		code = ferry_alloc(device, bytes, &end->data, why);
	else if (!(end->data = malloc(bytes)))
		code = fail_errno(why, "allocating %zu bytes", bytes);
	return code ?: host_view_write(&end->view, end->data, bytes, fill, end, why);
}

static enum ferry_code post(struct end *end, __typeof__(ferry_send) *call, struct ferry_status *why)
{
	const int64_t length = end->trial->bytes;
	const struct ferry_op_options options = {
		.size = sizeof(options),
		.path = end->trial->demand,
		/* So that a transfer that hangs fails before the other end gives up on this one. */
		.timeout_ns = end->channel->options.timeout_ns / 2,
	};
	enum ferry_code code = make_buffer(end, why);
	const struct ferry_tensor tensor = {
		.data = end->data,
		.device = end->view.device,
		.dtype = { FERRY_DTYPE_UINT, 8 },
		.rank = 1,
		.shape = &length,
	};

	if (code)
		return code;
	return call(end->channel->peer, FORMAT("trial %" PRIx64, end->trial->seed), &tensor,
		    &options, &end->op, why);
}

static enum ferry_code post_receive(struct end *end, struct ferry_status *why)
{
	end->flip = UINT64_MAX;
	return post(end, ferry_recv, why);
}

static enum ferry_code post_send(struct end *end, struct ferry_status *why)
{
	return post(end, ferry_send, why);
}

static enum ferry_code finish_receive(struct end *end, struct ferry_status *why)
{
	struct ferry_result result = { sizeof(result) };
	enum ferry_code code = channel_wait(end->channel, end->op, why);

	if (!code)
		code = ferry_op_result(end->op, &result, why);
	if (code)
		return code;
	end->outcome->path = result.path;
	end->outcome->copies = result.copies;
	return host_view_read(&end->view, end->data, end->trial->bytes, compare, end, why);
}

static enum ferry_code finish_send(struct end *end, struct ferry_status *why)
{
	return channel_wait(end->channel, end->op, why);
}

static const struct step {
	enum direction whose;
	enum ferry_code (*take)(struct end *end, struct ferry_status *why);
} steps[] = {
	{ RECEIVING, post_receive },
	{ SENDING, post_send },
	{ RECEIVING, finish_receive },
	{ SENDING, finish_send },
};

/* Without the trial's key and peer, which the library names first. */
static const char *cause_in(const struct end *end, const char *message)
{
	const char *lead = FORMAT(" %s: ", ferry_peer_name(end->channel->peer));
	const char *found = strstr(message, lead);

	return found ? found + strlen(lead) : message;
}

static enum ferry_code take_step(struct end *end, const struct step *step, struct ferry_status *why)
{
	struct trial_outcome *outcome = end->outcome;

	outcome->code = step->take(end, why);
	if (outcome->code) {
		const char *cause = cause_in(end, why->message);

		cli_format(outcome->message, "%.*s", (int)strcspn(cause, "\n"), cause);
	}
	return channel_put(end->channel, "step", outcome, sizeof(*outcome), why);
}

enum ferry_code trial_run(struct channel *channel, const struct trial *trial,
			  enum direction direction, struct trial_outcome *outcome,
			  struct ferry_status *why)
{
	struct end end = { channel, trial, outcome,
			   direction == SENDING ? trial->from : trial->to };
	enum ferry_code code = FERRY_OK;

	*outcome = (struct trial_outcome){ 0 };
	for (size_t i = 0; i < ARRAY_SIZE(steps) && !code && !outcome->code; i++)
		if (steps[i].whose == direction)
			code = take_step(&end, &steps[i], why);
		else
			code = channel_get(channel, "step", outcome, sizeof(*outcome), why);
	outcome->message[sizeof(outcome->message) - 1] = '\0';

	ferry_op_release(end.op);
	if (end.memory == MEMORY_MALLOC)
		free(end.data);
	else
		ferry_free(end.data);
	host_view_close(&end.view);
	/* Or this trial's pins would count against the next one's memlock limit. */
	ferry_cache_flush();
	return code;
}
