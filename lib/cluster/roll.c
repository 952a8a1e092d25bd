// SPDX-License-Identifier: MIT
#include "cluster/roll.h"

#include <stdio.h>
#include <string.h>

#include "base/hash.h"
#include "cluster/interfaces.h"

#define NAMES_TOLD 8u

static enum ferry_code read_address(const struct ferry_roll *roll, const char *given,
				    char address[FERRY_ADDRESS_SIZE], struct ferry_status *why)
{
	struct ferry_address_parts parts = { 0 };
	enum ferry_code code = *given ? ferry_address_split(given, &parts, why) : FERRY_OK;

	if (code)
		return code;
	if (!*parts.host) {
		snprintf(address, FERRY_ADDRESS_SIZE, "%s", given);
		return FERRY_OK;
	}
	if (roll->port_offset > UINT16_MAX - parts.port)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "the port offset %u takes %s past port 65535", roll->port_offset,
				  given);
	ferry_address_join(parts.host, parts.port + roll->port_offset, address);
	return FERRY_OK;
}

static enum ferry_code make_room(struct ferry_roll *roll, struct ferry_status *why)
{
	uint32_t capacity = MAX(2 * roll->capacity, 16);
	struct ferry_roll_entry *entries;

	if (roll->count < roll->capacity)
		return FERRY_OK;
	if (roll->count == FERRY_MAX_JOB_SIZE)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "there are more members than the limit of %u",
				  FERRY_MAX_JOB_SIZE);
	entries = reallocarray(roll->entries, capacity, sizeof(*entries));
	if (!entries)
		return ferry_fail_no_memory(why, "a list of members");
	roll->entries = entries;
	roll->capacity = capacity;
	return FERRY_OK;
}

enum ferry_code ferry_roll_add(struct ferry_roll *roll, const char *name, const char *given,
			       struct ferry_status *why)
{
	char numbered[sizeof("rank4294967295")], address[FERRY_ADDRESS_SIZE];
	struct ferry_roll_entry entry;
	enum ferry_code code;

	snprintf(numbered, sizeof(numbered), "rank%u", roll->count);
	if (!name)
		name = numbered;
	code = ferry_check_name(name, roll->count, why);
	if (!code)
		code = make_room(roll, why);
	if (code)
		return code;
	code = read_address(roll, given, address, why);
	if (code) {
		ferry_status_prefix(why, "%s", name);
		return code;
	}
	entry.name = malloc(strlen(name) + strlen(address) + 2);
	if (!entry.name)
		return ferry_fail_no_memory(why, "a list of members");
	entry.address = stpcpy(entry.name, name) + 1;
	stpcpy(entry.address, address);
	roll->entries[roll->count++] = entry;
	return FERRY_OK;
}

static int compare_names(const void *left, const void *right, void *entries)
{
	const struct ferry_roll_entry *at = entries;

	return strcmp(at[*(const uint32_t *)left].name, at[*(const uint32_t *)right].name);
}

static int compare_addresses(const void *left, const void *right, void *entries)
{
	const struct ferry_roll_entry *at = entries;

	return strcmp(at[*(const uint32_t *)left].address, at[*(const uint32_t *)right].address);
}

enum ferry_code ferry_roll_seal(struct ferry_roll *roll, struct ferry_status *why)
{
	const struct ferry_roll_entry *at = roll->entries;
	uint32_t *order;

	if (!roll->count)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "it has no members");
	order = roll->by_name = calloc(roll->count, sizeof(*order));
	if (!order)
		return ferry_fail_no_memory(why, "a list of members");
	for (uint32_t rank = 0; rank < roll->count; rank++)
		order[rank] = rank;

	qsort_r(order, roll->count, sizeof(*order), compare_addresses, roll->entries);
	for (uint32_t i = 1; i < roll->count; i++)
		if (*at[order[i]].address &&
		    !compare_addresses(&order[i - 1], &order[i], roll->entries))
			return ferry_fail(
				why, FERRY_INVALID_ARGUMENT, "%s and %s have the same address, %s",
				at[order[i - 1]].name, at[order[i]].name, at[order[i]].address);
	qsort_r(order, roll->count, sizeof(*order), compare_names, roll->entries);
	for (uint32_t i = 1; i < roll->count; i++)
		if (!compare_names(&order[i - 1], &order[i], roll->entries))
			return ferry_fail(why, FERRY_INVALID_ARGUMENT,
					  "ranks %u and %u are both named \"%s\"",
					  MIN(order[i - 1], order[i]), MAX(order[i - 1], order[i]),
					  at[order[i]].name);
	return FERRY_OK;
}

struct search {
	const struct ferry_roll *roll;
	const char *name;
};

static int compare_with_name(const void *key, const void *rank)
{
	const struct search *search = key;

	return strcmp(search->name, search->roll->entries[*(const uint32_t *)rank].name);
}

bool ferry_roll_find(const struct ferry_roll *roll, const char *name, uint32_t *rank)
{
	const uint32_t *found = bsearch(&(struct search){ roll, name }, roll->by_name, roll->count,
					sizeof(*roll->by_name), compare_with_name);

	if (found)
		*rank = *found;
	return found;
}

uint64_t ferry_roll_digest(const struct ferry_roll *roll)
{
	uint64_t digest = 0;

	for (uint32_t rank = 0; rank < roll->count; rank++)
		digest = ferry_hash_bytes(roll->entries[rank].name,
					  strlen(roll->entries[rank].name), digest);
	return digest | 1;
}

void ferry_roll_tell(const struct ferry_roll *roll, struct ferry_status *why)
{
	for (uint32_t rank = 0; rank < MIN(roll->count, NAMES_TOLD); rank++)
		ferry_status_append(why, rank ? ", %s" : "; the members are %s",
				    roll->entries[rank].name);
	if (roll->count > NAMES_TOLD)
		ferry_status_append(why, " and %u more", roll->count - NAMES_TOLD);
}

static enum ferry_code describe(struct ferry_job *job, uint32_t rank, uint64_t deadline,
				struct ferry_card *card, struct ferry_status *why)
{
	const struct ferry_roll *roll = job->state;
	struct ferry_member *member = &card->member;

	snprintf(member->name, sizeof(member->name), "%s", roll->entries[rank].name);
	snprintf(member->address, sizeof(member->address), "%s", roll->entries[rank].address);
	return FERRY_OK;
}

static bool place(const struct ferry_job *job, const char *name, uint32_t *rank)
{
	return ferry_roll_find(job->state, name, rank);
}

static enum ferry_code find(struct ferry_job *job, const char *name, uint64_t deadline,
			    uint32_t *rank, struct ferry_status *why)
{
	if (place(job, name, rank))
		return FERRY_OK;
	ferry_fail(why, FERRY_NOT_FOUND, "no member is named \"%s\"", name);
	ferry_roll_tell(job->state, why);
	return FERRY_NOT_FOUND;
}

static void release(void *state)
{
	struct ferry_roll *roll = state;

	for (uint32_t rank = 0; rank < roll->count; rank++)
		free(roll->entries[rank].name);
	free(roll->entries);
	free(roll->by_name);
	free(roll);
}

const struct ferry_directory ferry_roll_directory = { describe, find, place, release };
