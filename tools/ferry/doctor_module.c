// SPDX-License-Identifier: MIT
/* ferry doctor: whether the library can use the kernel module, and if not, what is missing. */
#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <ferry/memory.h>
#include <ferry/version.h>

#include "doctor.h"

#define DEVICE "/dev/ferry"
#define LOSS "; without it, memory from malloc takes slower paths"
#define UDEV_RULE "SUBSYSTEM==\"misc\", KERNEL==\"ferry\", GROUP=\"ferry\", MODE=\"0660\""

static void warn(struct report *report, const char *cause, const char *text)
{
	report_add(report, GRADE_WARN, "module", cause, "%s" LOSS, text);
}

static void fix_container(struct report *report)
{
	report_fix(report, "docker run --device " DEVICE " ...  # on the host");
}

/* No distribution has the package, so apt cannot find it by name. */
static void fix_package(struct report *report, const char *option)
{
	report_fix(report, "tools/setup build deb && make deb  # in Ferry's source");
	report_fix(
		report,
		"sudo apt-get install %s\"linux-headers-$(uname -r)\" ./build/deb/ferry-dkms_*.deb%s",
		option, on_the_host(report));
}

static void fix_version(struct report *report)
{
	fix_package(report, "--reinstall ");
	report_fix(report, "sudo modprobe -r ferry && sudo modprobe ferry%s", on_the_host(report));
}

static void check_version(struct report *report)
{
	struct line version = sysfs_line("/sys/module/ferry/version");

	report->module = true;
	if (!*version.text || !strcmp(version.text, ferry_version())) {
		report_add(report, GRADE_OK, "module", "", "%s%sat " DEVICE, version.text,
			   *version.text ? " " : "");
		return;
	}
	report_add(report, GRADE_WARN, "module", "other-version",
		   "version %s is loaded and answers, but the library is %s", version.text,
		   ferry_version());
	fix_version(report);
}

static void explain_not_loaded(struct report *report)
{
	struct utsname system;

	uname(&system);
	if (report->container) {
		warn(report, "not-on-host", "the host has not loaded it, and a container cannot");
		fix_package(report, "");
		report_fix(report, "sudo modprobe ferry  # on the host");
		fix_container(report);
		return;
	}
	if (sysfs_contains(FORMAT("/lib/modules/%s/modules.dep", system.release), "/ferry.ko")) {
		bool needs_signature =
			sysfs_line("/sys/module/module/parameters/sig_enforce").text[0] == 'Y' ||
			sysfs_contains("/sys/kernel/security/lockdown", "[integrity]") ||
			sysfs_contains("/sys/kernel/security/lockdown", "[confidentiality]");

		warn(report, "not-loaded", "installed, but not loaded");
		if (needs_signature)
			report_fix(
				report,
				"sudo mokutil --import /var/lib/dkms/mok.pub  # once, and reboot: this kernel wants signed modules");
	} else if (sysfs_has("/usr/src/ferry-*/dkms.conf")) {
		warn(report, "not-built",
		     FORMAT("DKMS has not built it for Linux %s", system.release));
		report_fix(
			report,
			"sudo apt-get install \"linux-headers-$(uname -r)\" && sudo dkms autoinstall");
	} else {
		warn(report, "not-installed", "not installed");
		fix_package(report, "");
	}
	report_fix(report,
		   "sudo modprobe ferry && echo ferry | sudo tee /etc/modules-load.d/ferry.conf");
}

static void explain_no_device(struct report *report)
{
	struct line numbers = sysfs_line("/sys/class/misc/ferry/dev");
	char *colon = strchr(numbers.text, ':');

	if (!colon) {
		explain_not_loaded(report);
	} else if (report->container) {
		warn(report, "not-in-container",
		     "the host has it, but this container has no " DEVICE);
		fix_container(report);
	} else {
		*colon = ' ';
		warn(report, "no-device-file", "loaded, but " DEVICE " is missing or stale");
		report_fix(report, "sudo rm -f " DEVICE " && sudo mknod -m 660 " DEVICE " c %s",
			   numbers.text);
	}
}

static bool lists_user(const struct group *group)
{
	const struct passwd *user = getpwuid(geteuid());

	for (char **member = group->gr_mem; user && *member; member++)
		if (!strcmp(*member, user->pw_name))
			return true;
	return false;
}

static void explain_permission(struct report *report)
{
	struct stat device = { 0 };
	const struct group *group;
	struct line name;
	bool group_may;

	stat(DEVICE, &device);
	group_may = device.st_gid && (device.st_mode & 060) == 060;
	group = getgrgid(device.st_gid);
	name = shell_word(group_may && group ? group->gr_name : "ferry");
	if (report->container && group_may) {
		warn(report, "not-in-group", "this user is not in the group of " DEVICE);
		report_fix(report, "docker run --group-add %u ...  # on the host", device.st_gid);
		return;
	}
	if (!group_may || !group) {
		warn(report, "no-udev-rule",
		     DEVICE " is open to no group that this user could join");
		report_fix(report, "sudo groupadd -f --system ferry && sudo usermod -aG ferry %s",
			   user_name().text);
		report_fix(report,
			   "echo '" UDEV_RULE "' | sudo tee /etc/udev/rules.d/60-ferry.rules");
		report_fix(report, "sudo chgrp ferry " DEVICE " && sudo chmod 660 " DEVICE);
	} else if (lists_user(group)) {
		warn(report, "old-login",
		     FORMAT("this session began before the user joined the group %s", name.text));
	} else {
		warn(report, "not-in-group", FORMAT(DEVICE " is for the group %s", name.text));
		report_fix(report, "sudo usermod -aG %s %s", name.text, user_name().text);
	}
	report_fix(report, "newgrp %s  # or log in again", name.text);
}

void check_module(struct report *report)
{
	struct ferry_status why;

	report_doing(report, "opening " DEVICE);
	if (!ferry_module_check(&why)) {
		check_version(report);
		return;
	}
	switch (why.native) {
	case ENOENT:
	case ENODEV:
	case ENXIO:
		explain_no_device(report);
		break;
	case EACCES:
		explain_permission(report);
		break;
	case EPERM:
		warn(report, "denied", "a device cgroup or a security policy forbids " DEVICE);
		if (report->container)
			fix_container(report);
		else
			report_fix(report,
				   "sudo systemctl set-property UNIT 'DeviceAllow=" DEVICE " rw'");
		break;
	default:
		warn(report, "incompatible",
		     FORMAT(DEVICE " does not answer as the module of Ferry %s does (%s)",
			    ferry_version(), strerror(why.native)));
		fix_version(report);
	}
}
