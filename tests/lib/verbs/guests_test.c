// SPDX-License-Identifier: GPL-2.0-only
/*
 * Soft-RoCE between two guests, through the public interface. tests/lib/verbs/guests runs this in
 * both at once: the first guest sends and the second receives. They meet over eth0, and RDMA has
 * eth1 and eth2, which the tests rewire.
 */
#include <fcntl.h>
#include <ferry/counters.h>
#include <ferry/log.h>
#include <ferry/memory.h>
#include <ferry/op.h>
#include <net/if.h>
#include <stdarg.h>
#include <sys/ioctl.h>

#include "support/node/trainer.h"
#include "support/verbs/ends.h"

#include <kselftest_harness.h>

FIXTURE(guests)
{
	bool sends;
	int us, them; /* the last number of each one's addresses */
	uint64_t peer_timeout_ns;
	struct ferry_node *node;
	struct ferry_peer *peer;
	struct ferry_status why;
	char log[8192];

	struct ferry_tensor tensor;
	int64_t bytes;
	struct ferry_op *op;
};

__attribute__((format(printf, 1, 2))) static int shell(const char *format, ...)
{
	char command[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(command, sizeof(command), format, arguments);
	va_end(arguments);
	return system(command);
}

static uint64_t bytes_sent_on(int eth)
{
	char path[64], text[32] = "";
	int fd;

	snprintf(path, sizeof(path), "/sys/class/net/eth%d/statistics/tx_bytes", eth);
	fd = open(path, O_RDONLY);
	if (read(fd, text, sizeof(text) - 1) <= 0)
		abort();
	close(fd);
	return strtoull(text, NULL, 10);
}

static void keep_log(enum ferry_log_level level, const char *line, void *context)
{
	FIXTURE_DATA(guests) *self = context;
	size_t used = strlen(self->log);

	snprintf(self->log + used, sizeof(self->log) - used, "%s\n", line);
}

FIXTURE_SETUP(guests)
{
	const char *peer = getenv("FERRY_VM_PEER");

	ASSERT_TRUE(peer)
	TH_LOG("this changes the network: run it with tests/lib/verbs/guests");
	self->sends = !strcmp(peer, "10.77.0.2");
	self->us = self->sends ? 1 : 2;
	self->them = 3 - self->us;
	setenv("RDMA_DEVICE", "rxe1,rxe2", 1);
	ferry_log_set(FERRY_LOG_INFO, keep_log, self);
}

FIXTURE_TEARDOWN(guests)
{
	ferry_node_close(self->node);
	ferry_free(self->tensor.data);
	ferry_log_set(FERRY_LOG_OFF, NULL, NULL);
	if (!__test_passed(_metadata))
		TH_LOG("last failure: %s\n%s", self->why.message, self->log);
}

static void meet(struct __test_metadata *_metadata, FIXTURE_DATA(guests) * self,
		 enum ferry_transport expected)
{
	struct ferry_node_options options = { sizeof(options), .secret = "between two guests",
					      .peer_timeout_ns = self->peer_timeout_ns };
	unsigned int port = 0;
	char address[32];

	/* A port for each test, since one guest may be a test ahead. */
	for (const char *letter = _metadata->name; *letter; letter++)
		port = (port * 31 + *letter) % 9973;
	snprintf(address, sizeof(address), "10.77.0.2:%u", 10000 + port);
	options.listen = self->sends ? NULL : address;
	ASSERT_EQ(FERRY_OK, ferry_node_open(&options, &self->node, &self->why));
	ASSERT_EQ(FERRY_OK, self->sends ? ferry_node_connect(self->node, address, ENDS_PATIENCE_NS,
							     &self->peer, &self->why) :
					  ferry_node_accept(self->node, ENDS_PATIENCE_NS,
							    &self->peer, &self->why));
	ASSERT_EQ(expected, ferry_peer_transport(self->peer))
	TH_LOG("%s", ferry_peer_transport_note(self->peer));
}

static void begin(struct __test_metadata *_metadata, FIXTURE_DATA(guests) * self, size_t bytes)
{
	ferry_op_release(self->op);
	ferry_free(self->tensor.data);
	self->bytes = bytes;
	self->tensor = (struct ferry_tensor){ .dtype = { FERRY_DTYPE_UINT, 8 },
					      .rank = 1,
					      .shape = &self->bytes };
	ASSERT_EQ(FERRY_OK,
		  ferry_alloc(self->tensor.device, bytes, &self->tensor.data, &self->why));
	if (self->sends)
		pattern_fill(self->tensor.data, bytes, 1);
	ASSERT_EQ(FERRY_OK,
		  (self->sends ? ferry_send : ferry_recv)(self->peer, "tensor", &self->tensor, NULL,
							  &self->op, &self->why));
}

static void expect_arrival(struct __test_metadata *_metadata, FIXTURE_DATA(guests) * self)
{
	struct ferry_result result = { sizeof(result) };

	ASSERT_EQ(FERRY_OK, ferry_op_wait(self->op, ENDS_PATIENCE_NS, &self->why));
	EXPECT_TRUE(pattern_holds(self->tensor.data, self->bytes, 1));
	ASSERT_EQ(FERRY_OK, ferry_op_result(self->op, &result, &self->why));
	if (ferry_peer_transport(self->peer) == FERRY_TRANSPORT_VERBS) {
		EXPECT_EQ(FERRY_PATH_VERBS, result.path);
		EXPECT_EQ(0, result.copies);
	}
}

static void expect_transfer(struct __test_metadata *_metadata, FIXTURE_DATA(guests) * self,
			    size_t bytes)
{
	begin(_metadata, self, bytes);
	expect_arrival(_metadata, self);
}

/* Returns once the sender has posted part of the tensor, or the receiver has its first word. */
static void await_first_bytes(struct __test_metadata *_metadata, FIXTURE_DATA(guests) * self)
{
	uint64_t deadline = ferry_deadline(ENDS_PATIENCE_NS);

	while (self->sends ? !ferry_counter_read(FERRY_COUNTER_RDMA_WRITES) :
			     !*(volatile uint64_t *)self->tensor.data) {
		ASSERT_LT(ferry_now(), deadline);
		usleep(1000);
	}
}

/* The interface of the rail that carries the messages. */
static int first_eth(const FIXTURE_DATA(guests) * self)
{
	return strstr(self->log, "rxe")[3] - '0';
}

/* Without starting a program, which would take a guest longer than the transfer does. */
static void set_down(int eth)
{
	int fd = socket(AF_INET, SOCK_DGRAM, 0);
	struct ifreq request = { 0 };

	snprintf(request.ifr_name, sizeof(request.ifr_name), "eth%d", eth);
	if (ioctl(fd, SIOCGIFFLAGS, &request))
		abort();
	request.ifr_flags &= ~IFF_UP;
	if (ioctl(fd, SIOCSIFFLAGS, &request))
		abort();
	close(fd);
}

/* Gives an interface the @addresses, in which $n is this guest's number. */
static void rewire(const FIXTURE_DATA(guests) * self, int eth, const char *addresses)
{
	if (shell("n=%d; tests/lib/verbs/rewire %d %s", self->us, eth, addresses))
		abort();
}

static void restore(const FIXTURE_DATA(guests) * self, int eth)
{
	rewire(self, eth, eth == 1 ? "10.77.1.$n/24" : "10.77.2.$n/24");
}

TEST_F(guests, a_large_tensor_is_striped_over_both_nics)
{
	uint64_t before[] = { bytes_sent_on(0), bytes_sent_on(1), bytes_sent_on(2) };

	meet(_metadata, self, FERRY_TRANSPORT_VERBS);
	expect_transfer(_metadata, self, 9 * MIB);
	EXPECT_EQ(2, ferry_counter_read(FERRY_COUNTER_REGISTRATIONS));
	EXPECT_LT(bytes_sent_on(0) - before[0], 64 * KIB);
	for (int eth = 1; self->sends && eth <= 2; eth++) {
		EXPECT_GE(bytes_sent_on(eth) - before[eth], 4 * MIB);
	}
}

/* Each guest has a rank and a reader. The second's reader comes later. */
TEST_F(guests, shards_come_from_both_ranks_and_then_from_a_relay)
{
	const struct ferry_node_options *any =
		NODE_OPTIONS(.listen = "0.0.0.0:0", .secret = "between two guests");
	const struct ferry_job_options options = { sizeof(options),
						   .node = NODE_OPTIONS(.secret = any->secret),
						   .members = "10.77.0.1:9000,10.77.0.2:9000",
						   .self = self->sends ? "0" : "1" };
	const struct piece whole = WHOLE("a", 511, 2048);
	struct rank rank = { .timeout_ns = ENDS_PATIENCE_NS };
	struct reader reader = { 0 };
	struct ferry_result result;

	ASSERT_OK(ferry_job_join(&options, ENDS_PATIENCE_NS, &rank.job, &last));
	share_add(&rank.share, part_of(whole, 0, self->us - 1, 2));
	rank_start(&rank, 1);
	ASSERT_OK(rank_finish(&rank));
	share_add(&reader.share, part_of(whole, 1, 1, 2));
	ASSERT_OK(share_make(&reader.share, 0));
	ASSERT_OK(ferry_node_open(any, &reader.node, &last));
	ASSERT_OK(ferry_node_connect(reader.node, "10.77.0.1:9000", ENDS_PATIENCE_NS, &reader.peer,
				     &last));
	ASSERT_OK(ferry_relay_open(&reader.relay, &last));
	for (int turn = 1; turn <= 2; turn++) {
		if (turn == self->us) {
			result = result_of(reader_fetch(&reader, NULL, NULL));
			EXPECT_TRUE(share_has(&reader.share, 1)) TH_LOG("%s", last.message);
			EXPECT_EQ(self->sends ? 0 : share_bytes(&reader.share),
				  result.relayed_bytes);
			EXPECT_TRUE(self->sends || result.path == FERRY_PATH_VERBS ||
				    result.path == FERRY_PATH_VERBS_STAGED);
			EXPECT_EQ(NULL, result.relay_note);
		}
		ASSERT_OK(ferry_job_barrier(rank.job, ENDS_PATIENCE_NS, &last));
	}
	reader_close(&reader);
	ferry_job_close(rank.job);
	share_release(&rank.share);
}

TEST_F(guests, a_cancelled_receive_is_not_written_later)
{
	void *cancelled;

	meet(_metadata, self, FERRY_TRANSPORT_VERBS);
	begin(_metadata, self, 32 * MIB);
	if (!self->sends) {
		await_first_bytes(_metadata, self);
		ferry_op_cancel(self->op);
	}
	EXPECT_EQ(FERRY_CANCELLED, ferry_op_wait(self->op, ENDS_PATIENCE_NS, &self->why));

	cancelled = self->tensor.data;
	memset(cancelled, 0, 32 * MIB);
	self->tensor.data = NULL;
	expect_transfer(_metadata, self, 1 * MIB);
	EXPECT_TRUE(pattern_holds(cancelled, 32 * MIB, 0));
	ferry_free(cancelled);
}

TEST_F(guests, a_peer_that_is_killed_fails_the_send)
{
	if (!self->sends && fork()) {
		EXPECT_GT(wait(NULL), 0);
		return;
	}
	meet(_metadata, self, FERRY_TRANSPORT_VERBS);
	begin(_metadata, self, 32 * MIB);
	if (!self->sends) {
		await_first_bytes(_metadata, self);
		raise(SIGKILL);
	}
	EXPECT_EQ(FERRY_UNAVAILABLE, ferry_op_wait(self->op, ENDS_PATIENCE_NS, &self->why));
	/* The kernel may drop the registration before it closes the socket. */
	EXPECT_TRUE(strstr(self->why.message, "connection") ||
		    strstr(self->why.message, "exiting"));
}

/* The NIC is given hours, so it is not its timeout that tells. */
TEST_F(guests, traffic_moves_off_a_rail_that_goes_down)
{
	setenv("RDMA_TIMEOUT", "31", 1);
	meet(_metadata, self, FERRY_TRANSPORT_VERBS);
	begin(_metadata, self, 16 * MIB);
	if (self->sends) {
		await_first_bytes(_metadata, self);
		set_down(3 - first_eth(self));
	}
	expect_arrival(_metadata, self);
	EXPECT_TRUE(strstr(self->log, self->sends ? "went down" : "the peer has lost its end"));
	restore(self, 3 - first_eth(self));
}

/* With the usual 7 resends Soft-RoCE would not give up, whatever its timeout. */
TEST_F(guests, an_outage_shorter_than_the_timeout_costs_only_time)
{
	setenv("RDMA_RETRY_CNT", "6", 1);
	setenv("RDMA_DEVICE", "rxe1", 1);
	setenv("RDMA_GID_INDEX", "1", 1);
	restore(self, 1);
	/* That gives a resend after 2.1 s, which falls between two heartbeats. */
	self->peer_timeout_ns = 12 * NS_PER_S;
	meet(_metadata, self, FERRY_TRANSPORT_VERBS);
	if (self->sends)
		ASSERT_EQ(
			0,
			shell("ip neighbour replace 10.77.1.2 lladdr 52:54:00:00:00:99 dev eth1"));
	begin(_metadata, self, 1 * MIB);
	if (self->sends) {
		EXPECT_EQ(FERRY_DEADLINE_EXCEEDED,
			  ferry_op_wait(self->op, 4 * NS_PER_S, &self->why));
		ASSERT_EQ(0, shell("ip neighbour delete 10.77.1.2 dev eth1"));
	}
	expect_arrival(_metadata, self);
}

TEST_F(guests, the_link_fails_if_its_first_rail_stays_down)
{
	self->peer_timeout_ns = 4 * NS_PER_S;
	meet(_metadata, self, FERRY_TRANSPORT_VERBS);
	begin(_metadata, self, 32 * MIB);
	if (!self->sends) {
		await_first_bytes(_metadata, self);
		set_down(first_eth(self));
	}
	EXPECT_EQ(FERRY_UNAVAILABLE, ferry_op_wait(self->op, ENDS_PATIENCE_NS, &self->why));
	EXPECT_TRUE(self->sends || strstr(self->log, "the port went down"));
	restore(self, first_eth(self));
}

/* Soft-RoCE would raise an event of its own, so this is on the stand-in. */
TEST_F(guests, netlink_tells_an_idle_link_that_its_interface_is_down)
{
	struct standin_device *device = use_standin(1)->devices;
	struct ends ends;

	add_roce_gid(device, 1, "fe80::1", IBV_GID_TYPE_ROCE_V2);
	device->gids[0].ndev_ifindex = if_nametoindex("eth2");
	ASSERT_EQ(FERRY_OK, ends_connect(&ends, ENDS_PATIENCE_NS));
	set_down(2);
	EXPECT_TRUE(ends_await(&ends, strstr(self->log, "the port went down")));
	EXPECT_EQ(FERRY_OK, ends.links[0]->failure.code);
	ends_close(&ends);
}

static void expect_choice(struct __test_metadata *_metadata, FIXTURE_DATA(guests) * self,
			  const char *words)
{
	setenv("RDMA_DEVICE", "rxe1", 1);
	meet(_metadata, self, FERRY_TRANSPORT_VERBS);
	expect_transfer(_metadata, self, 64 * KIB);
	EXPECT_TRUE(strstr(self->log, words));
	EXPECT_FALSE(strstr(self->log, "not using a rail"));
}

TEST_F(guests, the_shared_subnet_is_chosen_among_several)
{
	rewire(self, 1, "10.8$n.0.$n/24 fd8$n::$n/64 10.90.0.$n/24");
	expect_choice(_metadata, self, "to 10.90.0.");
}

TEST_F(guests, a_route_through_a_gateway_will_do)
{
	rewire(self, 1, "10.8$n.0.$n/24");
	ASSERT_EQ(0, shell("ip route add 10.8%d.0.0/24 via 10.8%d.0.%d dev eth1 onlink", self->them,
			   self->them, self->them));
	expect_choice(_metadata, self, "to 10.8");
}

TEST_F(guests, ipv6_will_do_where_ipv4_has_no_route)
{
	rewire(self, 1, "10.8$n.0.$n/24 fd77::$n/64");
	expect_choice(_metadata, self, "to fd77::");
}

TEST_F(guests, link_local_alone_will_do)
{
	rewire(self, 1, "");
	expect_choice(_metadata, self, "to fe80::");
}

TEST_F(guests, auto_falls_back_to_tcp_when_no_ping_crosses)
{
	setenv("RDMA_DEVICE", "rxe1", 1);
	setenv("RDMA_GID_INDEX", "1", 1);
	restore(self, 1);
	ASSERT_EQ(0, shell("ip neighbour replace 10.77.1.%d lladdr 52:54:00:00:00:99 dev eth1",
			   self->them));
	meet(_metadata, self, FERRY_TRANSPORT_TCP);
	EXPECT_TRUE(strstr(ferry_peer_transport_note(self->peer), "a ping"));
	expect_transfer(_metadata, self, 64 * KIB);
}

TEST_HARNESS_MAIN
