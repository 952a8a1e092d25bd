// SPDX-License-Identifier: MIT
/* A message is a head, the body of its type, and then a label with any inline bytes, or a failure. */
#include "rendezvous/wire.h"

#include <string.h>

#include "base/status.h"
#include "base/runs.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The wire is little-endian, and messages are copied as they lie in memory."
#endif

#define HEAD_DEAD 0x1
#define HEAD_FAILURE 0x2
#define HEAD_VERSION 0x4

/* Followed by the text. */
struct failure {
	uint32_t code, source;
	int32_t native;
};

_Static_assert(sizeof(struct ferry_wire_head) + sizeof(union ferry_message_body) +
			       sizeof(struct ferry_wire_label) +
			       (1 + FERRY_MAX_RANK) * sizeof(int64_t) + FERRY_MAX_KEY_LENGTH +
			       FERRY_MAX_NOTE_BYTES <=
		       FERRY_MIN_MAX_MESSAGE,
	       "the longest label must fit every link");

enum tail {
	UNKNOWN,
	NOTHING,
	LABEL,
	LABEL_AND_BYTES,
	FAILURE,
	MAYBE_FAILURE,
	BYTES
};

static const struct layout {
	size_t body;
	enum tail tail;
} layouts[] = {
	[FERRY_MESSAGE_INLINE] = { 0, LABEL_AND_BYTES },
	[FERRY_MESSAGE_OFFER] = { sizeof(struct ferry_wire_offer), LABEL },
	[FERRY_MESSAGE_WITHDRAW] = { sizeof(uint64_t), FAILURE },
	[FERRY_MESSAGE_RESULT] = { sizeof(struct ferry_wire_result), MAYBE_FAILURE },
	[FERRY_MESSAGE_GRANT] = { sizeof(struct ferry_grant), NOTHING },
	[FERRY_MESSAGE_WRITTEN] = { sizeof(struct ferry_wire_written), NOTHING },
	[FERRY_MESSAGE_EXPECT] = { sizeof(struct ferry_wire_expect), LABEL },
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
	[FERRY_MESSAGE_LAYOUT] = { sizeof(struct ferry_layout_part), BYTES },
	[FERRY_MESSAGE_ASK_LAYOUT] = { sizeof(uint64_t), NOTHING },
	[FERRY_MESSAGE_FETCH] = { sizeof(struct ferry_wire_fetch), LABEL_AND_BYTES },
	[FERRY_MESSAGE_UNFETCH] = { sizeof(uint64_t), NOTHING },
	[FERRY_MESSAGE_REFUSE] = { sizeof(uint64_t), FAILURE },
	[FERRY_MESSAGE_MISFIT] = { sizeof(uint64_t), FAILURE },
	[FERRY_MESSAGE_FLUSH] = { 0, NOTHING },
	[FERRY_MESSAGE_FLUSHED] = { sizeof(uint64_t), NOTHING },
	[FERRY_MESSAGE_CHECK] = { sizeof(uint64_t), NOTHING },
	[FERRY_MESSAGE_CHECKED] = { sizeof(uint64_t), NOTHING },
};

static size_t text_length(const struct ferry_status *failure)
{
	return strnlen(failure->message, sizeof(failure->message) - 1);
}

size_t ferry_message_size(const struct ferry_message *message)
{
	size_t size = sizeof(struct ferry_wire_head) + layouts[message->type].body;
	const struct ferry_label *label = message->label;

	if (label)
		size += sizeof(struct ferry_wire_label) + label->tensor.rank * sizeof(int64_t) +
			label->key_length + label->note_bytes +
			(label->version ? sizeof(uint64_t) : 0);
	if (label && layouts[message->type].tail == LABEL_AND_BYTES)
		size += label->bytes;
	else if (message->type == FERRY_MESSAGE_LAYOUT)
		size += message->body->layout.bytes;
	if (message->failure)
		size += sizeof(struct failure) + text_length(message->failure);
	return size;
}

static char *put(char *to, const void *from, size_t size)
{
	return size ? mempcpy(to, from, size) : to;
}

void ferry_message_encode(const struct ferry_message *message, void *to)
{
	const struct ferry_status *failure = message->failure;
	const struct ferry_label *label = message->label;
	struct ferry_wire_head head = { .type = message->type };
	char *at = (char *)to + sizeof(head);

	if (message->body)
		at = put(at, message->body, layouts[message->type].body);
	if (label) {
		head.flags = label->tensor.flags & FERRY_TENSOR_DEAD ? HEAD_DEAD : 0;
		head.rank = label->tensor.rank;
		head.key_length = label->key_length;
		at = put(at,
			 &(struct ferry_wire_label){ label->step, label->tensor.dtype,
						     label->note_bytes },
			 sizeof(struct ferry_wire_label));
		if (unlikely(label->version)) {
			head.flags |= HEAD_VERSION;
			at = put(at, &label->version, sizeof(label->version));
		}
		for (uint32_t i = 0; i < label->tensor.rank; i++)
			at = put(at, &label->tensor.shape[i], sizeof(int64_t));
		at = put(at, label->key, label->key_length);
		at = put(at, label->note, label->note_bytes);
		if (unlikely(message->gaps))
			ferry_layout_copy(at, NULL, message->bytes, message->gaps);
		else if (message->bytes)
			put(at, message->bytes, label->bytes);
	} else if (message->body && message->type == FERRY_MESSAGE_LAYOUT) {
		put(at, message->bytes, message->body->layout.bytes);
	} else if (failure) {
		head.flags = HEAD_FAILURE;
		head.failure_length = text_length(failure);
		at = put(at, &(struct failure){ failure->code, failure->source, failure->native },
			 sizeof(struct failure));
		put(at, failure->message, head.failure_length);
	}
	memcpy(to, &head, sizeof(head));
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

static const char *decode_label(struct reader *reader, const struct ferry_wire_head *head,
				struct ferry_message_parts *parts)
{
	struct ferry_label *label = &parts->label;
	struct ferry_wire_label fixed;

	if (head->flags & ~(HEAD_DEAD | HEAD_VERSION) || head->failure_length)
		return "has flags that its type does not";
	if (head->rank > FERRY_MAX_RANK || !head->key_length ||
	    head->key_length > FERRY_MAX_KEY_LENGTH)
		return "has a rank or a key length outside the limits";
	if (!take(reader, &fixed, sizeof(fixed)))
		return "ends inside its label";
	label->version = 0;
	if (unlikely(head->flags & HEAD_VERSION) &&
	    (head->type > FERRY_MESSAGE_OFFER ||
	     !take(reader, &label->version, sizeof(label->version)) || !label->version))
		return "has a version that it may not";
	for (uint32_t i = 0; i < head->rank; i++)
		if (!take(reader, &parts->shape[i], sizeof(int64_t)))
			return "ends inside its shape";
	label->step = fixed.step;
	label->key = skip(reader, head->key_length);
	label->key_length = head->key_length;
	label->note = fixed.note_bytes ? skip(reader, fixed.note_bytes) : NULL;
	label->note_bytes = fixed.note_bytes;
	label->tensor = (struct ferry_tensor){
		.dtype = fixed.dtype,
		.rank = head->rank,
		.shape = parts->shape,
		.flags = head->flags & HEAD_DEAD ? FERRY_TENSOR_DEAD : 0,
	};
	if (!label->key)
		return "ends inside its key";
	if (fixed.note_bytes > FERRY_MAX_NOTE_BYTES || (fixed.note_bytes && !label->note))
		return "has a note of the wrong length";
	if (fixed.reserved || ferry_tensor_bytes(&label->tensor, &label->bytes, NULL))
		return "describes an impossible tensor";
	ferry_label_hash(label);
	return NULL;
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
	enum tail tail = layouts[head->type].tail;
	const char *fault;

	if (tail == LABEL || tail == LABEL_AND_BYTES) {
		message->label = &parts->label;
		fault = decode_label(reader, head, parts);
		if (fault || tail == LABEL)
			return fault;
		message->bytes = skip(reader, parts->label.bytes);
		return message->bytes ? NULL : "has fewer bytes than its shape needs";
	}
	if (head->rank || head->key_length)
		return "has a label that its type does not";
	if (tail != NOTHING && tail != BYTES && head->flags == HEAD_FAILURE) {
		message->failure = &parts->failure;
		return decode_failure(reader, head, &parts->failure);
	}
	if (tail == FAILURE || head->flags || head->failure_length)
		return "has the wrong flags for its type";
	if (tail != BYTES)
		return NULL;
	message->bytes = skip(reader, parts->body.layout.bytes);
	return message->bytes ? NULL : "ends inside its part of a layout";
}

static const char *decode(struct reader *reader, struct ferry_message *message,
			  struct ferry_message_parts *parts)
{
	const char *fault;
	struct ferry_wire_head head;
	size_t body;

	if (!take(reader, &head, sizeof(head)))
		return "ends inside its head";
	message->type = head.type;
	if (head.type >= ARRAY_SIZE(layouts) || layouts[head.type].tail == UNKNOWN || head.reserved)
		return "is of no known type";
	body = layouts[head.type].body;
	if (body && !take(reader, &parts->body, body))
		return "ends inside its body";
	message->body = body ? &parts->body : NULL;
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
