// SPDX-License-Identifier: GPL-2.0-only
#include "support/node/views.h"

#include <stdlib.h>

#include "base/hash.h"

static uint64_t below(uint64_t *state, uint64_t range)
{
	return ferry_hash_number(ferry_hash_number(++*state)) % range;
}

int64_t *shuffled(size_t range, unsigned int seed)
{
	int64_t *numbers = malloc(range * sizeof(*numbers));
	uint64_t state = (uint64_t)seed << 32;

	if (!numbers)
		abort();
	for (size_t i = 0; i < range; i++) {
		size_t other = below(&state, i + 1);

		numbers[i] = other < i ? numbers[other] : 0;
		numbers[other] = i;
	}
	return numbers;
}

static size_t element_bytes(const struct form *form)
{
	return form->dtype.bits / 8 * form->dtype.lanes;
}

struct form form_at_random(unsigned int seed, size_t bytes, size_t least_row)
{
	static const uint16_t sizes[] = { 1, 2, 3, 4, 8, 16 };
	uint64_t state = (uint64_t)seed << 32;
	struct form form = { seed,
			     { FERRY_DTYPE_UINT, 8, sizes[below(&state, ARRAY_SIZE(sizes))] } };

	form.rank =
		least_row ? 2 + below(&state, VIEW_MAX_RANK - 1) : 1 + below(&state, VIEW_MAX_RANK);
	form.bytes = element_bytes(&form);
	for (uint32_t i = form.rank; i--; form.bytes *= form.shape[i]) {
		size_t room = MAX(bytes / form.bytes, 1);

		form.shape[i] = i ? 1 + below(&state, MIN(room, 40)) : room;
		if (i == form.rank - 1 && least_row)
			form.shape[i] = form.shape[i] * 16 + DIV_ROUND_UP(least_row, form.bytes);
	}
	return form;
}

/* Stretches of neighbours among the others, so that there are runs to merge. */
static void pick_blocks(struct view *view, uint64_t *state, uint32_t axis, bool destination)
{
	size_t count = view->shape[axis], stretch = 1 + below(state, 4);
	size_t stretches = DIV_ROUND_UP(count, stretch) + below(state, 3);
	int64_t *order = shuffled(stretches, below(state, UINT32_MAX));

	view->indices = malloc(count * sizeof(*view->indices));
	for (size_t i = 0; i < count; i++)
		view->indices[i] = order[i / stretch] * stretch + i % stretch;
	if (!destination)
		view->indices[below(state, count)] = view->indices[0];
	free(order);
	view->shape[axis] = stretches * stretch;
	view->blocks = *BLOCKS(axis, count, view->indices);
	view->options.blocks = &view->blocks;
}

/* A dense pool's dimensions in any order, each perhaps padded, stepped, reversed or repeated. */
static void pick_strides(struct view *view, uint64_t *state, bool destination, uint32_t movable)
{
	int64_t *order = shuffled(MAX(movable, 1), below(state, UINT32_MAX)), reach = 1, first = 0;
	bool transposed = !below(state, 3), plain = !below(state, 4);

	for (uint32_t place = view->form.rank; place--;) {
		bool fixed = plain || place >= movable;
		uint32_t i = transposed && !fixed ? order[place] : place;
		unsigned int change = fixed ? UINT32_MAX : below(state, 8);
		int64_t stride = change == 0 ? 2 * reach : change == 1 ? reach + 1 : reach;

		view->strides[i] = change == 2 ? -stride : change == 3 && !destination ? 0 : stride;
		if (change == 2)
			first += stride * (view->shape[i] - 1);
		reach = stride * view->shape[i];
	}
	free(order);
	/* A margin, which a quarter of the time takes the alignment away. */
	view->first = first * element_bytes(&view->form) + (below(state, 4) ? 64 : 61);
	view->memory_bytes = reach * element_bytes(&view->form) + 128;
}

static void lay_out(struct view *view, struct form form, bool destination, bool whole_rows)
{
	uint64_t state = (uint64_t)form.seed << 32 | (destination ? 2u : 1u) << 24;
	uint32_t movable = form.rank - whole_rows;

	*view = (struct view){ form, .options.size = sizeof(view->options) };
	memcpy(view->shape, form.shape, sizeof(form.shape));
	if (below(&state, 2))
		pick_blocks(view, &state, below(&state, movable), destination);
	pick_strides(view, &state, destination, movable);
}

static char *noise(const struct view *view, bool destination)
{
	char *bytes = malloc(view->memory_bytes);

	if (!bytes)
		abort();
	pattern_fill(bytes, view->memory_bytes, 2 * view->form.seed + destination + 1);
	return bytes;
}

static struct ferry_executor *gpu(void)
{
	struct ferry_executor *found = NULL;

	ferry_executor_get(GPU, &found, &last);
	return found;
}

bool view_at_random(struct view *view, struct form form, enum view_memory kind, bool destination,
		    bool whole_rows)
{
	struct ferry_device device = kind == ON_GPU ? GPU : HOST;
	enum ferry_code code = FERRY_OK;
	char *bytes;

	lay_out(view, form, destination, whole_rows);
	view->kind = kind;
	view->memory = bytes = noise(view, destination);
	if (kind != ON_HEAP) {
		code = ferry_alloc(device, view->memory_bytes, (void **)&view->memory, &last);
		if (!code && kind == ON_GPU)
			code = ferry_copy_to_device(
				gpu(), (struct ferry_buffer){ view->memory, view->memory_bytes },
				bytes, view->memory_bytes, PATIENCE_NS, &last);
		else if (!code)
			memcpy(view->memory, bytes, view->memory_bytes);
		free(bytes);
	}
	view->tensor = (struct ferry_tensor){ view->memory + view->first,
					      device,
					      form.dtype,
					      form.rank,
					      view->shape,
					      view->strides };
	return !code;
}

void view_free(struct view *view)
{
	if (view->kind == ON_HEAP)
		free(view->memory);
	else
		ferry_free(view->memory);
	free(view->indices);
}

static size_t place_of(const struct view *view, const int64_t *position)
{
	int64_t element = 0;

	for (uint32_t i = 0; i < view->form.rank; i++) {
		bool listed = view->indices && i == view->blocks.axis;

		element += (listed ? view->indices[position[i]] : position[i]) * view->strides[i];
	}
	return view->first + element * (int64_t)element_bytes(&view->form);
}

static void advance(int64_t *position, const struct form *form)
{
	for (uint32_t i = form->rank; i-- && ++position[i] == form->shape[i];)
		position[i] = 0;
}

char *view_elements(struct form form, bool whole_rows)
{
	int64_t position[VIEW_MAX_RANK] = { 0 };
	char *elements = malloc(form.bytes), *sent;
	size_t element = element_bytes(&form);
	struct view source;

	if (!elements)
		abort();
	lay_out(&source, form, false, whole_rows);
	sent = noise(&source, false);
	for (size_t done = 0; done < form.bytes; done += element, advance(position, &form))
		memcpy(elements + done, sent + place_of(&source, position), element);
	free(source.indices);
	free(sent);
	return elements;
}

bool view_has_received(const struct view *destination, bool whole_rows)
{
	const struct form *form = &destination->form;
	char *expected = noise(destination, true), *found = destination->memory;
	size_t bytes = destination->memory_bytes, element = element_bytes(form);
	char *sent = view_elements(*form, whole_rows);
	int64_t position[VIEW_MAX_RANK] = { 0 };
	bool same = true;

	for (size_t done = 0; done < form->bytes; done += element, advance(position, form))
		memcpy(expected + place_of(destination, position), sent + done, element);
	if (destination->kind == ON_GPU) {
		found = malloc(bytes);
		same = !ferry_copy_to_host(gpu(), found,
					   (struct ferry_buffer){ destination->memory, bytes },
					   bytes, PATIENCE_NS, &last);
	}
	same = same && !memcmp(found, expected, bytes);
	if (destination->kind == ON_GPU)
		free(found);
	free(sent);
	free(expected);
	return same;
}
