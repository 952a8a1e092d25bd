/* SPDX-License-Identifier: MIT */
/* The RDMA_* variables of the environment, which are read for each connection. */
#ifndef FERRY_TRANSPORT_VERBS_SETTINGS_H
#define FERRY_TRANSPORT_VERBS_SETTINGS_H

#include <ferry/status.h>

#define FERRY_VERBS_UNSET (-1)

struct ferry_verbs_settings {
	char devices[512]; /* names between commas; "" for all */
	int port, gid_index, mtu_bytes; /* each may be FERRY_VERBS_UNSET */
	int pkey_index, queue_depth, timeout, retry_count, service_level, traffic_class;
};

enum ferry_code ferry_verbs_settings_read(struct ferry_verbs_settings *settings,
					  struct ferry_status *why);

#endif
