/* SPDX-License-Identifier: GPL-2.0-only */
/* A connector with as little of a node around it as will hold and drive its links. */
#ifndef TESTS_SUPPORT_NET_END_H
#define TESTS_SUPPORT_NET_END_H

#include <string.h>

#include "base/clock.h"
#include "session/connect/connector.h"

#define END_MAX_PEERS 128
#define END_TIMEOUT_NS (20 * NS_PER_S)
#define END_SECRET "correct horse battery staple"
#define END_LOOPBACK "127.0.0.1:0"

/* Zero gives a fresh incarnation, TCP and two lanes. */
struct end_options {
	const char *name, *listen, *secret;
	uint64_t incarnation;
	uint32_t flags;
	enum ferry_transport transport;
	bool any_transport;
	unsigned int lanes;
};

struct end {
	struct ferry_connector *connector;
	struct ferry_loop loop;
	struct ferry_poller poller;
	struct ferry_status why; /* of the last open or dial */
	uint64_t incarnation, met; /* its own, and what the last dial said */
	uint64_t proven_deadline; /* of its dials */

	pthread_mutex_t lock;
	uint64_t claims[END_MAX_PEERS];
	struct ferry_link *links[END_MAX_PEERS];
	_Atomic unsigned int link_count, claim_count;
	struct ferry_identity peer; /* these three are of the newest link */
	struct ferry_status note;
	void *dialler;
	struct ferry_link *link; /* the first, once it is started */
};

#define end_open(end, ...) end_open_with(end, &(struct end_options){ __VA_ARGS__ })
enum ferry_code end_open_with(struct end *end, const struct end_options *given);

/* Accepts an end that is zeroed or closed. */
void end_close(struct end *end);

const char *end_address(const struct end *end);
enum ferry_code end_dial_within(struct end *end, const char *address, uint64_t timeout_ns);
enum ferry_code end_dial(struct end *end, const char *address);

/* A dial on a thread of its own. */
struct background_dial {
	struct end *end;
	const char *address;
	uint64_t timeout_ns;
	pthread_t thread;
	enum ferry_code code;
};

void dial_start(struct background_dial *dial);
void dial_begin(struct background_dial *dial, struct end *end, const char *address);
enum ferry_code dial_finish(struct background_dial *dial);

/* Waits for the first link, and starts it. */
bool end_start(struct end *end);
void end_sever(struct end *end);

/* One pass as a node makes it, which sleeps up to @timeout_ns if nothing moves. */
void end_drive(struct end *end, uint64_t timeout_ns);

bool end_send(struct end *end, const void *message, size_t bytes);

/* Whether @condition came true in time, doing @step meanwhile. */
#define holds_after(step, condition)                                     \
	({                                                               \
		uint64_t give_up_ = ferry_deadline(END_TIMEOUT_NS);      \
		bool held_;                                              \
		while (!(held_ = (condition)) && ferry_now() < give_up_) \
			(step);                                          \
		held_;                                                   \
	})
#define eventually(condition) holds_after(nap(), condition)

void nap(void);

/* Starts to keep what the library logs. */
void log_capture(void);
bool log_has(const char *text);

#define EXPECT_SAYS(status, text)                       \
	EXPECT_NE(NULL, strstr((status).message, text)) \
	TH_LOG("\"%s\" lacks \"%s\"", (status).message, text)

#define ASSERT_DIALS(end, address) \
	ASSERT_EQ(FERRY_OK, end_dial(end, address)) TH_LOG("%s", (end)->why.message)

#endif
