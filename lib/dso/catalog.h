/* SPDX-License-Identifier: MIT */
/* What the loader knows of each library. */
#ifndef FERRY_DSO_CATALOG_H
#define FERRY_DSO_CATALOG_H

#include <ferry/loader.h>

#define FERRY_LIBRARY_COUNT (FERRY_LIBRARY_YAJL + 1)

struct ferry_catalog_entry {
	const char *name;
	const char *stem; /* the file's name before ".so" */
	const char *variable; /* names a file that overrides the search */
	unsigned int abis[4]; /* those that work, newest first, ending in 0 */
	const char *mark; /* a symbol that only this library has */
	/* Calls @mark for the version. Returns false if the library is a stub. May be NULL. */
	bool (*ask_version)(void *mark, uint32_t *version);
	uint32_t least_version;
	uint32_t newest_needs_driver; /* the CUDA version below which the first ABI cannot run */
	bool in_toolkit; /* the CUDA toolkit, conda or pip may supply it */
	const char *companion; /* a pattern for files beside it that it opens by their bare names */
	const char *remedy;
};

/* NULL for an unknown library. */
const struct ferry_catalog_entry *ferry_catalog_entry(enum ferry_library library);

#endif
