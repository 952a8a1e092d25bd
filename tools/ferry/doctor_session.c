// SPDX-License-Identifier: MIT
/* The visitor's side of two doctors: which transfers to try on one connection. */
#include <string.h>

#include <ferry/device.h>
#include <ferry/inspect.h>

#include "doctor.h"

#define SMALL_BYTES 64

/* What an application may have. The library chooses the path. */
static const struct trial kinds[] = {
	{ .bytes = SMALL_BYTES, .from = MEMORY_MALLOC, .to = MEMORY_MALLOC },
	{ .from = MEMORY_FERRY, .to = MEMORY_FERRY },
	{ .from = MEMORY_MALLOC, .to = MEMORY_MALLOC },
	{ .from = MEMORY_GPU, .to = MEMORY_GPU },
	{ .from = MEMORY_GPU, .to = MEMORY_SECOND_GPU },
	{ .from = MEMORY_GPU, .to = MEMORY_FERRY },
	{ .from = MEMORY_FERRY, .to = MEMORY_GPU },
};

/* Each path, with the memory that it is meant for. The library says why if it is not there. */
static const struct demand {
	enum ferry_transport transport;
	enum ferry_path path;
	enum trial_memory memory;
} demands[] = {
	{ FERRY_TRANSPORT_SHM, FERRY_PATH_SHM_MAP, MEMORY_FERRY },
	{ FERRY_TRANSPORT_SHM, FERRY_PATH_SHM_SHARE, MEMORY_MALLOC },
	{ FERRY_TRANSPORT_SHM, FERRY_PATH_SHM_READ, MEMORY_MALLOC },
	{ FERRY_TRANSPORT_SHM, FERRY_PATH_SHM_STAGED, MEMORY_MALLOC },
	{ FERRY_TRANSPORT_SHM, FERRY_PATH_CUDA_IPC, MEMORY_GPU },
	{ FERRY_TRANSPORT_SHM, FERRY_PATH_CUDA_STAGED, MEMORY_GPU },
	{ FERRY_TRANSPORT_VERBS, FERRY_PATH_VERBS, MEMORY_FERRY },
	{ FERRY_TRANSPORT_VERBS, FERRY_PATH_VERBS, MEMORY_GPU },
	{ FERRY_TRANSPORT_VERBS, FERRY_PATH_VERBS_STAGED, MEMORY_MALLOC },
	{ FERRY_TRANSPORT_TCP, FERRY_PATH_TCP, MEMORY_MALLOC },
	{ FERRY_TRANSPORT_TCP, FERRY_PATH_TCP_STAGED, MEMORY_GPU },
};

struct hello hello_of_machine(void)
{
	const struct ferry_rdma_port *ports = NULL;
	struct hello hello = { 0 };

	ferry_device_count(FERRY_PLATFORM_CUDA, &hello.gpus, NULL);
	ferry_rdma_ports_list(&ports, NULL);
	for (const struct ferry_rdma_port *port = ports; port; port = port->next)
		hello.has_rdma |= !port->refusal;
	ferry_rdma_ports_free(ports);
	return hello;
}

enum ferry_code session_connect(struct session *session, const struct channel_options *options,
				struct ferry_status *why)
{
	struct channel *channel = &session->channel;
	enum ferry_code code = channel_open(channel, options, why);

	/* A transfer gets half of it. */
	session->own.timeout_ns = channel->options.timeout_ns = 2 * options->timeout_ns;
	return code  ?:
		       ferry_node_connect(channel->node, options->to, options->timeout_ns,
					  &channel->peer, why);
}

/* By its name, since any message could be taken by an application for one of its own. */
bool session_has_doctor(const struct session *session)
{
	return !strncmp(ferry_peer_name(session->channel.peer), LISTENER_PREFIX,
			strlen(LISTENER_PREFIX));
}

void session_close(struct session *session, enum ferry_code code, const struct ferry_status *why)
{
	/* Only a doctor that has been greeted is told of a failure. */
	channel_close(&session->channel, session->channel.hearing ? code : FERRY_OK, why);
}

static bool has_memory(const struct hello *end, enum trial_memory memory)
{
	return memory < MEMORY_GPU || (int32_t)(memory - MEMORY_GPU) < end->gpus;
}

static void report_failure(struct report *report, const struct transfer *transfer,
			   enum direction direction)
{
	const struct trial_outcome *outcome = &transfer->outcomes[direction];
	const char *check = ferry_transport_name(transfer->transport);

	if (!outcome->code || trial_was_refused(&transfer->trial, outcome))
		return;
	/* One cause often fails many transfers. */
	for (size_t i = 0; i < report->finding_count; i++)
		if (!strcmp(report->findings[i].check, check) &&
		    strstr(report->findings[i].text, outcome->message))
			return;
	report_add(report, GRADE_FAIL, check,
		   outcome->wrong_data ? "wrong-data" : "transfer-failed", "%s %s: %s",
		   direction == SENDING ? "sending" : "receiving",
		   trial_label(&transfer->trial).text, outcome->message);
	if (transfer->trial.from >= MEMORY_GPU || transfer->trial.to >= MEMORY_GPU)
		report_fix(report,
			   "nvidia-smi  # is the GPU full, or in an exclusive compute mode?");
	else if (outcome->code == FERRY_DEADLINE_EXCEEDED &&
		 transfer->transport == FERRY_TRANSPORT_VERBS)
		report_fix(report, "export RDMA_MTU=1024  # if a switch drops large packets");
}

static enum ferry_code try_direction(struct session *session, struct report *report,
				     struct transfer *transfer, enum direction direction,
				     struct ferry_status *why)
{
	struct trial_outcome *outcome = &transfer->outcomes[direction];
	struct trial *trial = &transfer->trial;
	bool sends = direction == SENDING;
	enum ferry_code code;

	if (!has_memory(sends ? &session->own : &session->peers, trial->from) ||
	    !has_memory(sends ? &session->peers : &session->own, trial->to))
		return FERRY_OK;
	report_doing(report, FORMAT("a transfer of %s over %s", trial_label(trial).text,
				    ferry_transport_name(transfer->transport)));
	trial->seed = ferry_node_incarnation(session->channel.node) + report->steps;
	trial->visitor_sends = sends;
	code = channel_put(&session->channel, "trial", trial, sizeof(*trial), why);
	if (!code)
		code = trial_run(&session->channel, trial, direction, outcome, why);
	if (code && !outcome->code) {
		outcome->code = code;
		cli_format(outcome->message, "%s", first_line(why));
	}
	transfer->tried[direction] = true;
	report_failure(report, transfer, direction);
	return code;
}

static enum ferry_code try_kind(struct session *session, struct report *report, struct trial trial,
				bool both_ways, struct ferry_status *why)
{
	struct transfer *transfer = &report->transfers[report->transfer_count];
	enum ferry_code code;

	_Static_assert(3 * ARRAY_SIZE(kinds) + ARRAY_SIZE(demands) <= MAX_TRANSFERS, "all fit");
	trial.bytes = trial.bytes ?: report->options->bytes;
	*transfer = (struct transfer){ ferry_peer_transport(session->channel.peer), trial };
	code = try_direction(session, report, transfer, SENDING, why);
	if (!code && both_ways)
		code = try_direction(session, report, transfer, RECEIVING, why);
	report->transfer_count += transfer->tried[SENDING] || transfer->tried[RECEIVING];
	return code;
}

static enum ferry_code greet(struct session *session, struct ferry_status *why)
{
	enum ferry_code code =
		channel_greet(&session->channel,
			      (struct channel_roles){ "doctor --peer", "doctor --listen" }, why);

	return code  ?:
		       channel_exchange(&session->channel, "hello", &session->own, &session->peers,
					sizeof(session->own), why);
}

enum ferry_code session_examine(struct session *session, struct report *report, bool both_ways,
				struct ferry_status *why)
{
	enum ferry_transport transport = ferry_peer_transport(session->channel.peer);
	enum ferry_code code;

	report_doing(report, "greeting the other doctor");
	code = greet(session, why);
	if (code) {
		report_add(report, GRADE_FAIL, ferry_transport_name(transport), "no-answer",
			   "connected, but then: %s", first_line(why));
		return code;
	}
	for (size_t i = 0; i < ARRAY_SIZE(kinds) && !code; i++)
		if (kinds[i].to != MEMORY_SECOND_GPU || transport == FERRY_TRANSPORT_SHM)
			code = try_kind(session, report, kinds[i], both_ways, why);
	for (size_t i = 0; i < ARRAY_SIZE(demands) && !code; i++) {
		const struct trial trial = { .from = demands[i].memory,
					     .to = demands[i].memory,
					     .demand = demands[i].path };

		if (demands[i].transport == transport)
			code = try_kind(session, report, trial, both_ways, why);
	}
	return code  ?:
		       channel_put(&session->channel, "trial", &(struct trial){ 0 },
				   sizeof(struct trial), why);
}
