/* SPDX-License-Identifier: MIT */
/* Counts what a file's transfer has done, shows progress on a terminal, and prints the result. */
#ifndef FERRY_TOOL_TALLY_H
#define FERRY_TOOL_TALLY_H

#include "channel.h"
#include "safetensors.h"

#define TALLY_MAX_ROUTES 32

/* The operations that took one path with one number of copies. */
struct route {
	enum ferry_path path;
	uint32_t copies;
	uint64_t operations, bytes;
};

struct tally {
	const struct safetensors *contents;
	uint64_t start_ns, shown_ns, bytes;
	bool on_terminal, progress_shown;
	struct route routes[TALLY_MAX_ROUTES];
	size_t route_count;
};

void tally_start(struct tally *tally, const struct safetensors *contents);
void tally_add(struct tally *tally, const struct ferry_result *result);
void tally_clear_progress(struct tally *tally);
void tally_print(struct tally *tally, const struct channel *channel, enum direction direction,
		 bool as_json);

#endif
