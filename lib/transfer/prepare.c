// SPDX-License-Identifier: MIT
/* Getting what the paths without a copy need of an end: pins and registrations. */
#include "base/tensor.h"
#include "transfer/path.h"

/* Below this a system call copies the bytes sooner than a peer can map them. */
#define SHARE_BYTES (64 * KIB)
/* Below this, staging is cheaper than registering for one transfer. */
#define REGISTER_ONCE_BYTES (256 * KIB)

/* A bundle's registrations serve many transfers, and its small areas go with its large ones. */
#define REGISTER_MEAN_AREA_BYTES (64 * KIB)

/* One area of an end. */
struct part {
	const struct ferry_transfers *transfers;
	const struct ferry_data *data;
	struct ferry_area *area;
	bool destination;
};

static bool may_be_exposed(const struct part *it)
{
	/* A small host tensor travels inside a message, unless the receiver is far behind. */
	return !it->transfers->force_copy &&
	       (it->data->demand || it->area->region ||
		it->data->bytes > it->transfers->session->inline_limit);
}

static size_t mean_area_bytes(const struct ferry_data *data)
{
	return data->bytes / MAX(ferry_data_area_count(data), 1);
}

static bool wants_registration(const struct part *it)
{
	const struct ferry_data *data = it->data;
	uint32_t areas = ferry_data_area_count(data);

	if (!it->area->region && !data->demand && areas > 1 &&
	    MAX(ferry_data_lasting_bytes(data), data->bytes) / areas < REGISTER_MEAN_AREA_BYTES)
		return false;
	return ferry_session_can(it->transfers->session, FERRY_LINK_NEEDS_REGISTRATION) &&
	       may_be_exposed(it) && ferry_data_allows(data, FERRY_PATH_VERBS) &&
	       !ferry_path_runs_obstacle(data, !ferry_device_is_host(it->area->device),
					 FERRY_PATH_VERBS, it->destination);
}

static bool wants_sharing(const struct part *it)
{
	if (it->destination || it->area->region || !may_be_exposed(it) ||
	    !ferry_session_can(it->transfers->session, FERRY_LINK_MAPS_PEER))
		return false;
	if (it->data->demand)
		return it->data->demand == FERRY_PATH_SHM_SHARE;
	return mean_area_bytes(it->data) >= SHARE_BYTES && !it->transfers->mappings.same_process &&
	       ferry_module_present();
}

static enum ferry_code pin(struct ferry_area *area, struct ferry_status *why)
{
	return ferry_region_get(area->data, area->bytes, area->device, true, &area->region, why);
}

/* A whole pool is not registered for the sake of a few blocks, unless a bundle keeps that. */
static bool worth_registering(const struct part *it)
{
	size_t bytes = it->data->bytes;

	return it->data->demand || ferry_data_lasting_bytes(it->data) >= REGISTER_ONCE_BYTES ||
	       (bytes >= REGISTER_ONCE_BYTES &&
		(it->data->store ? mean_area_bytes(it->data) : bytes) >= it->area->bytes / 4);
}

static enum ferry_code register_area(const struct part *it, struct ferry_status *why)
{
	struct ferry_area *area = it->area;
	enum ferry_code code = area->region ? FERRY_OK : pin(area, why);
	bool is_uncached = code && worth_registering(it);

	if (is_uncached)
		code = ferry_region_get_once(area->data, area->bytes, area->device, &area->region,
					     why);
	if (code)
		return code;
	if (is_uncached)
		area->region->can_be_staged = true;
	return ferry_link_register(it->transfers->session->link, area->region, it->destination,
				   &area->registration, why);
}

/* Part of a bundle's registrations would lock memory, and serve nothing. */
static void keep_if_all_registered(const struct ferry_data *data)
{
	const struct ferry_area *area;

	if (!data->members || !(data->paths[false] & FERRY_PATH_BIT(FERRY_PATH_VERBS)))
		return;
	ferry_data_for_each_area(area, data)
		if (ferry_device_is_host(area->device) &&
		    area->region->kind == FERRY_MEMORY_UNKNOWN)
			ferry_data_keep_region(data, area);
}

/* Without a link, only what has arrived already can be received. */
static bool needs_paths(const struct ferry_transfers *transfers, const struct ferry_data *data)
{
	return data->demand != FERRY_PATH_INLINE && transfers->session->link;
}

enum ferry_code ferry_transfers_prepare(const struct ferry_transfers *transfers,
					struct ferry_data *data, bool destination,
					struct ferry_status *why)
{
	struct part it = { transfers, data, .destination = destination };
	enum ferry_code code = ferry_data_hold(data, destination, why);
	bool failed_on[2] = { false, false };
	struct ferry_status trouble;

	if (code || !needs_paths(transfers, data))
		return code;
	/* A failure here only rules out the paths that needed it. */
	trouble.message[0] = '\0';
	ferry_data_for_each_area(it.area, data) {
		bool *has_failed = &failed_on[!ferry_device_is_host(it.area->device)];

		if (!*has_failed && wants_registration(&it))
			*has_failed = register_area(&it, &trouble);
		else if (!*has_failed && wants_sharing(&it))
			*has_failed = pin(it.area, &trouble);
	}
	code = ferry_paths_list(transfers, data, destination, trouble.message, why);
	keep_if_all_registered(data);
	return code;
}

static bool has_all_it_wants(const struct part *it)
{
	struct ferry_link *link = it->transfers->session->link;
	struct ferry_area *area = it->area;

	if (!wants_registration(it))
		return !wants_sharing(it);
	if (area->region)
		area->registration =
			link->ops->find_registration(link, area->region, it->destination);
	return area->registration;
}

enum ferry_code ferry_transfers_prepare_now(const struct ferry_transfers *transfers,
					    struct ferry_data *data, bool destination, bool *whole,
					    struct ferry_status *why)
{
	struct part it = { transfers, data, .destination = destination };
	/* A bundle's members are asked about when it is offered or written. */
	enum ferry_code code = ferry_data_check_range(data, 0, 0, why);
	bool held = ferry_data_try_hold(data);

	*whole = held;
	ferry_data_for_each_area(it.area, data) {
		if (!code && destination)
			code = ferry_region_check_writable(it.area->region, why);
		if (held && needs_paths(transfers, data))
			*whole &= has_all_it_wants(&it);
	}
	if (code)
		*whole = true;
	if (code || !needs_paths(transfers, data) || (!held && !ferry_data_on_host(data)))
		return code;
	return ferry_paths_list(transfers, data, destination, "it is not registered", why);
}
