/* SPDX-License-Identifier: GPL-2.0-only */
/* The fixture `gpus`: each test runs on the stand-in libcuda and on a real GPU. */
#ifndef TESTS_SUPPORT_NODE_GPUS_H
#define TESTS_SUPPORT_NODE_GPUS_H

#include "../standins/cuda/standin.h"
#include "support/node/gpu_memory.h"
#include "support/node/linked.h"

FIXTURE(gpus)
{
	struct remote remote;
	struct nodes nodes;
	const struct cuda_standin *standin;
};

FIXTURE_VARIANT(gpus)
{
	bool real;
};

/* clang-format off */
FIXTURE_VARIANT_ADD(gpus, standin) { false };
FIXTURE_VARIANT_ADD(gpus, real) { true };
/* clang-format on */

FIXTURE_SETUP(gpus)
{
	if (!FERRY_WITH_CUDA)
		SKIP(return, "needs cuda-build: built with CUDA=0");
	if (variant->real && access("/dev/nvidiactl", F_OK))
		SKIP(return, "needs gpu: there is no NVIDIA device");
	if (!variant->real) {
		self->standin = cuda_standin_select();
		ASSERT_NE(NULL, self->standin);
	}
}

FIXTURE_TEARDOWN(gpus)
{
	remote_end(&self->remote);
	nodes_close(&self->nodes);
}

#endif
