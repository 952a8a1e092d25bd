/* SPDX-License-Identifier: MIT */
/* What a node sleeps on: its links' descriptors, and a way for other threads to wake it. */
#ifndef FERRY_TRANSPORT_LOOP_H
#define FERRY_TRANSPORT_LOOP_H

#include <ferry/status.h>
#include <poll.h>
#include <stdatomic.h>

struct ferry_link;

struct ferry_loop {
	int epoll_fd, wake_fd;
	atomic_bool kicked, sleeping;
};

enum ferry_code ferry_loop_open(struct ferry_loop *loop, struct ferry_status *why);
void ferry_loop_close(struct ferry_loop *loop);

/* Has the node make another pass soon. For any thread, under any lock. */
void ferry_loop_kick(struct ferry_loop *loop);

/*
 * Sets link->signalled, and wakes the node, while @fd has one of the epoll @events. Calling it again
 * changes the events. Under the node's lock.
 */
enum ferry_code ferry_link_watch(struct ferry_link *link, int fd, uint32_t events,
				 struct ferry_status *why);

/* Must precede close(): a forked child's copy of @fd would keep it watched. */
void ferry_link_unwatch(struct ferry_link *link, int fd);

/* Marks the links whose descriptors are ready, and returns whether any is. Under the node's lock. */
bool ferry_loop_collect(struct ferry_loop *loop);

/* Waits for a descriptor, a kick or the deadline. One thread at a time, without the node's lock. */
void ferry_loop_sleep(struct ferry_loop *loop, uint64_t deadline);

/* Waits in poll(), and returns whether any of @fds is ready. False may come before the deadline. */
bool ferry_poll_until(struct pollfd *fds, size_t count, uint64_t deadline);

#endif
