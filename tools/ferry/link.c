// SPDX-License-Identifier: MIT
/* ferry link add and del: Soft-RoCE on a network interface, and what a refusal means. */
#include <errno.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli.h"
#include "commands.h"
#include "soft_roce.h"
#include "sysfs.h"
#include "text.h"

#define MAX_NAME_LENGTH 63
#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"

enum {
	OPTION_NAME = 0x100
};

struct link_options {
	const char *interface, *name;
};

/* The Soft-RoCE device that is on the interface @name, or is itself called so; or "". */
static struct line find_device(const char *name)
{
	glob_t devices = sysfs_glob("/sys/class/infiniband/*");
	struct line found = { "" };

	for (size_t i = 0; i < devices.gl_pathc; i++) {
		const char *device = basename(devices.gl_pathv[i]);

		if (sysfs_is_soft_roce(device) &&
		    (!strcmp(sysfs_rdma_interface(device).text, name) ||
		     (!*found.text && !strcmp(device, name))))
			snprintf(found.text, sizeof(found.text), "%s", device);
	}
	globfree(&devices);
	return found;
}

static bool device_exists(const char *device)
{
	return !access(FORMAT("/sys/class/infiniband/%s", device), F_OK);
}

static struct line free_name(void)
{
	struct line name;
	int number = 0;

	do
		snprintf(name.text, sizeof(name.text), "rxe%d", number++);
	while (device_exists(name.text));
	return name;
}

/* Of the refusals that adding and removing share. */
static enum ferry_code explain(enum ferry_code code, struct ferry_status *why)
{
	if (why->source != FERRY_SOURCE_SYSTEM || why->native != EPERM)
		return code;
	return fail(why, FERRY_PERMISSION_DENIED, "%s",
		    geteuid() ?
			    "that takes root: run it with sudo" :
			    "that takes CAP_NET_ADMIN on the host, which this root does not have");
}

static enum ferry_code explain_adding(enum ferry_code code, const char *interface,
				      struct ferry_status *why)
{
	int error = why->source == FERRY_SOURCE_SYSTEM ? why->native : 0;

	/* The kernel has tried to load the modules itself. */
	if (error == EPROTONOSUPPORT || (error == EINVAL && !sysfs_has("/sys/module/rdma_rxe")))
		return fail(
			why, FERRY_UNAVAILABLE,
			"the kernel cannot load its Soft-RoCE driver: `sudo modprobe rdma_rxe` says why "
			"(on Ubuntu it is in linux-modules-extra-$(uname -r))");
	if (error == EPERM && !geteuid() &&
	    sysfs_contains(FORMAT("/sys/class/net/%s/uevent", interface), "DEVTYPE=vlan"))
		return fail(
			why, FERRY_INVALID_ARGUMENT,
			"it is a VLAN: name the interface under it, whose device serves its VLANs too");
	return explain(code, why);
}

static enum ferry_code add(const struct link_options *options, struct ferry_status *why)
{
	struct line existing = find_device(options->interface), chosen = free_name();
	const char *device = options->name ?: chosen.text, *interface = options->interface;
	enum ferry_code code;

	if (!if_nametoindex(interface))
		return fail(why, FERRY_NOT_FOUND,
			    "there is no such interface; `ip link` lists them");
	if (*existing.text && !strcmp(sysfs_rdma_interface(existing.text).text, interface))
		return fail(why, FERRY_ALREADY_EXISTS, "it has %s already", existing.text);
	if (device_exists(device))
		return fail(why, FERRY_ALREADY_EXISTS, "another RDMA device is called %s", device);
	code = soft_roce_add(device, interface, why);
	if (code)
		return explain_adding(code, interface, why);
	printf("added %s on %s\n", device, ESCAPED(interface));
	if (!(sysfs_number(FORMAT("/sys/class/net/%s/flags", interface), IFF_UP) & IFF_UP))
		cli_say("%s is down, and so is the device until `ip link set %s up`", interface,
			interface);
	return FERRY_OK;
}

static enum ferry_code del(const char *name, struct ferry_status *why)
{
	struct line device = find_device(name), interface = sysfs_rdma_interface(device.text);
	enum ferry_code code;

	if (!*device.text)
		return fail(
			why, FERRY_NOT_FOUND, "%s",
			if_nametoindex(name) ?
				"it has no Soft-RoCE device" :
				"there is no such interface or Soft-RoCE device; `ferry devices` lists them");
	code = soft_roce_remove(device.text, why);
	if (code)
		return explain(code, why);
	printf("removed %s from %s\n", ESCAPED(device.text), ESCAPED(interface.text));
	return FERRY_OK;
}

static error_t parse_option(int key, char *text, struct argp_state *state)
{
	struct link_options *options = state->input;

	switch (key) {
	case OPTION_NAME:
		if (!*text || strlen(text) > MAX_NAME_LENGTH || text[strspn(text, NAME_LETTERS)])
			argp_error(state, "--name takes up to %d letters, digits, _ and -, not %s",
				   MAX_NAME_LENGTH, QUOTED(text, strlen(text)));
		options->name = text;
		return 0;
	case ARGP_KEY_ARG:
		if (options->interface)
			argp_error(state, "it takes one interface at a time");
		options->interface = text;
		return 0;
	case ARGP_KEY_END:
		if (!options->interface)
			argp_error(state, "the interface is missing");
		return 0;
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

static const struct argp_option add_options[] = {
	{ "name", OPTION_NAME, "NAME", 0,
	  "what to call the device; by default the first free rxeN" },
	{ NULL },
};

static const struct argp add_argp = {
	add_options,
	parse_option,
	"NETDEV",
	"Add a Soft-RoCE device to a network interface. It takes root, and lasts until the next "
	"boot.\v"
	"Soft-RoCE is RDMA in software, for trying things out: expect it to be slower than TCP. "
	"Ferry prefers it all the same when both ends have RDMA. The device answers on UDP port "
	"4791, with no authentication of its own.\n\n"
	"Examples:\n"
	"  sudo ferry link add eth0\n"
	"  sudo ferry link add eth1 --name lab0\n",
};

static const struct argp del_argp = {
	NULL,
	parse_option,
	"NETDEV",
	"Remove the Soft-RoCE device of a network interface, or the one of that name. It takes "
	"root.\v"
	"Peers that are connected over it are lost.\n\n"
	"Examples:\n"
	"  sudo ferry link del eth0\n"
	"  sudo ferry link del rxe0\n",
};

static int add_main(int argc, char **argv)
{
	struct link_options options = { 0 };
	struct ferry_status why;
	enum ferry_code code;

	cli_parse(&add_argp, argc, argv, &options);
	code = add(&options, &why);
	if (code)
		prefix_failure(&why, "cannot add Soft-RoCE to %s",
			       QUOTED(options.interface, strlen(options.interface)));
	return cli_finish(code, &why);
}

static int del_main(int argc, char **argv)
{
	struct link_options options = { 0 };
	struct ferry_status why;
	enum ferry_code code;

	cli_parse(&del_argp, argc, argv, &options);
	code = del(options.interface, &why);
	if (code)
		prefix_failure(&why, "cannot remove Soft-RoCE from %s",
			       QUOTED(options.interface, strlen(options.interface)));
	return cli_finish(code, &why);
}

static const struct command actions[] = {
	{ "add", "add a Soft-RoCE device to an interface", add_main },
	{ "del", "remove an interface's Soft-RoCE device", del_main },
	{ NULL },
};

static const struct command_group link_group = {
	.summary = "Try RDMA without an RDMA card, on Soft-RoCE.",
	.noun = "COMMAND",
	.commands = actions,
	.examples = "  sudo ferry link add eth0\n"
		    "  sudo ferry link del eth0\n",
};

int link_main(int argc, char **argv)
{
	return cli_dispatch(&link_group, argc, argv);
}
