// SPDX-License-Identifier: MIT
/* Describing the ports to a tool. It asks the search that connections use, and so agrees with it. */
#include <ferry/inspect.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/status.h"
#include "transport/verbs/ports.h"

struct entry {
	struct ferry_rdma_port port;
	char device[IBV_SYSFS_NAME_MAX];
	struct ferry_status refusal;
	struct ferry_rdma_gid gids[FERRY_MAX_ADDRESSES];
	char texts[FERRY_MAX_ADDRESSES][FERRY_ADDRESS_TEXT_SIZE];
};

struct search {
	struct ferry_verbs_settings settings;
	struct ferry_verbs_offer offer;
	struct ferry_verbs_port ports[FERRY_MAX_ADDRESSES];
};

struct survey {
	struct ferry_nics *nics;
	struct search whole, narrow;
	const struct ferry_rdma_port *first, **next;
};

static enum ferry_code find(struct survey *survey, struct search *search, struct ferry_status *why)
{
	return ferry_verbs_find_ports(survey->nics, &search->settings, &search->offer,
				      search->ports, why);
}

static void take_addresses(struct entry *entry, const struct search *search)
{
	const struct ferry_rdma_gid **next = &entry->port.gids;

	for (unsigned int i = 0; i < search->offer.count; i++) {
		const struct ferry_verbs_address *address = &search->offer.addresses[i];
		const struct ferry_verbs_port *port = &search->ports[i];

		if (port->number != entry->port.number ||
		    strcmp(port->nic->name, entry->device) != 0)
			continue;
		entry->gids[i] = (struct ferry_rdma_gid){
			.size = sizeof(entry->gids[i]),
			.text = ferry_verbs_address_text(address, entry->texts[i]),
			.index = port->gid_index,
		};
		*next = &entry->gids[i];
		next = &entry->gids[i].next;
		entry->port.megabits_per_second = address->megabits_per_second;
		entry->port.mtu_bytes = 128u << address->mtu;
		entry->port.takes_dmabuf = port->nic->takes_dmabuf;
	}
}

/* Searches that port alone, whose failure then has no other port's causes in it. */
static void find_refusal(struct survey *survey, struct entry *entry)
{
	static const char preamble[] = "no RDMA port can be used: ";
	struct ferry_verbs_settings *settings = &survey->narrow.settings;
	char *message = entry->refusal.message;

	*settings = survey->whole.settings;
	snprintf(settings->devices, sizeof(settings->devices), "%s", entry->device);
	settings->port = entry->port.number ? (int)entry->port.number : FERRY_VERBS_UNSET;
	if (!find(survey, &survey->narrow, &entry->refusal))
		ferry_fail(&entry->refusal, FERRY_CANCELLED, "%s port %u: %s", entry->device,
			   entry->port.number,
			   survey->whole.offer.count == FERRY_MAX_ADDRESSES ?
				   "other ports fill the offer: choose with RDMA_DEVICE" :
				   "RDMA_DEVICE or RDMA_DEVICE_PORT leaves it out");
	if (!strncmp(message, preamble, strlen(preamble)))
		memmove(message, message + strlen(preamble),
			strlen(message + strlen(preamble)) + 1);
	entry->port.refusal = &entry->refusal;
}

static enum ferry_code add_port(struct survey *survey, const char *device, unsigned int number,
				struct ferry_status *why)
{
	struct entry *entry = calloc(1, sizeof(*entry));

	if (!entry)
		return ferry_fail_no_memory(why, "an RDMA port");
	snprintf(entry->device, sizeof(entry->device), "%s", device);
	entry->port = (struct ferry_rdma_port){
		.size = sizeof(entry->port),
		.device = entry->device,
		.number = number,
	};
	take_addresses(entry, &survey->whole);
	if (!entry->port.gids)
		find_refusal(survey, entry);
	*survey->next = &entry->port;
	survey->next = &entry->port.next;
	return FERRY_OK;
}

static enum ferry_code add_device(struct survey *survey, struct ibv_device *device,
				  struct ferry_status *why)
{
	enum ferry_code code = FERRY_OK;
	struct ferry_status ignored;
	struct ferry_nic *nic;

	if (ferry_nic_open(survey->nics, device, &nic, &ignored))
		return add_port(survey, device->name, 0, why);
	for (unsigned int number = 1; number <= nic->limits.phys_port_cnt && !code; number++)
		code = add_port(survey, device->name, number, why);
	return code;
}

static enum ferry_code run_survey(struct survey *survey, struct ferry_status *why)
{
	const struct ferry_verbs_settings *settings = &survey->whole.settings;
	struct ferry_status failure;
	enum ferry_code found = find(survey, &survey->whole, &failure), code = FERRY_OK;
	struct ibv_device **devices;

	/* A name or a number that matches nothing is no port's fault. */
	if (found == FERRY_INVALID_ARGUMENT && *settings->devices)
		return ferry_fail_with(why, &failure);
	devices = ferry_rdma.ibv_get_device_list(NULL);
	for (size_t i = 0; devices && devices[i] && !code; i++)
		code = add_device(survey, devices[i], why);
	if (devices)
		ferry_rdma.ibv_free_device_list(devices);
	if (code || survey->first)
		return code;
	return found ? ferry_fail_with(why, &failure) :
		       ferry_fail(why, FERRY_UNAVAILABLE, "the RDMA devices have just gone");
}

enum ferry_code ferry_rdma_ports_list(const struct ferry_rdma_port **ports,
				      struct ferry_status *why)
{
	struct survey *survey;
	enum ferry_code code;

	if (!ports)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the place for the ports is NULL");
	survey = calloc(1, sizeof(*survey));
	if (!survey)
		return ferry_fail_no_memory(why, "the RDMA ports");
	survey->next = &survey->first;
	code = ferry_verbs_settings_read(&survey->whole.settings, why);
	if (!code)
		code = ferry_verbs_load(why);
	if (!code)
		code = ferry_nics_get(&survey->nics, why);
	if (!code)
		code = run_survey(survey, why);
	if (code)
		ferry_rdma_ports_free(survey->first);
	else
		*ports = survey->first;
	ferry_nics_put(survey->nics);
	free(survey);
	return code;
}

void ferry_rdma_ports_free(const struct ferry_rdma_port *ports)
{
	while (ports) {
		struct entry *entry = container_of(ports, struct entry, port);

		ports = ports->next;
		free(entry);
	}
}
