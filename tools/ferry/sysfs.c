// SPDX-License-Identifier: MIT
/* Reading the small files of /sys and /proc. */
#include "sysfs.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

struct line sysfs_line(const char *path)
{
	FILE *file = fopen(path, "re");
	struct line line;

	if (!file || !fgets(line.text, sizeof(line.text), file))
		line.text[0] = '\0';
	if (file)
		fclose(file);
	line.text[strcspn(line.text, "\n")] = '\0';
	return line;
}

long sysfs_number(const char *path, long otherwise)
{
	struct line line = sysfs_line(path);
	char *end;
	long number = strtol(line.text, &end, 0);

	return end == line.text ? otherwise : number;
}

bool sysfs_contains(const char *path, const char *text)
{
	FILE *file = fopen(path, "re");
	bool found = false;
	char *line = NULL;
	size_t room = 0;

	if (!file)
		return false;
	while (!found && getline(&line, &room, file) > 0)
		found = strstr(line, text);
	free(line);
	fclose(file);
	return found;
}

static int compare_paths(const void *a, const void *b)
{
	return strverscmp(*(char *const *)a, *(char *const *)b);
}

glob_t sysfs_glob(const char *pattern)
{
	glob_t found = { 0 };

	if (!glob(pattern, GLOB_NOSORT, NULL, &found))
		qsort(found.gl_pathv, found.gl_pathc, sizeof(*found.gl_pathv), compare_paths);
	return found;
}

struct line sysfs_first(const char *pattern)
{
	glob_t found = sysfs_glob(pattern);
	struct line name = { "" };

	if (found.gl_pathc)
		snprintf(name.text, sizeof(name.text), "%s", basename(found.gl_pathv[0]));
	globfree(&found);
	return name;
}

bool sysfs_has(const char *pattern)
{
	return sysfs_first(pattern).text[0];
}

struct line sysfs_rdma_interface(const char *device)
{
	/* A software device names the interface that it runs on. */
	struct line name = sysfs_line(FORMAT("/sys/class/infiniband/%s/parent", device));

	if (*name.text && sysfs_has(FORMAT("/sys/class/net/%s", name.text)))
		return name;
	return sysfs_first(FORMAT("/sys/class/infiniband/%s/device/net/*", device));
}

bool sysfs_is_soft_roce(const char *device)
{
	return !strcmp(sysfs_line(FORMAT("/sys/class/infiniband/%s/node_desc", device)).text,
		       "rxe");
}
