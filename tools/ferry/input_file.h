/* SPDX-License-Identifier: MIT */
/* A safetensors file that is being sent. It is read and not mapped, so it may shrink safely. */
#ifndef FERRY_TOOL_INPUT_FILE_H
#define FERRY_TOOL_INPUT_FILE_H

#include <sys/stat.h>

#include "safetensors.h"

struct input_file {
	const char *path;
	int fd;
	struct stat at_open;
	char *header;
	uint64_t header_bytes;
	struct safetensors contents;
};

/* Refuses a damaged file. End with input_file_close(), after a failure too. */
enum ferry_code input_file_open(struct input_file *file, const char *path,
				struct ferry_status *why);
void input_file_close(struct input_file *file);

/* @offset counts from the end of the header. */
enum ferry_code input_file_read_data(const struct input_file *file, void *data, size_t bytes,
				     uint64_t offset, struct ferry_status *why);

/* Fails if the file was written to since it was opened. */
enum ferry_code input_file_check_unchanged(const struct input_file *file, struct ferry_status *why);

#endif
