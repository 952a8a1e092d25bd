/* SPDX-License-Identifier: MIT */
/* One transfer between two doctors, with every byte checked. These structs cross the wire. */
#ifndef FERRY_TOOL_DOCTOR_TRIAL_H
#define FERRY_TOOL_DOCTOR_TRIAL_H

#include "channel.h"
#include "cli.h"

enum trial_memory {
	MEMORY_FERRY,
	MEMORY_MALLOC,
	MEMORY_GPU,
	MEMORY_SECOND_GPU,
};

struct trial {
	uint64_t bytes; /* 0 ends the visit */
	uint64_t seed;
	uint32_t from, to; /* enum trial_memory */
	uint32_t demand; /* enum ferry_path */
	uint32_t visitor_sends;
};

struct trial_outcome {
	uint32_t code, path, copies;
	uint32_t wrong_data;
	char message[FORMAT_SIZE];
};

/* Plays one end. It fails only if the channel does: the transfer's own failure is an outcome. */
enum ferry_code trial_run(struct channel *channel, const struct trial *trial,
			  enum direction direction, struct trial_outcome *outcome,
			  struct ferry_status *why);

/* Whether a demanded path is simply not on offer, which is no fault. */
static inline bool trial_was_refused(const struct trial *trial, const struct trial_outcome *outcome)
{
	return trial->demand && outcome->code == FERRY_FAILED_PRECONDITION;
}

#endif
