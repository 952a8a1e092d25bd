// SPDX-License-Identifier: MIT
/* ferry doctor: NVIDIA's driver, the GPUs, and the CUDA libraries, as the loader finds them. */
#include <stdlib.h>
#include <unistd.h>

#include <ferry/device.h>
#include <ferry/loader.h>

#include "doctor.h"
#include "topology.h"
#include "units.h"

/* Transfers need none of them. */
static const struct extra {
	enum ferry_library library;
	const char *use, *package;
} extras[] = {
	{ FERRY_LIBRARY_NVRTC, "compiling kernels at run time", "nvidia-cuda-nvrtc" },
	{ FERRY_LIBRARY_CUBLAS, "BLAS in libferry-math", "nvidia-cublas" },
	{ FERRY_LIBRARY_CUDNN, "DNN in libferry-math", "nvidia-cudnn" },
	{ FERRY_LIBRARY_CUFFT, "FFT in libferry-math", "nvidia-cufft" },
	{ FERRY_LIBRARY_CURAND, "random numbers in libferry-math", "nvidia-curand" },
	{ FERRY_LIBRARY_CUPTI, "profiling in libferry-math", "nvidia-cuda-cupti" },
};

static void fix_driver_files(struct report *report)
{
	if (report_fix_override(report, FERRY_LIBRARY_CUDA))
		return;
	if (report->container)
		report_fix(report, "docker run --gpus all ...  # on the host");
	else
		report_fix(
			report,
			"sudo apt-get install nvidia-driver libcuda1  # on Ubuntu: sudo ubuntu-drivers install");
}

static void fix_no_device(struct report *report)
{
	if (getenv("CUDA_VISIBLE_DEVICES"))
		report_fix(report, "unset CUDA_VISIBLE_DEVICES");
	else if (report->container)
		report_fix(report, "docker run --gpus all ...  # on the host");
	else if (access("/dev/nvidiactl", F_OK))
		report_fix(report, "sudo nvidia-modprobe -c 0 -u");
	else if (access("/dev/nvidiactl", R_OK | W_OK))
		report_fix(report, "sudo usermod -aG \"$(stat -c %%G /dev/nvidiactl)\" %s",
			   user_name().text);
	else
		report_fix(report, "sudo dmesg | grep NVRM");
}

static const char *load_cause(const struct ferry_status *why)
{
	static const char *const names[] = {
		[FERRY_LOAD_ABSENT] = "absent",
		[FERRY_LOAD_STUB] = "stub",
		[FERRY_LOAD_TOO_OLD] = "too-old",
		[FERRY_LOAD_TOO_NEW] = "too-new",
		[FERRY_LOAD_MISSING_DEPENDENCY] = "missing-dependency",
		[FERRY_LOAD_BROKEN] = "broken",
		[FERRY_LOAD_MISSING_SYMBOL] = "missing-symbol",
		[FERRY_LOAD_DRIVER_MISMATCH] = "driver-mismatch",
		[FERRY_LOAD_NO_KERNEL_DRIVER] = "no-kernel-driver",
		[FERRY_LOAD_NO_DEVICE] = "no-device",
		[FERRY_LOAD_NOT_BUILT] = "not-built",
	};

	if (why->source != FERRY_SOURCE_LOADER || why->native < 1 ||
	    (size_t)why->native >= ARRAY_SIZE(names))
		return "does-not-start";
	return names[why->native];
}

static void explain_no_gpu(struct report *report, struct ferry_status *why)
{
	int failure = why->source == FERRY_SOURCE_LOADER ? why->native : 0;
	bool has_card = pci_has(PCI_VENDOR_NVIDIA, PCI_CLASS_DISPLAY) ||
			sysfs_has("/dev/nvidia[0-9]*") || sysfs_has("/dev/dxg");
	bool hidden = failure == FERRY_LOAD_NO_DEVICE && getenv("CUDA_VISIBLE_DEVICES");

	/* A machine without a card may well have the toolkit, or a driver from its image. */
	if (!has_card && failure && !getenv("FERRY_LIBCUDA")) {
		report_add(report, GRADE_NOTE, "cuda", "no-gpu", "this machine has no NVIDIA GPU");
		return;
	}
	report_add(report, has_card && !hidden ? GRADE_FAIL : GRADE_WARN, "cuda", load_cause(why),
		   "GPU tensors cannot move: %s", first_line(why));
	switch (failure) {
	case FERRY_LOAD_NOT_BUILT:
		report_fix(report, "make CUDA_HOME=/usr/local/cuda  # in Ferry's sources");
		break;
	case FERRY_LOAD_DRIVER_MISMATCH:
		if (report->container)
			report_fix(
				report,
				"docker run --gpus all ...  # on the host, with no libcuda of the image's own");
		else
			report_fix(
				report,
				"sudo modprobe -r nvidia_peermem nvidia_uvm nvidia_drm nvidia_modeset nvidia && sudo modprobe nvidia  # or reboot");
		break;
	case FERRY_LOAD_NO_KERNEL_DRIVER:
		report_fix(report, "sudo modprobe nvidia%s", on_the_host(report));
		break;
	case FERRY_LOAD_NO_DEVICE:
		fix_no_device(report);
		break;
	case 0:
		report_fix(report, "sudo dmesg | grep NVRM");
		break;
	default:
		fix_driver_files(report);
	}
}

static void check_extra(struct report *report, const struct extra *extra, uint32_t cuda_version)
{
	const char *name = ferry_library_name(extra->library), *suffix = "-cu12";
	struct ferry_library_info info = { sizeof(info) };
	struct ferry_status why;

	report_doing(report, FORMAT("loading lib%s", name));
	if (!ferry_library_describe(extra->library, &info, &why)) {
		report_add(report, GRADE_OK, name, "", "%s", info.path);
		return;
	}
	if (why.native == FERRY_LOAD_ABSENT)
		report_add(report, GRADE_NOTE, name, "absent", "not found; only %s needs it",
			   extra->use);
	else
		report_add(report, GRADE_WARN, name, load_cause(&why), "%s will fail: %s",
			   extra->use, first_line(&why));
	if (cuda_version >= 13000)
		suffix = extra->library == FERRY_LIBRARY_CUDNN ? "-cu13" : "";
	if (!report_fix_override(report, extra->library))
		report_fix(report, "pip install --upgrade %s%s", extra->package, suffix);
}

static void describe_gpu(struct report *report, int32_t ordinal, struct ferry_device_info *info)
{
	struct ferry_status why;

	if (ferry_device_describe((struct ferry_device){ FERRY_PLATFORM_CUDA, ordinal }, info,
				  &why)) {
		report_add(report, GRADE_FAIL, "gpu", "no-answer", "cuda:%d: %s", ordinal,
			   first_line(&why));
		report_fix(report, "sudo dmesg | grep NVRM");
		return;
	}
	report_add(report, GRADE_OK, "gpu", "", "cuda:%d is %s with %s, at %s", ordinal, info->name,
		   format_size(info->memory_bytes).text, info->pci_address);
}

void check_cuda(struct report *report)
{
	struct ferry_library_info library = { sizeof(library), .path = "" };
	struct ferry_device_info first = { sizeof(first) }, each = { sizeof(each) };
	struct ferry_status why;
	int32_t count;

	report_doing(report, "starting NVIDIA's driver");
	if (ferry_device_count(FERRY_PLATFORM_CUDA, &count, &why) ||
	    ferry_device_describe((struct ferry_device){ FERRY_PLATFORM_CUDA }, &first, &why)) {
		explain_no_gpu(report, &why);
		return;
	}
	ferry_library_describe(FERRY_LIBRARY_CUDA, &library, NULL);
	report_add(report, GRADE_OK, "cuda", "", "CUDA %u.%u%s%s, from %s",
		   first.platform_version / 1000, first.platform_version % 1000 / 10,
		   *first.driver_version ? ", driver " : "", first.driver_version, library.path);
	for (int32_t ordinal = 0; ordinal < count; ordinal++)
		describe_gpu(report, ordinal, &each);
	report->gpus = count;
	report->gpu_dmabuf = first.features & FERRY_FEATURE_DMA_BUF;
	report->gpu_rdma = first.features & FERRY_FEATURE_GPUDIRECT_RDMA;
	for (size_t i = 0; i < ARRAY_SIZE(extras); i++)
		check_extra(report, &extras[i], first.platform_version);
}
