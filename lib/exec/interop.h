/* SPDX-License-Identifier: MIT */
/*
 * What the memory and transfer layers need of a GPU, on raw pointers. All of it exists in a build
 * without CUDA, where ferry_executor_get() gives no executor on a GPU to call it with.
 *
 * The rest is public, and as light: ferry_executor_get() is one load after the first call;
 * ferry_event_record(), ferry_event_poll() and ferry_stream_follow_event() on a GPU neither
 * allocate nor lock, a poll reports a context's fault, and a failed record leaves the stream sound.
 * <ferry/vmm.h> exports and imports VMM memory.
 */
#ifndef FERRY_EXEC_INTEROP_H
#define FERRY_EXEC_INTEROP_H

#include <ferry/event.h>
#include <ferry/kernel.h>
#include <ferry/vmm.h>

enum ferry_pointer_kind {
	FERRY_POINTER_PAGEABLE = 0, /* unknown to CUDA, as a freed device pointer is too */
	FERRY_POINTER_PINNED,
	FERRY_POINTER_DEVICE, /* cuMemAlloc() or an opened IPC handle */
	FERRY_POINTER_VMM,
	FERRY_POINTER_POOL,
	FERRY_POINTER_MANAGED,
};

/* All zeros for pageable memory. */
struct ferry_pointer {
	enum ferry_pointer_kind kind;
	bool on_device; /* any kind but pageable and pinned */
	bool legacy_ipc; /* ferry_gpu_ipc_export() works */
	bool shareable_fd; /* ferry_segment_export() works */
	int32_t ordinal;
	uint64_t buffer_id; /* never reused in this process; each VMM mapping has its own */
	void *base; /* of the allocation; for VMM memory, of the reservation */
	size_t bytes;
	void *segment; /* of VMM memory: the one mapping that holds the address */
	size_t segment_bytes;
};

/*
 * One driver call. It neither loads nor starts CUDA: if nothing in the process has, or this is a
 * child forked after that, every address is pageable.
 */
enum ferry_code ferry_pointer_describe(const void *address, struct ferry_pointer *pointer,
				       struct ferry_status *why);

/* Whether a range that begins in what @pointer describes also ends there. */
static inline bool ferry_pointer_holds(const struct ferry_pointer *pointer, const void *address,
				       size_t bytes)
{
	return bytes <= (uintptr_t)pointer->base + pointer->bytes - (uintptr_t)address;
}

/* Whether CUDA has allocated or pinned all of a range, as one. */
static inline bool ferry_gpu_knows(const void *address, size_t bytes)
{
	struct ferry_pointer pointer;

	return !ferry_pointer_describe(address, &pointer, NULL) && pointer.kind &&
	       ferry_pointer_holds(&pointer, address, bytes);
}

/* The buffer id alone, which is quicker to get. 0 where there is no buffer. */
uint64_t ferry_pointer_buffer_id(const void *address);

/* Holds the UUID, the PCI address and the features, and lasts as long as the executor. */
const struct ferry_device_info *ferry_executor_info(const struct ferry_executor *executor);

/* cuMemAlloc() and cuMemFree(), outside the executor's records. Freeing may wait for the GPU. */
enum ferry_code ferry_gpu_alloc(struct ferry_executor *executor, size_t bytes, void **data,
				struct ferry_status *why);
void ferry_gpu_free(struct ferry_executor *executor, void *data);

/*
 * Registers host memory for every GPU. @flags: FERRY_PIN_READ_ONLY or 0. Gives
 * FERRY_ALREADY_EXISTS if part of the range is registered, FERRY_UNIMPLEMENTED if the GPU cannot.
 */
enum ferry_code ferry_gpu_pin(struct ferry_executor *executor, void *data, size_t bytes,
			      uint32_t flags, struct ferry_status *why);
void ferry_gpu_unpin(struct ferry_executor *executor, void *data);

/*
 * Lets ferry_stream_id() and ferry_stream_check() be called until the second of these, even if the
 * stream is destroyed meanwhile.
 */
void ferry_stream_observe(struct ferry_stream *stream);
void ferry_stream_unobserve(struct ferry_stream *stream);

struct ferry_ipc_handle {
	uint8_t bytes[64];
};

/* The handle is that of the whole allocation around @address. */
enum ferry_code ferry_gpu_ipc_export(struct ferry_executor *executor, const void *address,
				     struct ferry_ipc_handle *handle, struct ferry_status *why);

/* Fails in the exporting process. Opening a handle again gives the same base, and is counted. */
enum ferry_code ferry_gpu_ipc_open(struct ferry_executor *executor,
				   const struct ferry_ipc_handle *handle, void **base,
				   struct ferry_status *why);
void ferry_gpu_ipc_close(struct ferry_executor *executor, void *base);

/*
 * @data and @bytes are multiples of the host's page size. The caller closes @fd, which has
 * close-on-exec set. Gives FERRY_UNIMPLEMENTED if the GPU or its driver cannot.
 */
enum ferry_code ferry_gpu_export_dmabuf(struct ferry_executor *executor, const void *data,
					size_t bytes, int *fd, struct ferry_status *why);

/* Makes blocking copies to an allocation finish before they return. VMM memory has no such switch. */
enum ferry_code ferry_gpu_sync_memops(struct ferry_executor *executor, const void *address,
				      struct ferry_status *why);

/* Makes a NIC's completed writes visible to later kernels. Free where the GPU orders them itself. */
enum ferry_code ferry_gpu_flush_rdma_writes(struct ferry_executor *executor,
					    struct ferry_status *why);

enum ferry_direction {
	FERRY_TO_DEVICE,
	FERRY_TO_HOST,
	FERRY_ON_DEVICE,
};

/*
 * Queues a copy with one driver call, and no lock or allocation. It does not block unless the host
 * side is pageable. A copy that the driver refuses leaves the stream sound.
 */
enum ferry_code ferry_gpu_copy(struct ferry_stream *stream, enum ferry_direction direction,
			       void *to, const void *from, size_t bytes, struct ferry_status *why);

/*
 * The same from pinned memory to the GPU, by its copy engine if @bytes is even or large. That engine does
 * not wait for this process to have its turn on a GPU that it shares.
 */
enum ferry_code ferry_gpu_upload(struct ferry_stream *stream, void *to, const void *from,
				 size_t bytes, struct ferry_status *why);

/*
 * Has @stream write a word of pinned memory once its earlier work is done and can be seen. A refusal
 * leaves the stream sound.
 */
enum ferry_code ferry_gpu_store(struct ferry_stream *stream, uint32_t *word, uint32_t value,
				struct ferry_status *why);

/* ferry_kernel_launch(), except that a launch that the driver refuses leaves the stream sound. */
enum ferry_code ferry_gpu_launch(struct ferry_kernel *kernel, struct ferry_stream *stream,
				 const struct ferry_launch *launch, struct ferry_status *why);

#endif
