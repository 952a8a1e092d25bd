// SPDX-License-Identifier: MIT
/*
 * A file that appears whole or not at all. It is written without a name where the file system
 * allows that, and otherwise under a hidden one. A janitor process removes the hidden name when
 * this process ends, however it ends.
 */
#include "output_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli.h"
#include "units.h"

/* Writing back as it goes keeps the last fsync, which the sender waits for, short. */
#define FLUSH_BYTES (32 * MIB)
#define MAX_UNFLUSHED_BYTES (256 * MIB)

static enum ferry_code cannot_write(const struct output_file *file, struct ferry_status *why)
{
	return fail_errno(why, "cannot write %s", file->path);
}

/* The ways in which file systems and sandboxes say that they lack a call. */
static bool is_unsupported(int error)
{
	return error == EOPNOTSUPP || error == ENOSYS || error == EINVAL;
}

static _Noreturn void be_janitor(const struct output_file *file, int pipe_fd)
{
	sigset_t all;
	char byte;

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	setsid();
	while (read(pipe_fd, &byte, 1) < 0 && errno == EINTR)
		;
	unlinkat(file->directory, file->temporary_name, 0);
	_exit(EXIT_SUCCESS);
}

static enum ferry_code start_janitor(struct output_file *file, struct ferry_status *why)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC))
		return fail_errno(why, "cannot make a pipe");
	file->janitor = fork();
	if (file->janitor == 0) {
		close(ends[1]);
		be_janitor(file, ends[0]);
	}
	file->janitor_pipe = ends[1];
	close(ends[0]);
	return file->janitor < 0 ? fail_errno(why, "cannot start a process") : FERRY_OK;
}

/* Follows a symbolic link, so that the file it points to is replaced and the link stays. */
static enum ferry_code open_directory(struct output_file *file, struct ferry_status *why)
{
	const char *directory = ".";
	char *slash;

	file->resolved = realpath(file->path, NULL) ?: strdup(file->path);
	if (!file->resolved)
		return cannot_write(file, why);
	slash = strrchr(file->resolved, '/');
	file->name = slash ? slash + 1 : file->resolved;
	if (slash) {
		*slash = '\0';
		directory = slash == file->resolved ? "/" : file->resolved;
	}
	file->directory = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (file->directory < 0)
		return cannot_write(file, why);
	if (!*file->name)
		return fail(why, FERRY_INVALID_ARGUMENT, "'%s' does not name a file", file->path);
	return FERRY_OK;
}

static enum ferry_code create(struct output_file *file, mode_t mode, struct ferry_status *why)
{
	enum ferry_code code;
	uint64_t random;

	if (getrandom(&random, sizeof(random), 0) != sizeof(random))
		return fail_errno(why, "cannot get a random name");
	snprintf(file->temporary_name, sizeof(file->temporary_name), ".ferry-%016" PRIx64, random);
	code = start_janitor(file, why);
	if (code)
		return code;
	/* An unnamed file gets its name through /proc. */
	if (access("/proc/self/fd", X_OK) == 0)
		file->fd = openat(file->directory, ".", O_WRONLY | O_CLOEXEC | O_TMPFILE, mode);
	file->unnamed = file->fd >= 0;
	if (!file->unnamed)
		file->fd = openat(file->directory, file->temporary_name,
				  O_WRONLY | O_CLOEXEC | O_CREAT | O_EXCL, mode);
	return file->fd < 0 ? cannot_write(file, why) : FERRY_OK;
}

enum ferry_code output_file_open(struct output_file *file, const char *path,
				 struct ferry_status *why)
{
	struct stat earlier;
	enum ferry_code code;

	*file = (struct output_file){ .path = path, .directory = -1, .fd = -1, .janitor_pipe = -1 };
	/* A limit on the size of files is then an error, which the sender can be told. */
	signal(SIGXFSZ, SIG_IGN);
	code = open_directory(file, why);
	if (code)
		return code;
	if (fstatat(file->directory, file->name, &earlier, 0))
		return errno == ENOENT ? create(file, 0666, why) : cannot_write(file, why);
	if (!S_ISREG(earlier.st_mode))
		return fail(why, FERRY_INVALID_ARGUMENT, "%s exists and is not a regular file",
			    path);
	code = create(file, earlier.st_mode & 0700, why);
	if (code)
		return code;
	/* Where the owner and group cannot be kept, the group's rights are not passed on. */
	if (fchown(file->fd, earlier.st_uid, earlier.st_gid) &&
	    fchown(file->fd, -1, earlier.st_gid))
		earlier.st_mode &= ~S_IRWXG;
	fchmod(file->fd, earlier.st_mode & 0777);
	return FERRY_OK;
}

enum ferry_code output_file_reserve(struct output_file *file, uint64_t bytes,
				    struct ferry_status *why)
{
	if (fallocate(file->fd, 0, 0, bytes) && errno != EINTR && !is_unsupported(errno))
		return fail_errno(why, "cannot make room for %s in %s", format_size(bytes).text,
				  file->path);
	return FERRY_OK;
}

/* A failure of writeback is reported only once, so it must not be dropped here. */
static int write_back(const struct output_file *file, uint64_t begin, uint64_t end,
		      unsigned int flags)
{
	if (sync_file_range(file->fd, begin, end - begin, flags | SYNC_FILE_RANGE_WRITE) == 0)
		return 0;
	return is_unsupported(errno) ? 0 : -1;
}

static enum ferry_code flush_behind(struct output_file *file, struct ferry_status *why)
{
	if (file->length - file->flushing < FLUSH_BYTES)
		return FERRY_OK;
	if (write_back(file, file->flushing, file->length, 0))
		return cannot_write(file, why);
	file->flushing = file->length;
	if (file->length - file->flushed <= MAX_UNFLUSHED_BYTES)
		return FERRY_OK;
	if (write_back(file, file->flushed, file->length - MAX_UNFLUSHED_BYTES,
		       SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WAIT_AFTER))
		return cannot_write(file, why);
	file->flushed = file->length - MAX_UNFLUSHED_BYTES;
	return FERRY_OK;
}

enum ferry_code output_file_append(struct output_file *file, const void *data, size_t bytes,
				   struct ferry_status *why)
{
	for (size_t done = 0; done < bytes;) {
		ssize_t written = pwrite(file->fd, (const char *)data + done, bytes - done,
					 file->length + done);

		if (written < 0 && errno != EINTR)
			return cannot_write(file, why);
		done += MAX(written, 0);
	}
	file->length += bytes;
	return flush_behind(file, why);
}

enum ferry_code output_file_sync(struct output_file *file, struct ferry_status *why)
{
	return fsync(file->fd) ? cannot_write(file, why) : FERRY_OK;
}

enum ferry_code output_file_commit(struct output_file *file, struct ferry_status *why)
{
	int directory = file->directory;
	char self[32];

	snprintf(self, sizeof(self), "/proc/self/fd/%d", file->fd);
	if ((file->unnamed &&
	     linkat(AT_FDCWD, self, directory, file->temporary_name, AT_SYMLINK_FOLLOW)) ||
	    renameat(directory, file->temporary_name, directory, file->name))
		return fail_errno(why, "cannot put %s in place", file->path);
	if (fsync(directory) && !is_unsupported(errno))
		return fail_errno(why, "%s is in place, but may not survive a crash", file->path);
	return FERRY_OK;
}

void output_file_close(struct output_file *file)
{
	const int fds[] = { file->fd, file->directory, file->janitor_pipe };

	for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
		if (fds[i] >= 0)
			close(fds[i]);
	if (file->janitor > 0)
		waitpid(file->janitor, NULL, 0);
	free(file->resolved);
}
