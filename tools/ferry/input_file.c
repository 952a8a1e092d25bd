// SPDX-License-Identifier: MIT
/* A safetensors file that is being sent. */
#include "input_file.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli.h"

static enum ferry_code read_at(const struct input_file *file, void *data, size_t bytes,
			       uint64_t offset, struct ferry_status *why)
{
	for (size_t done = 0; done < bytes;) {
		ssize_t got = pread(file->fd, (char *)data + done, bytes - done, offset + done);

		if (got < 0 && errno != EINTR)
			return fail_errno(why, "cannot read %s", file->path);
		if (got == 0)
			return fail(why, FERRY_DATA_LOSS, "%s shrank while it was being sent",
				    file->path);
		done += MAX(got, 0);
	}
	return FERRY_OK;
}

static enum ferry_code read_header_length(struct input_file *file, struct ferry_status *why)
{
	uint64_t size = file->at_open.st_size, prefix;
	enum ferry_code code;

	if (size < SAFETENSORS_PREFIX_BYTES)
		return fail(why, FERRY_DATA_LOSS, "it has only %" PRIu64 " bytes", size);
	code = read_at(file, &prefix, sizeof(prefix), 0, why);
	if (code)
		return code;
	file->header_bytes = le64toh(prefix);
	if (file->header_bytes > SAFETENSORS_MAX_HEADER_BYTES)
		return fail(why, FERRY_DATA_LOSS,
			    "it claims a header of %" PRIu64 " bytes, and the limit is %d",
			    file->header_bytes, SAFETENSORS_MAX_HEADER_BYTES);
	if (file->header_bytes > size - SAFETENSORS_PREFIX_BYTES)
		return fail(why, FERRY_DATA_LOSS,
			    "it is cut short inside its header of %" PRIu64 " bytes",
			    file->header_bytes);
	return FERRY_OK;
}

static enum ferry_code read_header(struct input_file *file, struct ferry_status *why)
{
	enum ferry_code code = read_header_length(file, why);
	uint64_t present, needed;

	if (code)
		return code;
	file->header = malloc(file->header_bytes + 1);
	if (!file->header)
		return fail_errno(why, "cannot hold the header of %s", file->path);
	code = read_at(file, file->header, file->header_bytes, SAFETENSORS_PREFIX_BYTES, why);
	if (!code)
		code = safetensors_parse(file->header, file->header_bytes, &file->contents, why);
	if (code)
		return code;
	present = file->at_open.st_size - SAFETENSORS_PREFIX_BYTES - file->header_bytes;
	needed = file->contents.data_bytes;
	if (present != needed)
		return fail(why, FERRY_DATA_LOSS,
			    "it is %s: its tensors need %" PRIu64 " bytes, and it holds %" PRIu64,
			    present < needed ? "cut short" : "too long", needed, present);
	return FERRY_OK;
}

enum ferry_code input_file_open(struct input_file *file, const char *path, struct ferry_status *why)
{
	enum ferry_code code;

	/* O_NONBLOCK: a FIFO is to be refused, not waited for. */
	*file = (struct input_file){ path, open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) };
	if (file->fd < 0 || fstat(file->fd, &file->at_open))
		return fail_errno(why, "cannot open %s", path);
	if (!S_ISREG(file->at_open.st_mode))
		return fail(why, FERRY_INVALID_ARGUMENT, "%s is not a regular file", path);
	posix_fadvise(file->fd, 0, 0, POSIX_FADV_SEQUENTIAL);
	code = read_header(file, why);
	if (code == FERRY_DATA_LOSS)
		return fail_within(why, code, "%s is not a valid safetensors file", path);
	return code;
}

void input_file_close(struct input_file *file)
{
	safetensors_release(&file->contents);
	free(file->header);
	if (file->fd >= 0)
		close(file->fd);
}

enum ferry_code input_file_read_data(const struct input_file *file, void *data, size_t bytes,
				     uint64_t offset, struct ferry_status *why)
{
	return read_at(file, data, bytes, SAFETENSORS_PREFIX_BYTES + file->header_bytes + offset,
		       why);
}

enum ferry_code input_file_check_unchanged(const struct input_file *file, struct ferry_status *why)
{
	const struct stat *before = &file->at_open;
	struct stat now;

	if (fstat(file->fd, &now))
		return fail_errno(why, "cannot examine %s", file->path);
	if (now.st_size != before->st_size || now.st_mtim.tv_sec != before->st_mtim.tv_sec ||
	    now.st_mtim.tv_nsec != before->st_mtim.tv_nsec)
		return fail(why, FERRY_DATA_LOSS, "%s changed while it was being sent", file->path);
	return FERRY_OK;
}
