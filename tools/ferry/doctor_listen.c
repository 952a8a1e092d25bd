// SPDX-License-Identifier: MIT
/* ferry doctor --listen: plays the other end of whatever a visiting doctor wants to try. */
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "doctor.h"
#include "interrupt.h"
#include "units.h"

#define SLICE_NS (100 * NS_PER_MS)

struct visit {
	struct channel channel;
	unsigned int right, wrong;
};

static enum ferry_code serve(struct visit *visit, const struct hello *own, struct ferry_status *why)
{
	struct channel *channel = &visit->channel;
	struct trial_outcome outcome;
	struct hello visitors;
	struct trial trial;
	enum ferry_code code = channel_greet(
		channel, (struct channel_roles){ "doctor --listen", "doctor --peer" }, why);

	if (!code)
		code = channel_exchange(channel, "hello", own, &visitors, sizeof(*own), why);
	if (code)
		return code;
	channel->options.timeout_ns = visitors.timeout_ns;
	for (;;) {
		code = channel_get(channel, "trial", &trial, sizeof(trial), why);
		if (code || !trial.bytes)
			return code;
		code = trial_run(channel, &trial, trial.visitor_sends ? RECEIVING : SENDING,
				 &outcome, why);
		if (code)
			return code;
		visit->right += !outcome.code;
		visit->wrong += outcome.code && !trial_was_refused(&trial, &outcome);
	}
}

static void receive_visitor(struct visit *visit, const struct hello *own, bool quiet)
{
	const char *name = ferry_peer_name(visit->channel.peer);
	const char *transport = ferry_transport_name(ferry_peer_transport(visit->channel.peer));
	const struct hello hello = own ? *own : hello_of_machine();
	struct ferry_status why;
	enum ferry_code code = serve(visit, &hello, &why);

	if (code && !quiet)
		cli_say("%s over %s: %s", name, transport, why.message);
	else if (!quiet)
		cli_say("%s over %s: %u transfers right, %u failed", name, transport, visit->right,
			visit->wrong);
	channel_close(&visit->channel, code, &why);
}

static enum ferry_code receive_visitors(struct channel *door, const struct hello *own, bool quiet,
					struct ferry_status *why)
{
	while (!interrupt_check(why)) {
		/* Without the node, so that closing it ends only this visit. */
		struct visit visit = { .channel.options = door->options };
		enum ferry_code code =
			ferry_node_accept(door->node, SLICE_NS, &visit.channel.peer, why);

		if (!code)
			receive_visitor(&visit, own, quiet);
		else if (code != FERRY_DEADLINE_EXCEEDED)
			return code;
	}
	return FERRY_OK;
}

enum ferry_code doctor_listen(const struct channel_options *options, const struct hello *own,
			      int address_fd, struct ferry_status *why)
{
	struct channel_options named = *options;
	char host[HOST_NAME_MAX + 1] = "";
	struct channel door;
	enum ferry_code code;

	gethostname(host, sizeof(host) - 1);
	named.name = FORMAT(LISTENER_PREFIX "%s", host);
	code = channel_open(&door, &named, why);
	interrupt_catch();
	if (!code && address_fd >= 0)
		dprintf(address_fd, "%s", ferry_node_address(door.node));
	else if (!code)
		channel_say_address(&door);
	if (!code)
		code = receive_visitors(&door, own, address_fd >= 0, why);
	channel_close(&door, code, why);
	return code;
}
