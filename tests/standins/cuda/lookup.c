// SPDX-License-Identifier: GPL-2.0-only
/*
 * cuGetProcAddress(). It gives a function only for the versions in which the real one has that
 * signature, and the compiler checks each against the toolkit's type for the first of them.
 */
#include <cudaTypedefs.h>

#include "inside.h"

#define UNTIL(name, first, changed, function)                         \
	{                                                             \
		"cu" #name, first, changed,                           \
			_Generic(&(function), PFN_cu##name##_v##first \
				 : (function))                        \
	}
#define SINCE(name, first) UNTIL(name, first, INT_MAX, cu##name)

static const struct {
	const char *name;
	int first, changed;
	void *function;
} entries[] = {
	SINCE(CtxEnablePeerAccess, 4000),
	SINCE(CtxGetCurrent, 4000),
	SINCE(CtxGetStreamPriorityRange, 5050),
	SINCE(CtxPopCurrent, 4000),
	SINCE(CtxPushCurrent, 4000),
	SINCE(CtxSetCurrent, 4000),
	UNTIL(CtxSynchronize, 2000, 13000, cuCtxSynchronize),
	SINCE(DeviceCanAccessPeer, 4000),
	SINCE(DeviceGet, 2000),
	SINCE(DeviceGetAttribute, 2000),
	SINCE(DeviceGetCount, 2000),
	SINCE(DeviceGetName, 2000),
	SINCE(DeviceGetPCIBusId, 4010),
	SINCE(DeviceGetUuid, 11040),
	SINCE(DevicePrimaryCtxRelease, 11000),
	SINCE(DevicePrimaryCtxRetain, 7000),
	SINCE(DeviceTotalMem, 3020),
	SINCE(DriverGetVersion, 2020),
	SINCE(EventCreate, 2000),
	SINCE(EventDestroy, 4000),
	SINCE(EventElapsedTime, 2000),
	SINCE(EventQuery, 2000),
	SINCE(EventRecord, 2000),
	SINCE(FlushGPUDirectRDMAWrites, 11030),
	SINCE(FuncGetAttribute, 2020),
	SINCE(FuncGetParamInfo, 12040),
	SINCE(FuncSetAttribute, 9000),
	SINCE(FuncSetCacheConfig, 3000),
	SINCE(GetErrorName, 6000),
	SINCE(GetErrorString, 6000),
	SINCE(GraphAddChildGraphNode, 10000),
	SINCE(GraphDestroy, 10000),
	SINCE(GraphExecDestroy, 10000),
	SINCE(GraphExecUpdate, 12000),
	SINCE(GraphInstantiateWithFlags, 11040),
	SINCE(GraphLaunch, 10000),
	SINCE(Init, 2000),
	SINCE(IpcCloseMemHandle, 4010),
	SINCE(IpcGetMemHandle, 4010),
	SINCE(IpcOpenMemHandle, 11000),
	SINCE(LaunchHostFunc, 10000),
	SINCE(LaunchKernel, 4000),
	SINCE(LaunchKernelEx, 11060),
	SINCE(MemAddressFree, 10020),
	SINCE(MemAddressReserve, 10020),
	SINCE(MemAlloc, 3020),
	SINCE(MemAllocAsync, 11020),
	SINCE(MemAllocFromPoolAsync, 11020),
	SINCE(MemAllocManaged, 6000),
	SINCE(MemCreate, 10020),
	SINCE(MemExportToShareableHandle, 10020),
	SINCE(MemFree, 3020),
	SINCE(MemFreeAsync, 11020),
	SINCE(MemFreeHost, 2000),
	SINCE(MemGetAddressRange, 3020),
	SINCE(MemGetAllocationGranularity, 10020),
	SINCE(MemGetHandleForAddressRange, 11070),
	SINCE(MemGetInfo, 3020),
	SINCE(MemHostAlloc, 2020),
	SINCE(MemHostRegister, 6050),
	SINCE(MemHostUnregister, 4000),
	SINCE(MemImportFromShareableHandle, 10020),
	SINCE(MemMap, 10020),
	SINCE(MemPoolCreate, 11020),
	SINCE(MemPoolDestroy, 11020),
	SINCE(MemPoolSetAccess, 11020),
	SINCE(MemPoolSetAttribute, 11020),
	SINCE(MemPoolTrimTo, 11020),
	SINCE(MemRelease, 10020),
	SINCE(MemRetainAllocationHandle, 11000),
	SINCE(MemSetAccess, 10020),
	SINCE(MemUnmap, 10020),
	SINCE(Memcpy3DAsync, 3020),
	SINCE(MemcpyDtoDAsync, 3020),
	SINCE(MemcpyDtoHAsync, 3020),
	SINCE(MemcpyHtoDAsync, 3020),
	SINCE(MemsetD16Async, 3020),
	SINCE(MemsetD32Async, 3020),
	SINCE(MemsetD8Async, 3020),
	SINCE(ModuleGetFunction, 2000),
	SINCE(ModuleGetGlobal, 3020),
	SINCE(ModuleLoadDataEx, 2010),
	SINCE(ModuleUnload, 2000),
	SINCE(OccupancyMaxActiveBlocksPerMultiprocessor, 6050),
	SINCE(OccupancyMaxPotentialBlockSize, 6050),
	SINCE(PointerGetAttributes, 7000),
	SINCE(PointerSetAttribute, 6000),
	SINCE(StreamBeginCapture, 10010),
	SINCE(StreamCreateWithPriority, 5050),
	SINCE(StreamDestroy, 4000),
	SINCE(StreamEndCapture, 10000),
	UNTIL(StreamGetCaptureInfo, 11030, 12030, cuStreamGetCaptureInfo_v2),
	UNTIL(StreamGetCtx, 9020, 12050, cuStreamGetCtx),
	SINCE(StreamGetPriority, 5050),
	SINCE(StreamIsCapturing, 10000),
	SINCE(StreamQuery, 2000),
	SINCE(StreamSynchronize, 2000),
	UNTIL(StreamUpdateCaptureDependencies, 11030, 12030, cuStreamUpdateCaptureDependencies),
	SINCE(StreamWaitEvent, 3020),
	SINCE(StreamWriteValue32, 11070),
	SINCE(ThreadExchangeStreamCaptureMode, 10010),
};

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
			  CUdriverProcAddressQueryResult *found)
{
	int own_version;

	cuDriverGetVersion(&own_version);
	REQUIRE(version <= own_version, INVALID_VALUE);
	*function = NULL;
	for (size_t i = 0; i < ARRAY_SIZE(entries); i++)
		if (!strcmp(name, entries[i].name) && version >= entries[i].first &&
		    version < entries[i].changed)
			*function = entries[i].function;
	if (found)
		*found = *function ? CU_GET_PROC_ADDRESS_SUCCESS :
				     CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
	return CUDA_SUCCESS;
}

/* NVRTC and CUPTI call this, the way into the real driver's private parts, without a check. */
CUresult cuGetExportTable(const void **table, const CUuuid *id)
{
	*table = NULL;
	return CUDA_ERROR_NOT_SUPPORTED;
}
