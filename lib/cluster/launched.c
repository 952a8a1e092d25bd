// SPDX-License-Identifier: MIT
#include "cluster/launched.h"

#include <stdio.h>
#include <string.h>

#include "base/hash.h"
#include "cluster/network.h"
#include "rendezvous/connect/greeting.h"

enum ferry_code ferry_launched_place(struct ferry_joining *joining, const char *tag, uint32_t rank,
				     uint32_t size, struct ferry_status *why)
{
	struct ferry_job *job = joining->job;

	if (rank >= size || size > FERRY_MAX_JOB_SIZE)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "the %s gives rank %u of %u; a job has 1 to %u ranks, from 0",
				  job->source == FERRY_JOB_STORE ? "store" : "launcher", rank, size,
				  FERRY_MAX_JOB_SIZE);
	job->membership.job = ferry_hash_bytes(tag, strlen(tag), size) | 1;
	job->membership.rank = rank;
	job->size = size;
	return joining->node.name ? ferry_check_name(joining->node.name, rank, why) : FERRY_OK;
}

static enum ferry_code choose_host(const struct ferry_joining *joining,
				   const struct ferry_whereabouts *others, unsigned int port,
				   char address[FERRY_ADDRESS_SIZE], struct ferry_status *why)
{
	const char *network = joining->options.network;
	struct ferry_endpoint chosen;
	enum ferry_code code;

	if (!network && others->one_host) {
		ferry_address_join("127.0.0.1", port, address);
		return FERRY_OK;
	}
	code = network ? ferry_network_match(network, &chosen, why) :
			 ferry_network_guess(others->landmark, joining->deadline, &chosen, why);
	if (!code)
		ferry_network_address(&chosen, port, address);
	return code;
}

/* Leaves the port 0 if @text has none. */
static enum ferry_code read_advertised(const char *text, struct ferry_address_parts *parts,
				       struct ferry_status *why)
{
	const char *colon = strrchr(text, ':');
	bool bare_ipv6 = colon && *text != '[' && colon != strchr(text, ':');
	bool has_port = colon && !bare_ipv6 && !strchr(colon, ']');
	char address[FERRY_STORE_TEXT_SIZE];
	enum ferry_code code;

	snprintf(address, sizeof(address), bare_ipv6 ? "[%s]%s" : "%s%s", text,
		 has_port ? "" : ":1");
	code = ferry_address_split(address, parts, why);
	if (!code && !*parts->host)
		code = ferry_fail(why, FERRY_INVALID_ARGUMENT, "it has no host");
	if (code)
		ferry_status_prefix(why, "advertising \"%.300s\" (FERRY_ADVERTISE)", text);
	else if (!has_port)
		parts->port = 0;
	return code;
}

static enum ferry_code find_address(const struct ferry_joining *joining,
				    const struct ferry_whereabouts *others,
				    const struct ferry_address_parts *advertised,
				    char address[FERRY_ADDRESS_SIZE], struct ferry_status *why)
{
	const char *bound = ferry_node_address(joining->job->node);
	struct ferry_address_parts parts;
	enum ferry_code code = ferry_address_split(bound, &parts, why);

	if (code)
		return code;
	if (*advertised->host)
		ferry_address_join(advertised->host,
				   advertised->port ? advertised->port : parts.port, address);
	else if (!strcmp(parts.host, "0.0.0.0") || !strcmp(parts.host, "::"))
		code = choose_host(joining, others, parts.port, address, why);
	else
		snprintf(address, FERRY_ADDRESS_SIZE, "%s", bound);
	return code;
}

enum ferry_code ferry_launched_open(struct ferry_joining *joining,
				    const struct ferry_whereabouts *others,
				    char card[FERRY_STORE_TEXT_SIZE], struct ferry_status *why)
{
	char name[sizeof("rank4294967295")], address[FERRY_ADDRESS_SIZE];
	struct ferry_address_parts advertised = { 0 };
	struct ferry_joining settled = *joining;
	enum ferry_code code = FERRY_OK;

	if (joining->options.advertise)
		code = read_advertised(joining->options.advertise, &advertised, why);
	if (!code && !joining->node.listen) {
		settled.node.listen = address;
		/* Which interface an advertised address leads to cannot be known here. */
		if (*advertised.host && !joining->options.network)
			ferry_address_join(strchr(advertised.host, ':') ? "::" : "0.0.0.0",
					   advertised.port, address);
		else
			code = choose_host(joining, others, advertised.port, address, why);
	}
	snprintf(name, sizeof(name), "rank%u", joining->job->membership.rank);
	if (!joining->node.name)
		settled.node.name = name;
	if (!code)
		code = ferry_job_open_node(&settled, why);
	if (!code)
		code = find_address(joining, others, &advertised, address, why);
	if (!code)
		snprintf(card, FERRY_STORE_TEXT_SIZE, "%s\n%s", address, settled.node.name);
	return code;
}

enum ferry_code ferry_card_read(const char *card, struct ferry_member *member,
				struct ferry_status *why)
{
	size_t length = strcspn(card, "\n");

	if (!card[length] || length > FERRY_MAX_ADDRESS_LENGTH ||
	    strlen(card + length + 1) > FERRY_MAX_NAME_LENGTH)
		return ferry_fail(why, FERRY_DATA_LOSS,
				  "what it published, \"%.100s\", is not an address and a name",
				  card);
	snprintf(member->address, sizeof(member->address), "%.*s", (int)length, card);
	snprintf(member->name, sizeof(member->name), "%s", card + length + 1);
	return FERRY_OK;
}

enum ferry_code ferry_secret_make(char secret[FERRY_SECRET_TEXT_SIZE], struct ferry_status *why)
{
	unsigned char random[FERRY_SECRET_TEXT_SIZE / 2];
	enum ferry_code code = ferry_random(random, sizeof(random), why);

	for (size_t i = 0; !code && i < sizeof(random); i++)
		snprintf(secret + 2 * i, 3, "%02x", random[i]);
	explicit_bzero(random, sizeof(random));
	return code;
}
