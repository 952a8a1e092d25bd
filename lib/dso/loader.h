/* SPDX-License-Identifier: MIT */
/* What the library itself asks of the loader, besides the public calls. */
#ifndef FERRY_DSO_LOADER_H
#define FERRY_DSO_LOADER_H

#include <ferry/loader.h>

/* Whether anything has loaded a library. It touches no file, and loads nothing. */
bool ferry_library_in_process(enum ferry_library library);

#endif
