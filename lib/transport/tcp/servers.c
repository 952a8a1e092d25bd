// SPDX-License-Identifier: MIT
/* The process's threads for lanes. They start as links do, and each sleeps in its own epoll set. */
#include <errno.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "base/thread.h"
#include "transport/tcp/tcp.h"

#define MAX_SERVERS 8
/* An event holds a lane's address, or this bit under the number of a socket that lingers. */
#define LINGERING 1

struct ferry_tcp_server {
	int epoll_fd;
	unsigned int lanes;
	/* An event that was fetched before a removal may name a lane that is gone. */
	atomic_uint removals;
	struct ferry_tcp_lane *serving;
};

static struct {
	pthread_mutex_t lock;
	pthread_cond_t served;
	struct ferry_tcp_server servers[MAX_SERVERS];
	unsigned int count;
} pool = { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER };

/* A child has none of the threads, and shares the epoll sets with its parent. */
static void forget_servers(void)
{
	while (pool.count)
		close(pool.servers[--pool.count].epoll_fd);
	pthread_cond_init(&pool.served, NULL);
	pthread_mutex_init(&pool.lock, NULL);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_servers);
}

static void discard_input(struct ferry_tcp_server *server, int fd)
{
	char discarded[16 * KIB];
	ssize_t bytes = recv(fd, discarded, sizeof(discarded), MSG_DONTWAIT);

	if (bytes > 0 || (bytes < 0 && ferry_socket_may_retry(errno)))
		return;
	epoll_ctl(server->epoll_fd, EPOLL_CTL_DEL, fd, NULL);
	close(fd);
}

static void *serve(void *argument)
{
	struct ferry_tcp_server *server = argument;

	for (;;) {
		unsigned int removals = server->removals;
		struct ferry_tcp_lane *lane;
		struct epoll_event event;

		if (epoll_wait(server->epoll_fd, &event, 1, -1) != 1)
			continue;
		if (event.data.u64 & LINGERING) {
			discard_input(server, event.data.u64 >> 1);
			continue;
		}
		lane = (struct ferry_tcp_lane *)(uintptr_t)event.data.u64;
		pthread_mutex_lock(&pool.lock);
		if (server->removals == removals) {
			server->serving = lane;
			pthread_mutex_unlock(&pool.lock);
			ferry_tcp_lane_serve(lane, event.events);
			pthread_mutex_lock(&pool.lock);
			server->serving = NULL;
			pthread_cond_broadcast(&pool.served);
		}
		pthread_mutex_unlock(&pool.lock);
	}
	return NULL;
}

static enum ferry_code start_server(struct ferry_status *why)
{
	struct ferry_tcp_server *server = &pool.servers[pool.count];
	enum ferry_code code;
	pthread_t thread;

	*server = (struct ferry_tcp_server){ .epoll_fd = epoll_create1(EPOLL_CLOEXEC) };
	if (server->epoll_fd < 0)
		return ferry_fail_errno(why, errno, "epoll_create1");
	code = ferry_thread_start(&thread, "ferry-tcp", serve, server, why);
	if (code) {
		close(server->epoll_fd);
		return code;
	}
	pthread_detach(thread);
	pool.count++;
	return FERRY_OK;
}

/* A link's own lanes count most: one write is fast only if they run side by side. */
static unsigned long load_of(const struct ferry_tcp_server *server, const struct ferry_tcp *tcp)
{
	unsigned long load = server->lanes;

	for (unsigned int i = 0; i < tcp->lane_count; i++)
		if (tcp->lanes[i].server == server)
			load += 1ul << 24;
	return load;
}

/* NULL if there is none and none can start. */
static struct ferry_tcp_server *choose_server(const struct ferry_tcp *tcp, struct ferry_status *why)
{
	struct ferry_tcp_server *best = NULL;

	for (unsigned int i = 0; i < pool.count; i++)
		if (!best || load_of(&pool.servers[i], tcp) < load_of(best, tcp))
			best = &pool.servers[i];
	if ((!best || (best->lanes && pool.count < MIN(ferry_cpu_count(), MAX_SERVERS))) &&
	    !start_server(why))
		best = &pool.servers[pool.count - 1];
	return best;
}

enum ferry_code ferry_tcp_server_add(struct ferry_tcp_lane *lane, struct ferry_status *why)
{
	struct epoll_event event = { .events = EPOLLIN, .data.u64 = (uintptr_t)lane };
	struct ferry_tcp_server *server;
	enum ferry_code code = FERRY_OK;

	pthread_mutex_lock(&pool.lock);
	server = choose_server(lane->stream.tcp, why);
	if (!server) {
		code = ferry_as_failure(why->code);
	} else if (epoll_ctl(server->epoll_fd, EPOLL_CTL_ADD, lane->stream.channel.fd, &event)) {
		code = ferry_fail_errno(why, errno, "watching a connection with epoll");
	} else {
		lane->server = server;
		server->lanes++;
	}
	pthread_mutex_unlock(&pool.lock);
	return code;
}

void ferry_tcp_server_watch(struct ferry_tcp_lane *lane, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.u64 = (uintptr_t)lane };

	epoll_ctl(lane->server->epoll_fd, events ? EPOLL_CTL_MOD : EPOLL_CTL_DEL,
		  lane->stream.channel.fd, &event);
}

void ferry_tcp_server_remove(struct ferry_tcp_lane *lane)
{
	struct ferry_tcp_server *server = lane->server;

	ferry_tcp_server_watch(lane, 0);
	pthread_mutex_lock(&pool.lock);
	server->removals++;
	server->lanes--;
	while (server->serving == lane)
		pthread_cond_wait(&pool.served, &pool.lock);
	pthread_mutex_unlock(&pool.lock);
	lane->server = NULL;
}

void ferry_tcp_server_linger(int fd)
{
	struct epoll_event event = { .events = EPOLLIN, .data.u64 = (uint64_t)fd << 1 | LINGERING };

	shutdown(fd, SHUT_WR);
	pthread_mutex_lock(&pool.lock);
	if (!pool.count || epoll_ctl(pool.servers[0].epoll_fd, EPOLL_CTL_ADD, fd, &event))
		close(fd);
	pthread_mutex_unlock(&pool.lock);
}
