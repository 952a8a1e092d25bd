/* SPDX-License-Identifier: MIT */
/* Trying one file as a library. */
#ifndef FERRY_DSO_CANDIDATE_H
#define FERRY_DSO_CANDIDATE_H

#include <limits.h>

#include "dso/catalog.h"

struct ferry_candidate {
	void *handle; /* NULL unless it is usable */
	uint32_t abi, version;
	char path[PATH_MAX]; /* with links resolved, once it has been opened */
	enum ferry_load_failure failure;
	char reason[512];
};

/* @file is a path, or a bare name for the dynamic linker to find. @flags are added to dlopen()'s. */
bool ferry_candidate_try(struct ferry_candidate *candidate, const struct ferry_catalog_entry *entry,
			 const char *file, int flags);

/* The number after ".so." in a file's name, or 0. */
unsigned int ferry_abi_of_name(const char *name);

/* Gives 0 for one of the entry's ABIs; otherwise says in @reason why it will not do. */
enum ferry_load_failure ferry_abi_check(const struct ferry_catalog_entry *entry, unsigned int abi,
					char *reason, size_t size);

#endif
