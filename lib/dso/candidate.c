// SPDX-License-Identifier: MIT
/* Opens one file, and either accepts it as the library or says exactly what is wrong with it. */
#include "dso/candidate.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <link.h>
#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/status.h"

/* Binding now turns an unresolved symbol into an error here instead of a crash later. */
#define OPEN_FLAGS (RTLD_NOW | RTLD_LOCAL)
#define MAX_SIBLINGS 8
#define NOT_THERE ": cannot open shared object file: No such file"

FERRY_PRINTF(3)
static bool reject(struct ferry_candidate *candidate, enum ferry_load_failure failure,
		   const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(candidate->reason, sizeof(candidate->reason), format, arguments);
	va_end(arguments);
	candidate->failure = failure;
	if (candidate->handle)
		dlclose(candidate->handle);
	candidate->handle = NULL;
	return false;
}

unsigned int ferry_abi_of_name(const char *name)
{
	const char *suffix = strstr(basename(name), ".so.");

	return suffix ? strtoul(suffix + strlen(".so."), NULL, 10) : 0;
}

enum ferry_load_failure ferry_abi_check(const struct ferry_catalog_entry *entry, unsigned int abi,
					char *reason, size_t size)
{
	const unsigned int *oldest = entry->abis;

	while (oldest[1])
		oldest++;
	if (abi >= *oldest && abi <= entry->abis[0])
		return 0;
	if (abi < *oldest) {
		snprintf(reason, size, "is too old: its major version is %u, and %u is needed", abi,
			 *oldest);
		return FERRY_LOAD_TOO_OLD;
	}
	snprintf(reason, size,
		 "is too new: its major version is %u, and %u is the newest usable here", abi,
		 entry->abis[0]);
	return FERRY_LOAD_TOO_NEW;
}

/* The dynamic linker maps what the headers promise, and would die of SIGBUS. */
static bool is_cut_short(int fd, off_t bytes)
{
	ElfW(Ehdr) header;
	ElfW(Phdr) segment;

	if (pread(fd, &header, sizeof(header), 0) != sizeof(header) ||
	    memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_phentsize != sizeof(segment))
		return false;
	for (size_t i = 0; i < header.e_phnum; i++)
		if (pread(fd, &segment, sizeof(segment), header.e_phoff + i * sizeof(segment)) !=
			    sizeof(segment) ||
		    segment.p_offset + segment.p_filesz > (size_t)bytes)
			return true;
	return false;
}

static bool check_file(struct ferry_candidate *candidate, const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	int error = errno;
	struct stat info;
	bool sound;

	if (fd < 0 && (error == ENOENT || error == ENOTDIR))
		return lstat(path, &info) ?
			       reject(candidate, FERRY_LOAD_ABSENT, "does not exist") :
			       reject(candidate, FERRY_LOAD_BROKEN, "is a link to nothing");
	if (fd < 0)
		return reject(candidate, FERRY_LOAD_BROKEN, "cannot be read: %m");
	if (fstat(fd, &info) || !S_ISREG(info.st_mode))
		sound = reject(candidate, FERRY_LOAD_BROKEN, "is not a regular file");
	else if (is_cut_short(fd, info.st_size))
		sound = reject(candidate, FERRY_LOAD_BROKEN, "is cut short");
	else
		sound = true;
	close(fd);
	return sound;
}

/* dlerror()'s text is all that tells failures apart, so it is taken untranslated. */
static void *open_library(const char *file, int flags, char *error, size_t size)
{
	void *handle = dlopen(file, OPEN_FLAGS | flags);
	locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
	locale_t previous = uselocale(plain);
	const char *text = handle ? NULL : dlerror();

	snprintf(error, size, "%s", text ? text : "");
	uselocale(previous);
	if (plain)
		freelocale(plain);
	return handle;
}

/* Opens the files beside @path that match @pattern, for good. Returns whether any opened. */
static bool open_siblings(const char *path, const char *pattern)
{
	size_t directory_bytes = basename(path) - path;
	char sibling[PATH_MAX + NAME_MAX + 1];
	struct dirent *file;
	bool opened = false;
	DIR *listing;

	if (directory_bytes >= PATH_MAX)
		return false;
	snprintf(sibling, directory_bytes + 1, "%s", path);
	listing = opendir(sibling);
	if (!listing)
		return false;
	while ((file = readdir(listing))) {
		if (fnmatch(pattern, file->d_name, 0))
			continue;
		snprintf(sibling + directory_bytes, NAME_MAX + 1, "%s", file->d_name);
		opened |= dlopen(sibling, OPEN_FLAGS) != NULL;
	}
	closedir(listing);
	return opened;
}

static bool load(struct ferry_candidate *candidate, const char *file, int flags)
{
	char error[400];

	for (int tries = 0;; tries++) {
		char *missing_end;

		candidate->handle = open_library(file, flags, error, sizeof(error));
		if (candidate->handle)
			return true;
		if (flags & RTLD_NOLOAD)
			return reject(candidate, FERRY_LOAD_ABSENT, "is not loaded");
		missing_end = strstr(error, NOT_THERE);
		if (!missing_end)
			break;
		*missing_end = '\0';
		if (!strcmp(error, file))
			return reject(candidate, FERRY_LOAD_ABSENT,
				      "is not known to the dynamic linker");
		/* A library that was unpacked by hand often has what it needs beside it. */
		if (tries == MAX_SIBLINGS || !open_siblings(file, error))
			return reject(candidate, FERRY_LOAD_MISSING_DEPENDENCY,
				      "needs %s, which is missing", error);
	}
	if (strstr(error, "undefined symbol") || strstr(error, "not found (required by"))
		return reject(candidate, FERRY_LOAD_MISSING_DEPENDENCY,
			      "needs what this system's libraries lack (%s)", error);
	return reject(candidate, FERRY_LOAD_BROKEN, "cannot be loaded (%s)", error);
}

/* The name that the library gives itself, which a link cannot fake. */
static const char *own_name(const struct link_map *map)
{
	ElfW(Addr) strings = 0, name = 0;

	for (const ElfW(Dyn) *tag = map->l_ld; tag->d_tag != DT_NULL; tag++) {
		if (tag->d_tag == DT_STRTAB)
			strings = tag->d_un.d_ptr;
		if (tag->d_tag == DT_SONAME)
			name = tag->d_un.d_val;
	}
	/* The table's address is relocated in place, except where that section is read-only. */
	if (strings < map->l_addr)
		strings += map->l_addr;
	return name ? (const char *)(strings + name) : map->l_name;
}

static bool examine(struct ferry_candidate *candidate, const struct ferry_catalog_entry *entry)
{
	void *mark = dlsym(candidate->handle, entry->mark);
	enum ferry_load_failure failure;
	struct link_map *map;
	char reason[128];

	if (dlinfo(candidate->handle, RTLD_DI_LINKMAP, &map))
		return reject(candidate, FERRY_LOAD_BROKEN, "is unknown to dlinfo()");
	if (!realpath(map->l_name, candidate->path))
		snprintf(candidate->path, sizeof(candidate->path), "%s", map->l_name);
	if (!mark)
		return reject(candidate, FERRY_LOAD_MISSING_SYMBOL,
			      "is some other library: it calls itself %s and lacks %s",
			      basename(own_name(map)), entry->mark);

	candidate->abi = ferry_abi_of_name(own_name(map));
	failure = ferry_abi_check(entry, candidate->abi, reason, sizeof(reason));
	if (candidate->abi && failure)
		return reject(candidate, failure, "%s", reason);

	/* The other libraries' stubs print when they are called, so the directory must tell. */
	if (!fnmatch("*/stubs/lib*.so*", candidate->path, 0) ||
	    (entry->ask_version && !entry->ask_version(mark, &candidate->version)))
		return reject(candidate, FERRY_LOAD_STUB,
			      "is the toolkit's stub, which is only for linking");
	if (candidate->version < entry->least_version)
		return reject(candidate, FERRY_LOAD_TOO_OLD,
			      "is too old: its version is %u, and %u is needed", candidate->version,
			      entry->least_version);
	return true;
}

bool ferry_candidate_try(struct ferry_candidate *candidate, const struct ferry_catalog_entry *entry,
			 const char *file, int flags)
{
	*candidate = (struct ferry_candidate){ 0 };
	if (strchr(file, '/') && !check_file(candidate, file))
		return false;
	if (!load(candidate, file, flags) || !examine(candidate, entry))
		return false;
	if (entry->companion)
		open_siblings(candidate->path, entry->companion);
	return true;
}
