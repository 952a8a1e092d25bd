// SPDX-License-Identifier: MIT
/* What two proven ends settle: who they are, whether they are joined already, and the transport. */
#include <endian.h>
#include <errno.h>
#include <netdb.h>
#include <string.h>

#include "session/connect/handshake.h"

/* In the order of preference. */
static const struct transport {
	enum ferry_transport id;
	const char *name;
	ferry_connect_fn *connect; /* NULL if it is not in this build */
} transports[] = {
	{ FERRY_TRANSPORT_SHM, "shm", ferry_shm_connect },
#if FERRY_WITH_VERBS
	{ FERRY_TRANSPORT_VERBS, "verbs", ferry_verbs_connect },
#else
	{ FERRY_TRANSPORT_VERBS, "verbs", NULL },
#endif
	{ FERRY_TRANSPORT_TCP, "tcp", ferry_tcp_connect },
};

/* Little-endian. */
struct introduction {
	uint64_t incarnation, process, peer_timeout_ns;
	uint32_t flags, transport, tcp_connections, rank;
	char name[FERRY_MAX_NAME_LENGTH + 1];
	uint64_t job;
};

static const struct transport *find_transport(uint32_t id)
{
	for (size_t i = 0; i < ARRAY_SIZE(transports); i++)
		if (transports[i].id == id)
			return &transports[i];
	return NULL;
}

static enum ferry_code introduce(struct ferry_handshake *handshake, uint32_t *their_demand,
				 struct ferry_status *why)
{
	const struct ferry_connector_options *options = handshake->options;
	struct ferry_identity *peer = &handshake->peer;
	struct introduction theirs;
	struct introduction ours = {
		.incarnation = htole64(options->identity.incarnation),
		.process = htole64(options->identity.process),
		.peer_timeout_ns = htole64(options->identity.peer_timeout_ns),
		.flags = htole32(options->identity.flags),
		.transport = htole32(options->transport),
		.tcp_connections = htole32(options->tcp_connections),
		.rank = htole32(options->identity.rank),
		.job = htole64(options->identity.job),
	};
	enum ferry_code code;

	memcpy(ours.name, options->identity.name,
	       strnlen(options->identity.name, FERRY_MAX_NAME_LENGTH));
	code = ferry_setup_exchange(&handshake->setup, FERRY_OK, &ours, &theirs, sizeof(ours), why);
	if (code)
		return code;
	if (!theirs.incarnation || !theirs.tcp_connections || theirs.name[FERRY_MAX_NAME_LENGTH])
		return ferry_fail(why, FERRY_DATA_LOSS, "the peer's introduction is malformed");

	memcpy(peer->name, theirs.name, sizeof(peer->name));
	peer->incarnation = le64toh(theirs.incarnation);
	peer->process = le64toh(theirs.process);
	peer->peer_timeout_ns = le64toh(theirs.peer_timeout_ns);
	peer->flags = le32toh(theirs.flags);
	peer->rank = le32toh(theirs.rank);
	peer->job = le64toh(theirs.job);
	peer->initiator = !handshake->setup.initiator;
	if (!handshake->setup.same_machine)
		getnameinfo((const struct sockaddr *)&handshake->setup.local_address,
			    sizeof(handshake->setup.local_address), peer->own_host,
			    sizeof(peer->own_host), NULL, 0, NI_NUMERICHOST);
	*their_demand = le32toh(theirs.transport);
	handshake->setup.tcp_connections =
		MIN(options->tcp_connections, le32toh(theirs.tcp_connections));
	handshake->setup.peer_timeout_ns =
		MIN(options->identity.peer_timeout_ns, peer->peer_timeout_ns);
	return FERRY_OK;
}

/* Sets *@demanded to the one transport that may be used, or NULL if any may. */
static enum ferry_code merge_demands(uint32_t our_id, uint32_t their_id,
				     const struct transport **demanded, struct ferry_status *why)
{
	const struct transport *ours = find_transport(our_id), *theirs = find_transport(their_id);

	if (their_id && !theirs)
		return ferry_fail(
			why, FERRY_FAILED_PRECONDITION,
			"transport %u is demanded, and this version has no such transport",
			their_id);
	if (ours && theirs && ours != theirs)
		return ferry_fail(why, FERRY_FAILED_PRECONDITION,
				  "this node demands the transport %s, and the peer demands %s",
				  ours->name, theirs->name);
	*demanded = ours ? ours : theirs;
	return FERRY_OK;
}

/* Both ends come to the same answer up to the exchange, so they need none before it. */
static enum ferry_code try_transport(struct ferry_handshake *handshake,
				     const struct transport *transport,
				     const struct transport *demanded, struct ferry_link **link,
				     struct ferry_status *why)
{
	struct ferry_setup *setup = &handshake->setup;
	enum ferry_code code = FERRY_OK;

	if (demanded && transport != demanded)
		return ferry_fail(why, FERRY_FAILED_PRECONDITION, "%s is demanded", demanded->name);
	if (transport->id == FERRY_TRANSPORT_SHM && !setup->same_machine)
		return ferry_fail(why, FERRY_FAILED_PRECONDITION,
				  "the peer is on another machine or in another network namespace");
	if (transport->id == FERRY_TRANSPORT_VERBS && !demanded &&
	    (handshake->listener.flags & FERRY_GREETING_TLS))
		return ferry_fail(
			why, FERRY_FAILED_PRECONDITION,
			"RDMA is not encrypted, so under TLS it is used only if demanded");

	if (!transport->connect)
		code = ferry_fail(why, FERRY_FAILED_PRECONDITION, "not in this build");
	code = ferry_setup_exchange(setup, code, NULL, NULL, 0, why);
	return code || !transport->connect ? ferry_as_failure(code) :
					     transport->connect(setup, link, why);
}

/*
 * A shortage may pass, and must not leave the peer on a slower transport for good. RDMA's limits on
 * locked memory and queue pairs do not pass.
 */
static bool is_shortage(const struct transport *transport, const struct ferry_status *failure)
{
	return failure->code == FERRY_RESOURCE_EXHAUSTED &&
	       (transport->id != FERRY_TRANSPORT_VERBS || failure->native == EMFILE ||
		failure->native == ENFILE);
}

/* Only the message of @note is used. */
static enum ferry_code make_link(struct ferry_handshake *handshake,
				 const struct transport *demanded, struct ferry_link **link,
				 struct ferry_status *note, struct ferry_status *why)
{
	for (size_t i = 0; i < ARRAY_SIZE(transports); i++) {
		const struct transport *transport = &transports[i];
		enum ferry_code code = try_transport(handshake, transport, demanded, link, why);

		if (!code)
			return FERRY_OK;
		/* A further connection that fails says that the peer went, not that TCP is missing. */
		if (handshake->setup.broken || code == FERRY_CANCELLED ||
		    is_shortage(transport, why) ||
		    (transport->id == FERRY_TRANSPORT_TCP && code == FERRY_UNAVAILABLE)) {
			ferry_status_prefix(why, "setting up %s", transport->name);
			return code;
		}
		if (transport == demanded) {
			ferry_status_prefix(why, "the demanded transport %s is not there",
					    transport->name);
			why->code = FERRY_FAILED_PRECONDITION;
			return why->code;
		}
		ferry_status_append(note, "%s%s: %s", i ? "; " : "", transport->name, why->message);
	}
	return ferry_fail(why, FERRY_FAILED_PRECONDITION, "no transport joins the two nodes: %s",
			  note->message);
}

enum ferry_code ferry_handshake_negotiate(struct ferry_handshake *handshake,
					  struct ferry_status *why)
{
	const struct ferry_connector_options *options = handshake->options;
	const struct ferry_identity *peer = &handshake->peer;
	const struct transport *demanded = NULL;
	struct ferry_status note = { 0 };
	struct ferry_link *link = NULL;
	uint32_t their_demand = 0;
	uint64_t since = ferry_now();
	enum ferry_code code = introduce(handshake, &their_demand, why);
	struct ferry_screen *screen = options->screen;
	bool claimed = false;

	if (!code && peer->incarnation == options->identity.incarnation)
		code = ferry_fail(why, FERRY_ALREADY_EXISTS, "the address is this node's own");
	if (!code && screen && peer->job)
		code = screen->check(screen, &handshake->setup, peer, since, why);
	if (!code)
		code = merge_demands(options->transport, their_demand, &demanded, why);
	if (!code && options->identity.incarnation < peer->incarnation) {
		claimed = options->hooks->claim(options->node, peer->incarnation);
		if (!claimed)
			code = ferry_fail(why, FERRY_ALREADY_EXISTS,
					  "the two nodes are connected already");
	}
	code = ferry_setup_exchange(&handshake->setup, code, NULL, NULL, 0, why);
	/*
	 * The claim may have succeeded only because this node, in closing, has just ended their link.
	 * Another would displace that one at the peer, with all that it has yet to receive from it.
	 */
	if (!code && options->closing)
		code = ferry_fail(why, FERRY_CANCELLED, "the node is closing");
	if (!code)
		code = make_link(handshake, demanded, &link, &note, why);
	if (!code)
		return options->hooks->adopt(options->node, link, peer, note.message,
					     handshake->dialler_context, why);
	if (claimed)
		options->hooks->unclaim(options->node, peer->incarnation);
	return code;
}
