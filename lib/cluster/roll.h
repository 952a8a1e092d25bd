/* SPDX-License-Identifier: MIT */
/* A roll: the names and addresses of all members, by rank, as a list or TF_CONFIG gives them. */
#ifndef FERRY_CLUSTER_ROLL_H
#define FERRY_CLUSTER_ROLL_H

#include "cluster/job.h"

struct ferry_roll_entry {
	char *name, *address; /* in one allocation; the address may be "" */
};

/* All zeros is an empty roll. */
struct ferry_roll {
	struct ferry_roll_entry *entries;
	uint32_t count, capacity;
	uint32_t *by_name; /* ranks, once the roll is sealed */
	uint32_t port_offset;
	char self[FERRY_MAX_NAME_LENGTH + 1]; /* this process's name, if the text says it */
};

/* Gives the next rank to a member at the address @given. @name may be NULL, for the default. */
enum ferry_code ferry_roll_add(struct ferry_roll *roll, const char *name, const char *given,
			       struct ferry_status *why);
/* Refuses a name or an address that is there twice, and makes the index. */
enum ferry_code ferry_roll_seal(struct ferry_roll *roll, struct ferry_status *why);
bool ferry_roll_find(const struct ferry_roll *roll, const char *name, uint32_t *rank);
/* The same for two rolls with the same names in the same order. Never 0. */
uint64_t ferry_roll_digest(const struct ferry_roll *roll);
/* Appends the first few names to a message. */
void ferry_roll_tell(const struct ferry_roll *roll, struct ferry_status *why);

/* Its state is a sealed roll from malloc(). */
extern const struct ferry_directory ferry_roll_directory;

/* tf_config.c */
enum ferry_code ferry_tf_config_read(const char *json, struct ferry_roll *roll,
				     struct ferry_status *why);

#endif
