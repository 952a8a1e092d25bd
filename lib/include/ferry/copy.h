/* SPDX-License-Identifier: MIT */
/* Copying a tensor or a bundle within this process. */
#ifndef FERRY_COPY_H
#define FERRY_COPY_H

#include <ferry/blocks.h>
#include <ferry/bundle.h>
#include <ferry/stream.h>

FERRY_BEGIN_DECLS

/**
 * ferry_tensor_copy() - Copy whatever can be sent into a tensor without gaps.
 * @to: Row-major without gaps, on the host or any GPU. It has the type and the shape of what @from
 *      and @from_blocks give, and lies outside the memory that @from reaches over.
 * @from: With any strides, on the host or any GPU.
 * @from_blocks: Picks blocks from @from, or NULL.
 * @stream: Whose earlier work comes before the copy, or NULL.
 * @why: The cause of a failure.
 *
 * If @stream is on the GPU that holds @from, and @to is on a GPU or in pinned memory, the copy is
 * queued on @stream and the call does not wait. Later work on @stream finds the result, and may
 * write or free the source. Only the first source with gaps on each GPU can wait, while the driver
 * loads a kernel.
 *
 * In every other case, a pageable destination among them, the call waits for @stream's earlier
 * work and returns with the copy done. Large copies on the host use the copy threads.
 *
 * It needs no node, and is thread-safe.
 *
 * Return: FERRY_INVALID_ARGUMENT if the two do not fit. FERRY_FAILED_PRECONDITION if @stream is
 * being captured, which leaves the capture as it was. FERRY_DEADLINE_EXCEEDED if a GPU does not
 * finish within an executor's default stall timeout; it may then still use both tensors.
 */
FERRY_API enum ferry_code ferry_tensor_copy(const struct ferry_tensor *to,
					    const struct ferry_tensor *from,
					    const struct ferry_blocks *from_blocks,
					    struct ferry_stream *stream, struct ferry_status *why);

/**
 * ferry_bundle_copy() - ferry_tensor_copy() for each member of a bundle, by position.
 * @to: Its members have no gaps, and lie outside @from's memory. Those that are tied are copied once, and
 *      have to be tied in @from.
 * @from: It has as many members, of the same types and shapes.
 * @stream: As for ferry_tensor_copy(). If both bundles lie on its GPU, one kernel copies all.
 * @why: The cause of a failure, which names the member.
 */
FERRY_API enum ferry_code ferry_bundle_copy(struct ferry_bundle *to, struct ferry_bundle *from,
					    struct ferry_stream *stream, struct ferry_status *why);

FERRY_END_DECLS

#endif
