// SPDX-License-Identifier: MIT
/* Opening and closing a node. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/options.h"
#include "base/workers.h"
#include "buffer/layout.h"
#include "node/node.h"

#define DEFAULT_PEER_TIMEOUT_NS (15 * NS_PER_S)
#define DEFAULT_GRACE_NS (5 * NS_PER_S)
/* More threads than these add little: memory, not the cores, sets the pace. */
#define DEFAULT_MAX_COPY_THREADS 8u
#define DEFAULT_MAX_TCP_CONNECTIONS 8u
#define FEW_TCP_CONNECTIONS 4u
#define MAX_TCP_CONNECTIONS 16u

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

static void init_node(struct ferry_node *node, const struct ferry_node_options *options)
{
	static const struct ferry_node_calls calls = { ferry_node_connect_to_running,
						       ferry_peer_hold, ferry_peer_check,
						       ferry_peer_close, ferry_node_address };

	node->options = *options;
	node->options.name = node->options.listen = node->options.secret = NULL;
	pthread_mutex_init(&node->shutdown_lock, NULL);
	ferry_ops_init(&node->ops, &node->engine);
	ferry_copier_init(&node->copier, &node->engine, options->copy_threads);
	ferry_matcher_init(&node->matcher, &node->ops);
	ferry_assembler_init(&node->assembler, &ferry_shard_hooks, node, &calls, &node->identity);
	ferry_publisher_init(&node->publisher, &node->ops, options->flags & FERRY_NODE_FORCE_COPY,
			     &node->assembler.hooks);
	ferry_list_init(&node->idle_imports);
	ferry_list_init(&node->connected);
	ferry_list_init(&node->lost);
	ferry_list_init(&node->unaccepted);
	ferry_list_init(&node->lost_unaccepted);
	ferry_list_init(&node->unconfirmed);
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
		.hooks = &ferry_node_connector_hooks,
		.node = node,
	};
	enum ferry_code code;

	/* Held so that no peer is served, and no callback runs, before the node is whole. */
	ferry_engine_lock(&node->engine);
	code = ferry_engine_start(&node->engine, why);
	if (!code && options->on_peer)
		code = ferry_offloader_start(&node->ops.callbacks, why);
	if (!code)
		code = ferry_connector_open(&connecting, &node->connector, why);
	if (!code && options->listen && ferry_connector_address(node->connector)) {
		node->address = strdup(ferry_connector_address(node->connector));
		if (!node->address)
			code = ferry_fail_no_memory(why, "an address");
	}
	if (!code)
		ferry_stats_open(node);
	ferry_engine_unlock(&node->engine);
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
		code = ferry_engine_open(&node->engine, node->identity.name, why);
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

static bool is_deserted(void *argument)
{
	const struct ferry_node *node = argument;

	return !node->engine.blocked_calls && !node->publisher.pending;
}

static void leave_all(struct ferry_list *records, const char *reason)
{
	struct ferry_peer_record *record;

	ferry_list_for_each(record, records, in_node)
		ferry_peer_leave(record, reason);
}

/* The pin keeps it in its list, unless it is lost meanwhile. */
static void finish_leaving(struct ferry_peer_record *record, uint64_t deadline)
{
	record->peer.session.pins++;
	ferry_peer_finish_leaving(record, deadline);
	ferry_session_unpin(&record->peer.session);
}

static void disconnect(struct ferry_node *node)
{
	static const struct ferry_status closed = { FERRY_CANCELLED,
						    .message = "the node was closed" };
	uint64_t deadline = ferry_deadline(node->options.grace_ns);
	struct ferry_engine *engine = &node->engine;
	struct ferry_peer_record *record;

	ferry_engine_lock(engine);
	engine->closing = true;
	ferry_connector_stop_dialling(node->connector);
	ferry_engine_wake_all(engine, &engine->changed);
	ferry_queues_wake(&node->ops);
	leave_all(&node->connected, closed.message);
	leave_all(&node->lost, closed.message);
	ferry_matcher_stop(&node->matcher, &closed);
	while ((record = ferry_list_first(&node->connected, struct ferry_peer_record, in_node)))
		finish_leaving(record, deadline);
	ferry_list_for_each(record, &node->lost, in_node)
		finish_leaving(record, deadline);
	ferry_publisher_stop(&node->publisher, &closed);
	ferry_engine_wait(
		engine, &(struct ferry_wait){ is_deserted, node, &engine->changed, FERRY_FOREVER });
	ferry_engine_unlock(engine);
}

bool ferry_node_may_close(struct ferry_node *node, const char *what)
{
	bool is_callback;

	if (ferry_engine_inherited(&node->engine))
		return false;
	ferry_engine_lock(&node->engine);
	is_callback = ferry_offloader_is_caller(&node->ops.callbacks);
	ferry_engine_unlock(&node->engine);
	if (is_callback)
		ferry_log(FERRY_LOG_ERROR, "a callback cannot close its %s", what);
	return !is_callback;
}

static void shut_down(struct ferry_node *node)
{
	struct ferry_engine *engine = &node->engine;

	disconnect(node);
	ferry_offloader_stop(&node->ops.callbacks);
	ferry_connector_close(node->connector);
	ferry_engine_stop(engine);
	ferry_engine_lock(engine);
	ferry_alarm_cancel(&engine->alarms, &node->sweep);
	ferry_stats_close(&node->stats);
	engine->stopped = true;
	ferry_engine_unlock(engine);
	/* Nobody is left to see entries expire. */
	if (ferry_exit_unwatch(node))
		ferry_cache_flush();
}

void ferry_node_shutdown(struct ferry_node *node)
{
	if (!node || !ferry_node_may_close(node, "node"))
		return;
	pthread_mutex_lock(&node->shutdown_lock);
	if (!node->engine.stopped)
		shut_down(node);
	pthread_mutex_unlock(&node->shutdown_lock);
}

void ferry_node_close(struct ferry_node *node)
{
	struct ferry_peer_record *record;

	if (!node || !ferry_node_may_close(node, "node"))
		return;
	ferry_node_shutdown(node);
	while ((record = ferry_list_first(&node->lost, struct ferry_peer_record, in_node)))
		ferry_peer_destroy(record);
	ferry_hash_clear(&node->by_incarnation);
	ferry_hash_clear(&node->claims);
	ferry_ops_destroy(&node->ops);
	ferry_matcher_destroy(&node->matcher);
	ferry_publisher_destroy(&node->publisher);
	ferry_assembler_destroy(&node->assembler);
	ferry_copier_destroy(&node->copier);
	ferry_layout_stores_sweep(0);
	ferry_engine_close(&node->engine);
	pthread_mutex_destroy(&node->shutdown_lock);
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
