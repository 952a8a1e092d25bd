/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A stand-in for libcuda.so.1, on which Ferry's GPU paths run with no GPU. `make tests` builds it.
 *
 * To select it, set FERRY_LIBCUDA=$BUILD/tests/standins/cuda/libcuda.so.1, or call
 * cuda_standin_select() before the first use of CUDA. Child processes inherit the choice.
 *
 * Like a real driver:
 * - The CPU faults on a device address. Addresses are reused after a free; buffer ids are not.
 * - Each stream runs on its own thread. Freeing and unmapping wait for all of them.
 * - An IPC handle or a VMM descriptor opens in another process; an IPC handle not in its own.
 * - A bad address in a call is refused. One that queued work meets is a fault, after which every
 *   call fails and no host function runs.
 * - A capture is spoilt by a call that its mode forbids, by a query of its streams or events, and by
 *   use of the legacy stream while a blocking one is captured. That stream orders no other, though.
 * - It is of no use in a child that was forked after cuInit().
 * A dma-buf is a udmabuf, where /dev/udmabuf can be opened. RDMA writes have to be flushed. It runs
 * no GPU code: a kernel is a C twin of the same name, from kernels.c or from add_kernel().
 *
 * Variables, read by cuInit() and cuDriverGetVersion():
 *   CUDA_STANDIN_DEVICES     how many GPUs there are, at most 4; default 2
 *   CUDA_STANDIN_FIRST_GPU   where their UUIDs and PCI addresses start; default 0
 *   CUDA_STANDIN_DELAY_US    how long each piece of queued work takes at least; default 0
 *   CUDA_STANDIN_VERSION     the driver's version; default 13000
 *   CUDA_STANDIN_INIT_ERROR  the CUresult of cuInit(); default 0
 */
#ifndef CUDA_STANDIN_H
#define CUDA_STANDIN_H

#include <dlfcn.h>
#include <ferry/kernel.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct cuda_standin {
	/* How often a function, named as in "cuMemAlloc", has been called. NULL counts them all. */
	uint64_t (*calls)(const char *function);
	/* Makes the @nth call from now of @function, or of any if NULL, give @result. 0 disarms. */
	void (*fail)(const char *function, uint64_t nth, int result);
	/* The function that was made to fail, or NULL. A release fails, but still releases. */
	const char *(*failed)(void);
	/* Faults the GPU with a CUresult, as a bad kernel would. */
	void (*fault)(int result);
	/* Stops or restarts all streams, between two pieces of work. */
	void (*pause)(bool paused);
	/* Live allocations, mappings, streams, events, modules, graphs, pools and context holds. */
	size_t (*live)(void);
	/* Where the CPU finds memory that a GPU can reach. If it cannot: NULL, and the GPU faults. */
	void *(*reach)(const void *address, size_t bytes);
	/* Both keep the pointer. A module has them if its image holds the name. */
	void (*add_kernel)(const struct ferry_host_kernel *twin);
	void (*add_global)(const char *name, size_t bytes);
};

/* Finds the stand-in above this program in the build directory. NULL if it was not built. */
static inline const struct cuda_standin *cuda_standin_select(void)
{
	char directory[PATH_MAX] = "", path[PATH_MAX + 64];
	void *library = NULL;
	char *slash;

	if (readlink("/proc/self/exe", directory, sizeof(directory) - 1) < 0)
		return NULL;
	while (!library && (slash = strrchr(directory, '/'))) {
		*slash = '\0';
		snprintf(path, sizeof(path), "%s/standins/cuda/libcuda.so.1", directory);
		library = dlopen(path, RTLD_NOW);
	}
	if (!library || setenv("FERRY_LIBCUDA", path, 1))
		return NULL;
	return dlsym(library, "cuda_standin");
}

#endif
