// SPDX-License-Identifier: MIT
/* Where libraries are looked for, and in which order. Each step returns true to end the search. */
#include "dso/search.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/macros.h"

bool ferry_program_directory(char directory[PATH_MAX])
{
	ssize_t bytes = readlink("/proc/self/exe", directory, PATH_MAX);

	if (bytes == PATH_MAX)
		errno = ENAMETOOLONG;
	if (bytes <= 0 || bytes == PATH_MAX)
		return false;
	directory[bytes] = '\0';
	basename(directory)[-1] = '\0';
	return true;
}

static const char *variable(const char *name)
{
	const char *value = secure_getenv(name);

	return value && *value ? value : NULL;
}

static void note(struct ferry_search *search, const char *file, enum ferry_load_failure failure,
		 const char *reason)
{
	fprintf(search->report, "%s: %s %s\n", search->origin, file, reason);
	if (search->failure != FERRY_LOAD_ABSENT || failure == FERRY_LOAD_ABSENT)
		return;
	search->failure = failure;
	snprintf(search->cause, sizeof(search->cause), "%.500s %s", file, reason);
}

static void note_candidate(struct ferry_search *search, const char *file)
{
	const struct ferry_candidate *tried = &search->found;

	note(search, !strchr(file, '/') && *tried->path ? tried->path : file, tried->failure,
	     tried->reason);
}

static bool try_file(struct ferry_search *search, const char *file, int flags)
{
	if (ferry_candidate_try(&search->found, search->entry, file, flags))
		return true;
	note_candidate(search, file);
	return false;
}

static bool try_names(struct ferry_search *search, int flags)
{
	char name[64];

	for (const unsigned int *abi = search->entry->abis; *abi; abi++) {
		snprintf(name, sizeof(name), "%s.so.%u", search->entry->stem, *abi);
		if (try_file(search, name, flags))
			return true;
	}
	return false;
}

/* Notes the major versions that a directory has and that will not do. */
static bool note_other_versions(struct ferry_search *search, const char *directory)
{
	char name[64], reason[128], path[PATH_MAX + sizeof(name)];
	DIR *listing = opendir(directory);
	struct dirent *file;
	bool noted = false;

	while (listing && (file = readdir(listing))) {
		unsigned int abi = ferry_abi_of_name(file->d_name);
		enum ferry_load_failure failure;

		snprintf(name, sizeof(name), "%s.so.%u", search->entry->stem, abi);
		if (strcmp(name, file->d_name) != 0)
			continue;
		failure = ferry_abi_check(search->entry, abi, reason, sizeof(reason));
		if (!failure)
			continue;
		snprintf(path, sizeof(path), "%s/%s", directory, name);
		note(search, path, failure, reason);
		noted = true;
	}
	if (listing)
		closedir(listing);
	return noted;
}

static bool try_directory(struct ferry_search *search, const char *directory)
{
	char path[PATH_MAX + 64];
	bool had_one = false;

	for (const unsigned int *abi = search->entry->abis; *abi; abi++) {
		snprintf(path, sizeof(path), "%s/%s.so.%u", directory, search->entry->stem, *abi);
		if (ferry_candidate_try(&search->found, search->entry, path, 0))
			return true;
		if (search->found.failure != FERRY_LOAD_ABSENT) {
			note_candidate(search, path);
			had_one = true;
		}
	}
	if (!note_other_versions(search, directory) && !had_one)
		note(search, directory, FERRY_LOAD_ABSENT,
		     access(directory, F_OK) ? "does not exist" : "does not have it");
	return false;
}

/* Tries the directories under @root, which is taken literally, that match @pattern. */
static bool try_pattern(struct ferry_search *search, const char *root, const char *pattern)
{
	char escaped[2 * PATH_MAX + 128];
	bool found = false;
	size_t used = 0;
	glob_t matches;

	if (!root || strlen(root) >= PATH_MAX)
		return false;
	for (const char *at = root; *at; at++) {
		if (strchr("*?[]{}\\", *at))
			escaped[used++] = '\\';
		escaped[used++] = *at;
	}
	snprintf(escaped + used, sizeof(escaped) - used, "/%s", pattern);
	if (glob(escaped, GLOB_BRACE | GLOB_ONLYDIR, NULL, &matches)) {
		note(search, root, FERRY_LOAD_ABSENT, "has no such directories");
		return false;
	}
	for (size_t i = 0; i < matches.gl_pathc && !found; i++)
		found = try_directory(search, matches.gl_pathv[i]);
	globfree(&matches);
	return found;
}

/* Visits the parts of a list such as "/a:/b". An empty part does not mean the current directory. */
static bool try_list(struct ferry_search *search, const char *list,
		     bool (*visit)(struct ferry_search *search, const char *part))
{
	char part[PATH_MAX];

	while (list && *list) {
		size_t bytes = strcspn(list, ":");

		snprintf(part, sizeof(part), "%.*s", (int)bytes, list);
		if (bytes && visit(search, part))
			return true;
		list += bytes + (list[bytes] == ':');
	}
	return false;
}

static bool in_process(struct ferry_search *search)
{
	return try_names(search, RTLD_NOLOAD);
}

static bool in_registered(struct ferry_search *search)
{
	for (const struct ferry_search_path *path = search->registered; path; path = path->next)
		if (try_directory(search, path->directory))
			return true;
	return try_list(search, variable("FERRY_LIBRARY_PATH"), try_directory);
}

/* The dynamic linker stops at the first file of a name, and says nothing of other versions. */
static bool in_linker_directories(struct ferry_search *search)
{
	void *program = dlopen(NULL, RTLD_NOW);
	Dl_serinfo sizes, *list = NULL;
	bool found = false;

	if (!dlinfo(program, RTLD_DI_SERINFOSIZE, &sizes))
		list = malloc(sizes.dls_size);
	if (list && !dlinfo(program, RTLD_DI_SERINFOSIZE, list) &&
	    !dlinfo(program, RTLD_DI_SERINFO, list)) {
		const Dl_serpath *paths = list->dls_serpath;

		for (size_t i = 0; i < list->dls_cnt && !found; i++)
			found = try_directory(search, paths[i].dls_name);
	}
	free(list);
	dlclose(program);
	return found;
}

static bool in_system(struct ferry_search *search)
{
	/* Where containers and WSL mount the driver. */
	static const char driver_mounts[] = "/usr/local/nvidia/lib64:/usr/lib/wsl/lib";

	return try_names(search, 0) || in_linker_directories(search) ||
	       (search->entry == ferry_catalog_entry(FERRY_LIBRARY_CUDA) &&
		try_list(search, driver_mounts, try_directory));
}

static bool in_toolkit(struct ferry_search *search)
{
	const char *home = variable("CUDA_HOME");

	home = home ? home : variable("CUDA_PATH");
	return try_pattern(search, home ? home : "/usr/local/cuda",
			   "{lib64,lib,extras/CUPTI/lib64}");
}

static bool in_conda(struct ferry_search *search)
{
	return try_pattern(search, variable("CONDA_PREFIX"), "{lib,targets/*/lib}");
}

static bool in_packages(struct ferry_search *search, const char *packages)
{
	return try_pattern(search, packages, "nvidia/*/lib");
}

static bool in_python_prefix(struct ferry_search *search, const char *prefix)
{
	return try_pattern(search, prefix, "lib/python3*/{site,dist}-packages/nvidia/*/lib");
}

/* Installed by pip, Ferry is a package in the same folder as NVIDIA's. */
static bool beside_ferry(struct ferry_search *search)
{
	static const char folder[] = "-packages/";
	char packages[PATH_MAX];
	const char *end;
	Dl_info self;

	if (!dladdr(folder, &self) || !self.dli_fname)
		return false;
	end = strstr(self.dli_fname, folder);
	if (!end)
		return false;
	snprintf(packages, sizeof(packages), "%.*s",
		 (int)(end - self.dli_fname + strlen(folder) - 1), self.dli_fname);
	return in_packages(search, packages);
}

static bool in_pip(struct ferry_search *search)
{
	char program[PATH_MAX], prefix[PATH_MAX + 8];
	const char *home = variable("HOME");

	if (try_list(search, variable("PYTHONPATH"), in_packages) || beside_ferry(search) ||
	    in_python_prefix(search, variable("VIRTUAL_ENV")) ||
	    in_python_prefix(search, variable("CONDA_PREFIX")))
		return true;
	if (ferry_program_directory(program) && !strcmp(basename(program), "bin")) {
		snprintf(prefix, sizeof(prefix), "%s/..", program);
		if (in_python_prefix(search, prefix))
			return true;
	}
	if (home) {
		snprintf(prefix, sizeof(prefix), "%s/.local", home);
		if (in_python_prefix(search, prefix))
			return true;
	}
	return in_python_prefix(search, "/usr/local");
}

bool ferry_search_run(struct ferry_search *search)
{
	static const struct {
		const char *origin;
		bool (*look)(struct ferry_search *search);
		bool toolkit_only;
	} steps[] = {
		{ "process", in_process },   { "registered", in_registered },
		{ "system", in_system },     { "toolkit", in_toolkit, true },
		{ "conda", in_conda, true }, { "pip", in_pip, true },
	};
	const char *override = search->override;

	search->failure = FERRY_LOAD_ABSENT;
	override = override ? override : variable(search->entry->variable);
	if (override) {
		search->origin = "override";
		snprintf(search->cause, sizeof(search->cause), "the override %s does not exist",
			 override);
		return try_file(search, override, 0);
	}
	snprintf(search->cause, sizeof(search->cause), "%s.so.%u was not found",
		 search->entry->stem, search->entry->abis[0]);
	for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
		search->origin = steps[i].origin;
		if ((!steps[i].toolkit_only || search->entry->in_toolkit) && steps[i].look(search))
			return true;
	}
	return false;
}
