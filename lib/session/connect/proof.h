/* SPDX-License-Identifier: MIT */
/* How two ends come to trust each other: by a secret, or by having one user. */
#ifndef FERRY_SESSION_CONNECT_PROOF_H
#define FERRY_SESSION_CONNECT_PROOF_H

#include "session/connect/greeting.h"

/*
 * Each end proves to the other that it knows @secret, for these two greetings alone. Then the
 * control socket goes into TLS, if the greetings ask for it and the socket is not AF_UNIX.
 */
enum ferry_code ferry_prove_secret(struct ferry_setup *setup, const char *secret,
				   const struct ferry_greeting *dialler,
				   const struct ferry_greeting *listener, struct ferry_status *why);

/* Each end checks that the other has its user id. The control socket is AF_UNIX. */
enum ferry_code ferry_prove_user(struct ferry_setup *setup, struct ferry_status *why);

/* Whether both ends run on one kernel and in one network namespace. Fails at both ends. */
enum ferry_code ferry_compare_places(struct ferry_setup *setup, bool *same,
				     struct ferry_status *why);

/* A number that is the same for the processes of one kernel and network namespace. */
enum ferry_code ferry_machine_id(uint64_t *id, struct ferry_status *why);

/* Who is at the other end of an AF_UNIX socket. Its uid is -1 if that is unknown. */
struct ucred ferry_peer_credentials(int fd);

#endif
