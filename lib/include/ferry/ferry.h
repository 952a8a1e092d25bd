/* SPDX-License-Identifier: MIT */
/* All of libferry. Each of these headers also stands alone. */
#ifndef FERRY_FERRY_H
#define FERRY_FERRY_H

#include <ferry/access.h>
#include <ferry/blocks.h>
#include <ferry/bundle.h>
#include <ferry/copy.h>
#include <ferry/counters.h>
#include <ferry/event.h>
#include <ferry/executor.h>
#include <ferry/graph.h>
#include <ferry/job.h>
#include <ferry/inspect.h>
#include <ferry/kernel.h>
#include <ferry/key.h>
#include <ferry/loader.h>
#include <ferry/log.h>
#include <ferry/memory.h>
#include <ferry/node.h>
#include <ferry/op.h>
#include <ferry/plan.h>
#include <ferry/publish.h>
#include <ferry/queue.h>
#include <ferry/shards.h>
#include <ferry/step.h>
#include <ferry/stream.h>
#include <ferry/trace.h>
#include <ferry/version.h>
#include <ferry/vmm.h>

#endif
