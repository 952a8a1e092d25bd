// SPDX-License-Identifier: GPL-2.0-only
/* Devices, ports, GIDs and variables as connecting finds them, on the stand-in. */
#include <sys/resource.h>

#include "support/node/nodes.h"
#include "support/verbs/ends.h"

#include <kselftest_harness.h>

FIXTURE(connect)
{
	struct standin *standin;
	struct standin_device *devices;
	struct ends ends;
};

FIXTURE_SETUP(connect)
{
	self->standin = use_standin(1);
	self->devices = self->standin->devices;
}

FIXTURE_TEARDOWN(connect)
{
	ends_close(&self->ends);
	for (int i = 0; i < STANDIN_MAX_DEVICES; i++)
		self->standin->release(&self->devices[i]);
	EXPECT_EQ(0, self->standin->live_objects);
}

static void expect_link(struct __test_metadata *_metadata, FIXTURE_DATA(connect) * self,
			unsigned int rails, uint64_t timeout_ns)
{
	ASSERT_EQ(FERRY_OK, ends_connect(&self->ends, timeout_ns))
	TH_LOG("%s", self->ends.failures[0].message);
	EXPECT_EQ(2 * rails, self->standin->live_queue_pairs);
	ends_close(&self->ends);
}

/* Both ends must fail, say @words, and leave the control socket fit for another transport. */
static void expect_refusal(struct __test_metadata *_metadata, FIXTURE_DATA(connect) * self,
			   enum ferry_code code, const char *words, uint64_t timeout_ns)
{
	ASSERT_EQ(code, ends_connect(&self->ends, timeout_ns))
	TH_LOG("instead of \"%s\": %s", words, self->ends.failures[0].message);
	EXPECT_FALSE(self->ends.broken);
	for (int end = 0; end < 2; end++) {
		EXPECT_TRUE(strstr(self->ends.failures[end].message, words))
		TH_LOG("no \"%s\" in: %s", words, self->ends.failures[end].message);
	}
}

#define EXPECT_LINK(rails) expect_link(_metadata, self, rails, ENDS_PATIENCE_NS)
#define EXPECT_REFUSAL(code, words) expect_refusal(_metadata, self, code, words, ENDS_PATIENCE_NS)

TEST_F(connect, each_unusable_device_is_named_with_its_reason)
{
	self->standin->device_count = 0;
	EXPECT_REFUSAL(FERRY_UNAVAILABLE, "there is no RDMA device");

	self->standin->device_count = 5;
	self->devices[0].ibv.transport_type = IBV_TRANSPORT_IWARP;
	self->devices[1].ibv.transport_type = IBV_TRANSPORT_UNSPECIFIED;
	self->devices[2].open_error = EACCES;
	self->devices[3].ports[0].state = IBV_PORT_INIT;
	self->devices[4].gid_count = 0;
	EXPECT_REFUSAL(FERRY_UNIMPLEMENTED, "ib0 is an iWARP device, which is unsupported");
	EXPECT_REFUSAL(FERRY_UNIMPLEMENTED, "ib1 is an EFA device, which is unsupported");
	EXPECT_REFUSAL(FERRY_UNIMPLEMENTED, "opening ib2: Permission denied");
	EXPECT_REFUSAL(FERRY_UNIMPLEMENTED,
		       "ib3 port 1: its state is \"init\" (is a subnet manager");
	EXPECT_REFUSAL(FERRY_UNIMPLEMENTED, "ib4 port 1: it has no GID");

	self->standin->device_count = 6;
	EXPECT_LINK(1);
}

TEST_F(connect, infiniband_goes_by_lid_unless_the_port_needs_more)
{
	const struct ibv_ah_attr *path = &self->devices[0].last_attributes.ah_attr;

	EXPECT_LINK(1);
	EXPECT_EQ(10, path->dlid);
	EXPECT_FALSE(path->is_global);
	self->devices[0].ports[0].flags = IBV_QPF_GRH_REQUIRED;
	EXPECT_LINK(1);
	EXPECT_TRUE(path->is_global);
}

TEST_F(connect, roce_takes_the_v2_gid_of_a_real_address)
{
	const struct ibv_ah_attr *path = &self->devices[0].last_attributes.ah_attr;

	add_roce_gid(self->devices, 1, "fe80::1", IBV_GID_TYPE_ROCE_V1);
	EXPECT_LINK(1);
	add_roce_gid(self->devices, 1, "fe80::1", IBV_GID_TYPE_ROCE_V2);
	add_roce_gid(self->devices, 1, "::ffff:192.0.2.1", IBV_GID_TYPE_ROCE_V1);
	add_roce_gid(self->devices, 1, "::ffff:192.0.2.1", IBV_GID_TYPE_ROCE_V2);
	EXPECT_LINK(1);
	EXPECT_EQ(3, path->grh.sgid_index);
	EXPECT_TRUE(path->is_global);
	EXPECT_EQ(0,
		  memcmp(&path->grh.dgid, &self->devices[0].gids[3].gid, sizeof(path->grh.dgid)));

	setenv("RDMA_GID_INDEX", "2", 1);
	EXPECT_LINK(1);
	EXPECT_EQ(2, path->grh.sgid_index);
}

TEST_F(connect, devices_and_ports_can_be_chosen)
{
	self->standin->device_count = 6;
	EXPECT_LINK(FERRY_MAX_RAILS);
	setenv("RDMA_DEVICE", "ib5,ib1", 1);
	EXPECT_LINK(2);
	EXPECT_EQ(2, self->devices[5].opened);
	EXPECT_EQ(1, self->devices[0].opened);

	add_roce_gid(&self->devices[2], 1, "::ffff:192.0.2.1", IBV_GID_TYPE_ROCE_V2);
	add_roce_gid(&self->devices[2], 2, "::ffff:198.51.100.1", IBV_GID_TYPE_ROCE_V2);
	setenv("RDMA_DEVICE", "ib2", 1);
	EXPECT_LINK(2);
	setenv("RDMA_DEVICE_PORT", "2", 1);
	EXPECT_LINK(1);
	EXPECT_EQ(2, self->devices[2].last_attributes.port_num);
}

TEST_F(connect, both_spellings_reach_the_queue_pair)
{
	static const char *const variables[][3] = {
		{ "RDMA_PKEY", "RDMA_QP_PKEY_INDEX", "3" },
		{ "RDMA_QUEUE_DEPTH", "RDMA_QP_QUEUE_DEPTH", "77" },
		{ "RDMA_TIMEOUT", "RDMA_QP_TIMEOUT", "20" },
		{ "RDMA_RETRY_CNT", "RDMA_QP_RETRY_COUNT", "2" },
		{ "RDMA_SL", "RDMA_QP_SL", "5" },
		{ "RDMA_MTU", "RDMA_QP_MTU", "1024" },
		{ "RDMA_TRAFFIC_CLASS", "RDMA_TRAFFIC_CLASS", "106" },
	};
	const struct ibv_qp_attr *used = &self->devices[0].last_attributes;

	for (int spelling = 0; spelling < 2; spelling++) {
		for (size_t i = 0; i < ARRAY_SIZE(variables); i++) {
			unsetenv(variables[i][!spelling]);
			setenv(variables[i][spelling], variables[i][2], 1);
		}
		EXPECT_LINK(1);
		EXPECT_EQ(3, used->pkey_index);
		EXPECT_EQ(2 * 77, self->devices[0].last_depth);
		EXPECT_EQ(20, used->timeout);
		EXPECT_EQ(2, used->retry_cnt);
		EXPECT_EQ(5, used->ah_attr.sl);
		EXPECT_EQ(IBV_MTU_1024, used->path_mtu);
		EXPECT_EQ(106, used->ah_attr.grh.traffic_class);
	}
	setenv("RDMA_QP_MTU", "4096", 1);
	setenv("RDMA_MTU", "4096", 1);
	EXPECT_LINK(1);
	EXPECT_EQ(IBV_MTU_4096, used->path_mtu);
	setenv("RDMA_MTU", "512", 1);
	EXPECT_REFUSAL(FERRY_INVALID_ARGUMENT,
		       "is 512 but its other spelling, RDMA_QP_MTU, is 4096");
}

TEST_F(connect, resends_outlast_the_peer_timeout)
{
	const uint32_t soft_roce = 0xffffff;
	const struct {
		uint64_t peer_timeout_ns;
		const char *retry_count;
		int timeout;
		uint32_t vendor_id;
	} cases[] = {
		{ 0, "", 19 },
		{ NS_PER_S, "", 16 },
		{ 16 * NS_PER_S, "", 20 },
		{ 15 * NS_PER_S, "1", 22 },
		{ FERRY_FOREVER, "", 25 },
		{ 0, "", 16, soft_roce },
		{ 0, "6", 20, soft_roce },
	};
	struct nodes nodes;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		self->devices[0].vendor_id = cases[i].vendor_id;
		setenv("RDMA_RETRY_CNT", cases[i].retry_count, 1);
		ASSERT_OK(nodes_open(&nodes,
				     NODE_OPTIONS(.transport = FERRY_TRANSPORT_VERBS,
						  .peer_timeout_ns = cases[i].peer_timeout_ns)));
		nodes_close(&nodes);
		EXPECT_EQ(cases[i].timeout, self->devices[0].last_attributes.timeout);
	}
}

TEST_F(connect, a_ping_without_an_answer_is_followed_by_another)
{
	self->devices[0].held = true;
	expect_refusal(_metadata, self, FERRY_UNAVAILABLE, "a ping got no answer", 3 * NS_PER_S);
	EXPECT_GT(self->devices[0].doorbells, 2);
}

TEST_F(connect, a_bad_value_is_named_with_what_is_allowed)
{
	static const char *const cases[][3] = {
		{ "RDMA_DEVICE", "ib", "RDMA_DEVICE names \"ib\", but the devices here are ib0" },
		{ "RDMA_DEVICE", "ib0,%s", "RDMA_DEVICE names \"%s\"" },
		{ "RDMA_DEVICE_PORT", "1", "RDMA_DEVICE must name its device" },
		{ "RDMA_DEVICE_PORT", "0", "from 1 to 255" },
		{ "RDMA_GID_INDEX", "9", "RDMA_GID_INDEX is 9, but it has no GID there" },
		{ "RDMA_GID_INDEX", "-1", "RDMA_GID_INDEX is \"-1\": it must be a whole number" },
		{ "RDMA_PKEY", "16", "an index into a table of 16 keys" },
		{ "RDMA_QUEUE_DEPTH", "0", "from 1 to 65536" },
		{ "RDMA_QUEUE_DEPTH", "20000", "ib0 allows at most 16384" },
		{ "RDMA_QP_QUEUE_DEPTH", "99999999999999999999999", "from 1 to 65536" },
		{ "RDMA_TIMEOUT", "32", "from 0 to 31" },
		{ "RDMA_QP_RETRY_COUNT", "7x", "RDMA_QP_RETRY_COUNT is \"7x\"" },
		{ "RDMA_SL", "16", "from 0 to 15" },
		{ "RDMA_MTU", "1500", "a power of two from 256 to 4096" },
		{ "RDMA_MTU", "4096", "above its active MTU of 2048" },
		{ "RDMA_TRAFFIC_CLASS", "256", "from 0 to 255" },
	};

	self->devices[0].ports[0].active_mtu = IBV_MTU_2048;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		setenv(cases[i][0], cases[i][1], 1);
		EXPECT_REFUSAL(FERRY_INVALID_ARGUMENT, cases[i][2]);
		unsetenv(cases[i][0]);
	}
	setenv("RDMA_DEVICE", "ib0", 1);
	setenv("RDMA_DEVICE_PORT", "2", 1);
	EXPECT_REFUSAL(FERRY_INVALID_ARGUMENT, "the last port of ib0 is 1");
}

TEST_F(connect, a_rail_that_no_ping_crosses_is_left_out)
{
	self->devices[0].held = true;
	expect_refusal(_metadata, self, FERRY_UNAVAILABLE, "a ping got no answer", NS_PER_S);
	self->standin->device_count = 2;
	expect_link(_metadata, self, 1, NS_PER_S);

	/* A slow port is not tried until the fast one has failed. */
	self->devices[1].ports[0].active_speed = 1;
	self->devices[1].gids[0].gid.raw[1]++;
	expect_link(_metadata, self, 1, NS_PER_S);
}

TEST_F(connect, a_link_locks_little_memory_and_says_how_to_get_more)
{
	struct rlimit limit = { 64 * KIB, 64 * KIB };

	self->standin->lockable_bytes = 2 * 512 * KIB;
	EXPECT_LINK(1);

	/* Enough for one end, so the other has to pass its reason on. */
	self->standin->lockable_bytes = 512 * KIB;
	ASSERT_EQ(0, setrlimit(RLIMIT_MEMLOCK, &limit));
	EXPECT_REFUSAL(FERRY_RESOURCE_EXHAUSTED,
		       "locked memory is 64 KiB: raise it with ulimit -l");
}

TEST_HARNESS_MAIN
