// SPDX-License-Identifier: GPL-2.0-only
/*
 * Bundles, from a source's members to a destination's without a node. The source is described and
 * decoded, bound to the destination, and copied. Each verdict and each byte is compared with a plain
 * loop's. A description that was scribbled on is refused, or stays inside the memory it is bound to.
 */
#include "buffer/bundle.h"

#include <string.h>

#include "base/runs.h"
#include "base/tensor.h"
#include "fuzz/input.h"

#define MAX_MEMBERS 6
#define MAX_RANK 3
#define MAX_LENGTH 4
#define MAX_MEMBER_BYTES (MAX_LENGTH * MAX_LENGTH * MAX_LENGTH * 4)
/* Members begin in its middle third, and no strides reach further than a third. */
#define THIRD_BYTES (2 * KIB)
#define MAX_BLOCK_BYTES (64 * KIB)

struct end {
	struct ferry_bundle_member members[MAX_MEMBERS];
	int64_t shapes[MAX_MEMBERS][MAX_RANK], strides[MAX_MEMBERS][MAX_RANK];
	uint32_t count, indices[MAX_LENGTH];
	struct ferry_picks picks;
	struct ferry_bundle *bundle;
	char memory[3 * THIRD_BYTES];
};

static const char *const names[] = { "", "a", "b", "c", "a/b", "a longer name", "d", "e" };
static struct end source, destination;

static struct ferry_bundle_view view_of(struct ferry_bundle *bundle,
					const struct ferry_picks *picks)
{
	return (struct ferry_bundle_view){ bundle, picks->axis, picks->count };
}

/* Gives the address of each byte that travels, and returns how many there are. */
static size_t list_bytes(const struct ferry_tensor *tensor, const struct ferry_picks *picks,
			 char **bytes)
{
	size_t size = tensor->dtype.bits / 8, count = size;

	for (uint32_t i = 0; i < tensor->rank; i++)
		count *= i == picks->axis ? picks->count : (size_t)tensor->shape[i];
	for (size_t at = 0; at < count; at++) {
		int64_t element = at / size, dense = 1, place = 0;

		for (uint32_t i = tensor->rank; i--; dense *= tensor->shape[i]) {
			int64_t length =
				i == picks->axis ? (int64_t)picks->count : tensor->shape[i];
			int64_t index = element % length;

			place += (i == picks->axis ? picks->indices[index] : index) *
				 (tensor->strides ? tensor->strides[i] : dense);
			element /= length;
		}
		bytes[at] = (char *)tensor->data + place * (int64_t)size + at % size;
	}
	return count;
}

static size_t list_whole(const struct ferry_tensor *tensor, char **bytes)
{
	return list_bytes(tensor, &(struct ferry_picks){ FERRY_NO_AXIS }, bytes);
}

/* Its form is @like's, or else the input's. Some are the same view as the member before. */
static void add_member(struct input *input, struct end *end, const struct ferry_bundle_member *like)
{
	uint32_t index = end->count++;
	struct ferry_bundle_member *member = &end->members[index];
	struct ferry_tensor *tensor = &member->tensor;
	unsigned int bits = take(input, 1), form = take(input, 2);

	*tensor = (struct ferry_tensor){ end->memory + THIRD_BYTES + take(input, 2) % THIRD_BYTES,
					 .dtype = { FERRY_DTYPE_UINT, 8 << form / 4 % 3, 1 },
					 form % 4, end->shapes[index],
					 bits & 1 ? end->strides[index] : NULL };
	for (uint32_t i = 0; i < MAX_RANK; i++, form /= MAX_LENGTH + 1) {
		end->shapes[index][i] = like ? like->tensor.shape[i] : form / 12 % (MAX_LENGTH + 1);
		end->strides[index][i] = bits & 1 ? (int64_t)take(input, 1) % 64 - 16 : 0;
	}
	if (like) {
		tensor->rank = like->tensor.rank;
		tensor->dtype = like->tensor.dtype;
	}
	if (bits % 16 == 14 && index)
		*tensor = member[-1].tensor;
	if (bits % 16 == 12)
		tensor->dtype.code = FERRY_DTYPE_INT;
	member->name = like ? like->name : NULL;
	member->flags = bits >> 6;
}

static void take_source(struct input *input, bool named)
{
	for (unsigned int left = take(input, 1) % (MAX_MEMBERS + 1); left; left--) {
		uint32_t index = source.count;

		add_member(input, &source,
			   index && take(input, 1) & 1 ? &source.members[index - 1] : NULL);
		source.members[index].name = named ? names[index] : NULL;
	}
}

/* Mostly the source's members, which with names come in another order. */
static void take_destination(struct input *input, bool named)
{
	unsigned int first = named ? take(input, 1) : 0;

	for (uint32_t i = 0; i < source.count; i++) {
		unsigned int bits = take(input, 1);
		uint32_t sent = (first & 1 ? first + i : first + source.count - i) % source.count;

		if (bits < 248)
			add_member(input, &destination, &source.members[named ? sent : i]);
		if (bits < 248 || bits >= 252)
			continue;
		add_member(input, &destination, NULL);
		destination.members[destination.count - 1].name =
			named ? names[bits & 1 ? sent : MAX_MEMBERS + i % 2] : NULL;
	}
}

/* Returns false if some member has no such blocks. A destination's indices all differ. */
static bool take_picks(struct input *input, struct end *end, uint32_t axis, size_t count)
{
	unsigned int bits = take(input, 1);

	end->picks = (struct ferry_picks){ axis, count, .indices = end->indices };
	if (ferry_bundle_check_pools(end->bundle, axis, &end->picks.pool_blocks, NULL) ||
	    count > end->picks.pool_blocks)
		return false;
	for (size_t i = 0; i < count; i++)
		end->indices[i] = (end == &source ? bits >> 2 * i : bits + count - i) %
				  end->picks.pool_blocks;
	return true;
}

static bool are_tied(const struct ferry_bundle_member *a, const struct ferry_bundle_member *b)
{
	char *a_bytes[MAX_MEMBER_BYTES], *b_bytes[MAX_MEMBER_BYTES];
	size_t count = list_whole(&a->tensor, a_bytes);

	return count && ferry_tensor_same_form(&a->tensor, &b->tensor) &&
	       list_whole(&b->tensor, b_bytes) == count &&
	       !memcmp(a_bytes, b_bytes, count * sizeof(*a_bytes));
}

static bool destination_overlaps(void)
{
	bool taken[sizeof(destination.memory)] = { false }, overlaps = false;
	char *bytes[MAX_MEMBER_BYTES];

	for (uint32_t i = 0; i < destination.count; i++) {
		uint32_t tie = destination.bundle->facts[i].tie;

		require(tie == i || are_tied(&destination.members[tie], &destination.members[i]));
		for (size_t at = tie == i ? list_whole(&destination.members[i].tensor, bytes) : 0;
		     at--;) {
			overlaps |= taken[bytes[at] - destination.memory];
			taken[bytes[at] - destination.memory] = true;
		}
	}
	return overlaps;
}

/* NULL if it is refused. With @scribbles, that many of its bytes are the input's. */
static struct ferry_bundle *describe(struct input *input, unsigned int scribbles)
{
	const struct ferry_remote_area areas[MAX_MEMBERS] = { 0 };
	struct ferry_bundle *decoded = NULL;
	struct ferry_status why = { 0 };
	struct ferry_writer encoded = { 0 };
	size_t size;
	char *exact;

	ferry_bundle_encode(source.bundle, scribbles & 1 ? NULL : areas, &encoded);
	require(!encoded.lacks_memory);
	size = encoded.size - (scribbles == 1 ? take(input, 1) % encoded.size : 0);
	exact = realloc(encoded.bytes.data, size);
	require(exact);
	for (unsigned int i = 0; i < scribbles; i++) {
		size_t at = take(input, 2) % size;

		exact[at] = (char)take(input, 1);
	}
	if (ferry_bundle_decode(exact, size, &decoded, &why))
		require(scribbles && why.message[0]);
	free(exact);
	return decoded;
}

static struct ferry_arrangement *arrange(const struct ferry_bundle *bundle,
					 const struct ferry_picks *picks)
{
	struct ferry_arrangement *arrangement = NULL;
	struct ferry_status why = { 0 };

	require(!ferry_bundle_arrange(bundle, picks, &arrangement, &why) || why.message[0]);
	return arrangement;
}

/* A mapping is checked by the spans of the segments that are read from it. */
static void check_spans(const struct ferry_arrangement *sent)
{
	for (const struct ferry_data_segment *it = sent->segments;
	     it < sent->segments + sent->count; it++) {
		size_t span = ferry_data_segment_span(it), bytes;
		struct ferry_runs runs;
		uintptr_t to, from;

		ferry_runs_begin(&runs, (struct ferry_extent){ 0 },
				 (struct ferry_extent){ NULL, it, 1 }, it->start,
				 MIN(it->bytes, MAX_MEMBER_BYTES));
		while ((bytes = ferry_runs_next(&runs, SIZE_MAX, &to, &from)))
			require(from - (uintptr_t)it->data < span &&
				bytes <= span - (from - (uintptr_t)it->data));
	}
}

static void check_packing(struct ferry_bundle_view sent, size_t bytes)
{
	size_t block_bytes;
	struct ferry_arrangement *packed = ferry_bundle_pack(sent, &block_bytes);

	require(packed && packed->bytes == bytes);
	for (uint32_t i = 0; i < packed->count; i++)
		require((uintptr_t)packed->segments[i].data + packed->segments[i].bytes <=
			block_bytes);
	free(packed);
}

/* Without @from it writes zeros. */
static void copy(const struct ferry_arrangement *to, const struct ferry_arrangement *from)
{
	static char zeros[MAX_BLOCK_BYTES];

	for (const struct ferry_data_segment *it = to->segments; it < to->segments + to->count;
	     it++)
		ferry_extent_copy(
			ferry_extent_of(it, 1, it->start, it->bytes),
			from ? ferry_extent_of(from->segments, from->count, it->start, it->bytes) :
			       (struct ferry_extent){ zeros },
			it->start, it->bytes, false);
}

static const struct ferry_bundle_member *place_of(uint32_t sent)
{
	const char *name = source.members[sent].name;

	for (uint32_t i = 0; i < destination.count; i++)
		if (name ? !strcmp(name, destination.members[i].name) : i == sent)
			return &destination.members[i];
	return NULL;
}

/* Each member is where the plain loop wants it, and the destination is otherwise blank. */
static void check_bytes(const struct ferry_binding *binding, const struct ferry_bundle *bound)
{
	char *from[MAX_MEMBER_BYTES], *to[MAX_MEMBER_BYTES];
	char expected[sizeof(destination.memory)] = { 0 };

	for (uint32_t i = 0; i < source.count; i++) {
		const struct ferry_bundle_member *place =
			binding->destination.bundle ? place_of(i) : NULL;
		size_t count = list_bytes(&source.members[i].tensor, &source.picks, from);

		if (place && !binding->is_diverted) {
			require(list_bytes(&place->tensor, &destination.picks, to) == count);
			for (size_t at = 0; at < count; at++)
				expected[to[at] - destination.memory] = *from[at];
		} else if (place || !binding->destination.bundle ||
			   !(binding->terms & FERRY_BIND_SKIPPING)) {
			require(list_whole(&bound->members[i].tensor, to) == count);
		} else {
			continue;
		}
		for (size_t at = 0; at < count; at++)
			require(*to[at] == *from[at]);
	}
	require(!memcmp(expected, destination.memory, sizeof(expected)));
}

static void receive(struct ferry_binding binding, const struct ferry_arrangement *sent, bool honest)
{
	const struct ferry_picks all = { FERRY_NO_AXIS };
	struct ferry_arrangement *arrangement;
	struct ferry_status why = { 0 };
	struct ferry_bundle *bound = NULL;
	bool fits = binding.destination.bundle &&
		    ferry_bundle_fits_in_order(binding.sent, binding.destination);
	char *block = NULL;

	memset(destination.memory, 0, sizeof(destination.memory));
	if (ferry_binding_plan(&binding, &why)) {
		require((!fits || !honest) && why.code == FERRY_INVALID_ARGUMENT && why.message[0]);
	} else if (binding.block_bytes <= MAX_BLOCK_BYTES) {
		block = binding.block_bytes ? malloc(binding.block_bytes) : NULL;
		require(!ferry_binding_apply(&binding, block, (struct ferry_device){ 0 }, &bound,
					     NULL));
		arrangement =
			arrange(bound, binding.destination.bundle ? &destination.picks : &all);
		require(arrangement && arrangement->bytes == sent->bytes);
		copy(arrangement, honest ? sent : NULL);
		if (honest)
			check_bytes(&binding, bound);
		free(arrangement);
	}
	ferry_bundle_release(bound);
	ferry_binding_destroy(&binding);
	free(block);
}

/* A destination remembers how it was bound, so one description is received several times. */
static void transfer(struct input *input, struct ferry_bundle *described, bool honest)
{
	static const uint32_t terms[] = { 0, 0, FERRY_BIND_PARTLY,
					  FERRY_BIND_PARTLY | FERRY_BIND_SKIPPING };
	unsigned int bits = take(input, 1), axis = bits % 4 % MAX_RANK, count = take(input, 1) % 5;
	struct ferry_binding binding = { .terms = terms[bits >> 2 & 3] };
	struct ferry_arrangement *sent;
	size_t bytes;

	source.picks = destination.picks = (struct ferry_picks){ FERRY_NO_AXIS };
	if ((bits & 16 && !take_picks(input, &source, axis, count)) ||
	    (bits & 32 && !take_picks(input, &destination, axis, count)))
		return;
	binding.sent = view_of(described, &source.picks);
	if (bits >> 6 != 3)
		binding.destination = view_of(destination.bundle, &destination.picks);
	if (ferry_bundle_measure(binding.sent, &bytes, NULL)) {
		require(!honest);
		return;
	}
	check_packing(binding.sent, bytes);
	sent = arrange(described, &source.picks);
	require(sent ? sent->bytes == bytes : !honest);
	/* A receiver refuses indices that a peer's own pools do not have. */
	if (sent && (honest || source.picks.axis == FERRY_NO_AXIS))
		check_spans(sent);
	if (sent)
		receive(binding, sent, honest);
	free(sent);
}

static void play(struct input *input, unsigned int scribbles)
{
	struct ferry_bundle *described;
	struct ferry_status why = { 0 };
	bool overlaps = destination_overlaps();

	require(overlaps == !!ferry_bundle_check_disjoint(destination.bundle, &why));
	if (overlaps) {
		require(why.code == FERRY_INVALID_ARGUMENT && strstr(why.message, "overlap"));
		return;
	}
	described = describe(input, scribbles);
	for (int i = 0; described && i < 3; i++)
		transfer(input, described, !scribbles);
	ferry_bundle_release(described);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	unsigned int bits = take(&input, 1);
	const struct ferry_bundle_options options = { sizeof(options), data, bits & 2 ? size : 0 };

	for (size_t i = 0; !source.memory[sizeof(source.memory) - 1]; i++)
		source.memory[i] = (char)(1 + ferry_hash_number(i) % 255);
	source.count = destination.count = 0;
	take_source(&input, bits & 1);
	take_destination(&input, bits & 1);
	require(!ferry_bundle_create(source.members, source.count, &options, &source.bundle, NULL));
	/* Two of its members may have one name. */
	if (!ferry_bundle_create(destination.members, destination.count, NULL, &destination.bundle,
				 NULL)) {
		play(&input, bits & 4 ? 1 + (bits >> 3) : 0);
		ferry_bundle_release(destination.bundle);
	}
	ferry_bundle_release(source.bundle);
	return 0;
}
