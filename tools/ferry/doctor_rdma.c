// SPDX-License-Identifier: MIT
/* ferry doctor: the RDMA ports that the library would use, and what keeps it from the others. */
#include <errno.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>

#include <ferry/inspect.h>

#include "doctor.h"
#include "topology.h"

#define LOSS "other machines are reached by TCP"

/* The library's refusal of a setting starts with, or names first, the variable at fault. */
static void fix_variable(struct report *report, const char *message)
{
	const char *variable = strstr(message, "RDMA_");

	if (variable)
		report_fix(report, "unset %.*s",
			   (int)strspn(variable, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_"), variable);
}

static void fix_device_files(struct report *report)
{
	if (report->container)
		report_fix(report, "docker run --device /dev/infiniband ...  # on the host");
	else
		report_fix(report, "sudo apt-get install rdma-core && sudo udevadm trigger");
}

static void explain_unlisted(struct report *report)
{
	struct line device = sysfs_first("/sys/class/infiniband/*");

	if (!sysfs_has("/sys/class/infiniband_verbs/uverbs*")) {
		report_add(report, GRADE_WARN, "rdma", "no-uverbs",
			   "the kernel has %s, but does not offer it to programs; " LOSS,
			   device.text);
		report_fix(report, "sudo modprobe ib_uverbs%s", on_the_host(report));
	} else if (!sysfs_has("/dev/infiniband/uverbs*")) {
		report_add(report, GRADE_WARN, "rdma", "no-device-file",
			   "the kernel has %s, but /dev/infiniband does not; " LOSS, device.text);
		fix_device_files(report);
	} else {
		report_add(report, GRADE_WARN, "rdma", "no-provider",
			   "libibverbs has no provider for %s; " LOSS, device.text);
		report_fix(report, "sudo apt-get install ibverbs-providers");
	}
}

static void explain_library(struct report *report, struct ferry_status *why)
{
	bool built = why->native != FERRY_LOAD_NOT_BUILT;
	enum ferry_library library = ferry_library_open(FERRY_LIBRARY_IBVERBS, NULL, NULL) ?
					     FERRY_LIBRARY_IBVERBS :
					     FERRY_LIBRARY_NL;

	report_add(report, GRADE_WARN, "rdma", built ? "no-library" : "not-built", "%s; " LOSS,
		   first_line(why));
	if (!built)
		report_fix(report, "tools/setup build && make  # in Ferry's sources");
	else if (!report_fix_override(report, library))
		report_fix(report,
			   "sudo apt-get install libibverbs1 ibverbs-providers libnl-3-200");
}

static void explain_no_port(struct report *report, struct ferry_status *why)
{
	bool has_device = sysfs_has("/sys/class/infiniband/*");

	if (why->code == FERRY_INVALID_ARGUMENT) {
		report_add(report, GRADE_WARN, "rdma", "bad-variable", "%s; " LOSS, why->message);
		fix_variable(report, why->message);
	} else if (!has_device && pci_has(PCI_VENDOR_MELLANOX, PCI_CLASS_NETWORK)) {
		report_add(report, GRADE_WARN, "rdma", "no-driver",
			   "there is a Mellanox card, but no RDMA device; " LOSS);
		report_fix(report, "sudo modprobe mlx5_ib%s", on_the_host(report));
	} else if (!has_device) {
		report_add(report, GRADE_NOTE, "rdma", "no-device",
			   "no device; " LOSS " (`ferry link add` makes one to experiment with)");
	} else if (why->source == FERRY_SOURCE_LOADER) {
		explain_library(report, why);
	} else {
		explain_unlisted(report);
	}
}

static void explain_unavailable(struct report *report, const struct ferry_rdma_port *port)
{
	const char *directory =
		FORMAT("/sys/class/infiniband/%s/ports/%u", port->device, port->number);
	struct line state = sysfs_line(FORMAT("%s/state", directory));
	struct line interface = sysfs_rdma_interface(port->device);
	struct line word = shell_word(interface.text);
	const char *message = port->refusal->message;

	if (strstr(state.text, "INIT")) {
		report_add(report, GRADE_WARN, "rdma", "no-subnet-manager", "%s", message);
		report_fix(report, "sudo systemctl start opensm  # on one machine of the fabric");
	} else if (strstr(state.text, "ACTIVE")) {
		report_add(report, GRADE_WARN, "rdma", "no-gid", "%s", message);
		if (report->container || !*interface.text)
			report_fix(report, "docker run --network host ...  # on the host");
		else
			report_fix(report, "sudo ip address add ADDRESS/PREFIX dev %s", word.text);
	} else {
		report_add(report, GRADE_WARN, "rdma", "port-down", "%s", message);
		if (*interface.text &&
		    !(sysfs_number(FORMAT("/sys/class/net/%s/flags", interface.text), 0) & IFF_UP))
			report_fix(report, "sudo ip link set %s up", word.text);
		else
			report_fix(report,
				   "rdma link show %s/%u  # then check the cable and the switch",
				   shell_word(port->device).text, port->number);
	}
}

static void explain_refusal(struct report *report, const struct ferry_rdma_port *port)
{
	const struct ferry_status *refusal = port->refusal;

	if (refusal->code == FERRY_CANCELLED) {
		report_add(report, GRADE_NOTE, "rdma", "not-chosen", "%s", refusal->message);
	} else if (refusal->code == FERRY_UNIMPLEMENTED) {
		report_add(report, GRADE_NOTE, "rdma", "unsupported", "%s", refusal->message);
	} else if (refusal->source == FERRY_SOURCE_SYSTEM) {
		report_add(report, GRADE_WARN, "rdma", "cannot-open", "%s", refusal->message);
		if (refusal->native == EACCES)
			report_fix(report, "sudo chmod a+rw /dev/infiniband/uverbs*");
		else
			fix_device_files(report);
	} else if (refusal->code == FERRY_INVALID_ARGUMENT) {
		report_add(report, GRADE_WARN, "rdma", "bad-variable", "%s", refusal->message);
		fix_variable(report, refusal->message);
	} else if (refusal->code == FERRY_UNAVAILABLE) {
		explain_unavailable(report, port);
	} else {
		report_add(report, GRADE_WARN, "rdma", "cannot-open", "%s", refusal->message);
	}
}

static void describe_port(struct report *report, const struct ferry_rdma_port *port)
{
	struct line interface = sysfs_rdma_interface(port->device);
	bool soft = sysfs_is_soft_roce(port->device);
	char gids[FORMAT_SIZE] = "";
	size_t used = 0;

	for (const struct ferry_rdma_gid *gid = port->gids; gid && used < sizeof(gids);
	     gid = gid->next)
		used += snprintf(gids + used, sizeof(gids) - used, ", GID %u is %s", gid->index,
				 gid->text);
	report_add(report, GRADE_OK, "rdma", soft ? "soft-roce" : "",
		   "%s port %u%s%s: %s, MTU %u%s", port->device, port->number,
		   *interface.text ? " on " : "", interface.text,
		   soft ? "Soft-RoCE" : FORMAT("%g Gb/s", port->megabits_per_second / 1e3),
		   port->mtu_bytes, gids);
	report->only_soft_roce = soft && (report->only_soft_roce || !report->rdma);
	report->rdma = true;
}

void check_rdma(struct report *report)
{
	const struct ferry_rdma_port *ports;
	struct ferry_status why;

	report_doing(report, "asking the RDMA devices for their ports");
	if (ferry_rdma_ports_list(&ports, &why)) {
		explain_no_port(report, &why);
		return;
	}
	for (const struct ferry_rdma_port *port = ports; port; port = port->next)
		if (port->refusal)
			explain_refusal(report, port);
		else
			describe_port(report, port);
	ferry_rdma_ports_free(ports);
}
