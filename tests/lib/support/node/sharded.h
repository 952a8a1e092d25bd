/* SPDX-License-Identifier: GPL-2.0-only */
/* The fixture `sharded`: a trainer and readers in this process, which a test opens, on each transport. */
#ifndef TESTS_SUPPORT_NODE_SHARDED_H
#define TESTS_SUPPORT_NODE_SHARDED_H

#include "../standins/cuda/standin.h"
#include "support/node/linked.h"
#include "support/node/trainer.h"

#define READERS 4

FIXTURE(sharded)
{
	struct trainer trainer;
	struct reader readers[READERS];
};

FIXTURE_VARIANT(sharded)
{
	enum ferry_transport transport;
	enum kind kind;
	bool real;
};

/* clang-format off */
FIXTURE_VARIANT_ADD(sharded, shm) { FERRY_TRANSPORT_SHM };
FIXTURE_VARIANT_ADD(sharded, tcp) { FERRY_TRANSPORT_TCP };
FIXTURE_VARIANT_ADD(sharded, verbs) { FERRY_TRANSPORT_VERBS };
FIXTURE_VARIANT_ADD(sharded, standin) { FERRY_TRANSPORT_SHM, FERRY_GPU };
FIXTURE_VARIANT_ADD(sharded, standin_tcp) { FERRY_TRANSPORT_TCP, FERRY_GPU };
FIXTURE_VARIANT_ADD(sharded, real) { FERRY_TRANSPORT_SHM, FERRY_GPU, true };
/* clang-format on */

FIXTURE_SETUP(sharded)
{
	SKIP_WITHOUT(variant->transport);
	if (variant->kind == FERRY_GPU && !FERRY_WITH_CUDA)
		SKIP(return, "needs cuda-build: built with CUDA=0");
	if (variant->real && access("/dev/nvidiactl", F_OK))
		SKIP(return, "needs gpu: there is no NVIDIA device");
	if (variant->kind == FERRY_GPU && !variant->real)
		ASSERT_NE(NULL, cuda_standin_select());
	for (int i = 0; i < READERS; i++)
		self->readers[i].share.kind = variant->kind;
}

FIXTURE_TEARDOWN(sharded)
{
	for (int i = 0; i < READERS; i++)
		reader_close(&self->readers[i]);
	trainer_close(&self->trainer);
}

#define TRAINER (&self->trainer)
#define RANK(index) (&self->trainer.ranks[index])
#define READER(index) (&self->readers[index])
#define SHARE(index) (&self->readers[index].share)

#define OPEN_TRAINER(size)                                                  \
	do {                                                                \
		ASSERT_OK(trainer_open(TRAINER, size, variant->transport)); \
		for (int rank_ = 0; rank_ < (size); rank_++)                \
			RANK(rank_)->share.kind = variant->kind;            \
	} while (0)

/* Its node is named "reader0" and so on. */
#define OPEN_READER(index, rank)                                                          \
	ASSERT_OK(reader_open(READER(index),                                              \
			      (char[]){ 'r', 'e', 'a', 'd', 'e', 'r', '0' + (index), 0 }, \
			      variant->transport, trainer_address(TRAINER, rank)))

/* Of a fetch by that reader. */
#define EXPECT_VERSION(number, index, op)                                            \
	do {                                                                         \
		EXPECT_EQ(number, result_of(op).version) TH_LOG("%s", last.message); \
		EXPECT_TRUE(share_has(SHARE(index), number));                        \
	} while (0)

#endif
