/* SPDX-License-Identifier: MIT */
/* A file that appears whole or not at all, even if the process is killed. */
#ifndef FERRY_TOOL_OUTPUT_FILE_H
#define FERRY_TOOL_OUTPUT_FILE_H

#include <sys/types.h>

#include <ferry/status.h>

struct output_file {
	const char *path; /* as the user gave it */
	char *resolved; /* holds @name */
	const char *name;
	char temporary_name[32];
	int directory, fd;
	bool unnamed; /* @fd is from O_TMPFILE */
	pid_t janitor;
	int janitor_pipe;
	uint64_t length, flushing, flushed; /* written; on its way to the disk; there */
};

/* May fork, so call it before any thread starts. End with output_file_close() in any case. */
enum ferry_code output_file_open(struct output_file *file, const char *path,
				 struct ferry_status *why);
/* Finds out now whether the disk has room. */
enum ferry_code output_file_reserve(struct output_file *file, uint64_t bytes,
				    struct ferry_status *why);
enum ferry_code output_file_append(struct output_file *file, const void *data, size_t bytes,
				   struct ferry_status *why);
/* Waits until the bytes are on the disk. */
enum ferry_code output_file_sync(struct output_file *file, struct ferry_status *why);
/* Gives a synced file its name, in place of any earlier one. */
enum ferry_code output_file_commit(struct output_file *file, struct ferry_status *why);
/* Discards the file unless it was committed. */
void output_file_close(struct output_file *file);

#endif
