/* SPDX-License-Identifier: MIT */
/*
 * ferry doctor. A broken driver can hang or crash whoever calls it, so each stage of the examination
 * runs in a child, and writes into a report that it shares with the parent.
 */
#ifndef FERRY_TOOL_DOCTOR_H
#define FERRY_TOOL_DOCTOR_H

#include <stdatomic.h>

#include <ferry/loader.h>

#include "doctor_trial.h"
#include "sysfs.h"

#define MAX_FINDINGS 256
#define MAX_FIXES 4
#define MAX_TRANSFERS 128

struct doctor_options {
	struct channel_options channel; /* .to is the peer */
	uint64_t bytes;
	bool json;
};

enum grade {
	GRADE_OK,
	GRADE_NOTE, /* something is not there, and nothing is wrong */
	GRADE_WARN, /* Ferry is slower than it could be */
	GRADE_FAIL, /* some transfers fail */
};

struct finding {
	enum grade grade;
	char check[16], cause[32]; /* fixed words, for scripts */
	char text[FERRY_STATUS_MESSAGE_SIZE];
	char fixes[MAX_FIXES][512]; /* commands, to be run in this order */
	size_t fix_count;
};

/* One kind of transfer. Its outcomes are indexed by this end's direction. */
struct transfer {
	enum ferry_transport transport;
	struct trial trial;
	bool tried[2];
	struct trial_outcome outcomes[2];
};

struct report {
	const struct doctor_options *options;
	/* What a stage is doing, and how many things it has begun. */
	char doing[FORMAT_SIZE];
	atomic_uint steps;

	/* What later stages need of earlier ones. */
	bool container, module, rdma, only_soft_roce, gpu_rdma, gpu_dmabuf, needs_secret;
	int32_t gpus;
	enum ferry_transport chosen; /* for the peer; AUTO if it was not reached */

	struct finding findings[MAX_FINDINGS];
	struct transfer transfers[MAX_TRANSFERS];
	size_t finding_count, transfer_count;
};

/* doctor_report.c */

__attribute__((format(printf, 5, 6))) void report_add(struct report *report, enum grade grade,
						      const char *check, const char *cause,
						      const char *format, ...);
/* Adds a command to the last finding. */
__attribute__((format(printf, 2, 3))) void report_fix(struct report *report, const char *format,
						      ...);
/* If a variable has chosen the library's file, the fix is to unset that. Returns whether so. */
bool report_fix_override(struct report *report, enum ferry_library library);
/* Names the next thing that could hang, and starts its time. */
void report_doing(struct report *report, const char *what);
/* A word that a shell reads as @text. */
struct line shell_word(const char *text);

/* A library's message without the list of details that follows it. */
const char *first_line(struct ferry_status *status);
/* What follows the last @lead in a message, or else all of it. */
const char *text_after(const char *message, const char *lead);

/* Such as "cuda:0 to ferry_alloc". */
struct line trial_label(const struct trial *trial);
const char *trial_memory_name(enum trial_memory memory);

bool report_works(const struct report *report);

/* doctor_system.c */

/* Of this process, as a shell's word. */
struct line user_name(void);
/* The end of a fix that cannot be run in a container. */
const char *on_the_host(const struct report *report);
void fix_memlock(struct report *report);

/* doctor_print.c */
void report_print_text(const struct report *report);
void report_print_json(const struct report *report);

/* The stages, in their order. The last is for --peer. */
void check_system(struct report *report);
void check_module(struct report *report);
void check_cuda(struct report *report);
void check_rdma(struct report *report);
void check_memlock(struct report *report);
void check_local(struct report *report);
void check_peer(struct report *report);

/* doctor_session.c */

/* What two doctors tell each other first. */
struct hello {
	uint64_t timeout_ns; /* the visitor's holds */
	int32_t gpus;
	uint32_t has_rdma;
};

/* A connection to `ferry doctor --listen`, or to any other node. */
struct session {
	struct channel channel;
	struct hello own, peers;
};

struct hello hello_of_machine(void);

/* End with session_close(), after a failure too. */
enum ferry_code session_connect(struct session *session, const struct channel_options *options,
				struct ferry_status *why);
bool session_has_doctor(const struct session *session);
/* Tries each kind of transfer and each path of the transport, and reports what fails. */
enum ferry_code session_examine(struct session *session, struct report *report, bool both_ways,
				struct ferry_status *why);
void session_close(struct session *session, enum ferry_code code, const struct ferry_status *why);

/* doctor_listen.c */

#define LISTENER_PREFIX "ferry-doctor@"

/*
 * Serves visitors until a signal. Without @own it looks at the machine for each, which may have been
 * mended since the last. With an @address_fd other than -1 it writes its address there, and is quiet.
 */
enum ferry_code doctor_listen(const struct channel_options *options, const struct hello *own,
			      int address_fd, struct ferry_status *why);

#endif
