/* SPDX-License-Identifier: MIT */
/*
 * What members do alike under PMIx and with a store: each picks its own address, and publishes a
 * card, which is the text "ADDRESS\nNAME".
 */
#ifndef FERRY_CLUSTER_LAUNCHED_H
#define FERRY_CLUSTER_LAUNCHED_H

#include "cluster/job.h"

#define FERRY_SECRET_TEXT_SIZE 65

/* What the source knows of where the other ranks are. */
struct ferry_whereabouts {
	bool one_host;
	const char *landmark; /* a host that they all reach, or NULL */
};

/* Checks the launcher's numbers and the node's name. @tag tells the job from others. */
enum ferry_code ferry_launched_place(struct ferry_joining *joining, const char *tag, uint32_t rank,
				     uint32_t size, struct ferry_status *why);

enum ferry_code ferry_launched_open(struct ferry_joining *joining,
				    const struct ferry_whereabouts *others,
				    char card[FERRY_STORE_TEXT_SIZE], struct ferry_status *why);

enum ferry_code ferry_card_read(const char *card, struct ferry_member *member,
				struct ferry_status *why);

static inline bool ferry_joining_has_secret(const struct ferry_joining *joining)
{
	return joining->node.secret && *joining->node.secret;
}

enum ferry_code ferry_secret_make(char secret[FERRY_SECRET_TEXT_SIZE], struct ferry_status *why);

#endif
