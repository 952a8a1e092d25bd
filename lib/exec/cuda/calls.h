/* SPDX-License-Identifier: MIT */
/*
 * The driver's functions that Ferry calls, without their "cu", each with the CUDA version whose
 * signature is meant. Asking for a later version can give other arguments under the same name.
 */
#ifndef FERRY_EXEC_CUDA_CALLS_H
#define FERRY_EXEC_CUDA_CALLS_H

/* clang-format off */
#define FERRY_CUDA_CALLS(X) \
	X(Init, 2000) \
	X(DriverGetVersion, 2020) \
	X(GetErrorName, 6000) \
	X(GetErrorString, 6000) \
	X(DeviceGet, 2000) \
	X(DeviceGetCount, 2000) \
	X(DeviceGetName, 2000) \
	X(DeviceGetUuid, 11040) \
	X(DeviceGetPCIBusId, 4010) \
	X(DeviceTotalMem, 3020) \
	X(DeviceGetAttribute, 2000) \
	X(DeviceCanAccessPeer, 4000) \
	X(DevicePrimaryCtxRetain, 7000) \
	X(DevicePrimaryCtxRelease, 11000) \
	X(CtxGetCurrent, 4000) \
	X(CtxPushCurrent, 4000) \
	X(CtxPopCurrent, 4000) \
	X(CtxEnablePeerAccess, 4000) \
	X(CtxGetStreamPriorityRange, 5050) \
	X(ThreadExchangeStreamCaptureMode, 10010) \
	X(MemGetInfo, 3020) \
	X(MemAlloc, 3020) \
	X(MemAllocManaged, 6000) \
	X(MemFree, 3020) \
	X(MemHostAlloc, 2020) \
	X(MemFreeHost, 2000) \
	X(MemHostRegister, 6050) \
	X(MemHostUnregister, 4000) \
	X(MemGetAddressRange, 3020) \
	X(PointerGetAttributes, 7000) \
	X(PointerSetAttribute, 6000) \
	X(MemPoolCreate, 11020) \
	X(MemPoolDestroy, 11020) \
	X(MemPoolSetAttribute, 11020) \
	X(MemPoolSetAccess, 11020) \
	X(MemPoolTrimTo, 11020) \
	X(MemAllocFromPoolAsync, 11020) \
	X(MemFreeAsync, 11020) \
	X(MemcpyHtoDAsync, 3020) \
	X(MemcpyDtoHAsync, 3020) \
	X(MemcpyDtoDAsync, 3020) \
	X(Memcpy3DAsync, 3020) \
	X(MemsetD8Async, 3020) \
	X(MemsetD16Async, 3020) \
	X(MemsetD32Async, 3020) \
	X(StreamCreateWithPriority, 5050) \
	X(StreamDestroy, 4000) \
	X(StreamQuery, 2000) \
	X(StreamGetCtx, 9020) \
	X(StreamGetPriority, 5050) \
	X(StreamWaitEvent, 3020) \
	X(StreamWriteValue32, 11070) \
	X(LaunchHostFunc, 10000) \
	X(EventCreate, 2000) \
	X(EventDestroy, 4000) \
	X(EventRecord, 2000) \
	X(EventQuery, 2000) \
	X(EventElapsedTime, 2000) \
	X(ModuleLoadDataEx, 2010) \
	X(ModuleUnload, 2000) \
	X(ModuleGetFunction, 2000) \
	X(ModuleGetGlobal, 3020) \
	X(FuncGetAttribute, 2020) \
	X(FuncSetAttribute, 9000) \
	X(FuncSetCacheConfig, 3000) \
	X(FuncGetParamInfo, 12040) \
	X(OccupancyMaxActiveBlocksPerMultiprocessor, 6050) \
	X(OccupancyMaxPotentialBlockSize, 6050) \
	X(LaunchKernel, 4000) \
	X(LaunchKernelEx, 11060) \
	X(StreamBeginCapture, 10010) \
	X(StreamEndCapture, 10000) \
	X(StreamGetCaptureInfo, 11030) \
	X(StreamUpdateCaptureDependencies, 11030) \
	X(GraphAddChildGraphNode, 10000) \
	X(GraphInstantiateWithFlags, 11040) \
	X(GraphExecUpdate, 12000) \
	X(GraphLaunch, 10000) \
	X(GraphExecDestroy, 10000) \
	X(GraphDestroy, 10000) \
	X(MemGetAllocationGranularity, 10020) \
	X(MemAddressReserve, 10020) \
	X(MemAddressFree, 10020) \
	X(MemCreate, 10020) \
	X(MemRelease, 10020) \
	X(MemMap, 10020) \
	X(MemUnmap, 10020) \
	X(MemSetAccess, 10020) \
	X(MemRetainAllocationHandle, 11000) \
	X(MemExportToShareableHandle, 10020) \
	X(MemImportFromShareableHandle, 10020) \
	X(IpcGetMemHandle, 4010) \
	X(IpcOpenMemHandle, 11000) \
	X(IpcCloseMemHandle, 4010) \
	X(MemGetHandleForAddressRange, 11070) \
	X(FlushGPUDirectRDMAWrites, 11030)
/* clang-format on */

#endif
