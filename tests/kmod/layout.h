/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The released ABI, as numbers. It is compiled for 32 and 64 bits. A size here may grow, with a
 * line for the new field; nothing else may change.
 */
#ifndef KMOD_LAYOUT_H
#define KMOD_LAYOUT_H

#include <stddef.h>
#include <uapi/ferry.h>

#define VALUE(name, value) _Static_assert((name) == (value), #name)
#define FIELD(type, field, offset, bytes)                      \
	VALUE(offsetof(struct ferry_##type, field), (offset)); \
	VALUE(sizeof(((struct ferry_##type *)0)->field), (bytes))
#define IOCTL(command, number, type, bytes)          \
	VALUE(command, (number));                    \
	VALUE(sizeof(struct ferry_##type), (bytes)); \
	FIELD(type, size, 0, 4);                     \
	FIELD(type, flags, 4, 4)

IOCTL(FERRY_QUERY, 0xf700, ioctl_query, 32);
FIELD(ioctl_query, out_features, 8, 8);
FIELD(ioctl_query, out_max_regions, 16, 4);
FIELD(ioctl_query, out_watch_size, 20, 4);
FIELD(ioctl_query, out_locked_bytes, 24, 8);

IOCTL(FERRY_PIN_HOST, 0xf701, ioctl_pin_host, 32);
FIELD(ioctl_pin_host, address, 8, 8);
FIELD(ioctl_pin_host, length, 16, 8);
FIELD(ioctl_pin_host, out_id, 24, 4);
FIELD(ioctl_pin_host, out_flags, 28, 4);

IOCTL(FERRY_PIN_DMABUF, 0xf702, ioctl_pin_dmabuf, 24);
FIELD(ioctl_pin_dmabuf, fd, 8, 4);
FIELD(ioctl_pin_dmabuf, out_id, 12, 4);
FIELD(ioctl_pin_dmabuf, out_length, 16, 8);

IOCTL(FERRY_PIN_NVIDIA, 0xf703, ioctl_pin_nvidia, 32);
FIELD(ioctl_pin_nvidia, address, 8, 8);
FIELD(ioctl_pin_nvidia, length, 16, 8);
FIELD(ioctl_pin_nvidia, out_id, 24, 4);
FIELD(ioctl_pin_nvidia, out_flags, 28, 4);

IOCTL(FERRY_UNPIN, 0xf704, ioctl_unpin, 16);
FIELD(ioctl_unpin, id, 8, 4);
FIELD(ioctl_unpin, reserved, 12, 4);

IOCTL(FERRY_SHARE, 0xf705, ioctl_share, 32);
FIELD(ioctl_share, id, 8, 4);
FIELD(ioctl_share, out_fd, 12, 4);
FIELD(ioctl_share, offset, 16, 8);
FIELD(ioctl_share, length, 24, 8);

IOCTL(FERRY_LIST, 0xf706, ioctl_list, 64);
FIELD(ioctl_list, cursor, 8, 8);
FIELD(ioctl_list, out_length, 16, 8);
FIELD(ioctl_list, out_pid, 24, 4);
FIELD(ioctl_list, out_uid, 28, 4);
FIELD(ioctl_list, out_id, 32, 4);
FIELD(ioctl_list, out_kind, 36, 4);
FIELD(ioctl_list, out_flags, 40, 4);
FIELD(ioctl_list, out_shares, 44, 4);
FIELD(ioctl_list, out_command, 48, 16);

FIELD(watch, changes, 0, 4);
VALUE(offsetof(struct ferry_watch, intact), 64);

VALUE(FERRY_FEATURE_HOST, 1);
VALUE(FERRY_FEATURE_DMABUF, 2);
VALUE(FERRY_FEATURE_NVIDIA, 4);
VALUE(FERRY_REGION_WRITABLE, 1);
VALUE(FERRY_REGION_CHANGED, 2);
VALUE(FERRY_REGION_UNPINNED, 4);
VALUE(FERRY_REGION_HOST, 1);
VALUE(FERRY_REGION_DMABUF, 2);
VALUE(FERRY_REGION_NVIDIA, 3);
VALUE(FERRY_SHARE_WRITABLE, 1);
VALUE(FERRY_NVIDIA_ALIGNMENT, 65536);

#endif /* KMOD_LAYOUT_H */
