// SPDX-License-Identifier: GPL-2.0-only
/*
 * Preloaded into `ferry doctor`, to give it something to find. AILMENT is one of:
 *   no-ptrace                   a seccomp filter forbids process_vm_readv()
 *   cuda-hangs, cuda-crashes    when the driver is started
 *   lost-data                   a trial's receive succeeds and writes nothing
 *   last-byte                   it writes all but its last byte
 *   port-down, port-init, no-gid, iwarp, closed    of each device of the stand-in libibverbs
 */
#include <dlfcn.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <ferry/device.h>
#include <ferry/inspect.h>
#include <ferry/op.h>

#define NEXT(function) ((typeof(&(function)))dlsym(RTLD_NEXT, #function))

static unsigned char *last_byte;

static bool has(const char *ailment)
{
	const char *chosen = getenv("AILMENT");

	return chosen && !strcmp(chosen, ailment);
}

__attribute__((constructor)) static void forbid_reading(void)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { sizeof(filter) / sizeof(*filter), filter };

	if (has("no-ptrace") && (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
				 prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)))
		abort();
}

enum ferry_code ferry_device_count(enum ferry_platform platform, int32_t *count,
				   struct ferry_status *why)
{
	while (has("cuda-hangs"))
		pause();
	if (has("cuda-crashes"))
		raise(SIGKILL);
	return NEXT(ferry_device_count)(platform, count, why);
}

enum ferry_code ferry_recv(struct ferry_peer *peer, const char *key,
			   const struct ferry_tensor *into, const struct ferry_op_options *options,
			   struct ferry_op **op, struct ferry_status *why)
{
	if (into && !strncmp(key, "trial ", strlen("trial "))) {
		last_byte = (unsigned char *)into->data + into->shape[0] - 1;
		if (has("lost-data"))
			into = NULL;
	}
	return NEXT(ferry_recv)(peer, key, into, options, op, why);
}

enum ferry_code ferry_op_result(struct ferry_op *op, struct ferry_result *result,
				struct ferry_status *why)
{
	if (has("last-byte"))
		*last_byte ^= 0xff;
	return NEXT(ferry_op_result)(op, result, why);
}

#if FERRY_WITH_VERBS
#include "standins/verbs/standin.h"

enum ferry_code ferry_rdma_ports_list(const struct ferry_rdma_port **ports,
				      struct ferry_status *why)
{
	const char *path = getenv("FERRY_LIBIBVERBS");
	void *library = path ? dlopen(path, RTLD_NOW) : NULL;
	struct standin *standin = library ? dlsym(library, "verbs_standin") : NULL;

	for (int i = 0; standin && i < standin->device_count; i++) {
		struct standin_device *device = &standin->devices[i];

		if (has("port-down") || has("port-init"))
			device->ports[0].state = has("port-down") ? IBV_PORT_DOWN : IBV_PORT_INIT;
		if (has("no-gid"))
			device->gid_count = 0;
		if (has("iwarp"))
			device->ibv.transport_type = IBV_TRANSPORT_IWARP;
		if (has("closed"))
			device->open_error = EACCES;
	}
	return NEXT(ferry_rdma_ports_list)(ports, why);
}
#endif
