/* SPDX-License-Identifier: MIT */
#ifndef FERRY_VERSION_H
#define FERRY_VERSION_H

#include <ferry/api.h>

FERRY_BEGIN_DECLS

#define FERRY_VERSION "0.1.0"

/**
 * ferry_version() - The version of the library in use, in the form of FERRY_VERSION.
 */
FERRY_API const char *ferry_version(void);

FERRY_END_DECLS

#endif
