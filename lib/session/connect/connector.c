// SPDX-License-Identifier: MIT
/* The connector, and dialling until somebody listens. */
#include "session/connect/connector.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "session/connect/handshake.h"
#include "session/connect/listener.h"
#include "session/connect/secret.h"
#include "transport/tls.h"

#define FIRST_RETRY_NS NS_PER_MS
#define LONGEST_RETRY_NS (100 * NS_PER_MS)
/* One of a name's addresses may swallow packets, and must leave time for the others. */
#define TURN_NS (3 * NS_PER_S)

struct ferry_connector {
	struct ferry_connector_options options;
	struct ferry_socket_listener *listener;
	int stop_fd;
	char secret[];
};

enum ferry_code ferry_connector_open(const struct ferry_connector_options *options,
				     struct ferry_connector **connector, struct ferry_status *why)
{
	const char *secret = options->secret ? options->secret : "";
	enum ferry_code code = *secret ? ferry_openssl_start(why) : FERRY_OK;
	size_t secret_size = strlen(secret) + 1;
	struct ferry_connector *made;

	if (code)
		return code;
	if (!*secret && (options->identity.flags & FERRY_NODE_TLS))
		return ferry_fail(
			why, FERRY_INVALID_ARGUMENT,
			"TLS is keyed by the secret, and there is none; set FERRY_SECRET");
	made = calloc(1, sizeof(*made) + secret_size);
	if (!made)
		return ferry_fail_no_memory(why, "a connector");
	made->options = *options;
	made->options.secret = *secret ? made->secret : NULL;

	made->stop_fd = eventfd(0, EFD_CLOEXEC);
	code = made->stop_fd < 0 ? ferry_fail_errno(why, errno, "eventfd") :
				   ferry_secret_read(secret, made->secret, why);
	if (!code && options->listen)
		code = ferry_listener_open(&made->options, &made->listener, why);
	if (code) {
		ferry_connector_close(made);
		return code;
	}
	*connector = made;
	return FERRY_OK;
}

void ferry_connector_set_screen(struct ferry_connector *connector, struct ferry_screen *screen)
{
	connector->options.screen = screen;
}

void ferry_connector_stop_dialling(struct ferry_connector *connector)
{
	if (!connector)
		return;
	connector->options.closing = true;
	eventfd_write(connector->stop_fd, 1);
}

void ferry_connector_close(struct ferry_connector *connector)
{
	if (!connector)
		return;
	if (connector->listener)
		ferry_listener_close(connector->listener);
	if (connector->stop_fd >= 0)
		close(connector->stop_fd);
	explicit_bzero(connector->secret, strlen(connector->secret));
	free(connector);
}

const char *ferry_connector_address(const struct ferry_connector *connector)
{
	return connector->listener ? ferry_listener_address(connector->listener) : NULL;
}

static bool worth_retrying(enum ferry_code code)
{
	return code == FERRY_UNAVAILABLE || code == FERRY_DEADLINE_EXCEEDED;
}

/* A name may stand for an address of a family that this host lacks. */
static bool is_unroutable(const struct ferry_status *cause)
{
	return cause->source == FERRY_SOURCE_SYSTEM &&
	       (cause->native == EAFNOSUPPORT || cause->native == ENETUNREACH ||
		cause->native == EADDRNOTAVAIL);
}

/* Tries each endpoint once. @why keeps the failure that says most. */
static enum ferry_code reach_any(struct ferry_handshake *handshake,
				 const struct ferry_endpoints *endpoints, uint64_t deadline,
				 struct ferry_status *why)
{
	bool routed = false;

	for (unsigned int i = 0; i < endpoints->count; i++) {
		uint64_t share_ns = ferry_time_left(deadline) / (endpoints->count - i);
		struct ferry_status cause;
		enum ferry_code code;
		bool connected;

		handshake->dialled = endpoints->at[i];
		handshake->setup = (struct ferry_setup){
			.control.fd = -1,
			.initiator = true,
			.deadline = endpoints->count > 1 ? ferry_deadline(MIN(share_ns, TURN_NS)) :
							   deadline,
			.stop_fd = handshake->setup.stop_fd,
		};
		code = ferry_handshake_dial(handshake, &cause);
		handshake->setup.deadline = deadline;
		if (!code)
			return FERRY_OK;
		connected = handshake->setup.control.fd >= 0;
		ferry_channel_close(&handshake->setup.control);
		/* A try that the deadline cut short knows less than the one before it. */
		if (!why->code || (ferry_time_left(deadline) &&
				   (!i || connected || (!routed && !is_unroutable(&cause)))))
			*why = cause;
		routed |= !is_unroutable(&cause);
		if (code == FERRY_CANCELLED || (connected && !worth_retrying(code)))
			return ferry_fail_with(why, &cause);
	}
	return ferry_as_failure(why->code);
}

static bool finds_nobody(const struct ferry_status *why)
{
	return why->source == FERRY_SOURCE_SYSTEM &&
	       (why->native == ECONNREFUSED || why->native == ENOENT);
}

static enum ferry_code reach(struct ferry_handshake *handshake, const struct ferry_dial *dial,
			     struct ferry_status *why)
{
	const uint64_t deadline = dial->deadline;
	struct ferry_endpoints endpoints = { 0 };
	uint64_t pause_ns = FIRST_RETRY_NS;

	do {
		enum ferry_code code = FERRY_OK;

		if (!endpoints.count)
			code = ferry_address_resolve(dial->address, false, deadline, &endpoints,
						     why);
		if (!code)
			code = reach_any(handshake, &endpoints, deadline, why);
		if (!worth_retrying(code) || (!dial->awaits_listener && finds_nobody(why)))
			return code;
		code = ferry_setup_pause(&handshake->setup,
					 MIN(pause_ns, ferry_time_left(deadline)), why);
		if (code)
			return code;
		pause_ns = MIN(2 * pause_ns, LONGEST_RETRY_NS);
	} while (ferry_time_left(deadline));

	ferry_status_prefix(why, "timed out");
	why->code = FERRY_DEADLINE_EXCEEDED;
	return why->code;
}

enum ferry_code ferry_connector_dial(struct ferry_connector *connector,
				     const struct ferry_dial *dial, void *dialler,
				     uint64_t *incarnation, struct ferry_status *why)
{
	struct ferry_handshake handshake = {
		.setup.control.fd = -1,
		.setup.stop_fd = connector->stop_fd,
		.options = &connector->options,
		.dialler_context = dialler,
	};
	struct ferry_status cause = { 0 };
	enum ferry_code code = reach(&handshake, dial, &cause);

	if (!code)
		code = ferry_handshake_prove(&handshake, &cause);
	if (!code) {
		uint64_t silence = ferry_deadline(connector->options.identity.peer_timeout_ns);

		handshake.setup.deadline = MAX(dial->deadline, MIN(dial->proven_deadline, silence));
		code = ferry_handshake_negotiate(&handshake, &cause);
	}
	ferry_channel_close(&handshake.setup.control);
	if (!code)
		return FERRY_OK;

	/* That code has a meaning here, which a peer that is not introduced cannot give it. */
	if (code == FERRY_ALREADY_EXISTS && !handshake.peer.incarnation)
		code = FERRY_UNKNOWN;
	if (code == FERRY_ALREADY_EXISTS)
		*incarnation = handshake.peer.incarnation;
	cause.code = code;
	ferry_status_prefix(&cause, "connecting to %.300s", dial->address);
	return ferry_fail_with(why, &cause);
}
