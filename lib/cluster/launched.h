/* SPDX-License-Identifier: MIT */
/* What members do alike under PMIx and with a store: each picks its address, and publishes a card. */
#ifndef FERRY_CLUSTER_LAUNCHED_H
#define FERRY_CLUSTER_LAUNCHED_H

#include "cluster/job.h"

#define FERRY_SECRET_TEXT_SIZE 65

/* Checks the launcher's numbers and the node's name. @tag tells the job from others. */
enum ferry_code ferry_launched_place(struct ferry_joining *joining, const char *tag, uint32_t rank,
				     uint32_t size, struct ferry_status *why);

/* Opens the node, and gives its card's text. @one_host: the whole job is on this host. */
enum ferry_code ferry_launched_open(struct ferry_joining *joining, bool one_host,
				    char text[FERRY_STORE_TEXT_SIZE], struct ferry_status *why);

enum ferry_code ferry_secret_make(char secret[FERRY_SECRET_TEXT_SIZE], struct ferry_status *why);

#endif
