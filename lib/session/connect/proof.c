// SPDX-License-Identifier: MIT
/*
 * A proof is an HMAC of both greetings under the secret. Their nonces stop a replay, and the label
 * stops a reflection. The dialler goes first, so that a stranger who connects gets nothing to guess
 * the secret against.
 */
#include "session/connect/proof.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/hash.h"
#include "transport/tls.h"

#define LABEL_SIZE 16
#define BOOT_ID_PATH "/proc/sys/kernel/random/boot_id"
#define NETWORK_NAMESPACE_PATH "/proc/thread-self/ns/net"

struct digest {
	uint8_t bytes[FERRY_TLS_KEY_SIZE];
};

/* Little-endian. */
struct place {
	uint64_t network_namespace;
	char boot_id[40];
};

struct transcript {
	const char *secret;
	const struct ferry_greeting *dialler, *listener;
};

static enum ferry_code sign(const struct transcript *transcript, const char *label,
			    struct digest *digest, struct ferry_status *why)
{
	uint8_t text[LABEL_SIZE + 2 * sizeof(struct ferry_greeting)] = { 0 };
	uint8_t *end = text + LABEL_SIZE;

	memcpy(text, label, strlen(label) + 1);
	end = mempcpy(end, transcript->dialler, ferry_greeting_size(transcript->dialler));
	end = mempcpy(end, transcript->listener, ferry_greeting_size(transcript->listener));
	if (!EVP_Q_mac(NULL, "HMAC", NULL, "SHA256", NULL, transcript->secret,
		       strlen(transcript->secret), text, end - text, digest->bytes,
		       sizeof(digest->bytes), NULL))
		return ferry_fail_openssl(why, FERRY_INTERNAL, "HMAC-SHA256");
	return FERRY_OK;
}

/* One end shows its proof and the other checks it. The verdict crosses in the next exchange. */
static enum ferry_code show(struct ferry_setup *setup, const struct transcript *transcript,
			    bool dialler_shows, struct ferry_status *why)
{
	const char *prover = dialler_shows ? "dialler" : "listener";
	struct digest right, nothing = { 0 }, shown;
	bool ours = setup->initiator == dialler_shows;
	enum ferry_code code = sign(transcript, prover, &right, why);

	code = ferry_setup_exchange(setup, code, ours ? &right : &nothing, &shown, sizeof(shown),
				    why);
	if (code)
		return code;
	if (!ours && CRYPTO_memcmp(&shown, &right, sizeof(right)))
		code = ferry_fail(why, FERRY_UNAUTHENTICATED,
				  "the %s's secret is wrong; give both ends the same FERRY_SECRET",
				  prover);
	return ferry_setup_exchange(setup, code, NULL, NULL, 0, why);
}

enum ferry_code ferry_prove_secret(struct ferry_setup *setup, const char *secret,
				   const struct ferry_greeting *dialler,
				   const struct ferry_greeting *listener, struct ferry_status *why)
{
	struct transcript transcript = { secret, dialler, listener };
	enum ferry_code code = show(setup, &transcript, true, why);
	struct digest key;

	if (!code)
		code = show(setup, &transcript, false, why);
	if (code || setup->same_machine || !(listener->flags & FERRY_GREETING_TLS))
		return code;
	code = sign(&transcript, "tls", &key, why);
	if (!code)
		code = ferry_tls_begin(setup, key.bytes, why);
	OPENSSL_cleanse(&key, sizeof(key));
	return code;
}

static enum ferry_code find_place(struct place *place, struct ferry_status *why)
{
	enum ferry_code code = FERRY_OK;
	struct stat file;
	int fd;

	if (stat(NETWORK_NAMESPACE_PATH, &file))
		return ferry_fail_errno(why, errno, "looking at " NETWORK_NAMESPACE_PATH);
	place->network_namespace = htole64(file.st_ino);
	fd = open(BOOT_ID_PATH, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return ferry_fail_errno(why, errno, "opening " BOOT_ID_PATH);
	if (read(fd, place->boot_id, sizeof(place->boot_id)) < 0)
		code = ferry_fail_errno(why, errno, "reading " BOOT_ID_PATH);
	close(fd);
	return code;
}

enum ferry_code ferry_machine_id(uint64_t *id, struct ferry_status *why)
{
	struct place place = { 0 };
	enum ferry_code code = find_place(&place, why);

	*id = ferry_hash_bytes(&place, sizeof(place), 0);
	return code;
}

enum ferry_code ferry_compare_places(struct ferry_setup *setup, bool *same,
				     struct ferry_status *why)
{
	struct place ours = { 0 }, theirs;
	enum ferry_code code = find_place(&ours, why);

	code = ferry_setup_exchange(setup, code, &ours, &theirs, sizeof(ours), why);
	if (!code)
		*same = !memcmp(&ours, &theirs, sizeof(ours));
	return code;
}

struct ucred ferry_peer_credentials(int fd)
{
	struct ucred peer = { .uid = -1 };
	socklen_t length = sizeof(peer);

	getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length);
	return peer;
}

/* The last number on a file's first line, or @otherwise. */
static unsigned long last_number(const char *path, unsigned long otherwise)
{
	FILE *file = fopen(path, "re");
	char line[64];

	if (!file)
		return otherwise;
	if (fgets(line, sizeof(line), file))
		otherwise = strtoul(strrchr(line, ' ') ? strrchr(line, ' ') : line, NULL, 10);
	fclose(file);
	return otherwise;
}

/* Everybody whom a user namespace does not map appears in it as one user. */
static bool stands_for_strangers(uid_t user)
{
	return user == last_number("/proc/sys/kernel/overflowuid", 65534) &&
	       last_number("/proc/self/uid_map", 0) != UINT32_MAX;
}

enum ferry_code ferry_prove_user(struct ferry_setup *setup, struct ferry_status *why)
{
	uid_t theirs = ferry_peer_credentials(setup->control.fd).uid, ours = geteuid();
	enum ferry_code code = FERRY_OK;

	if (theirs != ours)
		code = ferry_fail(
			why, FERRY_PERMISSION_DENIED,
			"user %u and user %u cannot connect without a secret; give both the same FERRY_SECRET",
			ours, theirs);
	else if (stands_for_strangers(theirs))
		code = ferry_fail(
			why, FERRY_PERMISSION_DENIED,
			"user %u may be anybody in this user namespace; give both ends the same FERRY_SECRET",
			theirs);
	return ferry_setup_exchange(setup, code, NULL, NULL, 0, why);
}
