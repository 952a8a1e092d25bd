// SPDX-License-Identifier: GPL-2.0-only
#include "support/net/wire.h"

#include <fcntl.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

static void must(bool succeeded, const char *what)
{
	if (!succeeded) {
		perror(what);
		abort();
	}
}

static int socket_for(const char *address, struct ferry_endpoints *endpoints)
{
	int fd, on = 1;

	must(!ferry_address_resolve(address, true, 0, endpoints, NULL), address);
	fd = socket(endpoints->at->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
	must(fd >= 0, "socket");
	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	return fd;
}

int wire_bind(char address[FERRY_ENDPOINT_TEXT_SIZE], bool listening)
{
	struct ferry_endpoints any_port;
	struct ferry_endpoint *at = any_port.at;
	int fd = socket_for("127.0.0.1:0", &any_port);

	must(!bind(fd, &at->any, at->length) && !getsockname(fd, &at->any, &at->length), "bind");
	must(!listening || !listen(fd, SOMAXCONN), "listen");
	ferry_endpoint_format(at, address);
	return fd;
}

int wire_connect(const char *address)
{
	struct ferry_endpoints to;
	int fd = socket_for(address, &to);

	must(!connect(fd, &to.at->any, to.at->length), "connect");
	return fd;
}

void wire_send(int fd, const void *data, size_t bytes)
{
	send(fd, data, bytes, MSG_NOSIGNAL);
}

size_t wire_receive(int fd, void *data, size_t bytes)
{
	ssize_t received = recv(fd, data, bytes, MSG_WAITALL);

	return received < 0 ? 0 : received;
}

static bool forward(struct relay *relay, int from, int to, size_t stream)
{
	struct recording *recording = &relay->recordings[stream / 2][stream % 2];
	size_t damage_at = stream % 2 == FROM_DIALLER ? relay->damage_at : 0;
	char data[1 << 16], *grown;
	ssize_t bytes = recv(from, data, sizeof(data), 0);

	if (bytes <= 0) {
		shutdown(to, SHUT_WR);
		return false;
	}
	if (damage_at && damage_at - recording->bytes < (size_t)bytes)
		data[damage_at - recording->bytes] ^= 1;
	grown = realloc(recording->data, recording->bytes + bytes);
	must(grown, "realloc");
	memcpy(grown + recording->bytes, data, bytes);
	*recording = (struct recording){ grown, recording->bytes + bytes };
	wire_send(to, data, bytes);
	return true;
}

static void *run_relay(void *argument)
{
	struct relay *relay = argument;
	struct pollfd fds[1 + 2 * RELAY_MAX_CONNECTIONS] = { { relay->port, POLLIN } };
	int sockets[2 * RELAY_MAX_CONNECTIONS];
	size_t count = 0;

	while (poll(fds, 1 + count, -1) > 0 && !(fds[0].revents & POLLHUP)) {
		for (size_t i = 0; i < count; i++)
			if (fds[1 + i].revents && !forward(relay, sockets[i], sockets[i ^ 1], i))
				fds[1 + i].fd = -1;
		if (!fds[0].revents)
			continue;
		must(++relay->connections <= RELAY_MAX_CONNECTIONS, "too many connections");
		sockets[count + FROM_DIALLER] = accept4(relay->port, NULL, NULL, SOCK_CLOEXEC);
		sockets[count + FROM_LISTENER] = wire_connect(relay->target);
		for (int i = 0; i < 2; i++, count++)
			fds[1 + count] = (struct pollfd){ sockets[count], POLLIN };
	}
	while (count)
		close(sockets[--count]);
	return NULL;
}

void relay_bind(struct relay *relay)
{
	*relay = (struct relay){ 0 };
	relay->port = wire_bind(relay->address, true);
}

void relay_start(struct relay *relay, const char *target)
{
	relay->target = target;
	must(!pthread_create(&relay->thread, NULL, run_relay, relay), "pthread_create");
}

void relay_stop(struct relay *relay)
{
	if (!relay->target)
		return;
	shutdown(relay->port, SHUT_RDWR);
	pthread_join(relay->thread, NULL);
	close(relay->port);
	relay->target = NULL;
}

bool relay_saw(const struct relay *relay, const char *text)
{
	for (size_t i = 0; i < 2 * relay->connections; i++) {
		const struct recording *recording = &relay->recordings[i / 2][i % 2];

		if (recording->data &&
		    memmem(recording->data, recording->bytes, text, strlen(text)))
			return true;
	}
	return false;
}

void relay_free(struct relay *relay)
{
	relay_stop(relay);
	for (size_t i = 0; i < 2 * relay->connections; i++)
		free(relay->recordings[i / 2][i % 2].data);
}

int netns_create(void)
{
	struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP };
	int fd;

	if (unshare(CLONE_NEWNET))
		return -1;
	fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	must(!ioctl(fd, SIOCSIFFLAGS, &loopback), "bringing loopback up");
	close(fd);
	fd = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
	must(fd >= 0, "opening the namespace");
	return fd;
}

void netns_enter(int netns)
{
	must(!setns(netns, CLONE_NEWNET), "setns");
}
