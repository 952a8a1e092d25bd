/* SPDX-License-Identifier: MIT */
/*
 * A node's connector turns addresses into links: it listens and dials, has each peer prove itself,
 * and agrees on a transport. It knows nothing of keys or operations.
 */
#ifndef FERRY_SESSION_CONNECT_CONNECTOR_H
#define FERRY_SESSION_CONNECT_CONNECTOR_H

#include <netinet/in.h>

#include "transport/link.h"

struct ferry_connector;

/* What a node tells a peer about itself, once that peer is proven. */
struct ferry_identity {
	char name[FERRY_MAX_NAME_LENGTH + 1];
	uint64_t incarnation; /* never 0 */
	uint64_t process; /* the same for the nodes of one process */
	uint64_t peer_timeout_ns;
	uint32_t flags; /* FERRY_NODE_* */
	uint32_t rank;
	uint64_t job; /* 0 outside a job */
	bool initiator; /* of a peer: it made the connection */
	/* Of a peer on another machine: this end of the connection. */
	char own_host[INET6_ADDRSTRLEN];
};

/*
 * Two nodes share one link. The one with the lower incarnation decides: its connector calls claim()
 * before a link is made, and then adopt() or unclaim(). The other's calls only adopt(). All three
 * run on the dialling thread or on one of the connector's.
 */
struct ferry_connector_hooks {
	/* Returns false if this incarnation is connected or claimed already. */
	bool (*claim)(void *node, uint64_t incarnation);
	void (*unclaim)(void *node, uint64_t incarnation);
	/*
	 * Takes the link over, also when it fails, and ends the claim. @note says why each faster
	 * transport was passed over. @dialler is what ferry_connector_dial() got, or NULL.
	 */
	enum ferry_code (*adopt)(void *node, struct ferry_link *link,
				 const struct ferry_identity *peer, const char *note, void *dialler,
				 struct ferry_status *why);
};

struct ferry_setup;

/* Lets two members of jobs turn each other down before either node has heard of the other. */
struct ferry_screen {
	/*
	 * Runs at both ends, which make the same exchanges over @setup. A failure at either ends
	 * the handshake. The peer's call begins after the time @since.
	 */
	enum ferry_code (*check)(struct ferry_screen *screen, struct ferry_setup *setup,
				 const struct ferry_identity *peer, uint64_t since,
				 struct ferry_status *why);
};

struct ferry_connector_options {
	struct ferry_identity identity;
	const char *listen, *secret; /* each may be NULL */
	enum ferry_transport transport;
	unsigned int tcp_connections; /* at least 1 */
	const struct ferry_connector_hooks *hooks;
	void *node;

	/* The connector's own; zero at first. */
	struct ferry_screen *_Atomic screen;
	_Atomic bool closing;
};

/* The hooks may be called before this returns. */
enum ferry_code ferry_connector_open(const struct ferry_connector_options *options,
				     struct ferry_connector **connector, struct ferry_status *why);

/* A member of a job must call this before it dials. Until then it has diallers try again. */
void ferry_connector_set_screen(struct ferry_connector *connector, struct ferry_screen *screen);

/* Makes every dial, now or later, fail promptly, and begins no more links. Accepts NULL. */
void ferry_connector_stop_dialling(struct ferry_connector *connector);

/* Promptly ends its threads and what they were doing. Accepts NULL. No dial is under way. */
void ferry_connector_close(struct ferry_connector *connector);

/* What to dial, with the real port; NULL if it does not listen. */
const char *ferry_connector_address(const struct ferry_connector *connector);

struct ferry_dial {
	const char *address;
	uint64_t deadline;
	/*
	 * If this one is later, a handshake with a proven peer may go on until it, for one peer timeout.
	 * One that is given up at its very end leaves the peer with a connection that is lost.
	 */
	uint64_t proven_deadline;
	bool awaits_listener; /* it tries again also while nobody listens */
};

/*
 * Connects, trying again until the deadline. Thread-safe.
 *
 * Return: FERRY_OK once adopt() has succeeded. FERRY_ALREADY_EXISTS, with *@incarnation set, if the
 * address is this node's own or the claim was refused.
 */
enum ferry_code ferry_connector_dial(struct ferry_connector *connector,
				     const struct ferry_dial *dial, void *dialler,
				     uint64_t *incarnation, struct ferry_status *why);

#endif
