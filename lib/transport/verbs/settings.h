/* SPDX-License-Identifier: MIT */
/* The RDMA_* variables of the environment, which are read for each connection. */
#ifndef FERRY_TRANSPORT_VERBS_SETTINGS_H
#define FERRY_TRANSPORT_VERBS_SETTINGS_H

#include <ferry/status.h>

#define FERRY_VERBS_UNSET (-1)

struct ferry_verbs_settings {
	char devices[512]; /* names between commas; "" for all */
	int port, gid_index, mtu_bytes, timeout; /* each may be FERRY_VERBS_UNSET */
	int pkey_index, queue_depth, retry_count, service_level, traffic_class;
};

enum ferry_code ferry_verbs_settings_read(struct ferry_verbs_settings *settings,
					  struct ferry_status *why);

/* The timeout that is set, or else one whose resends outlast an outage of @outage_ns. */
int ferry_verbs_settings_timeout(const struct ferry_verbs_settings *settings, uint64_t outage_ns);

#endif
