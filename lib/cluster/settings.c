// SPDX-License-Identifier: MIT
/* What the options and the environment ask of a join, and which source they point to. */
#include <stdlib.h>
#include <string.h>

#include "base/options.h"
#include "cluster/job.h"

#define RANK_PREFIX "rank"

const char *ferry_setting(const char *given, const char *variable)
{
	const char *value = given && *given ? given : secure_getenv(variable);

	return value && *value ? value : NULL;
}

bool ferry_parse_number(const char *text, uint32_t *number)
{
	unsigned long long value = strtoull(text, NULL, 10);

	if (!*text || text[strspn(text, "0123456789")] || value > UINT32_MAX)
		return false;
	*number = value;
	return true;
}

bool ferry_name_is_rank(const char *name, uint32_t *rank)
{
	return !strncmp(name, RANK_PREFIX, strlen(RANK_PREFIX)) &&
	       ferry_parse_number(name + strlen(RANK_PREFIX), rank);
}

enum ferry_code ferry_check_name(const char *name, uint32_t rank, struct ferry_status *why)
{
	uint32_t named;

	if (strnlen(name, FERRY_MAX_NAME_LENGTH + 1) > FERRY_MAX_NAME_LENGTH)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "the name \"%.40s...\" is longer than the limit of %d bytes",
				  name, FERRY_MAX_NAME_LENGTH);
	if (!*name)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "rank %u has an empty name", rank);
	if (ferry_parse_number(name, &named) || (ferry_name_is_rank(name, &named) && named != rank))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "rank %u cannot be named \"%s\", which stands for rank %u", rank,
				  name, named);
	return FERRY_OK;
}

static bool is_set(const char *variable)
{
	return ferry_setting(NULL, variable);
}

static enum ferry_code explain_no_source(struct ferry_status *why)
{
	if (is_set("SLURM_STEP_ID"))
		return ferry_fail(
			why, FERRY_FAILED_PRECONDITION,
			"SLURM_STEP_ID is set and PMIX_RANK is not; start the job with srun --mpi=pmix, or set FERRY_MEMBERS");
	if (is_set("PMI_RANK"))
		return ferry_fail(
			why, FERRY_FAILED_PRECONDITION,
			"PMI_RANK is set and PMIX_RANK is not; use a launcher that has PMIx, such as Open MPI's mpirun, or set FERRY_MEMBERS");
	return ferry_fail(
		why, FERRY_NOT_FOUND,
		"there is no job to join: none of FERRY_MEMBERS, TF_CONFIG and PMIX_RANK is set");
}

static enum ferry_code find_source(struct ferry_job_options *options, struct ferry_status *why)
{
	if (options->store)
		options->source = FERRY_JOB_STORE;
	else if (options->members || is_set("FERRY_MEMBERS") || is_set("TF_CONFIG"))
		return FERRY_OK; /* the text says which of the two lists it is */
	/* Where srun starts torchrun, a worker inherits the PMIx rank of torchrun itself. */
	else if (is_set("TORCHELASTIC_RUN_ID"))
		return ferry_fail(
			why, FERRY_FAILED_PRECONDITION,
			"TORCHELASTIC_RUN_ID is set, and only PyTorch can reach torchrun's store; join from Python, pass a store, or set FERRY_MEMBERS");
	else if (is_set("PMIX_RANK"))
		options->source = FERRY_JOB_PMIX;
	else
		return explain_no_source(why);
	return FERRY_OK;
}

static enum ferry_code read_port_offset(struct ferry_job_options *options, struct ferry_status *why)
{
	const char *text = options->port_offset ? NULL : ferry_setting(NULL, "FERRY_PORT_OFFSET");

	if (text && !ferry_parse_number(text, &options->port_offset))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "FERRY_PORT_OFFSET is \"%.100s\", which is not a number", text);
	return FERRY_OK;
}

/* A file of variables that has CRLF leaves the CR, which a message that quotes it would hide. */
static enum ferry_code refuse_line_ends(struct ferry_status *why)
{
	static const char *const variables[] = { "FERRY_RANK",	  "FERRY_PORT_OFFSET",
						 "FERRY_NETWORK", "FERRY_ADVERTISE",
						 "FERRY_LISTEN",  "FERRY_TRUST_STORE" };

	for (size_t i = 0; i < ARRAY_SIZE(variables); i++) {
		const char *value = ferry_setting(NULL, variables[i]);

		if (value && strpbrk(value, "\r\n"))
			return ferry_fail(why, FERRY_INVALID_ARGUMENT,
					  "%s has a line end (CR or LF) in it", variables[i]);
	}
	return FERRY_OK;
}

static void drop_if_empty(const char **text)
{
	if (*text && !**text)
		*text = NULL;
}

enum ferry_code ferry_joining_read(struct ferry_joining *joining,
				   const struct ferry_job_options *given, struct ferry_status *why)
{
	struct ferry_job_options *options = &joining->options;
	struct ferry_node_options *node = &joining->node;
	enum ferry_code code =
		ferry_options_read(options, sizeof(*options), given, "ferry_job_options", why);

	if (!code)
		code = ferry_options_read(node, sizeof(*node), options->node, "ferry_node_options",
					  why);
	if (!code)
		code = refuse_line_ends(why);
	if (!code)
		code = read_port_offset(options, why);
	if (code)
		return code;
	if (options->flags)
		return ferry_fail(why, FERRY_UNIMPLEMENTED, "unknown job flags %#x",
				  options->flags);
	if (options->reserved)
		return ferry_fail(why, FERRY_UNIMPLEMENTED,
				  "the job options' reserved field is set");
	if (!ferry_job_source_name(options->source))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "there is no job source %d",
				  options->source);
	drop_if_empty(&options->members);
	drop_if_empty(&options->self);
	drop_if_empty(&node->name);
	options->network = ferry_setting(options->network, "FERRY_NETWORK");
	options->advertise = ferry_setting(options->advertise, "FERRY_ADVERTISE");
	node->size = sizeof(*node);
	node->listen = ferry_setting(node->listen, "FERRY_LISTEN");
	/* As for any node, an empty option means no secret, whatever the environment has. */
	if (!node->secret)
		node->secret = secure_getenv("FERRY_SECRET");
	return options->source ? FERRY_OK : find_source(options, why);
}

const char *ferry_job_source_name(enum ferry_job_source source)
{
	static const char *const names[] = {
		[FERRY_JOB_AUTO] = "auto", [FERRY_JOB_STORE] = "store",
		[FERRY_JOB_LIST] = "list", [FERRY_JOB_TF_CONFIG] = "tf-config",
		[FERRY_JOB_PMIX] = "pmix",
	};

	return (size_t)source < ARRAY_SIZE(names) ? names[source] : NULL;
}
