/* SPDX-License-Identifier: MIT */
/* How a receiver on the same machine comes by a mapping of the sender's memory. */
#ifndef FERRY_TRANSFER_EXPORT_H
#define FERRY_TRANSFER_EXPORT_H

#include <ferry/status.h>

struct ferry_end;
struct ferry_route;

#define FERRY_IMPORT_FOR_HOST (-1)
#define FERRY_IMPORT_FOR_BORROW (-2)

/* Asks for the region behind a send, to be mapped for @device: a GPU's ordinal, or one of those. */
struct ferry_import_request {
	uint64_t send, region;
	int32_t device;
	uint32_t segment; /* which one, of a region of VMM memory */
	uint64_t known; /* the id of the segment that the receiver has in that place, or 0 */
};

/* A region of VMM memory is exported one segment at a time. The addresses are the sender's. */
struct ferry_exported_segment {
	uint64_t id, address, bytes;
	uint64_t reservation, reservation_bytes;
};

enum ferry_export_kind {
	FERRY_EXPORT_HOST = 1,
	FERRY_EXPORT_IPC = 2,
	FERRY_EXPORT_SEGMENT = 3,
};

/* The answer. */
struct ferry_export {
	uint64_t region;
	int32_t device;
	uint32_t index; /* of the segment that was asked for */
	uint8_t kind;
	uint8_t gone; /* that send has ended, so ask again with another */
	uint8_t has_descriptor; /* passed beside the message */
	uint8_t reserved[5];
	uint64_t length; /* of what is mapped */
	uint64_t offset; /* of the region within that */
	union {
		uint8_t ipc_handle[64];
		struct ferry_exported_segment segment;
	};
};

/* How every answer to @request begins. */
static inline struct ferry_export ferry_export_for(const struct ferry_import_request *request)
{
	struct ferry_export export = { request->region, request->device, request->segment };

	export.segment.id = request->known;
	return export;
}

/* export.c. Names an end's GPU alike in every process, or gives 0 for the host. Only speed rests on it. */
uint32_t ferry_offer_gpu(const struct ferry_end *end);

/* Passes the source's descriptor, if it has one. */
enum ferry_code ferry_export_source(struct ferry_route *route, const struct ferry_end *source,
				    struct ferry_export *export, struct ferry_status *why);

/* import.c. @failure is the sender's, or NULL. */
void ferry_import_answered(struct ferry_route *route, const struct ferry_export *export,
			   const struct ferry_status *failure);
void ferry_import_forget(struct ferry_route *route, uint64_t region);

#endif
