/* SPDX-License-Identifier: MIT */
/* One search for one library. */
#ifndef FERRY_DSO_SEARCH_H
#define FERRY_DSO_SEARCH_H

#include <stdio.h>

#include "dso/candidate.h"

/* The registered directories. The list only grows at its end, so it is read under no lock. */
struct ferry_search_path {
	struct ferry_search_path *_Atomic next;
	char directory[];
};

struct ferry_search {
	const struct ferry_catalog_entry *entry;
	const char *override;
	const struct ferry_search_path *registered;
	FILE *report; /* gets a line for each candidate */

	struct ferry_candidate found;
	const char *origin;
	/* Of the first candidate that was there and would not do; else FERRY_LOAD_ABSENT. */
	enum ferry_load_failure failure;
	char cause[1024];
};

bool ferry_search_run(struct ferry_search *search);

/* Writes the directory that holds the running program. Returns false, with errno, if it cannot. */
bool ferry_program_directory(char directory[PATH_MAX]);

#endif
