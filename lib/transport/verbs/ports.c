// SPDX-License-Identifier: MIT
#include "transport/verbs/ports.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"

/* More GIDs than a device's ports have in use, which are all that the kernel returns. */
#define MAX_GIDS 1024

struct search {
	const struct ferry_verbs_settings *settings;
	struct ferry_verbs_offer *offer;
	struct ferry_verbs_port *ports;
	unsigned int port_count;
	/* Why each device or port was passed over; the code is that of the first. */
	struct ferry_status refusals;
	/* Of the device being looked at. */
	struct ibv_gid_entry gids[MAX_GIDS];
	size_t gid_count;
};

static void pass_over(struct search *search, const struct ferry_status *why)
{
	ferry_log(FERRY_LOG_INFO, "not using RDMA: %s", why->message);
	if (search->refusals.code)
		ferry_status_append(&search->refusals, "; %s", why->message);
	else
		search->refusals = *why;
}

/* Both are codes with one bit set. */
static uint32_t megabits_per_second(const struct ibv_port_attr *port)
{
	static const uint32_t lane_speeds[] = { 2500,  5000,  10000, 10000,
						14000, 25000, 50000, 100000 };
	static const uint32_t lane_counts[] = { 1, 4, 8, 12, 2, 1, 1, 1 };

	if (!port->active_speed || !port->active_width)
		return 0;
	return lane_speeds[__builtin_ctz(port->active_speed)] *
	       lane_counts[__builtin_ctz(port->active_width)];
}

static int mtu_bytes(enum ibv_mtu mtu)
{
	return 128 << mtu;
}

static enum ferry_code check_port(const struct ferry_verbs_settings *settings,
				  const struct ibv_port_attr *port, struct ferry_status *why)
{
	if (port->state != IBV_PORT_ACTIVE)
		return ferry_fail(why, FERRY_UNAVAILABLE, "its state is \"%s\" (%s)",
				  ferry_rdma.ibv_port_state_str(port->state),
				  port->state == IBV_PORT_INIT ?
					  "is a subnet manager running?" :
					  "check the cable and the interface");
	if (settings->mtu_bytes > mtu_bytes(port->active_mtu))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "RDMA_MTU is %d, above its active MTU of %d", settings->mtu_bytes,
				  mtu_bytes(port->active_mtu));
	if (settings->pkey_index && settings->pkey_index >= port->pkey_tbl_len)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "RDMA_PKEY is %d, but it is an index into a table of %u keys",
				  settings->pkey_index, port->pkey_tbl_len);
	return FERRY_OK;
}

static void offer_gid(struct search *search, struct ferry_nic *nic,
		      const struct ibv_port_attr *port, const struct ibv_gid_entry *entry)
{
	struct ferry_verbs_address *address = &search->offer->addresses[search->offer->count];
	bool infiniband = port->link_layer != IBV_LINK_LAYER_ETHERNET;

	*address = (struct ferry_verbs_address){
		.megabits_per_second = megabits_per_second(port),
		.max_message_bytes = port->max_msg_sz,
		.lid = port->lid,
		.gid_type = entry->gid_type,
		.mtu = port->active_mtu,
		.port_id = search->port_count,
		.flags = port->flags & IBV_QPF_GRH_REQUIRED ? FERRY_ADDRESS_NEEDS_GRH : 0,
	};
	memcpy(&address->gid, &entry->gid, sizeof(address->gid));
	while (search->settings->mtu_bytes != FERRY_VERBS_UNSET &&
	       mtu_bytes(address->mtu) > search->settings->mtu_bytes)
		address->mtu--;
	search->ports[search->offer->count++] = (struct ferry_verbs_port){
		.nic = nic,
		.number = entry->port_num,
		.gid_index = entry->gid_index,
		.ifindex = infiniband ? 0 : entry->ndev_ifindex,
	};
}

static bool has_roce_v2(const struct search *search, unsigned int number)
{
	for (size_t i = 0; i < search->gid_count; i++)
		if (search->gids[i].port_num == number &&
		    search->gids[i].gid_type == IBV_GID_TYPE_ROCE_V2)
			return true;
	return false;
}

static bool is_wanted(const struct search *search, const struct ibv_gid_entry *entry)
{
	if (search->settings->gid_index != FERRY_VERBS_UNSET)
		return entry->gid_index == (unsigned int)search->settings->gid_index;
	if (entry->gid_type == IBV_GID_TYPE_IB)
		return !entry->gid_index;
	/* A queue pair names its GID in eight bits. */
	return entry->gid_index <= UINT8_MAX &&
	       (entry->gid_type == IBV_GID_TYPE_ROCE_V2 || !has_roce_v2(search, entry->port_num));
}

static enum ferry_code offer_port(struct search *search, struct ferry_nic *nic, unsigned int number,
				  struct ferry_status *why)
{
	unsigned int before = search->offer->count;
	struct ibv_port_attr port = { 0 };
	enum ferry_code code;
	int error;

	error = ferry_rdma.ibv_query_port(nic->context, number, (void *)&port);
	if (error)
		return ferry_fail_errno(why, error, "asking for its state");
	code = check_port(search->settings, &port, why);
	if (code)
		return code;
	if (before == FERRY_MAX_ADDRESSES)
		return ferry_fail(why, FERRY_RESOURCE_EXHAUSTED,
				  "%d addresses are on offer already: choose with RDMA_DEVICE",
				  FERRY_MAX_ADDRESSES);

	for (size_t i = 0; i < search->gid_count && search->offer->count < FERRY_MAX_ADDRESSES; i++)
		if (search->gids[i].port_num == number && is_wanted(search, &search->gids[i]))
			offer_gid(search, nic, &port, &search->gids[i]);
	if (search->offer->count > before) {
		search->port_count++;
		return FERRY_OK;
	}
	if (search->settings->gid_index != FERRY_VERBS_UNSET)
		return ferry_fail(
			why, FERRY_INVALID_ARGUMENT,
			"RDMA_GID_INDEX is %d, but it has no GID there (see ibv_devinfo -v)",
			search->settings->gid_index);
	return ferry_fail(
		why, FERRY_UNAVAILABLE,
		"it has no GID (its interface needs an address in this network namespace)");
}

static enum ferry_code check_kind(const struct ibv_device *device, struct ferry_status *why)
{
	const char *kind;

	switch (device->transport_type) {
	case IBV_TRANSPORT_IB:
		return FERRY_OK;
	case IBV_TRANSPORT_IWARP:
		kind = "an iWARP device";
		break;
	case IBV_TRANSPORT_UNSPECIFIED:
		kind = "an EFA device";
		break;
	default:
		kind = "a device of another kind";
	}
	return ferry_fail(why, FERRY_UNIMPLEMENTED,
			  "%s is %s, which is unsupported: Ferry needs InfiniBand or RoCE",
			  device->name, kind);
}

static enum ferry_code check_limits(const struct ferry_verbs_settings *settings,
				    const struct ferry_nic *nic, struct ferry_status *why)
{
	if (settings->port > nic->limits.phys_port_cnt)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "RDMA_DEVICE_PORT is %d, but the last port of %s is %u",
				  settings->port, nic->name, nic->limits.phys_port_cnt);
	if (settings->queue_depth > nic->limits.max_qp_wr)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "RDMA_QUEUE_DEPTH is %d, but %s allows at most %d",
				  settings->queue_depth, nic->name, nic->limits.max_qp_wr);
	return FERRY_OK;
}

static enum ferry_code offer_device(struct search *search, struct ferry_nics *nics,
				    struct ibv_device *device, struct ferry_status *why)
{
	const struct ferry_verbs_settings *settings = search->settings;
	struct ferry_nic *nic;
	enum ferry_code code;
	ssize_t gids;

	code = check_kind(device, why);
	if (!code)
		code = ferry_nic_open(nics, device, &nic, why);
	if (!code)
		code = check_limits(settings, nic, why);
	if (code)
		return code;
	gids = ferry_rdma._ibv_query_gid_table(nic->context, search->gids, MAX_GIDS, 0,
					       sizeof(search->gids[0]));
	if (gids < 0)
		return ferry_fail_errno(why, -gids, "reading the GIDs of %s", nic->name);
	search->gid_count = gids;

	for (int number = 1; number <= nic->limits.phys_port_cnt; number++) {
		if (settings->port != FERRY_VERBS_UNSET && settings->port != number)
			continue;
		if (offer_port(search, nic, number, why)) {
			ferry_status_prefix(why, "%s port %d", nic->name, number);
			pass_over(search, why);
		}
	}
	return FERRY_OK;
}

static bool is_named(const struct ibv_device *device, const char *name, size_t length)
{
	return strlen(device->name) == length && !memcmp(device->name, name, length);
}

static bool is_allowed(const struct ibv_device *device, const char *names)
{
	const char *name = names;
	size_t length;

	while (!is_named(device, name, length = strcspn(name, ",")) && name[length])
		name += length + 1;
	return !*names || is_named(device, name, length);
}

static enum ferry_code check_names(struct ibv_device **devices, const char *names,
				   struct ferry_status *why)
{
	for (const char *name = names; *name; name += *name == ',') {
		size_t length = strcspn(name, ","), at = 0;

		while (devices[at] && !is_named(devices[at], name, length))
			at++;
		if (!devices[at]) {
			ferry_fail(why, FERRY_INVALID_ARGUMENT,
				   "RDMA_DEVICE names \"%.*s\", but the devices here are",
				   (int)length, name);
			for (at = 0; devices[at]; at++)
				ferry_status_append(why, "%s %s", at ? "," : "", devices[at]->name);
			return FERRY_INVALID_ARGUMENT;
		}
		name += length;
	}
	return FERRY_OK;
}

static enum ferry_code offer_devices(struct search *search, struct ferry_nics *nics,
				     struct ibv_device **devices, struct ferry_status *why)
{
	enum ferry_code code = check_names(devices, search->settings->devices, why);
	struct ferry_status refusal;

	if (code)
		return code;
	for (; *devices; devices++)
		if (is_allowed(*devices, search->settings->devices) &&
		    offer_device(search, nics, *devices, &refusal))
			pass_over(search, &refusal);
	if (search->offer->count)
		return FERRY_OK;
	ferry_status_prefix(&search->refusals, "no RDMA port can be used");
	return ferry_fail_with(why, &search->refusals);
}

enum ferry_code ferry_verbs_find_ports(struct ferry_nics *nics,
				       const struct ferry_verbs_settings *settings,
				       struct ferry_verbs_offer *offer,
				       struct ferry_verbs_port ports[FERRY_MAX_ADDRESSES],
				       struct ferry_status *why)
{
	struct ibv_device **devices = ferry_rdma.ibv_get_device_list(NULL);
	struct search *search = NULL;
	enum ferry_code code;

	if (!devices && errno == ENOSYS)
		return ferry_fail(why, FERRY_UNAVAILABLE,
				  "there is no RDMA device: the kernel has not loaded ib_uverbs");
	if (!devices)
		return ferry_fail_errno(why, errno, "listing the RDMA devices");

	if (!*devices) {
		code = ferry_fail(
			why, FERRY_UNAVAILABLE,
			"there is no RDMA device (one needs its driver, ibverbs-providers and /dev/infiniband)");
	} else if (!(search = calloc(1, sizeof(*search)))) {
		code = ferry_fail_no_memory(why, "the RDMA ports");
	} else {
		search->settings = settings;
		search->offer = offer;
		search->ports = ports;
		offer->count = 0;
		code = offer_devices(search, nics, devices, why);
	}
	free(search);
	ferry_rdma.ibv_free_device_list(devices);
	return code;
}
