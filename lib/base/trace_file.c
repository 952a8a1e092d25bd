// SPDX-License-Identifier: MIT
/*
 * The listener that writes the Trace Event format, which Perfetto opens. Each span is one appended
 * write, so a crash loses nothing and processes can share a file. Every writer holds a read lock on
 * one byte of it: the first to come empties the file, and the last to leave closes the array.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/trace.h"

enum lock_byte {
	DOOR,
	PRESENCE
};

/* Named tracks pose as threads, numbered above any real one. */
#define TRACK_BIT 0x40000000u
#define KNOWN_TRACKS 64
#define DOOR_TIMEOUT_NS NS_PER_S
#define ENDING "{\"ph\":\"M\",\"name\":\"trace_end\",\"pid\":0,\"args\":{}}\n]\n"

struct trace_file {
	int fd;
	_Atomic pid_t joined; /* record locks are not inherited, so a child joins for itself */
	atomic_bool complained;
	atomic_uint named_tracks[KNOWN_TRACKS];
};

static bool lock_byte(int fd, enum lock_byte byte, short type)
{
	struct flock lock = { .l_type = type, .l_start = byte, .l_len = 1 };

	/* Where there are no locks, this is taken for the only writer. */
	return !fcntl(fd, F_SETLK, &lock) || (errno != EAGAIN && errno != EACCES);
}

/* One process at a time comes or goes. A stopped one holds the others up only for a while. */
static void take_door(int fd)
{
	const struct timespec pause = ferry_timespec(NS_PER_MS);
	uint64_t deadline = ferry_deadline(DOOR_TIMEOUT_NS);

	while (!lock_byte(fd, DOOR, F_WRLCK) && ferry_time_left(deadline))
		nanosleep(&pause, NULL);
}

static void append(struct trace_file *file, const char *text, size_t bytes)
{
	if (write(file->fd, text, bytes) != (ssize_t)bytes &&
	    !atomic_exchange(&file->complained, true))
		ferry_log(FERRY_LOG_WARNING, "the trace file is incomplete: %m");
}

/* A child may come after its parent has closed the array. */
static void reopen_array(struct trace_file *file)
{
	char tail[sizeof(ENDING)] = "";
	struct stat info;
	off_t at;

	if (fstat(file->fd, &info))
		return;
	at = info.st_size - (off_t)strlen(ENDING);
	if (at > 0 && pread(file->fd, tail, strlen(ENDING), at) > 0 && !strcmp(tail, ENDING) &&
	    ftruncate(file->fd, at))
		ferry_log(FERRY_LOG_WARNING, "reopening the trace file: %m");
}

static void join(struct trace_file *file, bool inherited)
{
	take_door(file->fd);
	if (inherited) {
		reopen_array(file);
	} else if (lock_byte(file->fd, PRESENCE, F_WRLCK)) {
		if (ftruncate(file->fd, 0) && errno != EINVAL)
			ferry_log(FERRY_LOG_WARNING, "emptying the trace file: %m");
		append(file, "[\n", 2);
	}
	lock_byte(file->fd, PRESENCE, F_RDLCK);
	lock_byte(file->fd, DOOR, F_UNLCK);
	for (size_t i = 0; i < KNOWN_TRACKS; i++)
		file->named_tracks[i] = 0;
}

static void leave(void *context)
{
	struct trace_file *file = context;

	if (file->joined == getpid()) {
		take_door(file->fd);
		if (lock_byte(file->fd, PRESENCE, F_WRLCK))
			append(file, ENDING, strlen(ENDING));
	}
	close(file->fd);
	free(file);
}

/* The length of the well-formed UTF-8 character at @text, or 0. */
static size_t character_bytes(const unsigned char *text)
{
	size_t bytes = *text < 0x80 ? 1 : *text < 0xe0 ? 2 : *text < 0xf0 ? 3 : 4;
	unsigned char low = *text == 0xe0 ? 0xa0 : *text == 0xf0 ? 0x90 : 0x80;
	unsigned char high = *text == 0xed ? 0x9f : *text == 0xf4 ? 0x8f : 0xbf;

	if (bytes > 1 && (*text < 0xc2 || *text > 0xf4 || text[1] < low || text[1] > high))
		return 0;
	for (size_t i = 2; i < bytes; i++)
		if ((text[i] & 0xc0) != 0x80)
			return 0;
	return bytes;
}

static void put_text(FILE *out, const char *before, const char *text)
{
	const unsigned char *at = (const unsigned char *)text;

	fprintf(out, "%s\"", before);
	while (*at) {
		size_t bytes = character_bytes(at);

		if (!bytes || *at < 0x20 || *at == '"' || *at == '\\')
			fprintf(out, "\\u%04x", bytes ? *at : 0xfffd);
		else
			fwrite(at, 1, bytes, out);
		at += MAX(bytes, 1);
	}
	fputc('"', out);
}

static void put_microseconds(FILE *out, const char *key, uint64_t ns)
{
	fprintf(out, ",\"%s\":%" PRIu64 ".%03" PRIu64, key, ns / NS_PER_US, ns % NS_PER_US);
}

static unsigned int put_track(struct trace_file *file, FILE *out, pid_t pid, const char *track)
{
	unsigned int id = 2166136261u; /* FNV-1a */

	for (const char *at = track; *at; at++)
		id = (id ^ (unsigned char)*at) * 16777619u;
	id = TRACK_BIT | (id & (TRACK_BIT - 1));
	if (atomic_exchange(&file->named_tracks[id % KNOWN_TRACKS], id) != id) {
		fprintf(out, "{\"ph\":\"M\",\"name\":\"thread_name\",\"pid\":%d,\"tid\":%u", pid,
			id);
		put_text(out, ",\"args\":{\"name\":", track);
		fputs("}},\n", out);
	}
	return id;
}

static void put_arguments(FILE *out, const struct ferry_span *span)
{
	fprintf(out, ",\"args\":{\"id\":%" PRIu64, span->id);
	if (span->device.platform == FERRY_PLATFORM_CUDA)
		fprintf(out, ",\"device\":\"cuda:%d\"", span->device.ordinal);
	if (span->stream)
		fprintf(out, ",\"stream\":%" PRIu64, span->stream);
	if (span->bytes)
		fprintf(out, ",\"bytes\":%" PRIu64, span->bytes);
	if (span->detail)
		put_text(out, ",\"detail\":", span->detail);
	if (span->status) {
		put_text(out, ",\"code\":", ferry_code_name(span->status->code));
		put_text(out, ",\"error\":", span->status->message);
	}
	fputc('}', out);
}

static void write_span(const struct ferry_span *span, void *context)
{
	struct trace_file *file = context;
	pid_t pid = getpid();
	unsigned int thread;
	char *text = NULL;
	size_t bytes;
	FILE *out = open_memstream(&text, &bytes);

	if (!out)
		return;
	if (atomic_exchange(&file->joined, pid) != pid)
		join(file, true);
	thread = span->track ? put_track(file, out, pid, span->track) : (unsigned int)gettid();
	fprintf(out, "{\"ph\":\"X\",\"pid\":%d,\"tid\":%u", pid, thread);
	put_text(out, ",\"cat\":", span->category);
	put_text(out, ",\"name\":", span->name);
	put_microseconds(out, "ts", span->start_ns);
	put_microseconds(out, "dur", MAX(span->end_ns, span->start_ns) - span->start_ns);
	put_arguments(out, span);
	fputs("},\n", out);
	if (!fclose(out))
		append(file, text, bytes);
	free(text);
}

enum ferry_code ferry_trace_to_file(const char *path, struct ferry_listener **listener,
				    struct ferry_status *why)
{
	struct ferry_listener_options options = { .size = sizeof(options), .end = write_span };
	struct trace_file *file;
	enum ferry_code code;
	int fd;

	if (!path)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the trace file's path is NULL");
	fd = open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
	if (fd < 0)
		return ferry_fail_errno(why, errno, "opening the trace file %s", path);
	file = calloc(1, sizeof(*file));
	if (!file) {
		close(fd);
		return ferry_fail_no_memory(why, "a trace file");
	}
	file->fd = fd;
	file->joined = getpid();
	join(file, false);
	options.context = file;
	code = ferry_listener_add(&options, leave, listener, why);
	if (code)
		leave(file);
	return code;
}
