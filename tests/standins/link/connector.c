// SPDX-License-Identifier: GPL-2.0-only
/* Takes the connector's place. One node listens, and dialling it makes a simulated connection. */
#include <stdlib.h>

#include "session/connect/connector.h"
#include "standins/link/link.h"

struct ferry_connector {
	struct ferry_connector_options options;
	struct sim_process *process;
	bool stopped;
};

static struct ferry_connector *listener;

enum ferry_code ferry_connector_open(const struct ferry_connector_options *options,
				     struct ferry_connector **connector, struct ferry_status *why)
{
	struct ferry_connector *made = malloc(sizeof(*made));

	if (!made)
		return ferry_fail_no_memory(why, "a connector");
	*made = (struct ferry_connector){ *options, sim_current_process() };
	made->process->node = options->node;
	if (options->listen)
		listener = made;
	*connector = made;
	return FERRY_OK;
}

void ferry_connector_close(struct ferry_connector *connector)
{
	if (connector)
		connector->process->node = NULL;
	if (listener == connector)
		listener = NULL;
	free(connector);
}

void ferry_connector_stop_dialling(struct ferry_connector *connector)
{
	if (connector)
		connector->stopped = true;
}

const char *ferry_connector_address(const struct ferry_connector *connector)
{
	return connector == listener ? "simulated" : NULL;
}

static bool listener_answers(void)
{
	return listener &&
	       ferry_now() >= MAX(listener->process->stopped_until, sim_network.cut_until);
}

enum ferry_code ferry_connector_dial(struct ferry_connector *connector,
				     const struct ferry_dial *dial, void *dialler,
				     uint64_t *incarnation, struct ferry_status *why)
{
	const struct ferry_connector_options *near = &connector->options;
	struct ferry_connector_options far;
	struct ferry_link *links[2];

	do {
		if (connector->stopped)
			return ferry_fail(why, FERRY_CANCELLED, "the node is closing");
		if (!ferry_time_left(dial->deadline))
			return ferry_fail(why, FERRY_DEADLINE_EXCEEDED, "nobody answers");
		sim_sleep(roll_scale(&sim_dice, 100 * NS_PER_US, 10 * NS_PER_MS));
	} while (!listener_answers());
	far = listener->options;
	/* If the dialler is the one that decides, the listener may still hold the last connection. */
	if (roll_one_in(&sim_dice, 2) && !far.hooks->claim(far.node, near->identity.incarnation)) {
		*incarnation = far.identity.incarnation;
		return ferry_fail(why, FERRY_ALREADY_EXISTS, "the two are connected already");
	}
	sim_link_pair(links);
	far.hooks->adopt(far.node, links[0], &near->identity, "", NULL, NULL);
	return near->hooks->adopt(near->node, links[1], &far.identity, "", dialler, why);
}
