// SPDX-License-Identifier: MIT
/* A message is a head or a whole header, the body of its type, and then any bytes or a failure. */
#include "session/wire.h"

#include <ferry/op.h>
#include <string.h>

#include "base/status.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The wire is little-endian, and messages are copied as they lie in memory."
#endif

/* Followed by the text. */
struct failure {
	uint32_t code, source;
	int32_t native;
};

/* Followed by the note. */
struct extras {
	uint64_t version, description;
	uint32_t note_bytes, axis, blocks, reserved;
};

_Static_assert(sizeof(struct ferry_wire_header) + (FERRY_MAX_RANK + 1) * sizeof(int64_t) +
			       FERRY_MAX_KEY_LENGTH + sizeof(struct extras) + FERRY_MAX_NOTE_BYTES +
			       sizeof(union ferry_message_body) <=
		       FERRY_MIN_MAX_MESSAGE,
	       "the longest header must fit every link");

enum parts {
	UNKNOWN,
	NOTHING,
	HEADER,
	HEADER_AND_BYTES,
	FAILURE,
	MAYBE_FAILURE,
	BYTES
};

/* What each type has: the size of its body, and its other parts. */
static const struct format {
	size_t body;
	enum parts parts;
} formats[] = {
	[FERRY_MESSAGE_INLINE] = { 0, HEADER_AND_BYTES },
	[FERRY_MESSAGE_OFFER] = { sizeof(struct ferry_offer), HEADER },
	[FERRY_MESSAGE_WITHDRAW] = { sizeof(uint64_t), FAILURE },
	[FERRY_MESSAGE_RESULT] = { sizeof(struct ferry_wire_result), MAYBE_FAILURE },
	[FERRY_MESSAGE_GRANT] = { sizeof(struct ferry_grant), NOTHING },
	[FERRY_MESSAGE_WRITTEN] = { sizeof(struct ferry_place), NOTHING },
	[FERRY_MESSAGE_EXPECT] = { sizeof(struct ferry_wire_expect), HEADER },
	[FERRY_MESSAGE_RETRACT] = { sizeof(uint64_t), NOTHING },
	[FERRY_MESSAGE_RETRACTED] = { sizeof(uint64_t), NOTHING },
	[FERRY_MESSAGE_IMPORT] = { sizeof(struct ferry_import_request), NOTHING },
	[FERRY_MESSAGE_EXPORT] = { sizeof(struct ferry_export), MAYBE_FAILURE },
	[FERRY_MESSAGE_FORGET] = { sizeof(uint64_t), NOTHING },
	[FERRY_MESSAGE_CREDIT] = { sizeof(uint64_t), NOTHING },
	[FERRY_MESSAGE_ABORT] = { sizeof(uint64_t), FAILURE },
	[FERRY_MESSAGE_HEARTBEAT] = { 0, NOTHING },
	[FERRY_MESSAGE_GOODBYE] = { 0, FAILURE },
	[FERRY_MESSAGE_ABORTED] = { sizeof(uint64_t), NOTHING },
	[FERRY_MESSAGE_LAYOUT] = { sizeof(struct ferry_wire_part), BYTES },
	[FERRY_MESSAGE_DESCRIBE] = { sizeof(uint64_t), NOTHING },
	[FERRY_MESSAGE_FETCH] = { sizeof(struct ferry_wire_fetch), HEADER_AND_BYTES },
	[FERRY_MESSAGE_UNFETCH] = { sizeof(uint64_t), NOTHING },
	[FERRY_MESSAGE_REFUSE] = { sizeof(uint64_t), FAILURE },
	[FERRY_MESSAGE_MISFIT] = { sizeof(uint64_t), FAILURE },
	[FERRY_MESSAGE_FLUSH] = { 0, NOTHING },
	[FERRY_MESSAGE_FLUSHED] = { sizeof(uint64_t), NOTHING },
	[FERRY_MESSAGE_CHECK] = { sizeof(uint64_t), NOTHING },
	[FERRY_MESSAGE_CHECKED] = { sizeof(uint64_t), NOTHING },
	[FERRY_MESSAGE_PARCEL] = { sizeof(struct ferry_wire_part), BYTES },
	[FERRY_MESSAGE_BUNDLE] = { sizeof(uint64_t), NOTHING },
	[FERRY_MESSAGE_UNBUNDLE] = { sizeof(uint64_t), NOTHING },
	[FERRY_MESSAGE_READ] = { sizeof(struct ferry_wire_access), NOTHING },
	[FERRY_MESSAGE_WRITE] = { sizeof(struct ferry_wire_access), NOTHING },
	[FERRY_MESSAGE_SHARDED] = { sizeof(uint64_t), NOTHING },
};

static size_t text_length(const struct ferry_status *failure)
{
	return strnlen(failure->message, sizeof(failure->message) - 1);
}

size_t ferry_header_extras_size(const struct ferry_header *header)
{
	return sizeof(struct extras) + header->note_bytes;
}

size_t ferry_message_size(const struct ferry_message *message)
{
	const struct format *format = &formats[message->type];
	const struct ferry_header *header = message->header;
	size_t size = header ? ferry_header_size(header) : sizeof(struct ferry_wire_head);

	if (header && format->parts == HEADER_AND_BYTES)
		size += header->bytes;
	else if (message->body && format->parts == BYTES)
		size += message->body->part.bytes;
	if (message->failure)
		size += sizeof(struct failure) + text_length(message->failure);
	return size + format->body;
}

static char *put(char *to, const void *from, size_t size)
{
	return size ? mempcpy(to, from, size) : to;
}

char *ferry_header_encode_extras(const struct ferry_header *header, char *to)
{
	struct extras extras = { header->version, header->description, header->note_bytes };

	if (header->description) {
		extras.axis = header->members.axis;
		extras.blocks = header->members.blocks;
	}
	to = put(to, &extras, sizeof(extras));
	return put(to, header->note, header->note_bytes);
}

void ferry_message_encode(const struct ferry_message *message, void *to)
{
	const struct ferry_status *failure = message->failure;
	const struct ferry_wire_head head = { message->type,
					      .flags = failure ? FERRY_WIRE_FAILURE : 0,
					      .failure_length =
						      failure ? text_length(failure) : 0 };
	char *at = message->header ? ferry_header_encode(message->header, message->type, to) :
				     put(to, &head, sizeof(head));

	if (message->body)
		at = put(at, message->body, formats[message->type].body);
	if (message->header && message->bytes)
		put(at, message->bytes, message->header->bytes);
	else if (message->body && message->bytes)
		put(at, message->bytes, message->body->part.bytes);
	else if (failure)
		put(put(at, &(struct failure){ failure->code, failure->source, failure->native },
			sizeof(struct failure)),
		    failure->message, head.failure_length);
}

struct reader {
	const char *at;
	size_t left;
};

/* NULL if the message ends first. */
static const char *skip(struct reader *reader, size_t size)
{
	const char *start = reader->at;

	if (size > reader->left)
		return NULL;
	reader->at += size;
	reader->left -= size;
	return start;
}

static bool take(struct reader *reader, void *to, size_t size)
{
	const char *from = skip(reader, size);

	if (from)
		memcpy(to, from, size);
	return from;
}

/* Each returns what is wrong, or NULL. */

static const char *decode_extras(struct reader *reader, const struct ferry_wire_head *head,
				 struct ferry_header *header)
{
	struct extras extras = { 0 };

	if (head->flags & FERRY_WIRE_EXTRAS &&
	    (!take(reader, &extras, sizeof(extras)) || extras.reserved ||
	     !(extras.version | extras.description | extras.note_bytes)))
		return "has extras that are cut short or empty";
	if ((extras.version | extras.description) && head->type > FERRY_MESSAGE_OFFER)
		return "has a version or a bundle that it may not";
	if (extras.description ? head->flags & FERRY_WIRE_DEAD : extras.axis | extras.blocks)
		return "has a bundle that is dead, or blocks without one";
	header->description = extras.description;
	header->members = (struct ferry_bundle_view){ NULL, extras.axis, extras.blocks };
	header->version = extras.version;
	header->note_bytes = extras.note_bytes;
	header->note = extras.note_bytes ? skip(reader, extras.note_bytes) : NULL;
	if (extras.note_bytes > FERRY_MAX_NOTE_BYTES || (extras.note_bytes && !header->note))
		return "has a note of the wrong length";
	return NULL;
}

static const char *decode_header(struct reader *reader, const struct ferry_wire_head *head,
				 struct ferry_message_parts *parts)
{
	struct ferry_header *header = &parts->header;

	if (head->rank > FERRY_MAX_RANK || !head->key_length ||
	    head->key_length > FERRY_MAX_KEY_LENGTH)
		return "has a rank or a key length outside the limits";
	for (uint32_t i = 0; i < head->rank; i++)
		if (!take(reader, &parts->shape[i], sizeof(int64_t)))
			return "ends inside its shape";
	header->step = 0;
	if (head->flags & FERRY_WIRE_STEP &&
	    (!take(reader, &header->step, sizeof(header->step)) || !header->step))
		return "has a step that is cut short or 0";
	header->key = skip(reader, head->key_length);
	header->key_length = head->key_length;
	header->tensor = (struct ferry_tensor){
		.dtype = head->dtype,
		.rank = head->rank,
		.shape = parts->shape,
		.flags = head->flags & FERRY_WIRE_DEAD ? FERRY_TENSOR_DEAD : 0,
	};
	if (!header->key)
		return "ends inside its key";
	if (ferry_tensor_bytes(&header->tensor, &header->bytes, NULL))
		return "describes an impossible tensor";
	ferry_header_hash(header);
	return decode_extras(reader, head, header);
}

static const char *decode_failure(struct reader *reader, const struct ferry_wire_head *head,
				  struct ferry_status *failure)
{
	struct failure fixed;

	if (!take(reader, &fixed, sizeof(fixed)) ||
	    head->failure_length >= sizeof(failure->message) ||
	    !take(reader, failure->message, head->failure_length))
		return "has a failure of the wrong length";
	if (fixed.code == FERRY_OK || fixed.code > FERRY_UNAUTHENTICATED)
		return "has a failure without a known code";
	failure->code = fixed.code;
	/* A later version may know more sources, whose native codes then mean nothing here. */
	failure->source =
		fixed.source <= FERRY_SOURCE_APPLICATION ? fixed.source : FERRY_SOURCE_FERRY;
	failure->native = fixed.native;
	failure->message[head->failure_length] = '\0';
	return NULL;
}

static const char *decode_tail(struct reader *reader, const struct ferry_wire_head *head,
			       struct ferry_message *message, struct ferry_message_parts *parts)
{
	enum parts has = formats[head->type].parts;

	if (has == HEADER)
		return NULL;
	if (has == HEADER_AND_BYTES) {
		message->bytes = skip(reader, parts->header.bytes);
		return message->bytes ? NULL : "has fewer bytes than its shape needs";
	}
	if (head->rank || head->key_length)
		return "has a header that its type does not";
	if (has != NOTHING && has != BYTES && head->flags == FERRY_WIRE_FAILURE) {
		message->failure = &parts->failure;
		return decode_failure(reader, head, &parts->failure);
	}
	if (has == FAILURE || head->flags || head->failure_length)
		return "has the wrong flags for its type";
	if (has != BYTES)
		return NULL;
	message->bytes = skip(reader, parts->body.part.bytes);
	return message->bytes ? NULL : "ends inside its part";
}

static const char *decode(struct reader *reader, struct ferry_message *message,
			  struct ferry_message_parts *parts)
{
	const struct format *format;
	struct ferry_wire_head head;
	const char *fault;

	if (!take(reader, &head, sizeof(head)))
		return "ends inside its head";
	message->type = head.type;
	if (head.type >= ARRAY_SIZE(formats) || formats[head.type].parts == UNKNOWN)
		return "is of no known type";
	format = &formats[head.type];
	if (format->parts == HEADER || format->parts == HEADER_AND_BYTES) {
		message->header = &parts->header;
		fault = decode_header(reader, &head, parts);
		if (fault)
			return fault;
	}
	if (format->body && !take(reader, &parts->body, format->body))
		return "ends inside its body";
	message->body = format->body ? &parts->body : NULL;
	fault = decode_tail(reader, &head, message, parts);
	return fault || !reader->left ? fault : "is longer than its parts";
}

enum ferry_code ferry_message_decode(const void *from, size_t size, struct ferry_message *message,
				     struct ferry_message_parts *parts, struct ferry_status *why)
{
	struct reader reader = { from, size };
	const char *fault;

	*message = (struct ferry_message){ 0 };
	fault = decode(&reader, message, parts);
	if (fault)
		return ferry_fail(why, FERRY_DATA_LOSS, "its message of type %d and %zu bytes %s",
				  message->type, size, fault);
	return FERRY_OK;
}
