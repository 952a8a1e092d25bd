/* SPDX-License-Identifier: MIT */
/*
 * The few types and constants of the PMIx standard's ABI that a job uses, so that every build of
 * Ferry has PMIx. tests/cluster/pmix_abi_test.c compares them with PMIx's own header.
 */
#ifndef FERRY_CLUSTER_PMIX_ABI_H
#define FERRY_CLUSTER_PMIX_ABI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FERRY_PMIX_ERR_NOT_FOUND (-46)
#define FERRY_PMIX_RANK_WILDCARD (UINT32_MAX - 1)
#define FERRY_PMIX_GLOBAL 3

#define FERRY_PMIX_BOOL 1
#define FERRY_PMIX_STRING 3
#define FERRY_PMIX_UINT32 14

#define FERRY_PMIX_JOB_SIZE "pmix.job.size"
#define FERRY_PMIX_LOCAL_SIZE "pmix.local.size"
#define FERRY_PMIX_LOCAL_PEERS "pmix.lpeers"
#define FERRY_PMIX_COLLECT_DATA "pmix.collect"
#define FERRY_PMIX_IMMEDIATE "pmix.immediate"

typedef char ferry_pmix_key[512];

struct ferry_pmix_proc {
	char nspace[256];
	uint32_t rank;
};

struct ferry_pmix_value {
	uint16_t type;
	union {
		bool flag;
		char *string;
		uint32_t uint32;
		void *largest[3];
	};
};

struct ferry_pmix_info {
	ferry_pmix_key key;
	uint32_t flags;
	struct ferry_pmix_value value;
};

struct ferry_pmix_api {
	int (*PMIx_Init)(struct ferry_pmix_proc *proc, struct ferry_pmix_info *info, size_t count);
	int (*PMIx_Finalize)(const struct ferry_pmix_info *info, size_t count);
	int (*PMIx_Put)(uint8_t scope, const char *key, struct ferry_pmix_value *value);
	int (*PMIx_Commit)(void);
	int (*PMIx_Fence)(const struct ferry_pmix_proc *procs, size_t proc_count,
			  const struct ferry_pmix_info *info, size_t count);
	int (*PMIx_Get)(const struct ferry_pmix_proc *proc, const char *key,
			const struct ferry_pmix_info *info, size_t count,
			struct ferry_pmix_value **value);
	const char *(*PMIx_Error_string)(int status);
};

#endif
