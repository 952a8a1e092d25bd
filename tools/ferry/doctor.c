// SPDX-License-Identifier: MIT
/* ferry doctor: its options, and running each stage where it can do no harm. */
#include "doctor.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "commands.h"
#include "units.h"

#define DEFAULT_TIMEOUT_NS (10 * NS_PER_SECOND)
#define MAX_TIMEOUT_NS (86400 * NS_PER_SECOND)
#define DEFAULT_BYTES MIB
/* A step's own waits end after two timeouts, and say more than that it hung. */
#define TIMEOUTS_PER_STEP 3
#define POLL_NS (2 * NS_PER_MS)

enum {
	OPTION_PEER = 0x100,
	OPTION_LISTEN,
	OPTION_SIZE,
	OPTION_TIMEOUT,
	OPTION_JSON,
};

/* Returns false if it has stayed at one step for too long. */
static bool await_stage(struct report *report, pid_t child, uint64_t limit_ns, int *status)
{
	unsigned int steps = report->steps;

	for (uint64_t waited_ns = 0; waited_ns < limit_ns; waited_ns += POLL_NS) {
		if (waitpid(child, status, WNOHANG))
			return true;
		if (steps != report->steps) {
			steps = report->steps;
			waited_ns = 0;
		}
		usleep(POLL_NS / 1000);
	}
	return false;
}

static void run_stage(struct report *report, const char *check, void (*stage)(struct report *))
{
	uint64_t limit_ns = TIMEOUTS_PER_STEP * report->options->channel.timeout_ns;
	pid_t parent = getpid(), child;
	int status = 0;

	report_doing(report, "this check");
	child = fork();
	if (!child) {
		if (!prctl(PR_SET_PDEATHSIG, SIGKILL) && getppid() == parent)
			stage(report);
		exit(EXIT_SUCCESS);
	}
	if (child < 0) {
		report_add(report, GRADE_FAIL, check, "no-process", "cannot start a process: %m");
		report_fix(report, "ulimit -u \"$(ulimit -Hu)\"");
	} else if (!await_stage(report, child, limit_ns, &status)) {
		/* Not waited for: one that hangs in a driver may never go. */
		kill(child, SIGKILL);
		report_add(report, GRADE_FAIL, check, "hung",
			   "%s has not ended after %s; the kernel's log may say why", report->doing,
			   format_duration(limit_ns / 1e9).text);
		report_fix(report, "sudo dmesg | tail");
	} else if (status) {
		report_add(report, GRADE_FAIL, check, "crashed", "%s has ended the process: %s",
			   report->doing,
			   WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) :
						 FORMAT("exit status %d", WEXITSTATUS(status)));
		report_fix(report, "sudo dmesg | tail");
	}
}

static void examine_machine(struct report *report)
{
	run_stage(report, "system", check_system);
	run_stage(report, "module", check_module);
	run_stage(report, "cuda", check_cuda);
	run_stage(report, "rdma", check_rdma);
	run_stage(report, "memlock", check_memlock);
	run_stage(report, "transfers", check_local);
	if (report->needs_secret)
		run_stage(report, "transfers", check_local);
}

static int examine(const struct doctor_options *options)
{
	struct report *report = mmap(NULL, sizeof(*report), PROT_READ | PROT_WRITE,
				     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct ferry_status why;

	if (report == MAP_FAILED)
		return cli_finish(fail_errno(&why, "cannot make the report"), &why);
	report->options = options;
	signal(SIGCHLD, SIG_DFL);
	if (options->channel.to)
		run_stage(report, "peer", check_peer);
	else
		examine_machine(report);
	if (options->json)
		report_print_json(report);
	else
		report_print_text(report);
	return cli_finish(FERRY_OK, NULL) ?: report_works(report) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static error_t parse_option(int key, char *text, struct argp_state *state)
{
	struct doctor_options *options = state->input;

	switch (key) {
	case ARGP_KEY_INIT:
		state->child_inputs[0] = &options->channel;
		return 0;
	case OPTION_PEER:
		options->channel.to = text;
		return 0;
	case OPTION_LISTEN:
		options->channel.listen = text;
		return 0;
	case OPTION_SIZE:
		options->bytes = cli_size(state, "--size", text);
		if (!options->bytes)
			argp_error(state, "--size takes at least 1 byte");
		return 0;
	case OPTION_TIMEOUT:
		options->channel.timeout_ns = cli_duration_ns(state, "--timeout", text);
		if (options->channel.timeout_ns > MAX_TIMEOUT_NS)
			argp_error(state, "--timeout takes at most a day");
		return 0;
	case OPTION_JSON:
		options->json = true;
		return 0;
	case ARGP_KEY_ARG:
		argp_error(state,
			   "it takes only options; an address goes after --peer or --listen");
		return 0;
	case ARGP_KEY_END:
		if (options->channel.listen && options->channel.to)
			argp_error(state, "--listen and --peer exclude each other");
		if (options->channel.listen && options->json)
			argp_error(state,
				   "--json is for the end with --peer, which has the report");
		return 0;
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

static const struct argp_option option_list[] = {
	{ "peer", OPTION_PEER, "HOST:PORT", 0, "try each path to the node that listens there" },
	{ "listen", OPTION_LISTEN, "HOST:PORT", 0,
	  "be the other end for --peer, until interrupted; beyond loopback it needs a secret" },
	{ "size", OPTION_SIZE, "SIZE", 0, "of the tensors that are tried (1M)" },
	{ "timeout", OPTION_TIMEOUT, "TIME", 0, "for each connection and transfer (10s)" },
	{ "json", OPTION_JSON, NULL, 0, "print one JSON object" },
	{ NULL },
};

static const struct argp_child children[] = { { &trust_argp }, { NULL } };

static const struct argp parser = {
	option_list,
	parse_option,
	NULL,
	"Check what Ferry can use on this machine, show the path that each kind of transfer takes, "
	"and give the commands that fix what is wrong. It changes nothing.\v"
	"It checks the kernel module, CUDA, RDMA, the memlock limit, ptrace rights and GPUDirect, "
	"and moves real tensors between two processes. Run it as the user, and in the container "
	"and environment, of the job.\n\n"
	"With --peer it tries each path in both directions, if `ferry doctor --listen` is at the "
	"other end. To any other node it only connects, once, and sends nothing.\n\n"
	"The exit status is 0 if Ferry can work at all, or with that peer, even if slowly.\n\n"
	"Examples:\n"
	"  ferry doctor\n"
	"  ferry doctor --size 256M --json\n"
	"  ferry doctor --listen 0.0.0.0:7400 --secret-file key\n"
	"  ferry doctor --peer gpu7:7400 --secret-file key\n",
	children,
};

int doctor_main(int argc, char **argv)
{
	struct doctor_options options = { .channel.timeout_ns = DEFAULT_TIMEOUT_NS,
					  .bytes = DEFAULT_BYTES };
	struct ferry_status why;
	char secret[SECRET_SIZE];

	cli_parse(&parser, argc, argv, &options);
	/* Once for all its nodes, since the file may be a pipe. */
	if (options.channel.secret_file) {
		if (channel_read_secret(options.channel.secret_file, secret, &why))
			return cli_finish(why.code, &why);
		options.channel.secret = secret;
	}
	if (!options.channel.listen)
		return examine(&options);
	/* CUDA may take longer to start than a visitor would wait. */
	hello_of_machine();
	return cli_finish(doctor_listen(&options.channel, NULL, -1, &why), &why);
}
