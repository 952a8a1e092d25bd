/* SPDX-License-Identifier: GPL-2.0-only */
/* The kernels of kernels.cu, on whichever device a test runs. */
#ifndef TESTS_EXEC_TWINS_H
#define TESTS_EXEC_TWINS_H

#include "../../../standins/cuda/standin.h"

/* Selects the stand-in and teaches it the kernels. */
const struct cuda_standin *standin_with_twins(void);

/* What nvcc made of kernels.cu, with @suffix "ptx", "cubin" or "fatbin". */
const char *kernels_path(const char *suffix);

enum ferry_code load_kernels(struct ferry_executor *executor, struct ferry_program **program,
			     struct ferry_status *why);

/* Launches the kernel of that name on the stream. */
enum ferry_code add_to_all(struct ferry_program *program, struct ferry_stream *stream,
			   struct ferry_buffer words, uint32_t amount, struct ferry_status *why);
enum ferry_code take_time(struct ferry_program *program, struct ferry_stream *stream, uint64_t ns,
			  struct ferry_status *why);

#endif
