// SPDX-License-Identifier: MIT
/*
 * ferry doctor: real transfers to a child, and what they show of ptrace rights and GPUDirect. The
 * child only receives: Yama lets a parent read its child, which unrelated processes may not do.
 */
#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <inttypes.h>
#include <limits.h>
#include <net/if.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <unistd.h>

#include "doctor.h"

struct partner {
	pid_t pid;
	char address[PIPE_BUF]; /* or why it has none */
	char directory[PATH_MAX]; /* of its socket, if that is a file */
};

static bool loopback_is_up(void)
{
	struct ifaddrs *addresses;
	bool up = false;

	if (getifaddrs(&addresses))
		return true;
	for (const struct ifaddrs *it = addresses; it; it = it->ifa_next)
		up |= it->ifa_flags & IFF_LOOPBACK && it->ifa_flags & IFF_UP;
	freeifaddrs(addresses);
	return up;
}

static void be_partner(const struct report *report, const char *listen, pid_t parent, int pipe)
{
	struct channel_options options = report->options->channel;
	const struct hello own = { .gpus = report->gpus };
	struct ferry_status why;

	options.listen = listen;
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent)
		_exit(EXIT_FAILURE);
	if (doctor_listen(&options, &own, pipe, &why))
		dprintf(pipe, "!%s", why.message);
	_exit(EXIT_SUCCESS);
}

/* Before this process has started a thread or CUDA, neither of which a child could use. */
static enum ferry_code start_partner(struct partner *partner, const struct report *report,
				     bool on_loopback, struct ferry_status *why)
{
	pid_t parent = getpid();
	int ends[2];

	if (!on_loopback) {
		snprintf(partner->directory, sizeof(partner->directory), "%s/ferry-doctor-XXXXXX",
			 getenv("TMPDIR") ?: "/tmp");
		if (!mkdtemp(partner->directory))
			return fail_errno(why, "making %s", partner->directory);
	}
	if (pipe2(ends, O_CLOEXEC))
		return fail_errno(why, "making a pipe");
	partner->pid = fork();
	if (!partner->pid)
		be_partner(report,
			   on_loopback ? "localhost:0" :
					 FORMAT("unix:%s/socket", partner->directory),
			   parent, ends[1]);
	close(ends[1]);
	if (partner->pid < 0 || read(ends[0], partner->address, sizeof(partner->address) - 1) <= 0)
		strcpy(partner->address, "!the second process did not start");
	close(ends[0]);
	return *partner->address == '!' ? fail(why, FERRY_UNAVAILABLE, "%s", partner->address + 1) :
					  FERRY_OK;
}

static void stop_partner(const struct partner *partner)
{
	if (*partner->directory) {
		unlink(FORMAT("%s/socket", partner->directory));
		rmdir(partner->directory);
	}
	if (partner->pid > 0) {
		kill(partner->pid, SIGKILL);
		waitpid(partner->pid, NULL, 0);
	}
}

static void explain_no_link(struct report *report, enum ferry_transport transport,
			    struct ferry_status *why)
{
	if (transport == FERRY_TRANSPORT_SHM && why->code == FERRY_PERMISSION_DENIED &&
	    !report->needs_secret) {
		report_add(report, GRADE_WARN, "secret", "needed",
			   "even local peers need one here: %s", why->message);
		report_fix(report,
			   "export FERRY_SECRET=\"$(openssl rand -hex 32)\"  # the same for all");
		report->needs_secret = true;
		return;
	}
	/* Without RDMA there is still TCP. */
	report_add(report, transport == FERRY_TRANSPORT_VERBS ? GRADE_WARN : GRADE_FAIL,
		   ferry_transport_name(transport), "no-link",
		   "two processes here cannot connect: %s",
		   text_after(first_line(why), " is not there: "));
	if (strstr(why->message, "locked memory"))
		fix_memlock(report);
	else
		report_fix(report, "FERRY_LOG=debug ferry bench latency --transport %s",
			   ferry_transport_name(transport));
}

static void try_transport(struct report *report, const struct partner *partner,
			  enum ferry_transport transport)
{
	struct channel_options options = report->options->channel;
	struct session session = { .own.gpus = report->gpus };
	struct ferry_status why;
	enum ferry_code code;

	options.to = partner->address;
	options.transport = transport;
	report_doing(report, FORMAT("connecting over %s", ferry_transport_name(transport)));
	code = session_connect(&session, &options, &why);
	if (code)
		explain_no_link(report, transport, &why);
	else
		code = session_examine(&session, report, false, &why);
	report_doing(report, "disconnecting");
	session_close(&session, code, &why);
}

/* NULL if it was not tried, or has failed and so been reported. */
static const struct trial_outcome *demanded(const struct report *report, enum ferry_path path,
					    enum trial_memory memory)
{
	for (const struct transfer *it = report->transfers;
	     it < report->transfers + report->transfer_count; it++) {
		const struct trial_outcome *outcome = &it->outcomes[SENDING];

		if (it->trial.demand == path && it->trial.from == memory &&
		    (!outcome->code || trial_was_refused(&it->trial, outcome)))
			return outcome;
	}
	return NULL;
}

static void check_ptrace(struct report *report)
{
	const struct trial_outcome *read = demanded(report, FERRY_PATH_SHM_READ, MEMORY_MALLOC);
	const struct trial_outcome *share = demanded(report, FERRY_PATH_SHM_SHARE, MEMORY_MALLOC);
	long scope = sysfs_number("/proc/sys/kernel/yama/ptrace_scope", 0);
	const char *culprit = scope ? FORMAT("Yama's ptrace_scope is %ld", scope) :
				      "a seccomp filter or a security policy forbids it";

	if (!read)
		return;
	if (!read->code) {
		report_add(
			report, GRADE_OK, "ptrace", "", "a process may read another of its user%s",
			scope ? FORMAT(", but only with this one's CAP_SYS_PTRACE: %s", culprit) :
				"");
		return;
	}
	if (share && !share->code) {
		report_add(report, GRADE_NOTE, "ptrace", "denied",
			   "a process may not read another (%s), which the module makes up for",
			   culprit);
		return;
	}
	report_add(
		report, GRADE_WARN, "ptrace", "denied",
		"a process may not read another (%s), so memory from malloc takes an extra copy; the module is a safer cure than this",
		culprit);
	if (scope >= 3)
		report_fix(
			report,
			"echo kernel.yama.ptrace_scope=0 | sudo tee /etc/sysctl.d/99-ferry.conf  # and reboot");
	else if (scope)
		report_fix(report, "sudo sysctl kernel.yama.ptrace_scope=0%s", on_the_host(report));
	else if (report->container)
		report_fix(report, "docker run --cap-add SYS_PTRACE ...  # on the host");
	else
		report_fix(report,
			   "sudo systemctl edit UNIT  # add SystemCallFilter=process_vm_readv");
}

static void check_gpudirect(struct report *report)
{
	const struct trial_outcome *direct = demanded(report, FERRY_PATH_VERBS, MEMORY_GPU);
	const char *ways =
		report->gpu_dmabuf ? "by dma-buf or nvidia-peermem" : "by nvidia-peermem";

	if (!report->gpus) {
		report_add(report, GRADE_NOTE, "gpudirect", "no-gpu",
			   "needs a GPU and an RDMA port");
	} else if (direct && !direct->code) {
		report_add(report, GRADE_OK, "gpudirect", "", "the NIC reads and writes cuda:0");
	} else if (!report->gpu_rdma) {
		report_add(report, GRADE_NOTE, "gpudirect", "unsupported",
			   "cuda:0 does not offer it, so RDMA goes through host memory");
	} else if (!report->rdma || report->only_soft_roce) {
		report_add(report, GRADE_NOTE, "gpudirect", "no-nic",
			   "needs an RDMA card; cuda:0 offers it %s", ways);
	} else if (direct) {
		report_add(report, GRADE_WARN, "gpudirect", "unavailable",
			   "GPU tensors go through host memory: %s",
			   text_after(direct->message, " is not available: "));
		report_fix(report, "sudo modprobe nvidia-peermem%s", on_the_host(report));
	}
}

/* The module answered, which does not yet mean that it pins. */
static void check_sharing(struct report *report)
{
	const struct trial_outcome *share = demanded(report, FERRY_PATH_SHM_SHARE, MEMORY_MALLOC);

	if (!report->module || !share || !share->code)
		return;
	report_add(report, GRADE_WARN, "module", "does-not-pin", "%s",
		   text_after(share->message, " is not available: "));
	report_fix(report, "ferry regions  # shows what else counts against the memlock limit");
}

static void use_own_secret(void)
{
	uint64_t random[2];

	if (getrandom(random, sizeof(random), 0) == sizeof(random))
		setenv("FERRY_SECRET", FORMAT("%" PRIx64 "%" PRIx64, random[0], random[1]), 1);
}

void check_local(struct report *report)
{
	bool on_loopback = loopback_is_up(), had_secret = report->needs_secret;
	struct partner partner = { 0 };
	struct ferry_status why;

	if (had_secret)
		use_own_secret();
	if (!on_loopback && !had_secret) {
		report_add(report, GRADE_WARN, "network", "no-loopback",
			   "the loopback interface is down, so only unix: addresses work");
		report_fix(report, "sudo ip link set lo up");
	}
	report_doing(report, "starting a second process");
	if (start_partner(&partner, report, on_loopback, &why)) {
		report_add(report, GRADE_FAIL, "transfers", "no-node", "a node cannot open: %s",
			   why.message);
		if (strstr(why.message, strerror(EMFILE)))
			report_fix(report, "ulimit -n \"$(ulimit -Hn)\"");
		stop_partner(&partner);
		return;
	}
	try_transport(report, &partner, FERRY_TRANSPORT_SHM);
	/* Otherwise all of this runs again, with a secret. */
	if (report->needs_secret == had_secret) {
		if (report->rdma)
			try_transport(report, &partner, FERRY_TRANSPORT_VERBS);
		if (on_loopback)
			try_transport(report, &partner, FERRY_TRANSPORT_TCP);
		check_sharing(report);
		check_ptrace(report);
		check_gpudirect(report);
	}
	stop_partner(&partner);
}
