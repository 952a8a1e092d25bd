// SPDX-License-Identifier: MIT
/* ferry doctor: where it runs, and the limit on locked memory. */
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <ferry/version.h>

#include "doctor.h"
#include "units.h"

/* Below this, common tensors do not fit. */
#define ENOUGH_MEMLOCK_BYTES GIB
/* The kernel's PROC_PID_INIT_INO. */
#define FIRST_PID_NAMESPACE 0xeffffffcu

/* A virtual machine that was made from a container's image has its marks, and nothing else of it. */
static bool in_container(void)
{
	bool marked = getenv("container") || getenv("KUBERNETES_SERVICE_HOST") ||
		      sysfs_has("/.dockerenv") || sysfs_has("/run/.containerenv") ||
		      sysfs_has("/run/systemd/container");
	struct statvfs sys;
	struct stat space;

	if (sysfs_has("/.singularity.d"))
		return true;
	return marked &&
	       (stat("/proc/self/ns/pid", &space) || space.st_ino != FIRST_PID_NAMESPACE ||
		statvfs("/sys", &sys) || sys.f_flag & ST_RDONLY);
}

struct line user_name(void)
{
	const struct passwd *user = getpwuid(geteuid());

	return shell_word(user ? user->pw_name : FORMAT("%u", geteuid()));
}

const char *on_the_host(const struct report *report)
{
	return report->container ? "  # on the host" : "";
}

void check_system(struct report *report)
{
	struct utsname system;

	uname(&system);
	report->container = in_container();
	report_add(report, GRADE_OK, "system", "", "Ferry %s on %s, Linux %s, as user %s%s",
		   ferry_version(), system.nodename, system.release, user_name().text,
		   report->container ? ", in a container" : "");
}

/* The capability that lifts the limit counts only in the first user namespace, so try. */
static bool can_lock_beyond(rlim_t limit)
{
	size_t bytes = limit + getpagesize();
	void *range = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	bool locked;

	if (range == MAP_FAILED)
		return false;
	locked = !mlock2(range, bytes, MLOCK_ONFAULT);
	munmap(range, bytes);
	return locked;
}

void fix_memlock(struct report *report)
{
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_MEMLOCK, &limit);
	if (limit.rlim_max == RLIM_INFINITY) {
		report_fix(report, "ulimit -l unlimited");
	} else if (limit.rlim_max > MAX(limit.rlim_cur, ENOUGH_MEMLOCK_BYTES - 1)) {
		report_fix(report, "ulimit -l %llu", (unsigned long long)limit.rlim_max / 1024);
	} else if (report->container) {
		report_fix(report, "docker run --ulimit memlock=-1 ...  # on the host");
	} else {
		report_fix(
			report,
			"echo %s - memlock unlimited | sudo tee -a /etc/security/limits.d/ferry.conf",
			user_name().text);
		report_fix(
			report,
			"sudo prlimit --pid $$ --memlock=unlimited  # this shell; a service needs LimitMEMLOCK=infinity");
	}
}

void check_memlock(struct report *report)
{
	struct rlimit limit = { 0 };
	struct figure size;

	getrlimit(RLIMIT_MEMLOCK, &limit);
	size = format_size(limit.rlim_cur);
	if (limit.rlim_cur == RLIM_INFINITY) {
		report_add(report, GRADE_OK, "memlock", "", "unlimited");
	} else if (can_lock_beyond(limit.rlim_cur)) {
		report_add(report, GRADE_OK, "memlock", "exempt",
			   "%s, from which CAP_IPC_LOCK exempts this process", size.text);
	} else if (limit.rlim_cur >= MAX(ENOUGH_MEMLOCK_BYTES, 2 * report->options->bytes)) {
		report_add(report, GRADE_OK, "memlock", "", "%s", size.text);
	} else if (!report->module && !report->rdma) {
		report_add(report, GRADE_NOTE, "memlock", "low",
			   "%s is little, but only the module and RDMA lock memory", size.text);
	} else {
		report_add(report, GRADE_WARN, "memlock", "low",
			   "%s: a tensor that does not fit takes a slower path%s", size.text,
			   report->rdma ? ", and each RDMA peer needs some of it" : "");
		fix_memlock(report);
	}
}
