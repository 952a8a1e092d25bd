/* SPDX-License-Identifier: GPL-2.0-only */
/* The fixture `tree`: an empty directory, in which the test runs and which goes with it. */
#ifndef TESTS_DSO_SCRATCH_DIRECTORY_H
#define TESTS_DSO_SCRATCH_DIRECTORY_H

#include <ftw.h>
#include <limits.h>
#include <sys/stat.h>

#include "exec/checks.h"

/* Its name would upset a search that took it for a pattern. */
static char root[] = "/tmp/ferry [x]*XXXXXX";

FIXTURE(tree){};

FIXTURE_SETUP(tree)
{
	ASSERT_NE(NULL, mkdtemp(root));
	ASSERT_EQ(0, chdir(root));
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *place)
{
	return remove(path);
}

FIXTURE_TEARDOWN(tree)
{
	EXPECT_EQ(0, nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS));
}

/* The whole path of a file in it, until the next call. The directories above the file are made. */
static inline char *in_tree(const char *file)
{
	static char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", root, file);
	for (char *slash = path + sizeof(root); (slash = strchr(slash, '/')); *slash++ = '/') {
		*slash = '\0';
		mkdir(path, 0700);
	}
	return path;
}

static inline bool write_file(const char *file, const void *data, size_t bytes)
{
	FILE *out = fopen(in_tree(file), "we");
	bool written = out && fwrite(data, 1, bytes, out) == bytes;

	return out && !fclose(out) && written;
}

static inline size_t read_file(const char *path, char *data, size_t size)
{
	FILE *in = fopen(path, "re");
	size_t bytes = in ? fread(data, 1, size - 1, in) : 0;

	data[bytes] = '\0';
	if (in)
		fclose(in);
	return bytes;
}

#endif
