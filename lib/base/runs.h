/* SPDX-License-Identifier: MIT */
/* Walking two ends together, in runs that have no gap in either. Needs no lock. */
#ifndef FERRY_BASE_RUNS_H
#define FERRY_BASE_RUNS_H

#include <sys/uio.h>

#include "base/layout.h"

/* A place in one end. A row is all of a layout's innermost dimension. */
struct ferry_cursor {
	const struct ferry_layout *layout;
	size_t at, left; /* the next byte, and how many its run still has */
	size_t row_at;
	uint64_t row, column;
};

struct ferry_runs {
	struct ferry_cursor to, from;
	size_t left;
};

/*
 * Covers @bytes of the tensor from @offset on. Places count from the lowest byte of an end that has
 * a layout, and from @offset in one that has none.
 */
void ferry_runs_begin(struct ferry_runs *runs, const struct ferry_layout *to,
		      const struct ferry_layout *from, size_t offset, size_t bytes);

/* Gives the next run, merged with those that follow on. Returns its length, at most @most. */
size_t ferry_runs_next(struct ferry_runs *runs, size_t most, size_t *to_at, size_t *from_at);

/* Copies all that is left; with @streaming, long runs bypass the cache. */
void ferry_runs_copy(struct ferry_runs *runs, char *to, const char *from, bool streaming);

/* Copies a whole tensor of which one end or both have a layout. */
void ferry_layout_copy(char *to, const struct ferry_layout *to_layout, const char *from,
		       const struct ferry_layout *from_layout);

/*
 * Lists where *@bytes of a tensor lie, from @offset on, in at most @most parts. Returns how many
 * it took, and cuts *@bytes to what they hold.
 */
size_t ferry_layout_list(const char *data, const struct ferry_layout *layout, size_t offset,
			 size_t *bytes, struct iovec *parts, size_t most);

#endif
