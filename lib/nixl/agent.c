// SPDX-License-Identifier: MIT
#include "nixl/agent.h"

#include <envz.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/list.h"
#include "base/log.h"
#include "cluster/job.h"
#include "session/connect/greeting.h"
#include "session/connect/proof.h"

#define CONTACT_FORMAT 1
/* An agent has been listening since it gave its metadata out, so one that takes longer is gone. */
#define DIAL_NS (5 * NS_PER_S)
/* A request waits for this one, and its caller may be an engine's step. */
#define REDIAL_NS (250 * NS_PER_MS)
/* The sender's name follows, since its node's may be cut short. */
#define NOTICE_PREFIX "nixl/notice/"

struct kept_peer {
	struct ferry_list link;
	struct ferry_peer *peer;
};

/* That of a job of one. */
struct store {
	char *entries;
	size_t size;
};

struct ferry_agent {
	struct ferry_job *job;
	struct ferry_agent_contact contact;
	struct store store;

	pthread_mutex_t lock;
	struct ferry_list peers;
	struct ferry_op *next_notice;
};

static enum ferry_code put_entry(const char *key, const char *value, uint64_t timeout_ns,
				 void *context, struct ferry_status *why)
{
	struct store *store = context;

	if (envz_add(&store->entries, &store->size, key, value))
		return ferry_fail_no_memory(why, "a store");
	return FERRY_OK;
}

static enum ferry_code get_entry(const char *key, char *value, uint64_t timeout_ns, void *context,
				 struct ferry_status *why)
{
	const struct store *store = context;
	const char *found = envz_get(store->entries, store->size, key);

	snprintf(value, FERRY_STORE_TEXT_SIZE, "%s", found ?: "");
	return found ? FERRY_OK : FERRY_NOT_FOUND;
}

/* Joining chooses an address as for any job. Without a secret that is on loopback. */
static enum ferry_code join_alone(struct ferry_agent *agent, struct ferry_status *why)
{
	char name[sizeof("nixl-0123456789abcdef")];
	const struct ferry_node_options node = { sizeof(node), name };
	const struct ferry_store store = { sizeof(store),
					   .ranks = 1,
					   .flags = agent->contact.has_secret ?
							    0 :
							    FERRY_STORE_ONE_HOST,
					   .prefix = name,
					   .put = put_entry,
					   .get = get_entry,
					   .context = &agent->store };
	const struct ferry_job_options options = { sizeof(options), FERRY_JOB_STORE, .node = &node,
						   .store = &store };
	uint64_t unique;

	if (ferry_random(&unique, sizeof(unique), why))
		return why->code;
	snprintf(name, sizeof(name), "nixl-%016" PRIx64, unique);
	return ferry_job_join(&options, DIAL_NS, &agent->job, why);
}

enum ferry_code ferry_agent_open(const char *name, struct ferry_agent **opened,
				 struct ferry_status *why)
{
	struct ferry_member member = { sizeof(member) };
	struct ferry_agent *agent;
	enum ferry_code code;

	if (strlen(name) > FERRY_MAX_KEY_LENGTH - strlen(NOTICE_PREFIX))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "its name is too long");
	agent = calloc(1, sizeof(*agent));
	if (!agent)
		return ferry_fail_no_memory(why, "an agent");
	pthread_mutex_init(&agent->lock, NULL);
	ferry_list_init(&agent->peers);
	agent->contact.format = CONTACT_FORMAT;
	agent->contact.has_secret = !!ferry_setting(NULL, "FERRY_SECRET");
	code = ferry_machine_id(&agent->contact.machine, why) ?: join_alone(agent, why);
	code = code ?: ferry_job_describe(agent->job, 0, DIAL_NS, &member, why);
	if (code) {
		ferry_agent_close(agent);
		return code;
	}
	memcpy(agent->contact.address, member.address, sizeof(member.address));
	agent->contact.incarnation = ferry_node_incarnation(ferry_job_node(agent->job));
	*opened = agent;
	return FERRY_OK;
}

static void forget_peer(struct kept_peer *kept)
{
	ferry_list_remove(&kept->link);
	ferry_peer_close(kept->peer);
	free(kept);
}

void ferry_agent_close(struct ferry_agent *agent)
{
	struct kept_peer *kept, *next;

	ferry_op_release(agent->next_notice);
	ferry_list_for_each_safe(kept, next, &agent->peers, link)
		forget_peer(kept);
	ferry_job_close(agent->job);
	free(agent->store.entries);
	pthread_mutex_destroy(&agent->lock);
	free(agent);
}

const struct ferry_agent_contact *ferry_agent_describe(const struct ferry_agent *agent)
{
	return &agent->contact;
}

static enum ferry_code keep_peer(struct ferry_agent *agent, struct ferry_peer *peer,
				 struct ferry_status *why)
{
	struct kept_peer *added = malloc(sizeof(*added)), *kept, *next;

	if (!added)
		return ferry_fail_no_memory(why, "a peer");
	ferry_peer_hold(added->peer = peer);
	pthread_mutex_lock(&agent->lock);
	ferry_list_for_each_safe(kept, next, &agent->peers, link)
		if (kept->peer == peer || ferry_peer_check(kept->peer, NULL))
			forget_peer(kept);
	ferry_list_append(&agent->peers, &added->link);
	pthread_mutex_unlock(&agent->lock);
	return FERRY_OK;
}

static enum ferry_code read_contact(const struct ferry_agent *agent, const void *given, size_t size,
				    struct ferry_agent_contact *contact, struct ferry_status *why)
{
	if (size == sizeof(*contact))
		memcpy(contact, given, size);
	if (size != sizeof(*contact) || contact->format != CONTACT_FORMAT ||
	    contact->address[FERRY_MAX_ADDRESS_LENGTH])
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "its metadata is damaged, or from another release of Ferry");
	if (contact->machine == agent->contact.machine ||
	    (contact->has_secret && agent->contact.has_secret))
		return FERRY_OK;
	return ferry_fail(
		why, FERRY_PERMISSION_DENIED,
		"it is on another host, and FERRY_SECRET is not set %s: give both the same secret",
		agent->contact.has_secret ? "there" : "here");
}

static enum ferry_code dial(struct ferry_agent *agent, struct ferry_agent_remote *remote,
			    uint64_t timeout_ns, struct ferry_status *why)
{
	const struct ferry_agent_contact *contact = &remote->contact;
	bool is_itself = contact->incarnation == agent->contact.incarnation;
	struct ferry_peer *peer = NULL;
	enum ferry_code code = ferry_node_connect_to_running(ferry_job_node(agent->job),
							     is_itself ? NULL : contact->address,
							     timeout_ns, &peer, why);

	code = code ?: keep_peer(agent, peer, why);
	if (code == FERRY_DEADLINE_EXCEEDED)
		code = why->code = FERRY_UNAVAILABLE;
	if (!code && ferry_peer_incarnation(peer) != contact->incarnation)
		code = ferry_fail(why, FERRY_UNAVAILABLE, "it is gone, and another node now has %s",
				  contact->address);
	ferry_peer_close(code ? peer : remote->peer);
	if (!code)
		remote->peer = peer;
	return code;
}

enum ferry_code ferry_agent_reach(struct ferry_agent *agent, const char *name, const void *contact,
				  size_t size, struct ferry_agent_remote *remote,
				  struct ferry_status *why)
{
	enum ferry_code code = read_contact(agent, contact, size, &remote->contact, why);

	return ferry_while(code ?: dial(agent, remote, DIAL_NS, why), why,
			   "adding the agent \"%.200s\"", name);
}

enum ferry_code ferry_agent_revive(struct ferry_agent *agent, struct ferry_agent_remote *remote,
				   struct ferry_peer **peer, struct ferry_status *why)
{
	enum ferry_code code = ferry_peer_check(remote->peer, why);

	if (code && !ferry_time_left(remote->next_dial)) {
		code = dial(agent, remote, REDIAL_NS, why);
		remote->next_dial = ferry_deadline(code ? DIAL_NS : 0);
	}
	if (code)
		return why->code = FERRY_UNAVAILABLE;
	ferry_peer_hold(*peer = remote->peer);
	return FERRY_OK;
}

enum ferry_code ferry_agent_expose(struct ferry_agent *agent, struct ferry_agent_region *region,
				   struct ferry_op **exposure, struct ferry_status *why)
{
	const struct ferry_op_options options = { sizeof(options),
						  .flags = FERRY_OP_READABLE | FERRY_OP_WRITABLE };
	const struct ferry_tensor memory = ferry_agent_tensor(region);

	return ferry_expose(ferry_job_node(agent->job), &memory, &options, &region->token, exposure,
			    why);
}

static void free_notice(struct ferry_op *op, const struct ferry_status *failure, void *message)
{
	if (failure && failure->code != FERRY_CANCELLED)
		ferry_log(FERRY_LOG_WARNING, "a NIXL notification is lost: %s", failure->message);
	free(message);
}

enum ferry_code ferry_agent_notify(const char *sender, struct ferry_peer *peer, const void *message,
				   size_t size, struct ferry_status *why)
{
	const int64_t length = size;
	const struct ferry_tensor copy = { malloc(size + 1), .dtype = { FERRY_DTYPE_UINT, 8, 1 }, 1,
					   &length };
	const struct ferry_op_options options = { sizeof(options), .callback = free_notice,
						  .context = copy.data };
	char key[FERRY_MAX_KEY_LENGTH + 1];
	enum ferry_code code;

	if (!copy.data)
		return ferry_fail_no_memory(why, "a notification");
	memcpy(copy.data, message, size);
	snprintf(key, sizeof(key), NOTICE_PREFIX "%s", sender);
	code = ferry_peer_check(peer, why) ?: ferry_send(peer, key, &copy, &options, NULL, why);
	if (code)
		free(copy.data);
	return code;
}

/* One whose sender is lost in the middle fails, which is no failure of this agent's. */
static void hand_over(struct ferry_op *op, ferry_agent_notice_fn *take, void *context)
{
	struct ferry_result result = { sizeof(result) };

	if (!ferry_op_result(op, &result, NULL) && !result.bundle)
		take(ferry_op_key(op) + strlen(NOTICE_PREFIX), result.tensor.data, result.bytes,
		     context);
	ferry_op_release(op);
}

enum ferry_code ferry_agent_take_notices(struct ferry_agent *agent, ferry_agent_notice_fn *take,
					 void *context, struct ferry_status *why)
{
	enum ferry_code code = FERRY_OK;

	pthread_mutex_lock(&agent->lock);
	while (!code && (!agent->next_notice || ferry_op_done(agent->next_notice))) {
		if (agent->next_notice)
			hand_over(agent->next_notice, take, context);
		agent->next_notice = NULL;
		code = ferry_recv_any(ferry_job_node(agent->job), NOTICE_PREFIX, NULL, NULL,
				      &agent->next_notice, why);
	}
	pthread_mutex_unlock(&agent->lock);
	return code;
}

void ferry_agent_complain(const char *name, const struct ferry_status *failure)
{
	ferry_log(FERRY_LOG_ERROR, "the NIXL back end%s%.200s: %s", *name ? " of " : "", name,
		  failure->message);
}
