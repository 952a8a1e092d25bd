// SPDX-License-Identifier: MIT
/* The libraries, their compatible versions, and how each tells its own. It needs no header of theirs. */
#include "dso/catalog.h"

#include <stddef.h>

#define CUDA_STUB_RESULT 34

static bool ask_by_pointer(void *mark, uint32_t *version)
{
	return ((int (*)(uint32_t *))mark)(version) != CUDA_STUB_RESULT;
}

static bool ask_cudnn(void *mark, uint32_t *version)
{
	*version = ((size_t(*)(void))mark)();
	return true;
}

static bool ask_cublas(void *mark, uint32_t *version)
{
	/* The properties 0, 1 and 2 are the major, minor and patch numbers. */
	for (int property = 0; property < 3; property++) {
		int value = 0;

		((int (*)(int, int *))mark)(property, &value);
		*version = *version * 100 + value;
	}
	return true;
}

static bool ask_nvrtc(void *mark, uint32_t *version)
{
	int major = 0, minor = 0;

	((int (*)(int *, int *))mark)(&major, &minor);
	*version = major * 1000 + minor * 10;
	return true;
}

#define FROM_TOOLKIT(package) "install the CUDA toolkit, or pip's " package

/* clang-format off */
static const struct ferry_catalog_entry catalog[FERRY_LIBRARY_COUNT] = {
	[FERRY_LIBRARY_CUDA] = {
		"cuda", "libcuda", "FERRY_LIBCUDA", { 1 },
		"cuDriverGetVersion", ask_by_pointer, 12000,
		.remedy = "install NVIDIA's driver 525 or later, or start the container with a GPU",
	},
	[FERRY_LIBRARY_CUBLAS] = {
		"cublas", "libcublas", "FERRY_LIBCUBLAS", { 13, 12 },
		"cublasGetProperty", ask_cublas, 120000, 13000,
		.in_toolkit = true, .remedy = FROM_TOOLKIT("nvidia-cublas"),
	},
	[FERRY_LIBRARY_CUDNN] = {
		"cudnn", "libcudnn", "FERRY_LIBCUDNN", { 9 },
		"cudnnGetVersion", ask_cudnn, 90000,
		.in_toolkit = true, .remedy = "install cuDNN 9, such as pip's nvidia-cudnn-cu13",
	},
	[FERRY_LIBRARY_CUFFT] = {
		"cufft", "libcufft", "FERRY_LIBCUFFT", { 12, 11 },
		"cufftGetVersion", ask_by_pointer, 11000, 13000,
		.in_toolkit = true, .remedy = FROM_TOOLKIT("nvidia-cufft"),
	},
	[FERRY_LIBRARY_CURAND] = {
		"curand", "libcurand", "FERRY_LIBCURAND", { 10 },
		"curandGetVersion", ask_by_pointer, 10000,
		.in_toolkit = true, .remedy = FROM_TOOLKIT("nvidia-curand"),
	},
	[FERRY_LIBRARY_CUPTI] = {
		"cupti", "libcupti", "FERRY_LIBCUPTI", { 13, 12 },
		"cuptiGetVersion", ask_by_pointer, 18, 13000,
		.in_toolkit = true, .remedy = FROM_TOOLKIT("nvidia-cuda-cupti"),
	},
	[FERRY_LIBRARY_NVRTC] = {
		"nvrtc", "libnvrtc", "FERRY_LIBNVRTC", { 13, 12 },
		"nvrtcVersion", ask_nvrtc, 12000, 13000, .companion = "libnvrtc-builtins.so.*",
		.in_toolkit = true, .remedy = FROM_TOOLKIT("nvidia-cuda-nvrtc"),
	},
	[FERRY_LIBRARY_IBVERBS] = {
		"ibverbs", "libibverbs", "FERRY_LIBIBVERBS", { 1 }, "ibv_get_device_list",
		.remedy = "install the packages libibverbs1 and ibverbs-providers",
	},
	[FERRY_LIBRARY_NL] = {
		"nl", "libnl-3", "FERRY_LIBNL", { 200 }, "nl_socket_alloc",
		.remedy = "install the package libnl-3-200",
	},
	[FERRY_LIBRARY_NL_ROUTE] = {
		"nl-route", "libnl-route-3", "FERRY_LIBNL_ROUTE", { 200 }, "rtnl_route_alloc",
		.remedy = "install the package libnl-route-3-200",
	},
	[FERRY_LIBRARY_PMIX] = {
		"pmix", "libpmix", "FERRY_LIBPMIX", { 2 }, "PMIx_Init",
		.remedy = "install the package libpmix2, or add the launcher's PMIx to FERRY_LIBRARY_PATH",
	},
	[FERRY_LIBRARY_YAJL] = {
		"yajl", "libyajl", "FERRY_LIBYAJL", { 2 }, "yajl_tree_parse",
		.remedy = "install the package libyajl2",
	},
};
/* clang-format on */

const struct ferry_catalog_entry *ferry_catalog_entry(enum ferry_library library)
{
	return (size_t)library < FERRY_LIBRARY_COUNT ? &catalog[library] : NULL;
}

const char *ferry_library_name(enum ferry_library library)
{
	const struct ferry_catalog_entry *entry = ferry_catalog_entry(library);

	return entry ? entry->name : NULL;
}
