/* SPDX-License-Identifier: MIT */
/* What every public header needs. */
#ifndef FERRY_API_H
#define FERRY_API_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define FERRY_BEGIN_DECLS extern "C" {
#define FERRY_END_DECLS }
#else
#define FERRY_BEGIN_DECLS
#define FERRY_END_DECLS
#endif

/* Marks an exported function. The library's version script is made from these marks. */
#define FERRY_API extern

/* A timeout of some 584 years. A timeout argument of 0 looks once and does not wait. */
#define FERRY_FOREVER UINT64_MAX

#endif
