// SPDX-License-Identifier: MIT
/*
 * Driving a node. A thread that waits makes passes itself, helps with large copies, and sleeps once
 * nothing has moved for a while. One thread sleeps in the loop and the others on a condition.
 *
 * The background thread does the same when no application thread does. While they come and go it
 * only stands by, looking in once a millisecond, so that their messages wake nobody.
 */
#include "base/clock.h"
#include "base/workers.h"
#include "rendezvous/peer.h"

/* About what sleeping and being woken cost. */
#define SPIN_NS (50 * NS_PER_US)
/* A GPU copy needs no CPU that spinning could take from it, and most are over by then. */
#define GPU_SPIN_NS NS_PER_MS
#define POLL_NS (50 * NS_PER_US)
#define STANDBY_NS NS_PER_MS

struct driver {
	struct ferry_node *node;
	enum ferry_sleeper role;
	const struct ferry_wait *wait;
	uint64_t now, deadline, spin_ns;
	uint64_t active_at;
	bool moved, ask_epoll;
};

static void note_progress(struct driver *driver, bool moved)
{
	/* This may have used up a wake-up that the sleeper counts on. */
	if (moved)
		ferry_node_rouse(driver->node);
	driver->moved |= moved;
}

static void pass(struct driver *driver)
{
	struct ferry_node *node = driver->node;
	struct ferry_peer *peer;
	bool moved = false;

	if (!node->progress.sleeper &&
	    atomic_load_explicit(&node->loop.kicked, memory_order_relaxed))
		atomic_exchange(&node->loop.kicked, false);
	if (driver->ask_epoll || node->epoll_links)
		moved = ferry_loop_collect(&node->loop);
	driver->ask_epoll = false;
	if (unlikely(node->gates.count))
		moved |= ferry_gates_advance(node);
	if (unlikely(node->any.reconsider))
		ferry_any_reconsider(node);
	ferry_list_for_each(peer, &node->peers, in_node)
		moved |= ferry_peer_poll(peer, driver->wait);
	note_progress(driver, moved);
}

static void read_clock(struct driver *driver)
{
	struct ferry_node *node = driver->node;
	struct ferry_peer *peer;

	driver->now = ferry_now();
	if (ferry_alarms_next(&node->alarms) <= driver->now) {
		ferry_alarms_ring(&node->alarms, driver->now);
		ferry_list_for_each(peer, &node->peers, in_node)
			ferry_peer_settle(peer);
		driver->moved = true;
	}
	if (driver->moved || !driver->active_at)
		driver->active_at = driver->now;
	driver->moved = false;
}

static void help(struct driver *driver)
{
	struct ferry_peer *peer = driver->wait ? driver->wait->peer : NULL;

	if (peer && !ferry_workers_have_work() && ferry_peer_watch(peer)) {
		note_progress(driver, ferry_peer_poll(peer, driver->wait));
		return;
	}
	ferry_node_unlock(driver->node);
	if (ferry_workers_help())
		driver->moved = true;
	else
		cpu_relax();
	ferry_node_lock(driver->node);
}

static void follow(struct driver *driver)
{
	struct ferry_progress *progress = &driver->node->progress;

	progress->followers++;
	ferry_cond_wait_until(&progress->changed, &driver->node->lock, driver->deadline);
	progress->followers--;
}

static void sleep_in_loop(struct driver *driver)
{
	struct ferry_node *node = driver->node;
	uint64_t until = MIN(driver->deadline, ferry_alarms_next(&node->alarms));
	struct ferry_peer *peer;

	driver->ask_epoll = true;
	if (node->any.reconsider || !ferry_list_empty(&node->gates.open))
		return;
	/* The longer a stream has been busy, the less a late start matters. */
	if (node->gates.count)
		until = MIN(until,
			    driver->now + MIN(MAX((driver->now - driver->active_at) / 32, POLL_NS),
					      NS_PER_MS));
	ferry_list_for_each(peer, &node->peers, in_node) {
		if (!ferry_peer_arm(peer))
			return;
		if (ferry_route_needs_polling(&peer->route))
			until = MIN(until, driver->now + POLL_NS);
	}
	node->progress.sleeper = driver->role;
	ferry_node_unlock(node);
	ferry_loop_sleep(&node->loop, until);
	ferry_node_lock(node);
	node->progress.sleeper = FERRY_SLEEPER_NONE;
	if (node->progress.followers)
		pthread_cond_broadcast(&node->progress.changed);
}

/* What a thread does between two passes. */
static void rest(struct driver *driver)
{
	if (driver->now - driver->active_at < driver->spin_ns || ferry_workers_have_work())
		help(driver);
	else if (driver->node->progress.sleeper)
		follow(driver);
	else
		sleep_in_loop(driver);
}

static bool drive_until_ready(struct driver *driver)
{
	const struct ferry_wait *wait = driver->wait;

	for (bool first = true;; first = false) {
		pass(driver);
		if (wait->ready(wait->argument))
			return true;
		read_clock(driver);
		if (first)
			driver->deadline = ferry_time_add(driver->now, wait->timeout_ns);
		if (wait->ready(wait->argument))
			return true;
		if (driver->now >= driver->deadline)
			return false;
		rest(driver);
		if (wait->ready(wait->argument))
			return true;
	}
}

bool ferry_node_wait(struct ferry_node *node, const struct ferry_wait *wait)
{
	struct driver driver = { node, FERRY_SLEEPER_WAITER, wait,
				 .spin_ns = wait->on_gpu ? GPU_SPIN_NS : SPIN_NS };
	struct ferry_progress *progress = &node->progress;
	bool ready = wait->ready(wait->argument);

	if (ready)
		return true;
	progress->visits++;
	progress->waiters++;
	if (progress->sleeper == FERRY_SLEEPER_BACKGROUND)
		ferry_loop_kick(&node->loop);
	ready = drive_until_ready(&driver);
	if (!--progress->waiters && progress->parked)
		pthread_cond_signal(&progress->resume);
	return ready;
}

void ferry_node_set_alarm(struct ferry_node *node, struct ferry_alarm *alarm, uint64_t timeout_ns,
			  void (*ring)(struct ferry_alarm *alarm))
{
	ferry_alarm_set(&node->alarms, alarm, ferry_deadline(timeout_ns), ring);
	if (node->alarms.first == alarm)
		ferry_node_rouse(node);
}

static void stand_by(struct driver *driver)
{
	struct ferry_node *node = driver->node;
	struct ferry_progress *progress = &node->progress;

	/* A waiter that sleeps in the loop sees to everything, however long it stays. */
	progress->parked = progress->sleeper;
	ferry_cond_wait_until(&progress->resume, &node->lock,
			      progress->parked ? FERRY_FOREVER : driver->now + STANDBY_NS);
	progress->parked = false;
	driver->ask_epoll = true;
}

static bool at_once(void *unused)
{
	return true;
}

/* Beside threads that drive the node, reading ahead would hold what they are about to receive. */
static void pass_in_background(struct driver *driver, bool visited)
{
	static const struct ferry_wait glance = { at_once };

	driver->wait = visited ? &glance : NULL;
	pass(driver);
	driver->wait = NULL;
}

static void *drive_in_background(void *argument)
{
	struct driver driver = { argument, FERRY_SLEEPER_BACKGROUND, .deadline = FERRY_FOREVER,
				 .spin_ns = SPIN_NS };
	struct ferry_node *node = argument;
	struct ferry_progress *progress = &node->progress;
	uint64_t asked_at = 0;
	unsigned int visits = 0;

	ferry_node_lock(node);
	while (!progress->stopping) {
		if (node->has_lost_peers) {
			ferry_roster_reap(node);
			continue;
		}
		pass_in_background(&driver, progress->visits != visits);
		read_clock(&driver);
		if (driver.now - asked_at >= STANDBY_NS) {
			asked_at = driver.now;
			driver.ask_epoll = true;
		}
		if (progress->waiters ||
		    (progress->visits != visits && !ferry_workers_have_work())) {
			visits = progress->visits;
			stand_by(&driver);
		} else {
			rest(&driver);
		}
	}
	ferry_node_unlock(node);
	return NULL;
}

enum ferry_code ferry_progress_start(struct ferry_node *node, struct ferry_status *why)
{
	enum ferry_code code = ferry_thread_start(&node->progress.thread, "ferry-node",
						  drive_in_background, node, why);

	node->progress.started = !code;
	return code;
}

void ferry_progress_stop(struct ferry_node *node)
{
	if (!node->progress.started)
		return;
	ferry_node_lock(node);
	node->progress.stopping = true;
	pthread_cond_signal(&node->progress.resume);
	ferry_loop_kick(&node->loop);
	ferry_node_unlock(node);
	pthread_join(node->progress.thread, NULL);
}
