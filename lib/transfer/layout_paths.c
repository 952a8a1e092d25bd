// SPDX-License-Identifier: MIT
/* The paths that do not suit an end with gaps. Staging suits every one. */
#include "transfer/layout.h"
#include "transfer/transfer.h"

/* A work request, a TLS record or a range that the kernel pins costs about as much as copying this. */
#define SHORT_RUN_BYTES KIB

const char *ferry_layout_obstacle(const struct ferry_end *end, enum ferry_path path,
				  bool destination)
{
	bool pays_for_each_run = path == FERRY_PATH_VERBS || path == FERRY_PATH_TCP ||
				 (path == FERRY_PATH_SHM_READ && !destination);

	if (end->layout && pays_for_each_run && !end->demand &&
	    end->bytes / end->layout->merged_runs < SHORT_RUN_BYTES)
		return "the tensor lies in runs of less than 1 KiB, which are staged unless both ends demand this path";
	return NULL;
}
