// SPDX-License-Identifier: MIT
/* Opening and closing a node, and its housekeeping. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/options.h"
#include "base/workers.h"
#include "rendezvous/op.h"

#define DEFAULT_PEER_TIMEOUT_NS (15 * NS_PER_S)
#define DEFAULT_GRACE_NS (5 * NS_PER_S)
/* More threads than these add little: memory, not the cores, sets the pace. */
#define DEFAULT_MAX_COPY_THREADS 8u
#define DEFAULT_MAX_TCP_CONNECTIONS 8u
#define FEW_TCP_CONNECTIONS 4u
#define MAX_TCP_CONNECTIONS 16u
#define MAX_SWEEP_NS NS_PER_S

static enum ferry_code check_options(const struct ferry_node_options *options,
				     struct ferry_status *why)
{
	if (options->name &&
	    strnlen(options->name, FERRY_MAX_NAME_LENGTH + 1) > FERRY_MAX_NAME_LENGTH)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "the node's name is longer than the limit of %d bytes",
				  FERRY_MAX_NAME_LENGTH);
	if (options->flags & ~(FERRY_NODE_FORCE_COPY | FERRY_NODE_TLS | FERRY_NODE_MAP_GPU))
		return ferry_fail(why, FERRY_UNIMPLEMENTED, "unknown node flags %#x",
				  options->flags);
	if (!ferry_transport_name(options->transport))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "there is no transport %d",
				  options->transport);
	if (options->copy_threads > FERRY_MAX_WORKERS + 1)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "%u copy threads are above the limit of %d",
				  options->copy_threads, FERRY_MAX_WORKERS + 1);
	if (options->tcp_connections > MAX_TCP_CONNECTIONS)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "%u TCP connections are above the limit of %u",
				  options->tcp_connections, MAX_TCP_CONNECTIONS);
	return FERRY_OK;
}

/* Each takes a descriptor for each peer, and a member of a job may have a great many peers. */
static unsigned int default_tcp_connections(unsigned int cpus, bool in_job)
{
	unsigned int few = MIN(cpus, FEW_TCP_CONNECTIONS);

	return in_job ? few : MAX(few, MIN(cpus / 2, DEFAULT_MAX_TCP_CONNECTIONS));
}

static void fill_defaults(struct ferry_node_options *options, bool in_job)
{
	unsigned int cpus = ferry_cpu_count();

	if (!options->secret)
		options->secret = secure_getenv("FERRY_SECRET");
	if (options->secret && !*options->secret)
		options->secret = NULL;
	if (!options->copy_threads)
		options->copy_threads = MIN(cpus, DEFAULT_MAX_COPY_THREADS);
	if (!options->tcp_connections)
		options->tcp_connections = default_tcp_connections(cpus, in_job);
	if (!options->peer_timeout_ns)
		options->peer_timeout_ns = DEFAULT_PEER_TIMEOUT_NS;
	if (!options->grace_ns)
		options->grace_ns = DEFAULT_GRACE_NS;
}

static enum ferry_code make_identity(const struct ferry_node_options *options,
				     struct ferry_identity *identity, struct ferry_status *why)
{
	/* A forked child inherits it, so it counts only together with the process id. */
	static _Atomic uint64_t process;
	char host[HOST_NAME_MAX + 1] = "";
	uint64_t random[2], unset = 0;

	if (getrandom(random, sizeof(random), 0) < 0)
		return ferry_fail_errno(why, errno, "getrandom");
	atomic_compare_exchange_strong(&process, &unset, random[1] | 1);
	identity->process = process;
	identity->incarnation = random[0] ? random[0] : 1;
	identity->peer_timeout_ns = options->peer_timeout_ns;
	identity->flags = options->flags;
	gethostname(host, sizeof(host) - 1);
	if (options->name && *options->name)
		snprintf(identity->name, sizeof(identity->name), "%s", options->name);
	else
		snprintf(identity->name, sizeof(identity->name), "%s:%d", host, getpid());
	return FERRY_OK;
}

static void sweep(struct ferry_alarm *alarm)
{
	struct ferry_node *node = container_of(alarm, struct ferry_node, sweep);
	uint64_t now = ferry_now();
	struct ferry_peer *peer;
	bool remain;

	ferry_list_for_each(peer, &node->peers, in_node) {
		ferry_route_sweep(&peer->route, now);
		ferry_shared_hold_drop(&peer->receiving.hold);
		if (peer->lost && !peer->holders)
			ferry_roster_wants_reaping(node);
	}
	ferry_pool_trim(&node->ops);
	ferry_pool_trim(&node->arrivals);
	ferry_pool_trim(&node->gates.pool);
	ferry_pool_trim(&node->shelf.readers);
	remain = ferry_cache_sweep(now);
	if (ferry_layouts_sweep(now) || remain || !ferry_list_empty(&node->peers))
		ferry_node_keep_sweeping(node);
	ferry_board_write(node);
}

void ferry_node_keep_sweeping(struct ferry_node *node)
{
	uint64_t interval_ns = MAX(ferry_cache_idle_timeout_ns() / 2, 10 * NS_PER_MS);

	if (!node->sweep.ring)
		ferry_node_set_alarm(node, &node->sweep, MIN(interval_ns, MAX_SWEEP_NS), sweep);
}

static void init_node(struct ferry_node *node, const struct ferry_node_options *options)
{
	node->options = *options;
	node->options.name = node->options.listen = node->options.secret = NULL;
	node->fork_generation = ferry_fork_generation;
	pthread_mutex_init(&node->lock, NULL);
	pthread_cond_init(&node->progress.changed, NULL);
	pthread_cond_init(&node->progress.resume, NULL);
	pthread_mutex_init(&node->shutdown_lock, NULL);
	ferry_callbacks_init(&node->callbacks, node, "ferry-callback");
	ferry_callbacks_init(&node->shelf.preparer, node, "ferry-publish");
	ferry_list_init(&node->peers);
	ferry_list_init(&node->dormant);
	ferry_list_init(&node->unaccepted);
	ferry_list_init(&node->claims);
	ferry_list_init(&node->queues);
	ferry_pool_init(&node->ops, sizeof(struct ferry_op), ferry_op_destroy);
	ferry_arrival_pool_init(&node->arrivals);
	ferry_gates_init(&node->gates);
	ferry_any_init(&node->any);
	ferry_shelf_init(&node->shelf);
	ferry_aborts_init(&node->aborts);
	ferry_tally_open(&node->tally);
	ferry_exit_watch(node);
}

static enum ferry_code start_node(struct ferry_node *node, const struct ferry_node_options *options,
				  struct ferry_status *why)
{
	const struct ferry_connector_options connecting = {
		.identity = node->identity,
		.listen = options->listen,
		.secret = options->secret,
		.transport = options->transport,
		.tcp_connections = options->tcp_connections,
		.hooks = &ferry_roster_hooks,
		.node = node,
	};
	enum ferry_code code;

	/* Held so that no peer is served, and no callback runs, before the node is whole. */
	ferry_node_lock(node);
	code = ferry_progress_start(node, why);
	if (!code && options->on_peer)
		code = ferry_callbacks_start(&node->callbacks, why);
	if (!code)
		code = ferry_connector_open(&connecting, &node->connector, why);
	if (!code && options->listen && ferry_connector_address(node->connector)) {
		node->address = strdup(ferry_connector_address(node->connector));
		if (!node->address)
			code = ferry_fail_no_memory(why, "an address");
	}
	if (!code)
		ferry_board_open(node);
	ferry_node_unlock(node);
	return code;
}

enum ferry_code ferry_node_open_member(const struct ferry_node_options *given,
				       struct ferry_membership *membership,
				       struct ferry_node **opened, struct ferry_status *why)
{
	struct ferry_node_options options;
	struct ferry_node *node;
	enum ferry_code code;

	if (!opened)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the node's place is NULL");
	code = ferry_options_read(&options, sizeof(options), given, "ferry_node_options", why);
	if (!code)
		code = check_options(&options, why);
	if (code)
		return code;
	fill_defaults(&options, membership);
	node = calloc(1, sizeof(*node));
	if (!node)
		return ferry_fail_no_memory(why, "a node");
	code = make_identity(&options, &node->identity, why);
	if (!code)
		code = ferry_loop_open(&node->loop, why);
	if (code) {
		free(node);
		return code;
	}
	if (membership) {
		node->membership = membership;
		node->identity.job = membership->job;
		node->identity.rank = membership->rank;
	}
	init_node(node, &options);
	code = start_node(node, &options, why);
	if (code)
		ferry_node_close(node);
	else
		*opened = node;
	return code;
}

enum ferry_code ferry_node_open(const struct ferry_node_options *given, struct ferry_node **opened,
				struct ferry_status *why)
{
	return ferry_node_open_member(given, NULL, opened, why);
}

static bool closer_is_alone(void *argument)
{
	const struct ferry_node *node = argument;

	return !node->blocked_calls;
}

static void disconnect(struct ferry_node *node)
{
	static const struct ferry_status closed = { FERRY_CANCELLED,
						    .message = "the node was closed" };
	uint64_t deadline = ferry_deadline(node->options.grace_ns);
	struct ferry_peer *peer;

	ferry_node_lock(node);
	node->closing = true;
	ferry_roster_wake_all(node);
	ferry_connector_stop_dialling(node->connector);
	ferry_node_changed(node);
	ferry_list_for_each(peer, &node->peers, in_node)
		ferry_peer_leave(peer, closed.message);
	ferry_any_stop_all(node, NULL, &closed);
	ferry_list_for_each(peer, &node->peers, in_node)
		ferry_peer_finish_leaving(peer, deadline);
	ferry_shelf_withdraw(node, &closed);
	ferry_node_wait(node, &(struct ferry_wait){ closer_is_alone, node, FERRY_FOREVER });
	ferry_node_unlock(node);
}

static bool may_close(struct ferry_node *node)
{
	if (!node || ferry_node_inherited(node))
		return false;
	if (!ferry_callbacks_own_thread(&node->callbacks))
		return true;
	ferry_log(FERRY_LOG_ERROR, "a callback cannot close its node");
	return false;
}

static void shut_down(struct ferry_node *node)
{
	disconnect(node);
	ferry_callbacks_stop(&node->shelf.preparer);
	ferry_callbacks_stop(&node->callbacks);
	ferry_connector_close(node->connector);
	ferry_progress_stop(node);
	ferry_node_lock(node);
	ferry_alarm_cancel(&node->alarms, &node->sweep);
	ferry_board_close(&node->board);
	node->shut_down = true;
	ferry_node_unlock(node);
	/* Nobody is left to see entries expire. */
	if (ferry_exit_unwatch(node))
		ferry_cache_flush();
}

void ferry_node_shutdown(struct ferry_node *node)
{
	if (!may_close(node))
		return;
	pthread_mutex_lock(&node->shutdown_lock);
	if (!node->shut_down)
		shut_down(node);
	pthread_mutex_unlock(&node->shutdown_lock);
}

void ferry_node_close(struct ferry_node *node)
{
	struct ferry_peer *peer;

	if (!may_close(node))
		return;
	ferry_node_shutdown(node);
	ferry_node_lock(node);
	while ((peer = ferry_list_first(&node->peers, struct ferry_peer, in_node)))
		ferry_roster_remove(peer);
	ferry_node_unlock(node);
	ferry_queues_destroy(node);
	ferry_pool_clear(&node->ops);
	ferry_pool_clear(&node->arrivals);
	ferry_gates_destroy(&node->gates);
	ferry_any_destroy(&node->any);
	ferry_shelf_destroy(&node->shelf);
	ferry_aborts_clear(&node->aborts);
	ferry_layouts_sweep(0);
	ferry_tally_close(&node->tally);
	ferry_loop_close(&node->loop);
	pthread_mutex_destroy(&node->shutdown_lock);
	pthread_mutex_destroy(&node->lock);
	free(node->address);
	free(node);
}

const char *ferry_node_name(const struct ferry_node *node)
{
	return node->identity.name;
}

const char *ferry_node_address(const struct ferry_node *node)
{
	return node->address;
}

uint64_t ferry_node_incarnation(const struct ferry_node *node)
{
	return node->identity.incarnation;
}

const char *ferry_transport_name(enum ferry_transport transport)
{
	static const char *const names[] = {
		[FERRY_TRANSPORT_AUTO] = "auto",
		[FERRY_TRANSPORT_SHM] = "shm",
		[FERRY_TRANSPORT_VERBS] = "verbs",
		[FERRY_TRANSPORT_TCP] = "tcp",
	};

	return (size_t)transport < ARRAY_SIZE(names) ? names[transport] : NULL;
}
