/* SPDX-License-Identifier: MIT */
/*
 * A card says where a member is. Under PMIx and in a store it is the text "ADDRESS\nNAME". A member
 * that cannot know which of its addresses the others reach adds further hosts to the address, each
 * after a space, and whoever dials it chooses.
 */
#ifndef FERRY_CLUSTER_CARD_H
#define FERRY_CLUSTER_CARD_H

#include <ferry/job.h>
#include <string.h>

/* With a port and a name, it fits in FERRY_STORE_TEXT_SIZE. */
#define FERRY_HOSTS_SIZE 704

/* Addresses and host names, between spaces. */
struct ferry_hosts {
	char text[FERRY_HOSTS_SIZE];
};

struct ferry_card {
	struct ferry_member member;
	struct ferry_hosts others; /* further hosts, at the port of the member's address */
};

static inline bool ferry_hosts_are_several(const struct ferry_hosts *hosts)
{
	return strchr(hosts->text, ' ');
}

/* Gives @card the first of @hosts at @port as its address, and the rest as its others. */
void ferry_card_place(struct ferry_card *card, const struct ferry_hosts *hosts, unsigned int port);

void ferry_card_write(const struct ferry_card *card, char text[FERRY_STORE_TEXT_SIZE]);
enum ferry_code ferry_card_read(const char *text, struct ferry_card *card,
				struct ferry_status *why);

/*
 * Makes the member's address the one of its hosts that is @nth most likely to be reached from here,
 * counting from 0, and returns whether that was the last. @landmark may be empty.
 */
bool ferry_card_choose(struct ferry_card *card, const char *landmark, unsigned int nth,
		       uint64_t deadline);

#endif
