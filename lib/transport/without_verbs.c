// SPDX-License-Identifier: MIT
/* What a build without RDMA says about its ports. */
#include <ferry/inspect.h>
#include <ferry/loader.h>

#include "base/status.h"

#if !FERRY_WITH_VERBS

enum ferry_code ferry_rdma_ports_list(const struct ferry_rdma_port **ports,
				      struct ferry_status *why)
{
	return ferry_fail_from(why, FERRY_UNIMPLEMENTED, FERRY_SOURCE_LOADER, FERRY_LOAD_NOT_BUILT,
			       "this Ferry was built without the headers of libibverbs and libnl");
}

void ferry_rdma_ports_free(const struct ferry_rdma_port *ports)
{
}

#endif
