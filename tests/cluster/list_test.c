// SPDX-License-Identifier: GPL-2.0-only
/* Lists and TF_CONFIG: what they mean, what is refused, and which source a join picks. */
#include "table.h"

#include <kselftest_harness.h>
#include <sys/mman.h>

#include "support/node/nodes.h"

#define JOIN(which, ...) \
	ferry_job_join(JOB_OPTIONS(__VA_ARGS__), PATIENCE_NS, &self->jobs[which], &last)
/* For a member whose listed address is only read, and never used. */
#define ANYWHERE .node = NODE_OPTIONS(.listen = "127.0.0.1:0")

FIXTURE(list)
{
	struct ferry_job *jobs[3];
	char directory[32];
};

FIXTURE_SETUP(list)
{
	forget_launchers();
	strcpy(self->directory, "/tmp/ferry-list-XXXXXX");
	ASSERT_NE(NULL, mkdtemp(self->directory));
	ASSERT_EQ(0, chdir(self->directory));
}

FIXTURE_TEARDOWN(list)
{
	for (size_t i = 0; i < ARRAY_SIZE(self->jobs); i++)
		ferry_job_close(self->jobs[i]);
	EXPECT_EQ(0, rmdir(self->directory));
}

/* As "NAME=ADDRESS ...", with a star on this process. */
static const char *roll_of(struct ferry_job *job)
{
	static char text[1000];
	struct ferry_member member = { sizeof(member) };
	size_t used = 0;

	for (uint32_t rank = 0; !ferry_job_describe(job, rank, 0, &member, NULL); rank++)
		used += snprintf(text + used, sizeof(text) - used, "%s%s%s=%s", rank ? " " : "",
				 rank == ferry_job_rank(job) ? "*" : "", member.name,
				 member.address);
	return text;
}

static const char *as_file(const void *text, size_t bytes)
{
	static char path[32];
	int fd = memfd_create("members", 0);

	if (write(fd, text, bytes) != (ssize_t)bytes)
		abort();
	snprintf(path, sizeof(path), "@/proc/self/fd/%d", fd);
	return path;
}

TEST_F(list, entries_may_have_names_comments_and_any_separator)
{
	static const char text[] = "# the job\r\n a=h:1, [::1]:2 # b=h:3\n\n\tunix:x=y,c=\n";

	ASSERT_OK(JOIN(0, .members = text, .self = "1", ANYWHERE));
	EXPECT_STREQ("a=h:1 *rank1=[::1]:2 rank2=unix:x=y c=", roll_of(self->jobs[0]));
	EXPECT_EQ(FERRY_JOB_LIST, ferry_job_source(self->jobs[0]));
	setenv("FERRY_MEMBERS", as_file(text, strlen(text)), 1);
	setenv("FERRY_PORT_OFFSET", "100", 1);
	setenv("FERRY_RANK", "c", 1);
	setenv("SLURM_PROCID", "0", 1);
	ASSERT_OK(JOIN(1));
	EXPECT_STREQ("a=h:101 rank1=[::1]:102 rank2=unix:x=y *c=", roll_of(self->jobs[1]));
	EXPECT_EQ(NULL, ferry_node_address(ferry_job_node(self->jobs[1])));
	unsetenv("FERRY_RANK");
	ASSERT_OK(JOIN(2, ANYWHERE));
	EXPECT_STREQ("a", ferry_node_name(ferry_job_node(self->jobs[2])));
	EXPECT_EQ(FERRY_NOT_FOUND,
		  ferry_job_find(self->jobs[2], "d", PATIENCE_NS, &(uint32_t){ 0 }, &last));
	EXPECT_TOLD("no member is named \"d\"; the members are a, rank1, rank2, c");
}

TEST_F(list, what_an_editor_adds_is_dropped_or_named)
{
	static const char list[] = "\xef\xbb\xbf"
				   "a=h:1\r\nb=h:2\r\n";
	static const char json[] = "\xef\xbb\xbf{\"cluster\": {\"ps\": [\"h:1\"]}}\r\n";

	ASSERT_OK(JOIN(0, .members = as_file(list, strlen(list)), .self = "a", ANYWHERE));
	EXPECT_STREQ("*a=h:1 b=h:2", roll_of(self->jobs[0]));
	ASSERT_OK(JOIN(1, .members = as_file(json, strlen(json)), .self = "0", ANYWHERE));
	setenv("FERRY_RANK", "0\r", 1);
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, JOIN(2, .members = "a="));
	EXPECT_TOLD("FERRY_RANK has a line end");
}

TEST_F(list, tf_config_ranks_follow_the_types_and_not_the_text)
{
	setenv("TF_CONFIG",
	       "{\"task\": {\"type\": \"worker\", \"index\": 10}, \"environment\": \"cloud\","
	       " \"cluster\": {\"zoo\": [\"z:1\"], \"evaluator\": [\"e:1\"], \"ps\": [\"p:1\", \"p:2\"],"
	       " \"actor\": [], \"worker\": {\"10\": \"w:10\", \"9\": \"grpc://w:9\"}, \"chief\": [\"c:1\"]}}",
	       1);
	setenv("FERRY_RANK", "0", 1);
	ASSERT_OK(JOIN(0, ANYWHERE));
	EXPECT_EQ(FERRY_JOB_TF_CONFIG, ferry_job_source(self->jobs[0]));
	EXPECT_STREQ("chief:0=c:1 worker:9=w:9 *worker:10=w:10 ps:0=p:1 ps:1=p:2 evaluator:0=e:1 "
		     "zoo:0=z:1",
		     roll_of(self->jobs[0]));
}

TEST_F(list, tasks_with_different_views_of_the_cluster_meet_by_name)
{
	struct ferry_peer *peer;
	uint32_t rank = 0;

	ASSERT_OK(JOIN(0, .members = "{\"cluster\": {\"worker\": [\"unix:w0\", \"unix:w1\"],"
				     " \"ps\": [\"unix:p\"]}, \"task\": {\"type\": \"ps\"}}"));
	ASSERT_OK(JOIN(
		1, .members =
			   "{\"cluster\": {\"worker\": {\"1\": \"unix:w1\"}, \"ps\": [\"unix:p\"]},"
			   " \"task\": {\"type\": \"worker\", \"index\": \"1\"}}"));
	EXPECT_TRUE(can_tell(self->jobs[1], self->jobs[0])) TH_LOG("%s", last.message);
	ASSERT_OK(ferry_job_rank_of(self->jobs[0], peer_of(self->jobs[0], 1), &rank, &last));
	EXPECT_EQ(1, rank);
	EXPECT_EQ(FERRY_FAILED_PRECONDITION, ferry_job_barrier(self->jobs[1], PATIENCE_NS, &last));
	EXPECT_TOLD("rank 1 (ps:0): its list of members differs");

	ASSERT_OK(JOIN(2, .members = "{\"cluster\": {\"ps\": [\"unix:p\"]},"
				     " \"task\": {\"type\": \"evaluator\", \"index\": 0}}"));
	EXPECT_STREQ("ps:0=unix:p *evaluator:0=", roll_of(self->jobs[2]));
	ASSERT_NE(NULL, peer_of(self->jobs[2], 0));
	ASSERT_OK(ferry_node_accept(ferry_job_node(self->jobs[0]), PATIENCE_NS, &peer, &last));
	EXPECT_STREQ("evaluator:0", ferry_peer_name(peer));
}

TEST_F(list, a_member_without_an_address_is_waited_for)
{
	struct aside server;

	setenv("FERRY_MEMBERS", "server=unix:s client=", 1);
	ASSERT_OK(JOIN(0, .self = "server"));
	EXPECT_EQ(FERRY_DEADLINE_EXCEEDED,
		  ferry_job_peer(self->jobs[0], 1, BRIEF_NS, &server.peer, &last));
	EXPECT_TOLD("rank 1 (client): timed out: it has no address");
	aside_start(&server, call_peer, self->jobs[0], 1);
	ASSERT_OK(JOIN(1, .node = NODE_OPTIONS(.name = "client")));
	EXPECT_TRUE(can_tell(self->jobs[1], self->jobs[0]));
	EXPECT_EQ(FERRY_OK, aside_finish(&server));
}

TEST_F(list, lists_that_disagree_on_an_address_are_found_out)
{
	ASSERT_OK(JOIN(0, .members = "a=unix:1 b=unix:2 c=unix:3", .self = "a"));
	ASSERT_OK(JOIN(1, .members = "a=unix:1 b=unix:3 c=unix:2", .self = "c"));
	EXPECT_EQ(NULL, peer_of(self->jobs[0], 1));
	EXPECT_EQ(FERRY_FAILED_PRECONDITION, last.code);
	EXPECT_TOLD("rank 1 (b): the node at unix:2 is \"c\"");
}

#define CLUSTER(text) "{\"cluster\": " text "}"
#define TASK(text) "{\"cluster\": {\"worker\": [\"h:1\"]}, \"task\": " text "}"

TEST_F(list, mistakes_are_named)
{
	static const char *const cases[][3] = {
		{ "a=h:1,b=h", "0", "the members option: b: the address \"h\" has no port" },
		{ "h:1\nh:2\nh:0", "0", "line 3: rank2: the address \"h:0\" has port 0" },
		{ "a=h:1 b=h:2 a=h:3", "0", "ranks 0 and 2 are both named \"a\"" },
		{ "a=h:1 b=h:01", "0", "have the same address, h:1" },
		{ "7=h:1", "0", "rank 0 cannot be named \"7\"" },
		{ "rank1=h:1 h:2", "0", "rank 0 cannot be named \"rank1\"" },
		{ "=h:1", "0", "rank 0 has an empty name" },
		{ " # nobody", "0", "it has no members" },
		{ "a=h:1 b=h:2", NULL, "set FERRY_RANK to a rank or a name; the members are a, b" },
		{ "a=h:1", "1", "the self option is \"1\", which is no member's name and no rank" },
		{ "a=h:1", "4294967296", "which is no member's name" },
		{ "{\"cluster\": {\"worker\": [\"h:1\"]", "0", "it is not JSON: parse error" },
		{ "{}", "0", "it has no object \"cluster\"" },
		{ CLUSTER("{}"), "0", "it has no members" },
		{ CLUSTER("{\"ps\": \"h:1\"}"), "0", "\"ps\" is neither an array nor an object" },
		{ CLUSTER("{\"ps\": [\"h:1\", 5]}"), "0", "the address of ps:1 is not a string" },
		{ CLUSTER("{\"ps\": {\"-1\": \"h:1\"}}"), "0", "the key \"-1\", which is not an" },
		{ CLUSTER("{\"ps\": {\"1\": \"h:1\", \"01\": \"h:2\"}}"), "0",
		  "both named \"ps:1\"" },
		{ TASK("{\"index\": 0}"), NULL, "its task has no string \"type\"" },
		{ TASK("{\"type\": \"worker\", \"index\": 0.5}"), NULL, "is not a whole number" },
		{ TASK("{\"type\": \"worker\", \"index\": 1}"), NULL,
		  "the task of TF_CONFIG is \"worker:1\", which is no member's name" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		EXPECT_EQ(FERRY_INVALID_ARGUMENT,
			  JOIN(0, .members = cases[i][0], .self = cases[i][1]));
		EXPECT_TOLD(cases[i][2]);
	}
	EXPECT_EQ(FERRY_INVALID_ARGUMENT,
		  JOIN(0, .members = "a= b=", .self = "a", .node = NODE_OPTIONS(.name = "b")));
	EXPECT_TOLD("the others know rank 0 as \"a\"");
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, JOIN(0, .members = "h:65535", .port_offset = 1));
	EXPECT_TOLD("past port 65535");
}

TEST_F(list, files_that_are_no_list_are_refused)
{
	size_t bytes = 1 << 20;
	char *deep = pattern_new(bytes, 0);
	char path[32];
	int ends[2];

	EXPECT_EQ(FERRY_FAILED_PRECONDITION, JOIN(0, .members = "@missing"));
	EXPECT_TOLD("the members option: missing: opening it: No such file");
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, JOIN(0, .members = as_file("a=h:1\0b=h:2", 11)));
	EXPECT_TOLD("it is not text");
	memset(deep, '[', bytes);
	memcpy(deep, (char[]){ '{', '"', '"', ':' }, 4);
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, JOIN(0, .members = as_file(deep, bytes)));
	EXPECT_TOLD("nested deeper than the limit of 64");
	memset(deep, 'n', bytes);
	deep[bytes - 1] = '=';
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, JOIN(0, .members = as_file(deep, bytes)));
	EXPECT_TOLD("longer than the limit of 255 bytes");

	ASSERT_EQ(0, pipe(ends));
	snprintf(path, sizeof(path), "@/proc/self/fd/%d", ends[0]);
	EXPECT_EQ(FERRY_DEADLINE_EXCEEDED,
		  ferry_job_join(JOB_OPTIONS(.members = path), BRIEF_NS, &self->jobs[0], &last));
}

TEST_F(list, a_launcher_that_cannot_serve_is_told_from_none)
{
	EXPECT_EQ(FERRY_NOT_FOUND, ferry_job_join(NULL, 0, &self->jobs[0], &last));
	EXPECT_EQ(FERRY_FAILED_PRECONDITION, JOIN(0, .source = FERRY_JOB_PMIX));
	EXPECT_TOLD("PMIX_RANK");
	EXPECT_EQ(FERRY_FAILED_PRECONDITION, JOIN(0, .source = FERRY_JOB_TF_CONFIG));
	EXPECT_TOLD("TF_CONFIG");
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, JOIN(0, .source = FERRY_JOB_STORE));
	setenv("SLURM_STEP_ID", "0", 1);
	EXPECT_EQ(FERRY_FAILED_PRECONDITION, JOIN(0));
	EXPECT_TOLD("srun --mpi=pmix");

	setenv("PMIX_RANK", "0", 1);
	setenv("PMIX_NAMESPACE", "none", 1);
	setenv("FERRY_LIBPMIX", "/nowhere/libpmix.so.2", 1);
	EXPECT_EQ(FERRY_FAILED_PRECONDITION, JOIN(0));
	EXPECT_TOLD("loading libpmix");
	setenv("TORCHELASTIC_RUN_ID", "none", 1);
	EXPECT_EQ(FERRY_FAILED_PRECONDITION, JOIN(0));
	EXPECT_TOLD("only PyTorch can reach torchrun's store");
	setenv("RANK", "1", 1);
	setenv("FERRY_MEMBERS", "a= b=", 1);
	ASSERT_OK(JOIN(0));
	EXPECT_EQ(1, ferry_job_rank(self->jobs[0]));
}

TEST_HARNESS_MAIN
