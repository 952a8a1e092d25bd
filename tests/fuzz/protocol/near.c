// SPDX-License-Identifier: GPL-2.0-only
/* The application's calls. A buffer is freed at its completion, so the sanitizer sees any later use. */
#include "fuzz/protocol/run.h"

static void complete(struct ferry_op *op, const struct ferry_status *why, void *context)
{
	struct posted *posted = context;

	require(!posted->completions++);
	if (posted->is_ferrys)
		ferry_free(posted->data);
	else
		free(posted->data);
}

static enum ferry_code allocate(struct ferry_tensor *tensor, size_t bytes, void *context)
{
	if (bytes > 2 * MAX_BYTES)
		return FERRY_RESOURCE_EXHAUSTED;
	tensor->data = ((struct posted *)context)->data = malloc(bytes);
	return FERRY_OK;
}

/* Its two halves the other way round, which are long runs; or all of it backwards. */
static void add_gaps(struct ferry_tensor *tensor, struct ferry_op_options *options, bool backwards)
{
	static const int64_t back = -1;
	static int64_t indices[MAX_BYTES];
	static struct ferry_blocks blocks;
	int64_t count = *tensor->shape;

	if (backwards) {
		tensor->data = (char *)tensor->data + count - 1;
		tensor->strides = &back;
		return;
	}
	for (int64_t i = 0; i < count; i++)
		indices[i] = i < count / 2 ? i + count / 2 : i - count / 2;
	blocks = (struct ferry_blocks){ sizeof(blocks), 0, count, indices };
	options->blocks = &blocks;
}

/* Its blocks are its members' two rows, the other way round. */
static void add_bundle(struct run *run, const struct ferry_header *header, bool receives,
		       struct ferry_op_options *options)
{
	static const int64_t indices[] = { 1, 0 };
	static const struct ferry_blocks blocks = { sizeof(blocks), 0, 2, indices };
	unsigned int bits = take(&run->input, 1);

	options->bundle = make_bundle(header->tensor.data, header->bytes, bits);
	options->blocks = bits & 32 ? &blocks : NULL;
	options->flags = bits & 64 && receives ? FERRY_OP_PARTIAL : 0;
}

/* The two halves of its memory, the other way round. */
static enum ferry_code access_far(struct run *run, enum call call,
				  const struct ferry_header *header,
				  const struct ferry_tensor *tensor,
				  const struct ferry_op_options *options, struct ferry_op **op)
{
	uint64_t half = header->bytes / 2;
	const struct ferry_access_range list[] = { { 0, half, half }, { half, 0, half } };
	const struct ferry_ranges ranges = { sizeof(ranges), .ranges = list, ARRAY_SIZE(list),
					     header->step ? header->key : NULL };

	return (call == READ ? ferry_read : ferry_write)(run->peer, &ranges, tensor, options, op,
							 NULL);
}

static enum ferry_code make_call(struct run *run, enum call call, const struct ferry_header *header,
				 const struct ferry_tensor *tensor,
				 struct ferry_op_options *options, struct ferry_op **op)
{
	const char *key = header->key;
	unsigned int bits = call < PUBLISH ? 0 : take(&run->input, 1);
	const struct ferry_selection selection = {
		sizeof(selection), .version = bits & 3, .flags = bits >> 2 & 7,
		.block_count = bits & 64 ? 2 : -1,
		.positions = bits & 64 ? (const int64_t[]){ 1, 0 } : NULL
	};

	if (call >= PUBLISH)
		options->step = 0;
	switch (call) {
	case RECEIVE_FROM_ANY:
		return ferry_recv_any(run->node, *key == 'a' ? key : "", tensor, options, op, NULL);
	case PUBLISH:
		options->flags = bits & 4 ? FERRY_OP_FINISH_FETCHES : 0;
		options->readers = bits >> 3 & 3;
		return ferry_publish(run->node, key, bits & 3, tensor, options, op, NULL);
	case FETCH:
		return ferry_fetch(run->peer, key, &selection, tensor, options, op, NULL);
	case EXPOSE:
		options->flags =
			(bits & 1 ? 0 : FERRY_OP_READABLE) | (bits & 2 ? 0 : FERRY_OP_WRITABLE);
		return ferry_expose(run->node, tensor, options, &run->token, op, NULL);
	case READ:
	case WRITE:
		return access_far(run, call, header, tensor, options, op);
	default:
		return (call == SEND ? ferry_send : ferry_recv)(run->peer, key, tensor, options, op,
								NULL);
	}
}

void post(struct run *run, enum call call, bool calls_back)
{
	struct posted *posted = run->posted + run->post_count;
	struct ferry_header header = take_header(run);
	unsigned int bits = take(&run->input, 1);
	struct ferry_op_options options = { sizeof(options),
					    header.step,
					    (bits >> 5) * NS_PER_MS,
					    .allocator = bits & 4 ? allocate : NULL,
					    .callback = calls_back ? complete : NULL,
					    .context = posted };
	bool receives = call == RECEIVE || call == RECEIVE_FROM_ANY || call == FETCH;
	bool allocates = receives && bits & 1;

	if (run->post_count == MAX_OPS)
		return;
	run->post_count++;
	posted->calls_back = calls_back;
	posted->is_ferrys = !allocates && bits & 2;
	if (posted->is_ferrys)
		require(!ferry_alloc(header.tensor.device, header.bytes, &posted->data, NULL));
	else if (!allocates && header.bytes)
		posted->data = calloc(1, header.bytes);
	header.tensor.data = posted->data;
	if (bits & 8 && !allocates && header.bytes)
		add_gaps(&header.tensor, &options, bits & 16);
	else if (bits & 16 && !allocates)
		add_bundle(run, &header, receives, &options);
	if (make_call(run, call, &header, allocates || options.bundle ? NULL : &header.tensor,
		      &options, &posted->op))
		complete(NULL, NULL, posted);
	ferry_bundle_release(options.bundle);
}

/* Without a callback, this is when its buffer is known to be free. */
void release(struct posted *posted)
{
	ferry_op_release(posted->op);
	if (posted->op && !posted->calls_back)
		complete(NULL, NULL, posted);
	posted->op = NULL;
}
