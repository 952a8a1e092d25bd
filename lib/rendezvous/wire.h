/* SPDX-License-Identifier: MIT */
/* The messages that nodes exchange, to and from bytes. docs/protocol.md describes them. */
#ifndef FERRY_RENDEZVOUS_WIRE_H
#define FERRY_RENDEZVOUS_WIRE_H

#include "rendezvous/match.h"
#include "transfer/transfer.h"

enum ferry_message_type {
	FERRY_MESSAGE_INLINE = 1,
	FERRY_MESSAGE_OFFER = 2,
	FERRY_MESSAGE_WITHDRAW = 3,
	FERRY_MESSAGE_RESULT = 4,
	FERRY_MESSAGE_GRANT = 5,
	FERRY_MESSAGE_WRITTEN = 6,
	FERRY_MESSAGE_EXPECT = 7,
	FERRY_MESSAGE_RETRACT = 8,
	FERRY_MESSAGE_RETRACTED = 9,
	FERRY_MESSAGE_IMPORT = 10,
	FERRY_MESSAGE_EXPORT = 11,
	FERRY_MESSAGE_FORGET = 12,
	FERRY_MESSAGE_CREDIT = 13,
	FERRY_MESSAGE_ABORT = 14,
	FERRY_MESSAGE_HEARTBEAT = 15,
	FERRY_MESSAGE_GOODBYE = 16,
	FERRY_MESSAGE_ABORTED = 17,
	FERRY_MESSAGE_LAYOUT = 18,
	FERRY_MESSAGE_ASK_LAYOUT = 19,
	FERRY_MESSAGE_FETCH = 20,
	FERRY_MESSAGE_UNFETCH = 21,
	FERRY_MESSAGE_REFUSE = 22,
	FERRY_MESSAGE_MISFIT = 23,
	FERRY_MESSAGE_FLUSH = 24,
	FERRY_MESSAGE_FLUSHED = 25,
	FERRY_MESSAGE_CHECK = 26,
	FERRY_MESSAGE_CHECKED = 27,
};

struct ferry_wire_head {
	uint8_t type, flags, rank, reserved;
	uint16_t key_length, failure_length;
};

/* Followed by the version if there is one, the shape, the key and the note. */
struct ferry_wire_label {
	uint64_t step;
	struct ferry_dtype dtype;
	uint16_t note_bytes, reserved;
};

struct ferry_wire_offer {
	struct ferry_offer offer;
	uint64_t expectation; /* the early grant that it is being written to, or 0 */
};

struct ferry_wire_result {
	uint64_t send;
	uint32_t path, copies;
};

struct ferry_wire_written {
	uint64_t send, offset;
};

struct ferry_wire_expect {
	uint64_t id;
	uint64_t announcements_seen;
	struct ferry_window_name window;
	uint32_t paths, reserved;
};

/* Its label has the number as its step, and is followed by the ranges of the slice. */
struct ferry_wire_fetch {
	uint64_t version;
	uint32_t flags; /* of the selection */
	uint32_t path;
};

union ferry_message_body {
	/* The send, expectation, region, step, fetch or amount, for the messages that have only that. */
	uint64_t number;
	struct ferry_wire_offer offer;
	struct ferry_wire_result result;
	struct ferry_grant grant;
	struct ferry_wire_written written;
	struct ferry_wire_expect expect;
	struct ferry_import_request import;
	struct ferry_export export;
	struct ferry_layout_part layout;
	struct ferry_wire_fetch fetch;
};

/* Each part is NULL if the type does not have it. */
struct ferry_message {
	enum ferry_message_type type;
	const union ferry_message_body *body;
	const struct ferry_label *label;
	const void *bytes; /* of an inline tensor, or of part of a layout */
	const struct ferry_status *failure;
	const struct ferry_layout *gaps; /* of the inline tensor that is to be encoded */
};

/* Holds the parts of a decoded message. Its key and inline bytes stay where they came in. */
struct ferry_message_parts {
	union ferry_message_body body;
	struct ferry_label label;
	int64_t shape[FERRY_MAX_RANK];
	struct ferry_status failure;
};

size_t ferry_message_size(const struct ferry_message *message);
void ferry_message_encode(const struct ferry_message *message, void *to);

/* Checks every length. Reads each field once, because a peer may be able to change @from. */
enum ferry_code ferry_message_decode(const void *from, size_t size, struct ferry_message *message,
				     struct ferry_message_parts *parts, struct ferry_status *why);

#endif
