/* SPDX-License-Identifier: MIT */
/* The kernel's RDMA netlink, through libnl, which is opened at run time. */
#ifndef FERRY_TOOL_SOFT_ROCE_H
#define FERRY_TOOL_SOFT_ROCE_H

#include <ferry/status.h>

/* A refusal by the kernel has the source FERRY_SOURCE_SYSTEM, and its errno. */
enum ferry_code soft_roce_add(const char *device, const char *interface, struct ferry_status *why);
enum ferry_code soft_roce_remove(const char *device, struct ferry_status *why);

#endif
