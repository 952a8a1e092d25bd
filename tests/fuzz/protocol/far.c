// SPDX-License-Identifier: GPL-2.0-only
/* The far end of the link, which says and writes whatever the input likes. */
#include <string.h>

#include "fuzz/protocol/run.h"
#include "publish/access.h"
#include "shard/requests.h"

#define LAST_TYPE FERRY_MESSAGE_SHARDED

static const char zeros[MAX_BYTES];

static uint64_t take_field(struct input *input)
{
	unsigned int bits = take(input, 1), small = bits >> 3;

	switch (bits & 7) {
	case 0:
	case 1:
		return small;
	case 2:
	case 3:
		return (uint64_t)(1 + small / 4) << 32 | small % 4; /* a send's id */
	case 4:
		return sizes[small % ARRAY_SIZE(sizes)];
	case 5:
		return (uint64_t)small % 16 << FERRY_PATH_VERBS << small / 16 * 32; /* paths */
	case 6:
		return small * 64 * KIB;
	default:
		return take(input, 8);
	}
}

static void *reserve(struct run *run, size_t size)
{
	return size <= run->far->max_message ? run->far->ops->reserve(run->far, size) : NULL;
}

static void say(struct run *run, const struct ferry_message *message)
{
	void *room = reserve(run, ferry_message_size(message));

	if (!room)
		return;
	ferry_message_encode(message, room);
	run->far->ops->commit(run->far, ferry_message_size(message));
}

static void say_form(struct run *run, struct ferry_wire_part part,
		     const struct ferry_layout_form *form, const uint32_t indices[2])
{
	union ferry_message_body body = { .part = part };

	body.part.bytes = offsetof(struct ferry_layout_form, dimensions[1]);
	say(run, &(struct ferry_message){ FERRY_MESSAGE_LAYOUT, &body, .bytes = form });
	body.part.bytes = 2 * sizeof(*indices);
	if (indices)
		say(run, &(struct ferry_message){ FERRY_MESSAGE_LAYOUT, &body, .bytes = indices });
}

/* A destination that has a tensor's halves the other way round, or one like it. */
static void say_layout(struct run *run, uint64_t send, unsigned int bits)
{
	const uint32_t indices[] = { 1, bits >> 6 };
	const int64_t half = sizes[bits & 3] / 2;
	const struct ferry_layout_form form = { half, 2, 1, 0, { { 2, half } } };

	say_form(run, (struct ferry_wire_part){ send, ~bits >> 2 & 3 }, &form,
		 bits & 16 ? NULL : indices);
}

static void say_number(struct run *run, enum ferry_message_type type, uint64_t number)
{
	say(run, &(struct ferry_message){ type, &(union ferry_message_body){ number } });
}

/* In two parts. */
static void say_parcel(struct run *run, const char *bytes, size_t size)
{
	union ferry_message_body body = { .part.bytes = size / 2 };

	say(run, &(struct ferry_message){ FERRY_MESSAGE_PARCEL, &body, .bytes = bytes });
	body.part.bytes = size - size / 2;
	say(run, &(struct ferry_message){ FERRY_MESSAGE_PARCEL, &body, .bytes = bytes + size / 2 });
}

/* The bundle of each size has an id of its own. Some have a byte scribbled on. */
static void say_bundle(struct run *run, unsigned int size, unsigned int kind)
{
	static const struct ferry_remote_area areas[2];
	unsigned int bits = take(&run->input, 1);
	struct ferry_bundle *bundle = make_bundle((char *)zeros, sizes[size], bits | kind);
	struct ferry_writer encoded = { 0 };

	ferry_bundle_encode(bundle, bits & 32 ? NULL : areas, &encoded);
	require(!encoded.lacks_memory);
	if (bits >> 6 == 3) {
		size_t at = take(&run->input, 1) % encoded.size;

		((char *)encoded.bytes.data)[at] = (char)take(&run->input, 1);
	}
	say_parcel(run, encoded.bytes.data, encoded.size);
	say_number(run, FERRY_MESSAGE_BUNDLE, 1 + size);
	run->described |= 1u << size;
	ferry_writer_free(&encoded);
	ferry_bundle_release(bundle);
}

static unsigned int size_number(size_t bytes)
{
	unsigned int size = SIZES - 1;

	while (size && (size_t)sizes[size] != bytes)
		size--;
	return size;
}

/* Gives the id of a bundle of so many bytes. It is described if it is new, or @anew. */
static uint64_t name_bundle(struct run *run, size_t bytes, bool anew, unsigned int kind)
{
	unsigned int size = size_number(bytes);
	bool stands = run->described >> size & 1;

	if (stands && anew)
		say_number(run, FERRY_MESSAGE_UNBUNDLE, 1 + size);
	if (!stands || anew)
		say_bundle(run, size, kind);
	return 1 + size;
}

static void select_blocks(struct run *run, struct ferry_wire_fetch *fetch)
{
	unsigned int bits = take(&run->input, 1);
	const uint32_t positions[] = { bits >> 6, 0, 1 };

	fetch->first_block = (int64_t)take_field(&run->input);
	fetch->block_count = bits & 1 ? bits >> 1 & 3 : (int64_t)take_field(&run->input) - 1;
	fetch->axis = bits & 8 ? take_field(&run->input) : 0;
	fetch->is_listed = bits & 16;
	if (bits & 1 && bits & 16)
		say_parcel(run, (const char *)positions, fetch->block_count * sizeof(*positions));
}

/* Its request is for both members of a bundle of so many bytes, unless a word is changed or cut off. */
static void make_query(struct run *run, size_t bytes, struct ferry_wire_fetch *fetch)
{
	unsigned int bits = take(&run->input, 1), at = take(&run->input, 1);
	uint64_t request[] = { bits % 8, 0, 0, 0, 2, bytes / 4, 1, 0, 0, 2, bytes / 4 };

	fetch->query = FERRY_QUERY_ASKS | (bits >> 3 & 7) << 1;
	fetch->kept = bits & 64 ? take_field(&run->input) : 0;
	if (bits & 128)
		request[at % ARRAY_SIZE(request)] = take_field(&run->input);
	say_parcel(run, (const char *)request,
		   sizeof(request) - (at & 128 ? at % sizeof(request) : 0));
}

void say_fetch(struct run *run)
{
	static const int64_t shape[] = { sizeof(struct ferry_range) };
	struct ferry_header header = take_header(run);
	unsigned int bits = take(&run->input, 1);
	const struct ferry_range range = { take_field(&run->input), take_field(&run->input) - 1 };
	union ferry_message_body body = { .fetch = { bits & 3, bits >> 2 & 7,
						     bits >> 7 ? take(&run->input, 1) : 0 } };

	if (body.fetch.flags & FERRY_SELECT_BLOCKS)
		select_blocks(run, &body.fetch);
	bits = take(&run->input, 1);
	if (bits >> 5 == 7)
		make_query(run, header.bytes, &body.fetch);
	header.step += bits & 6;
	if (bits & 8) {
		header.key = bits & 16 ? "a/k" : "a/";
		header.key_length = strlen(header.key);
	}
	if (header.bytes == MAX_BYTES) {
		header.tensor.shape = shape;
		header.bytes = sizeof(range);
	}
	say(run, &(struct ferry_message){ FERRY_MESSAGE_FETCH, &body, &header,
					  header.bytes > sizeof(range) ? (void *)zeros : &range });
}

/* Any may have a note, some answer a fetch, and some are bundles. */
static void add_extras(struct run *run, struct ferry_header *header)
{
	unsigned int bits = take(&run->input, 1);

	if (bits & 8) {
		header->description = name_bundle(run, header->bytes, bits & 16, 0);
		header->members = (struct ferry_bundle_view){ NULL, FERRY_NO_AXIS };
	}
	if (bits & 8 && bits & 32) {
		header->members.axis = bits & 64 ? take_field(&run->input) : 0;
		header->members.blocks = bits & 128 ? take_field(&run->input) : 2;
	}
	header->note = zeros;
	header->note_bytes = bits & 1;
	if (bits & 2) {
		header->version = 1;
		header->step += 1 + (bits >> 2 & 1) * 2;
	}
}

void say_message(struct run *run)
{
	unsigned int bits = take(&run->input, 1);
	uint64_t fields[sizeof(union ferry_message_body) / sizeof(uint64_t)] = { 0 };
	union ferry_message_body body;
	struct ferry_message message = { 1 + bits % 64 % LAST_TYPE, &body };
	struct ferry_header header;

	if (message.type == FERRY_MESSAGE_LAYOUT) {
		uint64_t send = take_field(&run->input);

		say_layout(run, send, take(&run->input, 1));
		return;
	}
	if (message.type == FERRY_MESSAGE_PARCEL) {
		say_parcel(run, zeros, take(&run->input, 1));
		return;
	}
	if (message.type == FERRY_MESSAGE_FETCH) {
		say_fetch(run);
		return;
	}
	for (size_t i = 0; i < (ferry_message_size(&message) - 8) / sizeof(uint64_t); i++)
		fields[i] = take_field(&run->input);
	memcpy(&body, fields, sizeof(body));
	if (message.type <= FERRY_MESSAGE_OFFER || message.type == FERRY_MESSAGE_EXPECT) {
		header = take_header(run);
		add_extras(run, &header);
		message.header = &header;
		if (message.type == FERRY_MESSAGE_INLINE)
			message.bytes = zeros;
	} else if (bits >> 7) {
		message.failure = &failure;
	}
	say(run, &message);
}

static void offer(struct run *run, const struct ferry_header *header)
{
	const uint32_t direct = FERRY_PATH_BIT(FERRY_PATH_VERBS) | FERRY_PATH_BIT(FERRY_PATH_TCP);
	const uint32_t staged =
		FERRY_PATH_BIT(FERRY_PATH_VERBS_STAGED) | FERRY_PATH_BIT(FERRY_PATH_TCP_STAGED);
	unsigned int bits = take(&run->input, 1);
	const union ferry_message_body body = {
		.offer = { UINT64_C(1) << 32 | run->offers++,
			   .paths = { staged | (bits & 1 ? 0 : direct), bits & 2 ? staged : 0 },
			   .on_gpu = bits >> 2 & 1 }
	};

	say(run, &(struct ferry_message){ FERRY_MESSAGE_OFFER, &body, header });
}

void say_offer(struct run *run)
{
	struct ferry_header header = take_header(run);

	add_extras(run, &header);
	offer(run, &header);
}

/* For a write, or in answer to a read. */
static void offer_ranges(struct run *run, struct ferry_header header, uint64_t number)
{
	header.step = number;
	header.version = 1;
	header.description = name_bundle(run, header.bytes, true, AS_RANGES);
	header.members.axis = FERRY_NO_AXIS;
	offer(run, &header);
}

/* Of the node's last exposure: a tensor's two halves, unless one is moved or stretched. */
void say_access(struct run *run)
{
	const struct ferry_header header = take_header(run);
	unsigned int bits = take(&run->input, 1);
	struct ferry_byte_range ranges[] = { { header.bytes / 2, header.bytes / 2 },
					     { 0, header.bytes / 2 } };
	union ferry_message_body body = { .access = { bits >> 1 & 3,
						      .range_count = ARRAY_SIZE(ranges) } };

	memcpy(&body.access.token, &run->token, sizeof(run->token));
	body.access.number |= bits & 1 ? FERRY_WRITE_NUMBER : 0;
	if (bits >> 4 == 15)
		body.access.path = take(&run->input, 1);
	if (bits >> 4 == 14 || bits >> 4 == 13)
		*(bits & 16 ? &ranges->offset : &ranges->bytes) = take_field(&run->input);
	say_parcel(run, (const char *)ranges, sizeof(ranges));
	say(run,
	    &(struct ferry_message){ bits & 1 ? FERRY_MESSAGE_WRITE : FERRY_MESSAGE_READ, &body });
	if (bits & 1 && !(bits & 8))
		offer_ranges(run, header, body.access.number);
}

void answer_read(struct run *run)
{
	offer_ranges(run, take_header(run), run->read);
}

/* All of the node's last offer or half of it: to a dense window, a tensor with gaps, or a bundle. */
void say_grant(struct run *run)
{
	unsigned int bits = take(&run->input, 1);
	uint64_t send = run->offered.send, bytes = run->offered.offset;
	union ferry_message_body body = { .grant = { { send, bits & 1 ? bytes / 2 : 0 },
						     bits & 3 ? bytes / 2 : bytes,
						     .axis = FERRY_NO_AXIS } };
	const uint32_t indices[] = { 1, bits >> 6 };
	const struct ferry_layout_form list = { 1, 2 + (bits >> 7), 1, 0, { { 2, 1 } } };

	body.grant.flags = bits & 12 ? FERRY_GRANT_SCATTERED : 0;
	if (bits & 8)
		body.grant.description = name_bundle(run, bytes, bits & 16, 0);
	if ((bits & 12) == 4)
		say_layout(run, send, size_number(bytes) | (bits & 0xf0));
	if ((bits & 12) == 12) {
		body.grant.axis = bits >> 5 & 1;
		say_form(run, (struct ferry_wire_part){ send, FERRY_LAYOUT_DESTINATION }, &list,
			 indices);
	}
	say(run, &(struct ferry_message){ FERRY_MESSAGE_GRANT, &body });
}

void say_result(struct run *run)
{
	const union ferry_message_body body = { .result = { run->offered.send, FERRY_PATH_TCP } };

	say(run,
	    &(struct ferry_message){ FERRY_MESSAGE_RESULT, &body,
				     .failure = take(&run->input, 1) > 192 ? &failure : NULL });
}

void say_bytes(struct run *run)
{
	size_t size = 1 + take(&run->input, 1);
	uint8_t *room = reserve(run, size);

	if (!room)
		return;
	for (size_t i = 0; i < size; i++)
		room[i] = take(&run->input, 1);
	run->far->ops->commit(run->far, size);
}

void write_to_grant(struct run *run)
{
	static struct ferry_region registration = { (char *)zeros, sizeof(zeros) };
	struct ferry_write *write = &run->writes[run->write_count];

	if (!run->grant.bytes || run->write_count == MAX_WRITES)
		return;
	*write = (struct ferry_write){ .source.data = (char *)zeros,
				       .bytes = run->grant.bytes,
				       .registration = &registration,
				       .window = run->grant.window };
	run->far->ops->write(run->far, write);
	run->write_count++;
	run->grant.bytes = 0;
	if (take(&run->input, 1) < 192)
		say(run, &(struct ferry_message){
				 FERRY_MESSAGE_WRITTEN,
				 &(union ferry_message_body){ .place = run->grant.from } });
}

void hear(struct run *run)
{
	struct ferry_message_parts parts;
	struct ferry_message message;
	const void *bytes;
	size_t size;

	run->far->poller->signalled = true;
	run->far->ops->poll(run->far);
	while ((bytes = run->far->ops->peek(run->far, &size))) {
		require(!ferry_message_decode(bytes, size, &message, &parts, NULL));
		if (message.type == FERRY_MESSAGE_OFFER)
			run->offered = (struct ferry_place){ message.body->offer.send,
							     message.header->bytes };
		if (message.type == FERRY_MESSAGE_READ)
			run->read = message.body->access.number;
		if (message.type == FERRY_MESSAGE_GRANT)
			run->grant = message.body->grant;
		if (message.type == FERRY_MESSAGE_EXPECT)
			run->grant = (struct ferry_grant){ .bytes = message.header->bytes,
							   .window = message.body->expect.window };
		run->far->ops->consume(run->far);
	}
}
