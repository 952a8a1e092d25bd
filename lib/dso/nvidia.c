// SPDX-License-Identifier: MIT
/* Finds out why a libcuda that loads will not start. */
#include "dso/nvidia.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/status.h"

enum {
	RESULT_NO_DEVICE = 100,
	RESULT_DRIVER_MISMATCH = 803,
	RESULT_COMPAT_NOT_SUPPORTED = 804,
};

/* Two or three numbers with dots between them. */
static bool is_version(const char *word)
{
	int numbers = 0;

	do {
		size_t digits = strspn(word, "0123456789");

		if (!digits)
			return false;
		word += digits;
		numbers++;
	} while (*word++ == '.');
	return !word[-1] && (numbers == 2 || numbers == 3);
}

bool ferry_nvidia_module_version(const char *root, char *version, size_t size)
{
	char path[PATH_MAX], banner[512] = "", *rest = banner, *word;
	FILE *file;

	snprintf(path, sizeof(path), "%s/proc/driver/nvidia/version", root);
	file = fopen(path, "re");
	if (file) {
		if (!fgets(banner, sizeof(banner), file))
			*banner = '\0';
		fclose(file);
	}
	/* The open and the proprietary module put it in different places. */
	do
		word = strsep(&rest, " \t\n");
	while (word && !is_version(word));
	snprintf(version, size, "%s", word ? word : "");
	return word;
}

static int access_error(const char *root, const char *file, int mode)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s%s", root, file);
	return access(path, mode) ? errno : 0;
}

#define blame(why, failure, ...) \
	ferry_fail_from(why, FERRY_FAILED_PRECONDITION, FERRY_SOURCE_LOADER, failure, __VA_ARGS__)

static enum ferry_code find_cause(const char *root, const char *library, int result,
				  struct ferry_status *why)
{
	const char *suffix = strstr(basename(library), ".so.");
	const char *own = suffix && is_version(suffix + 4) ? suffix + 4 : NULL;
	const char *visible = getenv("CUDA_VISIBLE_DEVICES");
	int control = access_error(root, "/dev/nvidiactl", R_OK | W_OK);
	char module[32];
	bool running = ferry_nvidia_module_version(root, module, sizeof(module));

	if (result == RESULT_DRIVER_MISMATCH || result == RESULT_COMPAT_NOT_SUPPORTED ||
	    (running && own && strcmp(own, module) != 0))
		return blame(
			why, FERRY_LOAD_DRIVER_MISMATCH,
			"libcuda's version (%s) does not match that of NVIDIA's kernel module (%s); after an upgrade, reboot or reload the module",
			own ? own : "unknown", running ? module : "unknown");
	if (result == RESULT_NO_DEVICE && visible)
		return blame(why, FERRY_LOAD_NO_DEVICE,
			     "no GPU is visible, and CUDA_VISIBLE_DEVICES is \"%s\"", visible);
	if (!running && control == ENOENT)
		return blame(
			why, FERRY_LOAD_NO_KERNEL_DRIVER,
			"NVIDIA's kernel module is not running: there is no /proc/driver/nvidia/version; try modprobe nvidia");
	if (control)
		return blame(why, FERRY_LOAD_NO_DEVICE,
			     "/dev/nvidiactl %s; a container must be started with a GPU",
			     control == ENOENT ? "does not exist" : "is closed to this user");
	if (result == RESULT_NO_DEVICE)
		return blame(why, FERRY_LOAD_NO_DEVICE, "NVIDIA's kernel module has found no GPU");
	return ferry_fail_from(why, FERRY_UNAVAILABLE, FERRY_SOURCE_CUDA, result,
			       "the driver does not start; dmesg may say why");
}

enum ferry_code ferry_nvidia_diagnose(const char *root, const char *library, int result,
				      const char *result_name, struct ferry_status *why)
{
	enum ferry_code code = find_cause(root, library, result, why);
	char host[HOST_NAME_MAX + 1] = "";

	gethostname(host, sizeof(host) - 1);
	ferry_status_append(why, " (on %s, cuInit in %s gave %s)", host, library, result_name);
	return code;
}
