// SPDX-License-Identifier: GPL-2.0-only
#include "support/memory/partner.h"

enum task {
	RECEIVE,
	RECEIVE_SERIES,
	SEND,
	SET_IDLE_TIMEOUT,
	COUNT_IMPORTS,
};

struct order {
	uint64_t task, amount, seed;
};

static struct ferry_result finish(struct ferry_op *op)
{
	struct ferry_result result = result_of(op);

	ferry_op_release(op);
	return result;
}

static bool put(struct ferry_peer *peer, const char *key, void *data, size_t bytes)
{
	return finish(post_send(peer, key, VECTOR(data, bytes), NULL)).bytes;
}

static bool get(struct ferry_peer *peer, const char *key, void *data, size_t bytes)
{
	return finish(post_recv(peer, key, VECTOR(data, bytes), NULL)).bytes;
}

static bool receive_pattern(struct ferry_peer *parent, void *buffer, size_t bytes,
			    unsigned int seed)
{
	return get(parent, "data", buffer, bytes) && pattern_holds(buffer, bytes, seed);
}

static bool receive_series(struct ferry_peer *parent, void *buffer, size_t bytes,
			   unsigned int times)
{
	bool right = true;

	for (unsigned int seed = 1; seed <= times; seed++)
		right &= receive_pattern(parent, buffer, bytes, seed);
	return right;
}

static uint64_t obey(struct ferry_peer *parent, const struct order *order, void *buffer)
{
	switch (order->task) {
	case RECEIVE:
		memset(buffer, 0xff, order->amount);
		return receive_pattern(parent, buffer, order->amount, order->seed);
	case RECEIVE_SERIES:
		return receive_series(parent, buffer, order->amount, order->seed);
	case SEND:
		pattern_fill(buffer, order->amount, order->seed);
		return put(parent, "data", buffer, order->amount);
	case SET_IDLE_TIMEOUT:
		return !CONFIGURE_CACHE(.idle_timeout_ns = order->amount);
	default:
		return COUNTED(IMPORTS) - COUNTED(IMPORTS_CLOSED);
	}
}

static int serve(struct ferry_peer *parent, void *unused)
{
	struct order order;
	void *buffer;

	CHILD_CHECK(!ferry_alloc(HOST, PARTNER_MAX_BYTES, &buffer, &last));
	counters_mark();
	while (get(parent, "order", &order, sizeof(order))) {
		uint64_t answer = obey(parent, &order, buffer);

		CHILD_CHECK(put(parent, "answer", &answer, sizeof(answer)));
	}
	return 0;
}

enum ferry_code partner_start(struct remote *partner, enum ferry_transport transport)
{
	return remote_start(partner, NODE_OPTIONS(.transport = transport), serve, NULL);
}

static bool tell(struct remote *partner, struct order order)
{
	return put(partner->peer, "order", &order, sizeof(order));
}

static uint64_t hear(struct remote *partner)
{
	uint64_t answer;

	return get(partner->peer, "answer", &answer, sizeof(answer)) ? answer : UINT64_MAX;
}

static uint64_t ask(struct remote *partner, struct order order)
{
	return tell(partner, order) ? hear(partner) : UINT64_MAX;
}

bool partner_expects(struct remote *partner, size_t bytes, unsigned int times)
{
	return tell(partner, (struct order){ RECEIVE_SERIES, bytes, times });
}

bool partner_is_content(struct remote *partner)
{
	return hear(partner) == 1;
}

bool partner_receives(struct remote *partner, size_t bytes, unsigned int seed)
{
	return ask(partner, (struct order){ RECEIVE, bytes, seed }) == 1;
}

bool partner_sends(struct remote *partner, size_t bytes, unsigned int seed)
{
	return ask(partner, (struct order){ SEND, bytes, seed }) == 1;
}

bool partner_sets_idle_timeout(struct remote *partner, uint64_t timeout_ns)
{
	return ask(partner, (struct order){ SET_IDLE_TIMEOUT, timeout_ns }) == 1;
}

uint64_t partner_imports(struct remote *partner)
{
	return ask(partner, (struct order){ COUNT_IMPORTS });
}

struct ferry_result give(struct remote *partner, void *data, size_t bytes, unsigned int seed)
{
	struct ferry_op *op = post_send(partner->peer, "data", VECTOR(data, bytes), NULL);
	bool arrived = op && partner_receives(partner, bytes, seed);
	struct ferry_result result = finish(op);

	return arrived ? result : (struct ferry_result){ 0 };
}

struct ferry_result take(struct remote *partner, void *data, size_t bytes, unsigned int seed)
{
	struct ferry_op *op = post_recv(partner->peer, "data", VECTOR(data, bytes), NULL);
	bool sent = op && partner_sends(partner, bytes, seed);
	struct ferry_result result = finish(op);

	return sent && pattern_holds(data, bytes, seed) ? result : (struct ferry_result){ 0 };
}
