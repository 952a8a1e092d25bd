// SPDX-License-Identifier: MIT
#include "shard/registry.h"

/* Further ones pull from the owners. */
#define MAX_READERS 16384
#define NONE UINT32_MAX

struct reader {
	struct ferry_join join; /* its complaint is that which was made of it */
	bool is_gone;
	uint32_t upstream; /* while it pulls from one */
	uint32_t near_load; /* how many pull from it on its own machine */
	uint32_t first_here; /* the first reader of that machine */
	/* In that one: how many elsewhere pull from the machine, and so share its link. */
	uint32_t far_load;
};

static struct reader *reader_at(const struct ferry_registry *registry, uint32_t index)
{
	return (struct reader *)registry->readers.data + index;
}

static uint32_t find(const struct ferry_registry *registry, uint64_t id)
{
	for (uint32_t i = 0; i < registry->count; i++)
		if (reader_at(registry, i)->join.id == id)
			return i;
	return NONE;
}

static uint32_t add(struct ferry_registry *registry, const struct ferry_join *join)
{
	uint32_t index = registry->count, first_here = index;

	for (uint32_t i = 0; i < index; i++) {
		struct reader *other = reader_at(registry, i);

		if (other->join.contact.machine == join->contact.machine)
			first_here = other->first_here;
		/* A node that fetches the same again writes over what it had. */
		other->is_gone |= other->join.contact.incarnation == join->contact.incarnation &&
				  other->join.signature == join->signature;
	}
	if (index == MAX_READERS ||
	    !ferry_bytes_fit(&registry->readers, (index + 1) * sizeof(struct reader)))
		return NONE;
	*reader_at(registry, index) =
		(struct reader){ *join, !*join->contact.address, NONE, .first_here = first_here };
	reader_at(registry, index)->join.complaint[0] = '\0';
	return registry->count++;
}

/* The count to which @reader adds by pulling from @upstream. */
static uint32_t *load_of(const struct ferry_registry *registry, const struct reader *reader,
			 struct reader *upstream)
{
	return upstream->first_here == reader->first_here ?
		       &upstream->near_load :
		       &reader_at(registry, upstream->first_here)->far_load;
}

static void detach(struct ferry_registry *registry, struct reader *reader)
{
	if (reader->upstream != NONE)
		--*load_of(registry, reader, reader_at(registry, reader->upstream));
	reader->upstream = NONE;
}

/* The least loaded on its own machine, or else anywhere. Readers that come at once so form a chain. */
static uint32_t choose(const struct ferry_registry *registry, uint32_t index)
{
	const struct reader *reader = reader_at(registry, index);
	uint64_t least = UINT64_MAX;
	uint32_t chosen = NONE;

	for (uint32_t i = 0; i < index; i++) {
		struct reader *other = reader_at(registry, i);
		bool is_far = other->first_here != reader->first_here;
		uint64_t cost = (uint64_t)is_far << 32 | *load_of(registry, reader, other);

		if (other->is_gone || other->join.signature != reader->join.signature ||
		    (is_far && (other->join.flags & FERRY_JOIN_NEAR_ONLY ||
				reader->join.flags & FERRY_JOIN_HAS_NEAR_OWNERS)))
			continue;
		if (cost < least) {
			least = cost;
			chosen = i;
		}
	}
	return chosen;
}

void ferry_registry_join(struct ferry_registry *registry, const struct ferry_join *join,
			 struct ferry_writer *reply)
{
	uint32_t index = find(registry, join->id);
	struct reader *reader, *upstream;

	index = index == NONE ? add(registry, join) : index;
	if (index == NONE)
		return;
	reader = reader_at(registry, index);
	if (reader->upstream != NONE) {
		upstream = reader_at(registry, reader->upstream);
		upstream->is_gone = true;
		memcpy(upstream->join.complaint, join->complaint, FERRY_COMPLAINT_SIZE - 1);
	}
	detach(registry, reader);
	reader->upstream = choose(registry, index);
	if (reader->upstream == NONE)
		return;
	upstream = reader_at(registry, reader->upstream);
	++*load_of(registry, reader, upstream);
	ferry_put(reply, &(struct ferry_upstream){ upstream->join.id, upstream->join.contact },
		  sizeof(struct ferry_upstream));
}

void ferry_registry_leave(struct ferry_registry *registry, const struct ferry_leave *leave,
			  struct ferry_writer *reply)
{
	uint32_t index = find(registry, leave->id);
	struct reader *reader;

	if (index == NONE)
		return;
	reader = reader_at(registry, index);
	detach(registry, reader);
	reader->is_gone |= !!leave->has_failed;
	ferry_put(reply, reader->join.complaint,
		  strnlen(reader->join.complaint, FERRY_COMPLAINT_SIZE - 1));
}
