// SPDX-License-Identifier: GPL-2.0-only
/* Which addresses two machines pair, on plain data. Each case is worked out from both ends. */
#include <arpa/inet.h>

#include "transport/verbs/pairing.h"

#include <kselftest_harness.h>

/*
 * A machine is a list of "PORT=ADDRESS". An IPv4 subnet has 24 bits and an IPv6 one 64. After the
 * address, "g" gives its port a gateway, "s" makes it slow, "c" puts the control connection on it,
 * "i" makes it InfiniBand and "v" RoCE v1, each behind a slash.
 */
struct machine {
	struct ferry_verbs_offer offer;
	bool has_gateway[FERRY_MAX_ADDRESSES];
};

static void add_address(struct machine *machine, char *word)
{
	struct ferry_verbs_address *address = &machine->offer.addresses[machine->offer.count++];
	char *marks = strchrnul(word, '/'), text[64];

	snprintf(text, sizeof(text), "%s%.*s",
		 strchr(word, ':') ? "" : "::ffff:", (int)(marks - word - 2), word + 2);
	if (inet_pton(AF_INET6, text, &address->gid) != 1)
		abort();
	address->port_id = word[0] - '0';
	address->mtu = IBV_MTU_1024;
	address->max_message_bytes = 1 << 30;
	address->megabits_per_second = strchr(marks, 's') ? 25000 : 200000;
	address->flags = strchr(marks, 'c') ? FERRY_ADDRESS_HAS_CONTROL : 0;
	address->gid_type = strchr(marks, 'v') ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2;
	if (strchr(marks, 'i'))
		address->gid_type = IBV_GID_TYPE_IB;
	machine->has_gateway[address->port_id] |= !!strchr(marks, 'g');
}

static struct machine describe(const char *list)
{
	struct machine machine = { 0 };
	char words[512], *rest = words;

	snprintf(words, sizeof(words), "%s", list);
	while (rest)
		add_address(&machine, strsep(&rest, " "));
	return machine;
}

static bool find_route(void *context, unsigned int from, const struct in6_addr *to,
		       struct ferry_ip_route *route)
{
	const struct machine *machine = context;
	const struct ferry_verbs_address *addresses = machine->offer.addresses;
	unsigned int bits = IN6_IS_ADDR_V4MAPPED(to) ? 120 : 64;

	*route = (struct ferry_ip_route){ .prefix_bits = bits };
	for (unsigned int i = 0; i < machine->offer.count; i++)
		if (addresses[i].port_id == addresses[from].port_id &&
		    !memcmp(&addresses[i].gid, to, bits / 8))
			return true;
	*route = (struct ferry_ip_route){ .has_gateway = true };
	return machine->has_gateway[addresses[from].port_id];
}

static void meet(struct ferry_pairing ends[2], const char *first, const char *second)
{
	struct machine machines[] = { describe(first), describe(second) };

	for (int end = 0; end < 2; end++) {
		ends[end] =
			(struct ferry_pairing){ !end, machines[end].offer, machines[!end].offer };
		ferry_pairing_rate(&ends[end], find_route, &machines[end]);
	}
	for (int end = 0; end < 2; end++)
		ends[end].their_ratings = ends[!end].our_ratings;
}

/* Such as "0-1 1-0": each pair's places in the initiator's list and in the other's. */
static const char *take(struct ferry_pairing *end, char text[32])
{
	struct ferry_pair pairs[FERRY_MAX_RAILS];
	unsigned int count = ferry_pairing_take(end, pairs);
	int length = 0;

	text[0] = '\0';
	for (unsigned int i = 0; i < count; i++)
		length += snprintf(text + length, 32 - length, "%s%u-%u", i ? " " : "",
				   end->initiator ? pairs[i].ours : pairs[i].theirs,
				   end->initiator ? pairs[i].theirs : pairs[i].ours);
	return text;
}

static const struct {
	const char *what, *first, *second, *best, *next_best;
} cases[] = {
	{ "IPv4 before link-local", "0=fe80::1 0=10.0.0.1", "0=fe80::2 0=10.0.0.2", "1-1", "0-0" },
	{ "IPv4 before IPv6", "0=fd00::1 0=10.0.0.1", "0=fd00::2 0=10.0.0.2", "1-1", "0-0" },
	{ "IPv6 only", "0=fe80::1 0=fd00::1", "0=fe80::2 0=10.0.0.2 0=fd00::2", "1-2", "0-0" },
	{ "link-local only", "0=fe80::1", "0=fe80::2 0=10.0.0.2", "0-0", "" },
	{ "IPv4's own link-local", "0=169.254.0.1 0=fd00::1", "0=169.254.0.2 0=fd00::2", "1-1",
	  "0-0" },
	{ "the shared one of several", "0=10.0.0.1 0=10.1.0.1", "0=10.2.0.2 0=10.1.0.2", "1-1",
	  "" },
	{ "one subnet, not two", "0=10.0.0.1 0=10.1.0.1", "0=10.1.0.2 0=10.0.0.2", "0-1", "1-0" },
	{ "the control connection's", "0=10.0.0.1 0=10.1.0.1/c", "0=10.0.0.2 0=10.1.0.2/c", "1-1",
	  "0-0" },
	{ "crossed cables", "0=10.0.0.1 1=10.1.0.1", "0=10.1.0.2 1=10.0.0.2", "0-1 1-0", "" },
	{ "a subnet before a gateway", "0=10.0.0.1/g 1=10.1.0.1", "0=10.1.0.2/g", "1-0", "0-0" },
	{ "routed", "0=10.0.0.1/g 1=10.1.0.1/g", "0=10.2.0.2/g 1=10.3.0.2/g", "0-0 1-1",
	  "0-1 1-0" },
	{ "no way back", "0=10.0.0.1/g", "0=10.1.0.2", "", "" },
	{ "RoCE v1 is not routed", "0=10.0.0.1/gv", "0=10.1.0.2/gv", "", "" },
	{ "RoCE v1 meets only itself", "0=10.0.0.1/v", "0=10.0.0.2 1=10.0.0.3/v", "0-1", "" },
	{ "a slow port is left out", "0=10.0.0.1/sc 1=10.1.0.1", "0=10.0.0.2/c 1=10.1.0.2", "1-1",
	  "0-0" },
	{ "no guess beside a route", "0=10.0.0.1 1=fe80::1", "0=10.0.0.2 1=fe80::2", "0-0", "1-1" },
	{ "one machine", "0=10.0.0.1 1=10.0.0.2", "0=10.0.0.2 1=10.0.0.1", "0-1 1-0", "0-0 1-1" },
	{ "InfiniBand by subnet", "0=fe80::1/i 1=fec0::1/i", "0=fec0::2/i 1=fe80::2", "1-0", "" },
	{ "four rails at most", "0=fe80::1/i 1=fe80::2/i 2=fe80::3/i 3=fe80::4/i 4=fe80::5/i",
	  "0=fe80::a/i 1=fe80::b/i 2=fe80::c/i 3=fe80::d/i 4=fe80::e/i", "0-0 1-1 2-2 3-3",
	  "0-1 1-0 2-3 3-2" },
};

TEST(both_ends_choose_the_same_pairs)
{
	static struct ferry_pairing ends[2];
	char text[32];

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		meet(ends, cases[i].first, cases[i].second);
		for (int end = 0; end < 2; end++) {
			EXPECT_STREQ(cases[i].best, take(&ends[end], text))
			TH_LOG("%s", cases[i].what);
			EXPECT_STREQ(cases[i].next_best, take(&ends[end], text))
			TH_LOG("%s, in the second round", cases[i].what);
		}
	}
}

TEST(no_pair_lists_both_ends)
{
	static struct ferry_pairing ends[2];
	struct ferry_status why;

	meet(ends, "0=10.0.0.1 1=fd00::1/v", "0=fe80::2/i");
	EXPECT_EQ(FERRY_UNAVAILABLE, ferry_pairing_fail(&ends[0], &why));
	EXPECT_STREQ(
		"no route joins the RDMA ports: this end has 10.0.0.1, fd00::1 (RoCE v1); the peer has fe80::2 (LID 0)",
		why.message);
}

TEST(a_malformed_offer_is_refused)
{
	struct ferry_verbs_offer good = describe("0=10.0.0.1").offer;
	struct ferry_verbs_offer bad[] = { good, good, good, good, good, good };

	bad[0].count = 0;
	bad[1].count = FERRY_MAX_ADDRESSES + 1;
	bad[2].addresses[0].port_id = FERRY_MAX_ADDRESSES;
	bad[3].addresses[0].mtu = IBV_MTU_4096 + 1;
	bad[4].addresses[0].max_message_bytes = 0;
	bad[5].addresses[0].gid_type = 3;
	EXPECT_EQ(FERRY_OK, ferry_verbs_offer_check(&good, NULL));
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		EXPECT_EQ(FERRY_DATA_LOSS, ferry_verbs_offer_check(&bad[i], NULL));
	}
}

TEST_HARNESS_MAIN
