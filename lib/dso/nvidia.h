/* SPDX-License-Identifier: MIT */
/* What the machine says of NVIDIA's kernel driver. @root goes before /proc and /dev; it is "". */
#ifndef FERRY_DSO_NVIDIA_H
#define FERRY_DSO_NVIDIA_H

#include <ferry/loader.h>

/* Writes a version such as "580.65.06". Returns false, and writes "", if none is to be found. */
bool ferry_nvidia_module_version(const char *root, char *version, size_t size);

/*
 * Explains why cuInit() in the file @library gave @result, named @result_name. The status's source
 * is the loader if the machine shows a cause, and CUDA if not.
 */
enum ferry_code ferry_nvidia_diagnose(const char *root, const char *library, int result,
				      const char *result_name, struct ferry_status *why);

#endif
