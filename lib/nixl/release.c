// SPDX-License-Identifier: MIT
/* NIXL's own check passes releases with another interface, and none tells its number but as a string. */
#include <link.h>
#include <stdio.h>
#include <string.h>

#include "base/macros.h"
#include "base/status.h"
#include "nixl/agent.h"

#define LIBRARY "libnixl_common.so"
#define KNOWN_TEXT "1.0.1, 1.4.1, 1.5.1 and 1.5.2"

static const char *const known[] = { "1.0.1", "1.4.1", "1.5.1", "1.5.2" };

static bool is_release(const char *text)
{
	int length = 0;

	sscanf(text, "%*3[0-9].%*3[0-9].%*3[0-9]%n", &length);
	return length && !text[length];
}

static const char *find_among_strings(const char *at, const char *end)
{
	for (const char *nul; (nul = memchr(at, '\0', end - at)); at = nul + 1)
		if (nul - at <= (ptrdiff_t)strlen("999.999.999") && is_release(at))
			return at;
	return NULL;
}

static int find_in_library(struct dl_phdr_info *library, size_t size, void *found)
{
	const char **release = found;

	if (strncmp(basename(library->dlpi_name), LIBRARY, strlen(LIBRARY)) != 0)
		return 0;
	for (size_t i = 0; !*release && i < library->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &library->dlpi_phdr[i];
		const char *start = (const char *)library->dlpi_addr + segment->p_vaddr;

		if (segment->p_type == PT_LOAD && (segment->p_flags & (PF_R | PF_W)) == PF_R)
			*release = find_among_strings(start, start + segment->p_filesz);
	}
	return 1;
}

enum ferry_code ferry_check_nixl_release(struct ferry_status *why)
{
	const char *release = NULL;

	dl_iterate_phdr(find_in_library, &release);
	for (size_t i = 0; release && i < ARRAY_SIZE(known); i++)
		if (!strcmp(release, known[i]))
			return FERRY_OK;
	return ferry_fail(why, FERRY_UNIMPLEMENTED,
			  "this NIXL is %s, and Ferry knows only the interface of " KNOWN_TEXT,
			  release ?: "of a release that it does not tell");
}
