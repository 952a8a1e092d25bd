/* SPDX-License-Identifier: MIT */
/*
 * The RDMA devices that the process has open. All its links share each one's context and protection
 * domain, so that memory is registered once for any number of peers. They are closed, and their
 * registrations dropped, when the last link goes. A forked child starts with none. Thread-safe.
 */
#ifndef FERRY_TRANSPORT_VERBS_NICS_H
#define FERRY_TRANSPORT_VERBS_NICS_H

#include "transport/verbs/api.h"

#define FERRY_MAX_NICS 64

struct ferry_nic {
	const char *name;
	unsigned int index; /* in its set */
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_device_attr limits;
	bool takes_dmabuf;
};

struct ferry_nics {
	unsigned int fork_generation;
	struct ferry_monitor *monitor; /* there from the first NIC on */
	unsigned int users, count;
	struct ferry_nic *nics[FERRY_MAX_NICS];
};

enum ferry_code ferry_nics_get(struct ferry_nics **set, struct ferry_status *why);

/* Accepts NULL. */
void ferry_nics_put(struct ferry_nics *set);

/* Opens @device unless it is open already. The NIC lasts as long as the set. */
enum ferry_code ferry_nic_open(struct ferry_nics *set, struct ibv_device *device,
			       struct ferry_nic **nic, struct ferry_status *why);

#endif
