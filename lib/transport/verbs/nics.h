/* SPDX-License-Identifier: MIT */
/*
 * The RDMA devices that the process has open. All its links share each one's context and protection
 * domain, so that memory is registered once for any number of peers. They are closed, and their
 * registrations dropped, when the last link goes. Thread-safe.
 *
 * A forked child starts with none, and closes its copies of their descriptors: it could otherwise
 * take its parent's events, and would keep its queue pairs after its death.
 */
#ifndef FERRY_TRANSPORT_VERBS_NICS_H
#define FERRY_TRANSPORT_VERBS_NICS_H

#include "base/list.h"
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

static inline bool ferry_nic_is_soft_roce(const struct ferry_nic *nic)
{
	return nic->limits.vendor_id == 0xffffff;
}

struct ferry_nics {
	unsigned int fork_generation;
	struct ferry_monitor *monitor; /* there from the first NIC on */
	unsigned int users, count;
	struct ferry_nic *nics[FERRY_MAX_NICS];
};

/* Where a completion queue signals. */
struct ferry_completion_channel {
	struct ibv_comp_channel *ibv;
	struct ferry_list link;
};

enum ferry_code ferry_nics_get(struct ferry_nics **set, struct ferry_status *why);

/* Accepts NULL. */
void ferry_nics_put(struct ferry_nics *set);

/* Opens @device unless it is open already. The NIC lasts as long as the set. */
enum ferry_code ferry_nic_open(struct ferry_nics *set, struct ibv_device *device,
			       struct ferry_nic **nic, struct ferry_status *why);

/* The channel does not block. Returns false and sets errno if it cannot be made. */
bool ferry_completion_channel_open(struct ferry_completion_channel *channel, struct ferry_nic *nic);

/* Accepts one that is zeroed. */
void ferry_completion_channel_close(struct ferry_completion_channel *channel);

#endif
