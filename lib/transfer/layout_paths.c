// SPDX-License-Identifier: MIT
/* The paths that do not suit an end with short runs. Staging suits every one. */
#include "transfer/layout.h"
#include "transfer/transfer.h"

/* A work request, or one more range for a socket, costs about as much as copying this. */
#define SHORTEST_WRITTEN_RUN KIB
/* The kernel pins each range that it reads from another process. */
#define SHORTEST_READ_RUN (4 * KIB)

#define STAGED ", which are staged unless both ends demand this path"

const char *ferry_layout_obstacle(const struct ferry_end *end, enum ferry_path path,
				  bool destination)
{
	size_t mean_run;

	if (!end->layout || end->demand)
		return NULL;
	mean_run = end->bytes / end->layout->merged_runs;
	if ((path == FERRY_PATH_VERBS || path == FERRY_PATH_TCP) && mean_run < SHORTEST_WRITTEN_RUN)
		return "the tensor lies in runs of less than 1 KiB" STAGED;
	if (path == FERRY_PATH_SHM_READ && !destination && mean_run < SHORTEST_READ_RUN)
		return "the source lies in runs of less than 4 KiB" STAGED;
	return NULL;
}
