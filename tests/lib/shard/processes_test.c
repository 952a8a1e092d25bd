// SPDX-License-Identifier: GPL-2.0-only
/* Owners and relays in processes of their own, which are killed or stopped at seeded moments. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "support/node/sharded.h"

#define RANKS 4
#define DEFAULT_ROUNDS 3

/* A round has a process too, since one that has had threads or a GPU cannot fork. */
struct round {
	const FIXTURE_VARIANT(sharded) * variant;
	unsigned int seed;
	uint32_t parts; /* of the model */
	int signal;

	struct trainer trainer;
	pid_t ranks[RANKS];
	struct moment moment;
	pid_t victim;
	struct reader reader;
	struct news *news;
};

/* All processes of a test share it. */
struct news {
	atomic_bool relay_has_joined, relay_may_go_on;
	atomic_uint rounds_hit; /* in which the victim was missed by a fetch under way */
};

static pid_t spawn(int (*run)(struct round *round, uint32_t index), struct round *round,
		   uint32_t index)
{
	pid_t pid = fork();

	if (pid)
		return pid;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	_exit(run(round, index));
}

static int run_rank(struct round *round, uint32_t index)
{
	struct rank *rank = &round->trainer.ranks[index];

	rank->share.kind = round->variant->kind ?: round->seed % 2 ? FERRY_HOST : MALLOC;
	CHILD_CHECK(!trainer_join(&round->trainer, index));
	rank_start(rank, 1);
	CHILD_CHECK(!rank_finish(rank));
	return pause();
}

static void start_ranks(struct round *round, uint32_t count)
{
	trainer_init(&round->trainer, count, round->variant->transport);
	trainer_add_model(&round->trainer, round->parts);
	for (uint32_t i = 0; i < count; i++)
		round->ranks[i] = spawn(run_rank, round, i);
}

static enum ferry_code open_reader(struct round *round, const char *name, bool relays)
{
	struct reader *reader = &round->reader;

	reader_close(reader);
	reader->share = (struct share){ .kind = round->variant->kind };
	share_add_model(&reader->share, 0, 2);
	share_watch(&reader->share, &round->moment);
	if (relays && ferry_relay_open(&reader->relay, &last))
		return last.code;
	return reader_open(reader, name, round->variant->transport,
			   trainer_address(&round->trainer, 0));
}

static struct ferry_op *fetch_first(struct round *round)
{
	round->moment.asked = 0;
	return reader_fetch(&round->reader, SELECT(1, FERRY_SELECT_WAIT), NULL);
}

static void strike(void *context)
{
	struct round *round = context;
	siginfo_t info;

	kill(round->victim, round->signal);
	waitid(P_PID, round->victim, &info, WEXITED | WSTOPPED | WNOWAIT);
}

/* The first round strikes as soon as the fetch asks for chunks, so that it cannot miss. */
static void aim(struct round *round, long questions)
{
	unsigned int dice = round->seed;

	round->moment.at =
		round->reader.share.count + 1 + (round->seed ? rand_r(&dice) % questions : 0);
	round->moment.act = strike;
	round->moment.context = round;
}

static int lose_owner(struct round *round, uint32_t unused)
{
	uint32_t victim = 1 + round->seed % (RANKS - 1);
	struct share *share = &round->reader.share;
	char name[] = "rank 0 (rank0): ";
	enum ferry_code code;

	start_ranks(round, RANKS);
	CHILD_CHECK(!open_reader(round, "reader", round->seed % 4 == 3));
	CHILD_CHECK(!outcome(fetch_first(round)) && share_has(share, 1));
	share_write(share, 0);
	round->victim = round->ranks[victim];
	aim(round, round->moment.asked);
	code = outcome(fetch_first(round));
	CHILD_CHECK(code || share_has(share, 1));
	round->news->rounds_hit += code || ferry_counter_read(FERRY_COUNTER_PLANS) > 1;
	name[5] = name[12] = (char)('0' + victim);
	CHILD_CHECK(!code || (round->parts == RANKS && code == FERRY_UNAVAILABLE &&
			      strstr(last.message, name)));

	/* A new reader finds it gone. */
	round->moment.at = 0;
	strike(round);
	CHILD_CHECK(!open_reader(round, "later", false));
	code = outcome(fetch_first(round));
	if (round->parts < RANKS)
		CHILD_CHECK(!code && share_has(share, 1));
	else
		CHILD_CHECK(code == FERRY_UNAVAILABLE && strstr(last.message, name) &&
			    strstr(last.message, "; nothing was written") &&
			    !strstr(last.message, "timed out"));
	reader_close(&round->reader);
	return 0;
}

/* Its reader then comes while it still receives. */
static void wait_for_reader(void *context)
{
	struct news *news = context;

	news->relay_has_joined = true;
	if (!in_time(news->relay_may_go_on))
		abort();
}

static int run_relay(struct round *round, uint32_t unused)
{
	CHILD_CHECK(!open_reader(round, "relay", true));
	if (round->seed % 2)
		round->moment = (struct moment){ 0, round->reader.share.count + 1, wait_for_reader,
						 round->news };
	CHILD_CHECK(!outcome(fetch_first(round)));
	round->news->relay_has_joined = true;
	return pause();
}

static int lose_relay(struct round *round, uint32_t unused)
{
	struct ferry_result result;
	struct ferry_op *op;

	round->news->relay_has_joined = round->news->relay_may_go_on = false;
	start_ranks(round, round->parts);
	round->victim = spawn(run_relay, round, 0);
	CHILD_CHECK(!open_reader(round, "reader", true));
	CHILD_CHECK(in_time(round->news->relay_has_joined));
	aim(round, 30);
	op = fetch_first(round);
	round->news->relay_may_go_on = true;
	result = result_of(op);
	CHILD_CHECK(result.version && share_has(&round->reader.share, 1));
	round->news->rounds_hit += ferry_counter_read(FERRY_COUNTER_RELAYS_GIVEN_UP) &&
				   result.relayed_bytes < result.bytes;

	/* Nor does it write anything when it wakes up. */
	share_write(&round->reader.share, 0);
	kill(round->victim, SIGCONT);
	usleep(round->signal == SIGSTOP ? 200000 : 0);
	reader_close(&round->reader);
	CHILD_CHECK(share_has(&round->reader.share, 0));
	return 0;
}

static void play(struct __test_metadata *_metadata, struct round round,
		 int (*run)(struct round *round, uint32_t unused), unsigned int rounds)
{
	const char *more = getenv("TIMES");

	round.news = mmap(NULL, sizeof(*round.news), PROT_READ | PROT_WRITE,
			  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	ASSERT_NE(MAP_FAILED, round.news);
	rounds *= more ? strtoul(more, NULL, 10) : 1;
	for (round.seed = 0; round.seed < rounds; round.seed++) {
		int status = -1;

		waitpid(spawn(run, &round, 0), &status, 0);
		ASSERT_EQ(0, status) TH_LOG("seed %u", round.seed);
	}
	EXPECT_GT((unsigned int)round.news->rounds_hit, 0);
}

TEST_F_TIMEOUT(sharded, an_owner_that_is_killed_is_named, 300)
{
	play(_metadata, (struct round){ variant, .parts = RANKS, SIGKILL }, lose_owner,
	     DEFAULT_ROUNDS);
}

TEST_F_TIMEOUT(sharded, its_replica_takes_over, 300)
{
	play(_metadata, (struct round){ variant, .parts = RANKS / 2, SIGKILL }, lose_owner,
	     DEFAULT_ROUNDS);
}

TEST_F_TIMEOUT(sharded, a_relay_that_is_killed_costs_only_time, 300)
{
	play(_metadata, (struct round){ variant, .parts = 2, SIGKILL }, lose_relay, DEFAULT_ROUNDS);
}

TEST_F_TIMEOUT(sharded, so_does_one_that_is_stopped, 300)
{
	play(_metadata, (struct round){ variant, .parts = 2, SIGSTOP }, lose_relay, 1);
}

TEST_HARNESS_MAIN
