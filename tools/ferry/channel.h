/* SPDX-License-Identifier: MIT */
/*
 * The connection between two ferry commands. Every wait on it ends at a signal, the timeout or the
 * other end's failure. Each end tells the other its outcome once: success, or the cause.
 */
#ifndef FERRY_TOOL_CHANNEL_H
#define FERRY_TOOL_CHANNEL_H

#include <argp.h>

#include <ferry/op.h>

struct channel_options {
	const char *listen, *to; /* one of the two */
	const char *name; /* NULL for the default */
	const char *secret_file;
	const char *secret; /* what that file holds, if it has been read already */
	bool tls;
	enum ferry_transport transport;
	enum ferry_path path;
	uint32_t copy_threads;
	uint64_t timeout_ns;
};

/* The options that both ends take, all but --listen and --to. Its input is a channel_options. */
extern const struct argp channel_argp;
/* Only --secret-file and --tls of those. */
extern const struct argp trust_argp;

#define SECRET_SIZE 4097
/* The file's text without the line ends that follow it. */
enum ferry_code channel_read_secret(const char *path, char secret[SECRET_SIZE],
				    struct ferry_status *why);

/* What an end does. The other end must have the same two roles the other way round. */
struct channel_roles {
	const char *own, *peer;
};

struct channel {
	struct channel_options options;
	struct channel_roles roles;
	struct ferry_node *node;
	struct ferry_peer *peer;
	struct ferry_op_options data_options;
	struct ferry_op *hearing; /* receives the peer's outcome */
	char heard[FERRY_STATUS_MESSAGE_SIZE];
	bool told;
};

/* Opens the node. End with channel_close(), after a failure too. */
enum ferry_code channel_open(struct channel *channel, const struct channel_options *options,
			     struct ferry_status *why);
/* Says where it listens, on standard error. */
void channel_say_address(const struct channel *channel);
/* Connects or accepts, and checks the roles. From then on signals are caught. */
enum ferry_code channel_meet(struct channel *channel, struct channel_roles roles,
			     struct ferry_status *why);
/* Only the check, for a caller that has set the channel's peer itself. */
enum ferry_code channel_greet(struct channel *channel, struct channel_roles roles,
			      struct ferry_status *why);
/* Tells the peer of a failure, unless it has been told, and disconnects. */
void channel_close(struct channel *channel, enum ferry_code code, const struct ferry_status *why);

enum direction {
	SENDING,
	RECEIVING
};

/* Posts a tensor, on the path that the options demand. */
enum ferry_code channel_post(struct channel *channel, enum direction direction, const char *key,
			     const struct ferry_tensor *tensor, struct ferry_op **op,
			     struct ferry_status *why);
enum ferry_code channel_wait(struct channel *channel, struct ferry_op *op,
			     struct ferry_status *why);
/* Fails after a signal or the peer's failure. For use between the steps of long local work. */
enum ferry_code channel_check(struct channel *channel, struct ferry_status *why);

/* Messages between the commands, whose keys never meet a tensor's. Each call waits. */
enum ferry_code channel_put(struct channel *channel, const char *key, const void *data,
			    size_t bytes, struct ferry_status *why);
enum ferry_code channel_get(struct channel *channel, const char *key, void *data, size_t bytes,
			    struct ferry_status *why);
enum ferry_code channel_exchange(struct channel *channel, const char *key, const void *own,
				 void *peers, size_t bytes, struct ferry_status *why);

/* Call it before cancelling operations, so that the peer sees the cause and not their failure. */
void channel_tell_failure(struct channel *channel, const struct ferry_status *why);
enum ferry_code channel_tell_success(struct channel *channel, struct ferry_status *why);
enum ferry_code channel_await_success(struct channel *channel, struct ferry_status *why);

#endif
