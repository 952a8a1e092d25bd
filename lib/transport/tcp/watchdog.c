// SPDX-License-Identifier: MIT
/*
 * Telling a connection that is cut from one that is slow, idle or in a short outage.
 *
 * Heartbeats prove only the trunk. So at each beat an end tells the other how many bytes it has put
 * into each lane, and a lane that owes bytes and brings none has stalled. That holds end to end,
 * whatever a proxy acknowledges. Time is counted in beats, as the peer's silence is.
 *
 * TCP doubles its wait with each retransmission, so a connection stays silent after an outage for up
 * to as long again. That wait is capped where the kernel allows it, and what is left is allowed for.
 */
#include <endian.h>
#include <limits.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include "base/clock.h"
#include "transport/tcp/tcp.h"

/* From Linux 6.15, which takes 1 to 120 s. */
#ifndef TCP_RTO_MAX_MS
#define TCP_RTO_MAX_MS 44
#endif
#define LEAST_BACKOFF_CAP_NS NS_PER_S
#define USUAL_BACKOFF_CAP_NS (120 * NS_PER_S)
/* About how long the kernel usually tries. It counts attempts, so a cap would shorten that. */
#define USUAL_PERSISTENCE_NS (900 * NS_PER_S)
/* More than the first wait, on any but a very long path. */
#define FIRST_BACKOFF_NS (500 * NS_PER_MS)

/* The limits that follow from the peer timeout. */
struct limits {
	uint64_t period_ns;
	uint64_t
		stalled_ns; /* no outage that is shorter than the timeout explains a longer stall */
	uint64_t starved_ns; /* nor does losing out to the other connections on a full path */
};

static uint64_t backoff_cap_ns(uint64_t period_ns)
{
	return MIN(MAX(period_ns / 2, LEAST_BACKOFF_CAP_NS), USUAL_BACKOFF_CAP_NS);
}

static struct limits limits_of(const struct ferry_tcp *tcp, uint64_t period_ns, uint64_t timeout_ns)
{
	uint64_t cap_ns =
		tcp->watchdog.backoff_capped ? backoff_cap_ns(period_ns) : USUAL_BACKOFF_CAP_NS;
	uint64_t backoff_ns = MIN(ferry_time_add(timeout_ns, FIRST_BACKOFF_NS), cap_ns);
	struct limits limits = { period_ns };

	/* An outage may begin a beat after the last sign of life, and timers run up to 1/8 late. */
	limits.stalled_ns = ferry_time_add(timeout_ns, period_ns + backoff_ns + backoff_ns / 8);
	limits.starved_ns =
		ferry_time_add(ferry_time_add(limits.stalled_ns, timeout_ns), timeout_ns);
	return limits;
}

static void set_time(int fd, int option, uint64_t time_ns)
{
	int time_ms = MIN(time_ns / NS_PER_MS, INT_MAX);

	setsockopt(fd, IPPROTO_TCP, option, &time_ms, sizeof(time_ms));
}

static void tune_sockets(struct ferry_tcp *tcp, const struct limits *limits)
{
	for (unsigned int i = 0; i <= tcp->lane_count; i++) {
		int fd = ferry_tcp_stream_at(tcp, i)->channel.fd;

		set_time(fd, TCP_USER_TIMEOUT, MAX(limits->starved_ns, USUAL_PERSISTENCE_NS));
		set_time(fd, TCP_RTO_MAX_MS, backoff_cap_ns(limits->period_ns));
	}
	tcp->watchdog.sockets_tuned = true;
}

void ferry_tcp_untune(int fd)
{
	set_time(fd, TCP_RTO_MAX_MS, USUAL_BACKOFF_CAP_NS);
	set_time(fd, TCP_USER_TIMEOUT, 0);
}

bool ferry_tcp_can_cap_backoff(const struct ferry_channel *channel)
{
	socklen_t length = sizeof(int);
	int cap_ms;

	return !getsockopt(channel->fd, IPPROTO_TCP, TCP_RTO_MAX_MS, &cap_ms, &length);
}

/* Returns whether bytes have arrived. Those that wait for a busy thread here are no stall. */
static bool watch_input(struct ferry_tcp_stream *stream, bool owed, uint64_t period_ns)
{
	uint64_t received = stream->channel.bytes_received;
	bool arrived = received != stream->seen.received;

	stream->seen.received = received;
	if (arrived || !owed || ferry_channel_unread(&stream->channel))
		stream->seen.stalled_ns = 0;
	else
		stream->seen.stalled_ns += period_ns;
	return arrived;
}

/*
 * Returns whether the peer has taken bytes, which may be all that gets back past them on a slow path.
 * The kernel of a stopped peer does so too, but only until its buffer is full.
 */
static bool watch_output(struct ferry_tcp_stream *stream, bool *changed)
{
	uint64_t sent = stream->channel.bytes_sent, due = sent, acknowledged = sent;
	bool taken;

	if (stream->seen.acknowledged != sent) {
		acknowledged -= MIN(ferry_channel_unacknowledged(&stream->channel), sent);
		/* If only acknowledgements are lost, all has arrived and nothing more can be sent. */
		due += acknowledged != sent;
	}
	taken = acknowledged > stream->seen.acknowledged;
	stream->seen.acknowledged = MAX(acknowledged, stream->seen.acknowledged);
	*changed |= due != stream->seen.due_there;
	stream->seen.due_there = due;
	return taken;
}

/* Returns false if they have to wait for the next beat. */
static bool send_counts(struct ferry_tcp *tcp)
{
	size_t bytes = tcp->lane_count * sizeof(uint64_t);
	uint64_t *counts = ferry_tcp_reserve_own(tcp, bytes);

	if (!counts)
		return false;
	for (unsigned int i = 0; i < tcp->lane_count; i++)
		counts[i] = htole64(tcp->lanes[i].stream.seen.due_there);
	ferry_tcp_commit_as(tcp, FERRY_TCP_COUNTS, bytes);
	ferry_tcp_push(tcp);
	return true;
}

/* Returns whether any has moved bytes. */
static bool watch_lanes(struct ferry_tcp *tcp, uint64_t period_ns)
{
	struct ferry_tcp_watchdog *watchdog = &tcp->watchdog;
	bool moved = false;

	for (unsigned int i = 0; i < tcp->lane_count; i++) {
		struct ferry_tcp_stream *stream = &tcp->lanes[i].stream;

		moved |= watch_input(stream, stream->seen.due_here > stream->seen.received,
				     period_ns);
		moved |= watch_output(stream, &watchdog->counts_changed);
	}
	if (watchdog->counts_changed && send_counts(tcp))
		watchdog->counts_changed = false;
	watchdog->lanes_idle_ns = moved ? 0 : watchdog->lanes_idle_ns + period_ns;
	return moved;
}

/*
 * Returns whether bytes have arrived. Heartbeats are always owed, and always being sent, so an outage
 * in either direction shows as retransmissions here. A peer that is only stopped causes none.
 */
static bool watch_trunk(struct ferry_tcp *tcp, uint64_t period_ns, uint64_t timeout_ns)
{
	struct ferry_tcp_watchdog *watchdog = &tcp->watchdog;
	struct ferry_tcp_stream *stream = &tcp->trunk.stream;
	bool arrived = watch_input(stream, true, period_ns);
	struct tcp_info info = { 0 };
	socklen_t length = sizeof(info);

	getsockopt(stream->channel.fd, IPPROTO_TCP, TCP_INFO, &info, &length);
	watchdog->in_outage = (watchdog->in_outage && !arrived) || info.tcpi_retransmits ||
			      info.tcpi_probes ||
			      info.tcpi_total_retrans != watchdog->retransmissions;
	watchdog->retransmissions = info.tcpi_total_retrans;
	watchdog->timed_out = stream->seen.stalled_ns >= timeout_ns;
	return arrived;
}

static void judge_lanes(struct ferry_tcp *tcp, const struct limits *limits)
{
	bool path_is_free = tcp->watchdog.lanes_idle_ns >= limits->stalled_ns;
	uint64_t limit_ns = path_is_free ? limits->stalled_ns : limits->starved_ns;
	struct ferry_status why;

	for (unsigned int i = 0; i < tcp->lane_count && !tcp->cause.code; i++) {
		uint64_t stalled_ns = tcp->lanes[i].stream.seen.stalled_ns;

		if (stalled_ns < limit_ns)
			continue;
		ferry_fail(
			&why, FERRY_UNAVAILABLE,
			"TCP connection %u of %u has delivered nothing for %g s: it is cut, or passes only small packets (is the MTU the same all the way?)",
			i + 1, tcp->lane_count, ferry_seconds(stalled_ns));
		ferry_tcp_end(tcp, &why);
	}
}

/* While the lanes are idle too, a stalled trunk is the peer's silence, which is judged sooner. */
static void judge_trunk(struct ferry_tcp *tcp, const struct limits *limits)
{
	uint64_t stalled_ns = tcp->trunk.stream.seen.stalled_ns;
	struct ferry_status why;

	if (tcp->link.ending)
		tcp->watchdog.ending_ns += limits->period_ns;
	if (stalled_ns >= limits->starved_ns)
		ferry_fail(
			&why, FERRY_UNAVAILABLE,
			"the TCP connection for messages has delivered nothing for %g s: it is cut, or passes only small packets",
			ferry_seconds(stalled_ns));
	else if (tcp->watchdog.ending_ns >= limits->starved_ns)
		ferry_fail(&why, FERRY_UNAVAILABLE, "one of the TCP connections has been closed");
	else
		return;
	ferry_tcp_abandon(tcp, &why);
}

bool ferry_tcp_beat(struct ferry_link *link, uint64_t period_ns, uint64_t *timeout_ns)
{
	struct ferry_tcp *tcp = ferry_tcp_of(link);
	struct limits limits = limits_of(tcp, period_ns, *timeout_ns);
	bool heard;

	if (!tcp->watchdog.sockets_tuned)
		tune_sockets(tcp, &limits);
	heard = watch_trunk(tcp, period_ns, *timeout_ns);
	heard |= watch_lanes(tcp, period_ns);
	judge_lanes(tcp, &limits);
	judge_trunk(tcp, &limits);
	if (tcp->watchdog.in_outage)
		*timeout_ns = limits.stalled_ns;
	return heard;
}
