// SPDX-License-Identifier: MIT
/*
 * Remembers each library's search. A success is final and is read under no lock. A failure holds
 * until something happens that could change it. Each library has its own lock, so that a slow
 * load holds up no other.
 */
#include "dso/loader.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/options.h"
#include "dso/search.h"

struct library {
	pthread_mutex_t lock;
	void *_Atomic handle;
	struct ferry_library_info info;
	char *override, *report;
	struct ferry_status failure;
	uint64_t failed_in; /* the epoch of @failure, or 0 */
	_Atomic uint64_t absent_after; /* the count of loads when it was last not in the process */
};

static struct library libraries[FERRY_LIBRARY_COUNT];
static struct ferry_search_path *_Atomic registered;
static _Atomic uint64_t settings_changed = 1;

static void make_locks(void)
{
	for (size_t i = 0; i < FERRY_LIBRARY_COUNT; i++)
		pthread_mutex_init(&libraries[i].lock, NULL);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, make_locks);
}

static int read_load_count(struct dl_phdr_info *object, size_t size, void *loads)
{
	*(uint64_t *)loads = object->dlpi_adds;
	return 1;
}

static uint64_t load_count(void)
{
	uint64_t loads = 0;

	dl_iterate_phdr(read_load_count, &loads);
	return loads;
}

static int has_stem(struct dl_phdr_info *object, size_t size, void *stem)
{
	const char *name = basename(object->dlpi_name);
	size_t bytes = strlen(stem);

	return !strncmp(name, stem, bytes) && !strncmp(name + bytes, ".so", strlen(".so"));
}

bool ferry_library_in_process(enum ferry_library library)
{
	struct library *state = &libraries[library];
	uint64_t loads;

	if (state->handle)
		return true;
	loads = load_count();
	if (state->absent_after == loads)
		return false;
	if (dl_iterate_phdr(has_stem, (void *)ferry_catalog_entry(library)->stem))
		return true;
	state->absent_after = loads;
	return false;
}

static enum ferry_code check_known(enum ferry_library library, struct ferry_status *why)
{
	if (!ferry_catalog_entry(library))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "there is no library number %d",
				  library);
	return FERRY_OK;
}

static const char *remedy(const struct ferry_search *search)
{
	switch (search->failure) {
	case FERRY_LOAD_STUB:
		return "take the stubs directory out of LD_LIBRARY_PATH and the program's run path";
	case FERRY_LOAD_MISSING_DEPENDENCY:
		return "install what it needs, or add that directory to LD_LIBRARY_PATH";
	default:
		return search->entry->remedy;
	}
}

static void remember_failure(struct library *state, const struct ferry_search *search)
{
	ferry_status_set(
		&state->failure,
		search->failure == FERRY_LOAD_ABSENT ? FERRY_NOT_FOUND : FERRY_FAILED_PRECONDITION,
		FERRY_SOURCE_LOADER, search->failure,
		"loading %s: %s; %s, or name a good copy in %s. Tried:", search->entry->stem,
		search->cause, remedy(search), search->entry->variable);
	for (const char *line = state->report; *line; line = strchr(line, '\n') + 1)
		ferry_status_append(&state->failure, "\n  %.*s", (int)strcspn(line, "\n"), line);
}

static enum ferry_code remember_success(struct library *state, const struct ferry_search *search,
					struct ferry_status *why)
{
	state->info = (struct ferry_library_info){
		.path = strdup(search->found.path),
		.origin = search->origin,
		.abi = search->found.abi,
		.version = search->found.version,
	};
	if (!state->info.path)
		return ferry_fail_no_memory(why, "a library's path");
	state->handle = search->found.handle;
	ferry_log(FERRY_LOG_INFO, "using %s (%s)", state->info.path, search->origin);
	return FERRY_OK;
}

/* A toolkit that is newer than the driver in use would load, and then fail at its first call. */
static const struct ferry_catalog_entry *for_this_driver(const struct ferry_catalog_entry *entry,
							 struct ferry_catalog_entry *narrowed)
{
	const struct library *driver = &libraries[FERRY_LIBRARY_CUDA];

	if (!driver->handle || driver->info.version >= entry->newest_needs_driver)
		return entry;
	*narrowed = *entry;
	memmove(narrowed->abis, narrowed->abis + 1, sizeof(entry->abis) - sizeof(*entry->abis));
	return narrowed;
}

static enum ferry_code search_for(enum ferry_library library, struct ferry_status *why)
{
	struct library *state = &libraries[library];
	uint64_t settings = settings_changed;
	struct ferry_catalog_entry narrowed;
	struct ferry_search search = {
		.entry = for_this_driver(ferry_catalog_entry(library), &narrowed),
		.override = state->override,
		.registered = registered,
	};
	char *report = NULL;
	size_t bytes;
	bool found;

	if (state->failed_in == settings + load_count())
		return ferry_fail_with(why, &state->failure);
	search.report = open_memstream(&report, &bytes);
	if (!search.report)
		return ferry_fail_no_memory(why, "the loader's report");
	found = ferry_search_run(&search);
	if (found)
		fprintf(search.report, "%s: %s is in use\n", search.origin, search.found.path);
	if (fclose(search.report) || !bytes || report[bytes - 1] != '\n') {
		free(report);
		return ferry_fail_no_memory(why, "the loader's report");
	}
	free(state->report);
	state->report = report;
	if (found)
		return remember_success(state, &search, why);
	remember_failure(state, &search);
	/* Counted afterwards, because trying a candidate is a load too. */
	state->failed_in = settings + load_count();
	return ferry_fail_with(why, &state->failure);
}

enum ferry_code ferry_library_open(enum ferry_library library, void **handle,
				   struct ferry_status *why)
{
	enum ferry_code code = check_known(library, why);

	if (code)
		return code;
	if (!libraries[library].handle) {
		pthread_mutex_lock(&libraries[library].lock);
		if (!libraries[library].handle)
			code = search_for(library, why);
		pthread_mutex_unlock(&libraries[library].lock);
	}
	if (!code && handle)
		*handle = libraries[library].handle;
	return code;
}

enum ferry_code ferry_library_bind(enum ferry_library library, const struct ferry_symbol *symbols,
				   size_t count, void *table, struct ferry_status *why)
{
	void *handle;
	enum ferry_code code = ferry_library_open(library, &handle, why);

	if (code)
		return code;
	for (size_t i = 0; i < count; i++)
		if (!symbols[i].optional && !dlsym(handle, symbols[i].name))
			return ferry_fail_from(why, FERRY_FAILED_PRECONDITION, FERRY_SOURCE_LOADER,
					       FERRY_LOAD_MISSING_SYMBOL,
					       "%s lacks %s, so it may be too old; %s",
					       libraries[library].info.path, symbols[i].name,
					       ferry_catalog_entry(library)->remedy);
	for (size_t i = 0; i < count; i++) {
		void *address = dlsym(handle, symbols[i].name);

		memcpy((char *)table + symbols[i].offset, &address, sizeof(address));
	}
	return FERRY_OK;
}

enum ferry_code ferry_library_describe(enum ferry_library library, struct ferry_library_info *info,
				       struct ferry_status *why)
{
	enum ferry_code code = ferry_library_open(library, NULL, why);

	if (code)
		return code;
	return ferry_options_write(info, &libraries[library].info, sizeof(*info),
				   "ferry_library_info", why);
}

char *ferry_library_report(enum ferry_library library)
{
	char *copy;

	if (ferry_library_open(library, NULL, NULL) == FERRY_INVALID_ARGUMENT)
		return NULL;
	pthread_mutex_lock(&libraries[library].lock);
	copy = libraries[library].report ? strdup(libraries[library].report) : NULL;
	pthread_mutex_unlock(&libraries[library].lock);
	return copy;
}

enum ferry_code ferry_library_override(enum ferry_library library, const char *path,
				       struct ferry_status *why)
{
	enum ferry_code code = check_known(library, why);
	struct library *state;
	char *copy = NULL;

	if (code)
		return code;
	if (path && !*path)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the override's path is empty");
	if (path) {
		copy = strdup(path);
		if (!copy)
			return ferry_fail_no_memory(why, "an override");
	}
	state = &libraries[library];
	pthread_mutex_lock(&state->lock);
	if (state->handle) {
		code = ferry_fail(why, FERRY_FAILED_PRECONDITION,
				  "too late for an override: %s is already open", state->info.path);
		free(copy);
	} else {
		free(state->override);
		state->override = copy;
		state->failed_in = 0;
	}
	pthread_mutex_unlock(&state->lock);
	return code;
}

/* Takes @path, which is dropped if the list has its like. */
static void append_path(struct ferry_search_path *path)
{
	struct ferry_search_path *_Atomic *link = &registered;
	struct ferry_search_path *there = NULL;

	while (!atomic_compare_exchange_strong(link, &there, path)) {
		if (!strcmp(there->directory, path->directory)) {
			free(path);
			return;
		}
		link = &there->next;
		there = NULL;
	}
}

enum ferry_code ferry_loader_add_path(const char *directory, struct ferry_status *why)
{
	struct ferry_search_path *path;
	char base[PATH_MAX] = "";
	size_t bytes;

	if (!directory || !*directory)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the directory to search is empty");
	if (*directory != '/' && !ferry_program_directory(base))
		return ferry_fail_errno(why, errno,
					"finding the program's directory, for the relative path %s",
					directory);
	bytes = strlen(base) + strlen(directory) + sizeof("/");
	if (bytes > PATH_MAX)
		return ferry_fail_errno(why, ENAMETOOLONG, "adding a directory to search");
	path = calloc(1, sizeof(*path) + bytes);
	if (!path)
		return ferry_fail_no_memory(why, "a directory to search");
	stpcpy(stpcpy(stpcpy(path->directory, base), *directory == '/' ? "" : "/"), directory);
	append_path(path);
	settings_changed++;
	return FERRY_OK;
}
