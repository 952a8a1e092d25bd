// SPDX-License-Identifier: GPL-2.0-only
/*
 * A dma-buf, held so that it stays allocated and shows in the list.
 *
 * It is never attached: that takes the device which will do the DMA, and NVIDIA's exporter reads
 * any device that it is given as a PCI one. The NIC's driver attaches for itself.
 */
#include <linux/dma-buf.h>

#include "private.h"

struct ferry_dmabuf {
	struct ferry_region region;
	struct dma_buf *buffer;
};

static void ferry_dmabuf_release(struct ferry_region *region)
{
	struct ferry_dmabuf *dmabuf = container_of(region, struct ferry_dmabuf, region);

	if (IS_ENABLED(CONFIG_DMA_SHARED_BUFFER) && dmabuf->buffer)
		dma_buf_put(dmabuf->buffer);
}

static const struct ferry_region_ops ferry_dmabuf_ops = {
	.kind = FERRY_REGION_DMABUF,
	.size = sizeof(struct ferry_dmabuf),
	.release = ferry_dmabuf_release,
};

static int ferry_dmabuf_hold(struct ferry_dmabuf *dmabuf, int fd)
{
	struct dma_buf *buffer;

	if (!IS_ENABLED(CONFIG_DMA_SHARED_BUFFER))
		return -ENODEV;
	buffer = dma_buf_get(fd);
	if (IS_ERR(buffer))
		return PTR_ERR(buffer) == -EBADF ? -EBADF : -EMEDIUMTYPE;

	dmabuf->buffer = buffer;
	dmabuf->region.length = buffer->size;
	dmabuf->region.writable = buffer->file->f_mode & FMODE_WRITE;
	return 0;
}

int ferry_dmabuf_ioctl_pin(struct ferry_call *call)
{
	struct ferry_ioctl_pin_dmabuf *args = &call->args.pin_dmabuf;
	struct ferry_region *region;
	int err;

	region = ferry_region_create(call->context, &ferry_dmabuf_ops);
	if (IS_ERR(region))
		return PTR_ERR(region);
	err = ferry_dmabuf_hold(container_of(region, struct ferry_dmabuf, region), args->fd);

	args->out_id = region->id;
	args->out_length = region->length;
	return ferry_region_finish(region, call, err);
}

MODULE_IMPORT_NS("DMA_BUF");
