/* SPDX-License-Identifier: MIT */
/*
 * The messages that nodes exchange, to and from bytes. docs/protocol.md describes them. The structs
 * that cross the wire have no padding. Nothing here needs a lock.
 */
#ifndef FERRY_SESSION_WIRE_H
#define FERRY_SESSION_WIRE_H

#include "session/header.h"
#include "transport/link.h"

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
	FERRY_MESSAGE_DESCRIBE = 19,
	FERRY_MESSAGE_FETCH = 20,
	FERRY_MESSAGE_UNFETCH = 21,
	FERRY_MESSAGE_REFUSE = 22,
	FERRY_MESSAGE_MISFIT = 23,
	FERRY_MESSAGE_FLUSH = 24,
	FERRY_MESSAGE_FLUSHED = 25,
	FERRY_MESSAGE_CHECK = 26,
	FERRY_MESSAGE_CHECKED = 27,
	FERRY_MESSAGE_PARCEL = 28,
	FERRY_MESSAGE_BUNDLE = 29,
	FERRY_MESSAGE_UNBUNDLE = 30,
	FERRY_MESSAGE_READ = 31,
	FERRY_MESSAGE_WRITE = 32,
	FERRY_MESSAGE_SHARDED = 33,
};

/* Where a pull finds a source that is no bundle. */
struct ferry_remote_tensor {
	uint64_t address; /* only with a path that reads the sender's address space */
	uint64_t region, region_offset; /* only with a path that maps the region */
	uint64_t span; /* if it has a layout; otherwise 0 */
};

/* The source is lent: it never changes again, so a borrow may keep a mapping of it. */
#define FERRY_OFFER_LENT 0x1u
/* Its owner may free or move the source, so a pull has the sender check it before and after. */
#define FERRY_OFFER_MOVABLE 0x2u
/* What it has on the host is pinned, so a GPU can read it. */
#define FERRY_OFFER_PINNED 0x4u

/* What a receiver needs to know of a source. */
struct ferry_offer {
	uint64_t send; /* its low half is below FERRY_MAX_PENDING, and unique among pending sends */
	struct ferry_remote_tensor tensor;
	uint32_t paths[2]; /* for what it has on the host, and on GPUs */
	uint32_t on_gpu; /* 0 on the host; otherwise it names a GPU alike in every process */
	uint32_t flags;
	uint64_t gpu_bounce; /* only with cuda-staged: what to import */
	uint64_t early_grant; /* that it is being written to, or 0 */
};

/* A byte of what a send moves. */
struct ferry_place {
	uint64_t send, offset;
};

/* The window has gaps. Its layout, or its bundle and that one's indices, tell where the bytes go. */
#define FERRY_GRANT_SCATTERED 0x1u

/* Asks the sender to write a range to the start of a window. */
struct ferry_grant {
	struct ferry_place from;
	uint64_t bytes;
	struct ferry_window_name window;
	uint64_t description; /* of a bundle that is scattered to, or 0 */
	uint32_t axis, flags;
};

struct ferry_wire_result {
	uint64_t send;
	uint32_t path, copies;
};

struct ferry_wire_expect {
	uint64_t id;
	uint64_t announcements_seen;
	struct ferry_window_name window;
	uint32_t paths, reserved;
};

/* Its header has the number as its step, and the ranges of the slice as its tensor. */
struct ferry_wire_fetch {
	uint64_t version;
	uint32_t flags; /* of the selection */
	uint32_t path;
	/* With FERRY_SELECT_BLOCKS. If @is_listed, the positions are a parcel of u32. */
	int64_t first_block, block_count;
	uint32_t axis, is_listed;
	/* A query's flags, or 0. Its request is the parcel. */
	uint32_t query, reserved;
	uint64_t kept;
};

struct ferry_wire_token {
	uint64_t id;
	uint8_t secret[16];
};

/* A read or a write. Its ranges are a parcel. */
struct ferry_wire_access {
	uint64_t number; /* as a fetch's */
	struct ferry_wire_token token;
	uint32_t range_count, path;
};

#define FERRY_IMPORT_FOR_HOST (-1)
#define FERRY_IMPORT_FOR_BORROW (-2)

/* Asks for the region behind a send, to be mapped for @device: a GPU's ordinal, or one of those. */
struct ferry_import_request {
	uint64_t send, area, region;
	int32_t device;
	uint32_t vmm_index; /* which of the mappings under a region of VMM memory */
	uint64_t known; /* the id of the one that the receiver has in that place, or 0 */
};

/* A region of VMM memory is exported one mapping at a time. The addresses are the sender's. */
struct ferry_vmm_mapping {
	uint64_t id, address, bytes;
	uint64_t reservation, reservation_bytes;
};

enum ferry_export_kind {
	FERRY_EXPORT_HOST = 1,
	FERRY_EXPORT_IPC = 2,
	FERRY_EXPORT_VMM = 3,
};

/* The answer to an import. */
struct ferry_export {
	uint64_t region;
	int32_t device;
	uint32_t vmm_index;
	uint8_t kind;
	uint8_t gone; /* that send has ended, so ask again with another */
	uint8_t has_descriptor; /* passed beside the message */
	uint8_t reserved[5];
	uint64_t length; /* of what is mapped */
	uint64_t offset; /* of the region within that */
	union {
		uint8_t ipc_handle[64];
		struct ferry_vmm_mapping segment;
	};
};

enum ferry_layout_role {
	FERRY_LAYOUT_AHEAD = 1, /* a source's, before its offer */
	FERRY_LAYOUT_ASKED = 2, /* the same, in answer to a DESCRIBE */
	FERRY_LAYOUT_DESTINATION = 3, /* before its first grant */
};

/* Of a layout or, with only @bytes, of a parcel. Those follow it. */
struct ferry_wire_part {
	uint64_t send;
	uint32_t role, bytes;
};

union ferry_message_body {
	/* The send, early grant, region, step, fetch, bundle or amount, for the messages that have only that. */
	uint64_t number;
	struct ferry_offer offer;
	struct ferry_wire_result result;
	struct ferry_grant grant;
	struct ferry_place place;
	struct ferry_wire_expect expect;
	struct ferry_import_request import;
	struct ferry_export export;
	struct ferry_wire_part part;
	struct ferry_wire_fetch fetch;
	struct ferry_wire_access access;
};

/* Each part is NULL if the type does not have it. */
struct ferry_message {
	enum ferry_message_type type;
	const union ferry_message_body *body;
	const struct ferry_header *header;
	const void *bytes; /* of an inline tensor, or of a part */
	const struct ferry_status *failure;
};

/* Holds the parts of a decoded message. Its key and inline bytes stay where they came in. */
struct ferry_message_parts {
	union ferry_message_body body;
	struct ferry_header header;
	int64_t shape[FERRY_MAX_RANK];
	struct ferry_status failure;
};

size_t ferry_message_size(const struct ferry_message *message);
void ferry_message_encode(const struct ferry_message *message, void *to);

/* Checks every length. Reads each field once, because a peer may be able to change @from. */
enum ferry_code ferry_message_decode(const void *from, size_t size, struct ferry_message *message,
				     struct ferry_message_parts *parts, struct ferry_status *why);

#define ferry_fail_protocol(why, what) \
	ferry_fail(why, FERRY_DATA_LOSS, "it broke the protocol: %s", what)

#endif
