/* SPDX-License-Identifier: MIT */
/* The inside of programs and kernels, for the platforms that fill them. */
#ifndef FERRY_EXEC_PROGRAM_H
#define FERRY_EXEC_PROGRAM_H

#include "exec/executor.h"

/* A C++ name that the caller uses, and the symbol that the compiler made of it. */
struct ferry_alias {
	struct ferry_list link;
	const char *symbol;
	char name[];
};

struct ferry_program {
	struct ferry_object object;
	void *native;
	char *log;
	struct ferry_list aliases;
	pthread_mutex_t lock;
	struct ferry_list kernels; /* those that have been asked for */
};

struct ferry_kernel {
	struct ferry_list link;
	struct ferry_program *program;
	void *native;
	struct ferry_kernel_info info; /* which owns the name */
	atomic_bool all_shared_allowed; /* CUDA wants to be asked for more than 48 KiB */
	uint32_t argument_bytes[FERRY_MAX_ARGUMENTS];
	char symbol[];
};

/* Both keep copies. A log that memory cannot be found for is dropped. */
void ferry_program_add_log(struct ferry_program *program, const char *text);
enum ferry_code ferry_program_add_alias(struct ferry_program *program, const char *name,
					const char *symbol, struct ferry_status *why);

/* Refuses an image that is no PTX, cubin or fatbin, or is cut short: the driver takes no length. */
enum ferry_code ferry_image_check(const void *data, size_t bytes, struct ferry_status *why);

#endif
