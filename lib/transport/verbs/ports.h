/* SPDX-License-Identifier: MIT */
/* Finding the active ports that the settings allow, and the addresses that they answer to. */
#ifndef FERRY_TRANSPORT_VERBS_PORTS_H
#define FERRY_TRANSPORT_VERBS_PORTS_H

#include "transport/verbs/nics.h"
#include "transport/verbs/pairing.h"
#include "transport/verbs/settings.h"

/* Where an offered address is on this machine. */
struct ferry_verbs_port {
	struct ferry_nic *nic;
	uint8_t number, gid_index;
	unsigned int ifindex; /* 0 on InfiniBand */
};

/* Fills @offer and, in the same order, @ports. If there is none, says what is wrong with each. */
enum ferry_code ferry_verbs_find_ports(struct ferry_nics *nics,
				       const struct ferry_verbs_settings *settings,
				       struct ferry_verbs_offer *offer,
				       struct ferry_verbs_port ports[FERRY_MAX_ADDRESSES],
				       struct ferry_status *why);

#endif
