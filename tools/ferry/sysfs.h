/* SPDX-License-Identifier: MIT */
/* Reading the small files of /sys and /proc. What cannot be read counts as not there. */
#ifndef FERRY_TOOL_SYSFS_H
#define FERRY_TOOL_SYSFS_H

#include <glob.h>
#include <stdbool.h>

/* Returned by value, so that sysfs_line(path).text can be an argument. */
struct line {
	char text[256];
};

/* The first line without its end, or "". */
struct line sysfs_line(const char *path);
/* Decimal, or hexadecimal after 0x. */
long sysfs_number(const char *path, long otherwise);
bool sysfs_contains(const char *path, const char *text);

/* The paths that match a pattern, with eth2 before eth10. End with globfree(). */
glob_t sysfs_glob(const char *pattern);
/* The last part of the first of them, or "". */
struct line sysfs_first(const char *pattern);
bool sysfs_has(const char *pattern);

/* The network interface of an RDMA device, or "". */
struct line sysfs_rdma_interface(const char *device);
bool sysfs_is_soft_roce(const char *device);

#endif
