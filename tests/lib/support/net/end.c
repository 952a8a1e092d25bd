// SPDX-License-Identifier: GPL-2.0-only
#include "support/net/end.h"

#include <ferry/log.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/status.h"

static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static char log_text[64 * KIB];

static uint64_t *find_claim(struct end *end, uint64_t incarnation)
{
	for (size_t i = 0; i < END_MAX_PEERS; i++)
		if (end->claims[i] == incarnation)
			return &end->claims[i];
	return NULL;
}

static bool claim(void *node, uint64_t incarnation)
{
	struct end *end = node;
	uint64_t *slot;

	pthread_mutex_lock(&end->lock);
	slot = find_claim(end, incarnation) ? NULL : find_claim(end, 0);
	if (slot) {
		*slot = incarnation;
		end->claim_count++;
	}
	pthread_mutex_unlock(&end->lock);
	return slot;
}

static void unclaim(void *node, uint64_t incarnation)
{
	struct end *end = node;

	pthread_mutex_lock(&end->lock);
	*find_claim(end, incarnation) = 0;
	end->claim_count--;
	pthread_mutex_unlock(&end->lock);
}

static enum ferry_code adopt(void *node, struct ferry_link *link, const struct ferry_identity *peer,
			     const char *note, void *dialler, struct ferry_status *why)
{
	struct end *end = node;

	pthread_mutex_lock(&end->lock);
	end->links[end->link_count] = link;
	end->peer = *peer;
	end->dialler = dialler;
	snprintf(end->note.message, sizeof(end->note.message), "%s", note);
	end->link_count++;
	pthread_mutex_unlock(&end->lock);
	return FERRY_OK;
}

enum ferry_code end_open_with(struct end *end, const struct end_options *given)
{
	static const struct ferry_connector_hooks hooks = { claim, unclaim, adopt };
	static _Atomic uint64_t opened;
	uint64_t fresh = (uint64_t)getpid() << 16 | ++opened;
	struct ferry_connector_options options = {
		.identity = { .incarnation = given->incarnation ? given->incarnation : fresh,
			      .process = getpid(),
			      .peer_timeout_ns = END_TIMEOUT_NS,
			      .flags = given->flags },
		.listen = given->listen,
		.secret = given->secret,
		.transport = given->transport || given->any_transport ? given->transport :
									FERRY_TRANSPORT_TCP,
		.tcp_connections = given->lanes ? given->lanes : 2,
		.hooks = &hooks,
		.node = end,
	};

	snprintf(options.identity.name, sizeof(options.identity.name), "%s",
		 given->name ? given->name : "end");
	*end = (struct end){ .incarnation = options.identity.incarnation,
			     .lock = PTHREAD_MUTEX_INITIALIZER };
	return ferry_connector_open(&options, &end->connector, &end->why);
}

void end_sever(struct end *end)
{
	if (!end->link)
		return;
	end->link->ops->sever(end->link);
	end->link = NULL;
	ferry_loop_close(&end->loop);
}

void end_close(struct end *end)
{
	ferry_connector_close(end->connector);
	end->connector = NULL;
	end_sever(end);
	while (end->link_count) {
		struct ferry_link *link = end->links[--end->link_count];

		link->ops->destroy(link);
	}
}

const char *end_address(const struct end *end)
{
	return ferry_connector_address(end->connector);
}

enum ferry_code end_dial_within(struct end *end, const char *address, uint64_t timeout_ns)
{
	const struct ferry_dial dial = { address, ferry_deadline(timeout_ns), end->proven_deadline,
					 true };

	return ferry_connector_dial(end->connector, &dial, end, &end->met, &end->why);
}

enum ferry_code end_dial(struct end *end, const char *address)
{
	return end_dial_within(end, address, END_TIMEOUT_NS);
}

static void *run_dial(void *argument)
{
	struct background_dial *dial = argument;

	dial->code = end_dial_within(dial->end, dial->address, dial->timeout_ns);
	return NULL;
}

void dial_start(struct background_dial *dial)
{
	if (pthread_create(&dial->thread, NULL, run_dial, dial))
		abort();
}

void dial_begin(struct background_dial *dial, struct end *end, const char *address)
{
	*dial = (struct background_dial){ end, address, END_TIMEOUT_NS };
	dial_start(dial);
}

enum ferry_code dial_finish(struct background_dial *dial)
{
	pthread_join(dial->thread, NULL);
	return dial->code;
}

bool end_start(struct end *end)
{
	if (!eventually(end->link_count) || ferry_loop_open(&end->loop, &end->why))
		return false;
	end->link = end->links[0];
	ferry_poller_init(&end->poller, &end->loop, NULL);
	end->link->poller = &end->poller;
	return !end->link->ops->start(end->link, &end->why);
}

void end_drive(struct end *end, uint64_t timeout_ns)
{
	struct ferry_link *link = end->link;

	ferry_loop_take_kicks(&end->loop);
	ferry_loop_collect(&end->loop);
	if (!link->ops->poll(link) && timeout_ns && link->ops->arm(link))
		ferry_loop_sleep(&end->loop, ferry_deadline(timeout_ns));
}

bool end_send(struct end *end, const void *message, size_t bytes)
{
	void *room = end->link->ops->reserve(end->link, bytes);

	if (!room)
		return false;
	memcpy(room, message, bytes);
	end->link->ops->commit(end->link, bytes);
	end->link->ops->flush(end->link);
	return true;
}

void nap(void)
{
	usleep(500);
}

static void keep_line(enum ferry_log_level level, const char *line, void *context)
{
	size_t used;

	pthread_mutex_lock(&log_lock);
	used = strlen(log_text);
	snprintf(log_text + used, sizeof(log_text) - used, "%s\n", line);
	pthread_mutex_unlock(&log_lock);
}

void log_capture(void)
{
	ferry_log_set(FERRY_LOG_WARNING, keep_line, NULL);
}

bool log_has(const char *text)
{
	bool found;

	pthread_mutex_lock(&log_lock);
	found = strstr(log_text, text);
	pthread_mutex_unlock(&log_lock);
	return found;
}
