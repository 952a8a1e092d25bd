/* SPDX-License-Identifier: MIT */
/* TLS 1.3 on a channel, from a key that both ends have and an ephemeral key exchange. */
#ifndef FERRY_TRANSPORT_TLS_H
#define FERRY_TRANSPORT_TLS_H

#include "transport/setup.h"

#define FERRY_TLS_KEY_SIZE 32

/* AES-GCM is good for some 2^24 records under one key, and OpenSSL leaves the counting to us. */
#define FERRY_TLS_RECORDS_PER_KEY (1u << 22)

/* Readies OpenSSL for the process. Comes before any other use of it. */
enum ferry_code ferry_openssl_start(struct ferry_status *why);

/* Describes and clears this thread's OpenSSL error. */
enum ferry_code ferry_fail_openssl(struct ferry_status *why, enum ferry_code code,
				   const char *doing);

/* Runs the handshake on the control socket, and leaves it in TLS. */
enum ferry_code ferry_tls_begin(struct ferry_setup *setup, const uint8_t key[FERRY_TLS_KEY_SIZE],
				struct ferry_status *why);

/* The rest is for channel.c. */
enum ferry_tls_direction {
	FERRY_TLS_SEND,
	FERRY_TLS_RECEIVE,
};

enum ferry_code ferry_tls_move(struct ferry_channel *channel, enum ferry_tls_direction direction,
			       const struct iovec *parts, size_t count, size_t *moved,
			       struct ferry_status *why);
bool ferry_tls_has_input(const struct ferry_channel *channel);
void ferry_tls_end(struct ferry_channel *channel);

#endif
