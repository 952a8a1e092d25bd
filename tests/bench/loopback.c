// SPDX-License-Identifier: GPL-2.0-only
/*
 * Preloaded into Ferry's peers. ucx_perftest and Mooncake listen on every interface and have no
 * option against it, and whoever reaches Mooncake's port can read and write its buffers.
 * With TCP_CONGESTION set, a peer gets that algorithm: Ferry chooses its own on loopback.
 */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

union address {
	sa_family_t family;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

/* As this, a socket of both families still hears those who connect to 127.0.0.1. */
static const struct in6_addr mapped_loopback = { .s6_addr = { [10] = 0xff, 0xff, 127, 0, 0, 1 } };

__attribute__((visibility("default"))) int bind(int fd, __CONST_SOCKADDR_ARG addr, socklen_t len)
{
	union address own = { 0 };

	if (!addr.__sockaddr__ || len > sizeof(own))
		return syscall(SYS_bind, fd, addr.__sockaddr__, len);
	memcpy(&own, addr.__sockaddr__, len);
	if (own.family == AF_INET && own.v4.sin_addr.s_addr == htonl(INADDR_ANY))
		own.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	if (own.family == AF_INET6 && IN6_IS_ADDR_UNSPECIFIED(&own.v6.sin6_addr))
		own.v6.sin6_addr = mapped_loopback;
	return syscall(SYS_bind, fd, &own, len);
}

__attribute__((visibility("default"))) int socket(int domain, int type, int protocol)
{
	const char *algorithm = getenv("TCP_CONGESTION");
	int fd = syscall(SYS_socket, domain, type, protocol);

	/* Sockets of other kinds refuse it. Accepted ones inherit it. */
	if (fd >= 0 && algorithm && (domain == AF_INET || domain == AF_INET6))
		setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, algorithm, strlen(algorithm));
	return fd;
}
