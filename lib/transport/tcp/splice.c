// SPDX-License-Identifier: MIT
/*
 * Sending pages without copying them. The pipe lasts for one call, so closing it drops what the
 * socket did not take, and an idle link holds neither descriptors nor the user's quota of pipes.
 */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "transport/tcp/tcp.h"

#define PIPE_BYTES MIB

/* Returns an errno only from the socket. Pages that the kernel will not lend just end the run. */
static int pass_through(const int pipe_fds[2], int socket, struct iovec head, struct iovec body,
			size_t *sent)
{
	ssize_t queued = head.iov_len, lent, taken;

	if (queued && write(pipe_fds[1], head.iov_base, queued) != queued)
		return 0;
	for (; body.iov_len; queued = 0) {
		lent = vmsplice(pipe_fds[1], &body, 1, SPLICE_F_NONBLOCK);
		if (lent <= 0)
			break;
		body = (struct iovec){ (char *)body.iov_base + lent, body.iov_len - lent };
		queued += lent;
		taken = splice(pipe_fds[0], NULL, socket, NULL, queued,
			       SPLICE_F_NONBLOCK | (body.iov_len ? SPLICE_F_MORE : 0));
		if (taken < 0)
			return errno;
		*sent += taken;
		if (taken < queued)
			break;
	}
	return 0;
}

enum ferry_code ferry_tcp_splice(struct ferry_channel *channel, const struct iovec parts[2],
				 size_t *sent, struct ferry_status *why)
{
	int pipe_fds[2], error = 0;

	*sent = 0;
	if (!pipe2(pipe_fds, O_CLOEXEC | O_NONBLOCK)) {
		/* Through a small pipe the calls would cost more than the copy. */
		if (fcntl(pipe_fds[1], F_SETPIPE_SZ, PIPE_BYTES) >= 0)
			error = pass_through(pipe_fds, channel->fd, parts[0], parts[1], sent);
		close(pipe_fds[0]);
		close(pipe_fds[1]);
	}
	/* A sandbox may forbid splice() and allow vmsplice(). */
	if (error == EPERM || error == ENOSYS || error == EINVAL)
		error = 0;
	if (error && error != EAGAIN)
		return ferry_fail_errno(why, error, "sending to the peer");
	return error || *sent ? FERRY_OK : ferry_channel_send(channel, parts, 2, sent, why);
}
