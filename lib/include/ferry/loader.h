/* SPDX-License-Identifier: MIT */
/*
 * Finds and opens the libraries that Ferry does not link. A library is opened on first use and
 * stays open. Every call is thread-safe. docs/loader.md gives the order of the search.
 */
#ifndef FERRY_LOADER_H
#define FERRY_LOADER_H

#include <ferry/status.h>

FERRY_BEGIN_DECLS

enum ferry_library {
	FERRY_LIBRARY_CUDA = 0,
	FERRY_LIBRARY_CUBLAS = 1,
	FERRY_LIBRARY_CUDNN = 2,
	FERRY_LIBRARY_CUFFT = 3,
	FERRY_LIBRARY_CURAND = 4,
	FERRY_LIBRARY_CUPTI = 5,
	FERRY_LIBRARY_NVRTC = 6,
	FERRY_LIBRARY_IBVERBS = 7,
	FERRY_LIBRARY_NL = 8,
	FERRY_LIBRARY_NL_ROUTE = 9,
	FERRY_LIBRARY_PMIX = 10,
	FERRY_LIBRARY_YAJL = 11,
};

/* The native code of a status whose source is FERRY_SOURCE_LOADER. */
enum ferry_load_failure {
	FERRY_LOAD_ABSENT = 1, /* no file of that name anywhere */
	FERRY_LOAD_STUB = 2, /* the toolkit's stub, which is only for linking */
	FERRY_LOAD_TOO_OLD = 3,
	FERRY_LOAD_TOO_NEW = 4, /* a major version that Ferry, or the driver, does not know */
	FERRY_LOAD_MISSING_DEPENDENCY = 5,
	FERRY_LOAD_BROKEN = 6, /* unreadable, damaged, or for another machine */
	FERRY_LOAD_MISSING_SYMBOL = 7, /* also: another library under this one's name */
	FERRY_LOAD_DRIVER_MISMATCH = 8, /* libcuda and NVIDIA's kernel module differ in version */
	FERRY_LOAD_NO_KERNEL_DRIVER = 9, /* libcuda is there; NVIDIA's kernel module is not */
	FERRY_LOAD_NO_DEVICE = 10, /* the driver is there; no GPU is visible */
	FERRY_LOAD_NOT_BUILT = 11, /* Ferry was built without this library's headers */
};

/**
 * ferry_library_name() - A library's short name, such as "cublas".
 * @library: Any value.
 *
 * Return: NULL past the last library, so that a loop from 0 visits them all.
 */
FERRY_API const char *ferry_library_name(enum ferry_library library);

/**
 * ferry_library_open() - Open a library, or give the answer of an earlier call.
 * @library: Which.
 * @handle: Receives a handle for dlsym(); never close it. May be NULL.
 * @why: On failure: the cause, what to do, and each candidate with the reason it failed.
 *
 * A failure is remembered until a path or an override is added, or the process loads a library.
 *
 * Return: FERRY_NOT_FOUND if the library is absent, FERRY_FAILED_PRECONDITION if it is unusable.
 */
FERRY_API enum ferry_code ferry_library_open(enum ferry_library library, void **handle,
					     struct ferry_status *why);

/**
 * struct ferry_symbol - One entry of a table of function pointers.
 * @name: The symbol.
 * @offset: Where its address goes in the table.
 * @optional: If the library lacks it, store NULL and go on.
 */
struct ferry_symbol {
	const char *name;
	size_t offset;
	bool optional;
};

/**
 * ferry_library_bind() - Open a library and fill a table with its symbols.
 * @library: Which.
 * @symbols: What to look up.
 * @count: The length of @symbols.
 * @table: The struct of pointers to fill. It is untouched on failure.
 * @why: As for ferry_library_open(), or the first symbol that is missing.
 */
FERRY_API enum ferry_code ferry_library_bind(enum ferry_library library,
					     const struct ferry_symbol *symbols, size_t count,
					     void *table, struct ferry_status *why);

/**
 * struct ferry_library_info - Which copy of a library is in use. The strings last for ever.
 * @size: Set by the caller to the size of this struct.
 * @path: The file, with links resolved.
 * @origin: Which step of the search found it, such as "pip".
 * @abi: The first number after ".so." in the library's own name, such as 13.
 * @version: What the library says its version is, in its own encoding; 0 if it cannot say.
 */
struct ferry_library_info {
	size_t size;
	const char *path;
	const char *origin;
	uint32_t abi;
	uint32_t version;
};

/**
 * ferry_library_describe() - Open a library and say which copy that was.
 * @library: Which.
 * @info: Receives the answer.
 * @why: As for ferry_library_open().
 */
FERRY_API enum ferry_code ferry_library_describe(enum ferry_library library,
						 struct ferry_library_info *info,
						 struct ferry_status *why);

/**
 * ferry_library_report() - Open a library and tell the whole search, which a status may cut short.
 * @library: Which.
 *
 * Return: A line for each candidate, to be released with free(). NULL if memory ran out or
 * @library is unknown.
 */
FERRY_API char *ferry_library_report(enum ferry_library library);

/**
 * ferry_library_override() - Use this file for a library and look nowhere else.
 * @library: Which.
 * @path: The file. It wins over the variable FERRY_LIB<NAME>. NULL removes the override.
 * @why: The cause of a failure.
 *
 * Return: FERRY_FAILED_PRECONDITION if the library is already open.
 */
FERRY_API enum ferry_code ferry_library_override(enum ferry_library library, const char *path,
						 struct ferry_status *why);

/**
 * ferry_loader_add_path() - Search a directory ahead of the system's, and forget past failures.
 * @directory: Absolute, or relative to the directory of the running program.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_loader_add_path(const char *directory, struct ferry_status *why);

FERRY_END_DECLS

#endif
