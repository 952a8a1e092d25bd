// SPDX-License-Identifier: MIT
/* TensorFlow's code and its manual spelled six of the variables differently. Both spellings work. */
#include "transport/verbs/settings.h"

#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "base/status.h"

#define FIELD(name) offsetof(struct ferry_verbs_settings, name)

/* A NIC resends after this time, doubled as often as its timeout says. */
#define TIMEOUT_UNIT_NS UINT64_C(4096)
/* 0.27 s, which a congested network needs, to 137 s: one lost packet can cost that long. */
#define LEAST_DEFAULT_TIMEOUT 16
#define MOST_DEFAULT_TIMEOUT 25

static const struct variable {
	const char *name, *alias;
	size_t field;
	int least, most, fallback;
	bool power_of_two;
} variables[] = {
	{ "RDMA_DEVICE_PORT", NULL, FIELD(port), 1, 255, FERRY_VERBS_UNSET },
	{ "RDMA_GID_INDEX", NULL, FIELD(gid_index), 0, 255, FERRY_VERBS_UNSET },
	{ "RDMA_PKEY", "RDMA_QP_PKEY_INDEX", FIELD(pkey_index), 0, 65535, 0 },
	{ "RDMA_QUEUE_DEPTH", "RDMA_QP_QUEUE_DEPTH", FIELD(queue_depth), 1, 65536, 256 },
	{ "RDMA_TIMEOUT", "RDMA_QP_TIMEOUT", FIELD(timeout), 0, 31, FERRY_VERBS_UNSET },
	{ "RDMA_RETRY_CNT", "RDMA_QP_RETRY_COUNT", FIELD(retry_count), 0, 7, 7 },
	{ "RDMA_SL", "RDMA_QP_SL", FIELD(service_level), 0, 15, 0 },
	{ "RDMA_MTU", "RDMA_QP_MTU", FIELD(mtu_bytes), 256, 4096, FERRY_VERBS_UNSET, true },
	{ "RDMA_TRAFFIC_CLASS", NULL, FIELD(traffic_class), 0, 255, 0 },
};

static enum ferry_code read_number(const struct variable *variable, const char *name, int *value,
				   struct ferry_status *why)
{
	const char *text = name ? secure_getenv(name) : NULL;
	long number;

	*value = FERRY_VERBS_UNSET;
	if (!text || !*text)
		return FERRY_OK;
	number = text[strspn(text, "0123456789")] ? -1 : strtol(text, NULL, 10);
	if (number < variable->least || number > variable->most ||
	    (variable->power_of_two && (number & (number - 1))))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "%s is \"%.64s\": it must be a %s from %d to %d", name, text,
				  variable->power_of_two ? "power of two" : "whole number",
				  variable->least, variable->most);
	*value = number;
	return FERRY_OK;
}

static enum ferry_code read_variable(const struct variable *variable, int *value,
				     struct ferry_status *why)
{
	enum ferry_code code;
	int aliased;

	code = read_number(variable, variable->name, value, why);
	if (code)
		return code;
	code = read_number(variable, variable->alias, &aliased, why);
	if (code)
		return code;
	if (*value == FERRY_VERBS_UNSET)
		*value = aliased == FERRY_VERBS_UNSET ? variable->fallback : aliased;
	else if (aliased != FERRY_VERBS_UNSET && aliased != *value)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "%s is %d but its other spelling, %s, is %d: unset one of them",
				  variable->name, *value, variable->alias, aliased);
	return FERRY_OK;
}

enum ferry_code ferry_verbs_settings_read(struct ferry_verbs_settings *settings,
					  struct ferry_status *why)
{
	const char *devices = secure_getenv("RDMA_DEVICE");
	size_t length = devices ? strlen(devices) : 0;

	memset(settings, 0, sizeof(*settings));
	if (length >= sizeof(settings->devices))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "RDMA_DEVICE has %zu characters, and the limit is %zu", length,
				  sizeof(settings->devices) - 1);
	if (length)
		memcpy(settings->devices, devices, length);

	for (size_t i = 0; i < ARRAY_SIZE(variables); i++) {
		int *value = (int *)((char *)settings + variables[i].field);
		enum ferry_code code = read_variable(&variables[i], value, why);

		if (code)
			return code;
	}
	if (settings->port != FERRY_VERBS_UNSET && !length)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "RDMA_DEVICE_PORT is set, so RDMA_DEVICE must name its device");
	return FERRY_OK;
}

int ferry_verbs_settings_timeout(const struct ferry_verbs_settings *settings, uint64_t outage_ns)
{
	int timeout = LEAST_DEFAULT_TIMEOUT;

	if (settings->timeout != FERRY_VERBS_UNSET)
		return settings->timeout;
	while (timeout < MOST_DEFAULT_TIMEOUT && settings->retry_count &&
	       settings->retry_count * (TIMEOUT_UNIT_NS << timeout) < outage_ns)
		timeout++;
	return timeout;
}
