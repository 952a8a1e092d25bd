// SPDX-License-Identifier: GPL-2.0-only
/* The nvidia_p2p pin and its shares, against the stand-in drivers and not a GPU. */
#include <glob.h>
#include <kselftest_harness.h>
#include <limits.h>
#include <sys/klog.h>
#include <sys/stat.h>

#include "../standins/nvidia_p2p/standin.h"
#include "support.h"

#define UNIT ((size_t)FERRY_NVIDIA_ALIGNMENT)
#define ADDRESS (STANDIN_BASE + 2 * UNIT)
#define LENGTH (6 * UNIT)
#define SET(parameter, value) write_text(STANDIN_PARAMETERS parameter, value)
#define LIVE() read_number(STANDIN_PARAMETERS "live")

/* The stand-in's BAR, to see what a share should show without asking the module. */
static int open_bar(void)
{
	char path[PATH_MAX];
	glob_t devices;
	int fd = -1;

	MUST(!glob("/sys/bus/pci/devices/*", 0, NULL, &devices));
	for (size_t n = 0; n < devices.gl_pathc && fd < 0; n++) {
		snprintf(path, sizeof(path), "%s/device", devices.gl_pathv[n]);
		if (read_number(path) != STANDIN_PCI_DEVICE)
			continue;
		snprintf(path, sizeof(path), "%s/resource2_wc", devices.gl_pathv[n]);
		fd = open(path, O_RDWR);
	}
	globfree(&devices);
	MUST(fd >= 0);
	return fd;
}

/* Fills the GPU's memory from ADDRESS on, or checks it. */
static bool gpu_access(uint32_t seed, bool filling)
{
	int fd = open_bar();
	char *bar = map_file(fd, STANDIN_BYTES, READ_WRITE, MAP_SHARED);
	bool same = true;

	for (size_t offset = 0; offset < LENGTH; offset += UNIT) {
		char *block = bar + standin_bar_offset(ADDRESS + offset);

		if (filling)
			fill(block, UNIT, seed + offset / 4);
		same &= holds(block, UNIT, seed + offset / 4);
	}
	munmap(bar, STANDIN_BYTES);
	close(fd);
	return same;
}

FIXTURE(nvidia)
{
	struct device device;
};

FIXTURE_VARIANT(nvidia)
{
	const char *version;
};

FIXTURE_VARIANT_ADD(nvidia, before_580){ "0x10002" };
FIXTURE_VARIANT_ADD(nvidia, since_580){ "0x20000" };

FIXTURE_SETUP(nvidia)
{
	NEEDS_GUEST();
	DEVICE_SETUP(&self->device);
	standin_load(STANDIN_MODULE);
	SET("version", variant->version);
	gpu_access(1, true);
}

/* In the parent, so after the test's process has gone with all that it held. */
FIXTURE_TEARDOWN_PARENT(nvidia)
{
	if (!self->device.watch)
		return;
	EXPECT_EQ(0, LIVE());
	EXPECT_EQ(0, module_unload(STANDIN_MODULE));
}

TEST_F(nvidia, pin_is_listed_and_holds_the_driver)
{
	int id = pin_nvidia(&self->device, ADDRESS, LENGTH);
	struct ferry_ioctl_list entry;
	char *seen;

	EXPECT_TRUE(intact(&self->device, id));
	ASSERT_EQ(1, list_regions(&self->device, getpid(), &entry));
	EXPECT_EQ(FERRY_REGION_NVIDIA, entry.out_kind);
	EXPECT_EQ(LENGTH, entry.out_length);

	seen = view(&self->device, id, LENGTH);
	EXPECT_EQ(0, unpin(&self->device, id));
	EXPECT_EQ(1, LIVE());
	EXPECT_EQ(-EWOULDBLOCK, module_unload(STANDIN_MODULE));
	EXPECT_TRUE(holds(seen, LENGTH, 1));
	ASSERT_EQ(0, munmap(seen, LENGTH));
	EXPECT_EQ(0, LIVE());
}

TEST_F(nvidia, maps_parts_of_pages_of_each_size)
{
	const size_t steps[] = {
		0, PAGE, UNIT - PAGE, UNIT, 2 * UNIT + PAGE, LENGTH - PAGE, LENGTH
	};
	const char *page_sizes[] = { "0", "1", "2" };

	for (size_t size = 0; size < COUNT(page_sizes); size++) {
		int fd;

		SET("page_size", page_sizes[size]);
		fd = share(&self->device, pin_nvidia(&self->device, ADDRESS, LENGTH), 0, LENGTH, 0);
		for (size_t from = 0; from < COUNT(steps); from++) {
			for (size_t to = from + 1; to < COUNT(steps); to++) {
				size_t offset = steps[from], length = steps[to] - offset;
				char *seen = mmap(NULL, length, PROT_READ, MAP_SHARED, fd, offset);

				ASSERT_NE(MAP_FAILED, seen);
				EXPECT_TRUE(holds(seen, length, 1 + offset / 4));
				ASSERT_EQ(0, munmap(seen, length));
			}
		}
		EXPECT_EQ(-EINVAL, mmap_error(fd, LENGTH, PROT_READ, MAP_SHARED, PAGE));
	}
}

TEST_F(nvidia, writes_only_on_request)
{
	int id = pin_nvidia(&self->device, ADDRESS, LENGTH);
	int read_only = share(&self->device, id, 0, LENGTH, 0);
	int writable = share(&self->device, id, 0, LENGTH, FERRY_SHARE_WRITABLE);

	EXPECT_EQ(-EACCES, mmap_error(read_only, PAGE, READ_WRITE, MAP_SHARED, 0));
	EXPECT_EQ(-1, mprotect(map_share(read_only), LENGTH, READ_WRITE));
	EXPECT_EQ(-EINVAL, mmap_error(writable, PAGE, READ_WRITE, MAP_PRIVATE, 0));
	fill(map_file(writable, LENGTH, READ_WRITE, MAP_SHARED), LENGTH, 9);
	EXPECT_TRUE(gpu_access(9, false));
}

/* How many bytes x86 has on record as write-combining. */
static size_t combining_bytes(void)
{
	FILE *types = fopen("/sys/kernel/debug/x86/pat_memtype_list", "re");
	char line[128], *end;
	size_t bytes = 0;

	MUST(types);
	while (fgets(line, sizeof(line), types)) {
		if (!strstr(line, "write-combining"))
			continue;
		bytes -= strtoull(strchrnul(line, '0'), &end, 16);
		bytes += strtoull(end + 1, NULL, 16);
	}
	fclose(types);
	return bytes;
}

TEST_F(nvidia, is_write_combined_unless_the_driver_says_cacheable)
{
	bool has_flags = !strcmp(variant->version, "0x20000");
	size_t before = combining_bytes();
	int id = pin_nvidia(&self->device, ADDRESS, LENGTH);

	EXPECT_EQ(before + LENGTH, combining_bytes());
	ASSERT_EQ(0, unpin(&self->device, id));
	EXPECT_EQ(before, combining_bytes());

	SET("cacheable", "1");
	ASSERT_LE(0, pin_nvidia(&self->device, ADDRESS, LENGTH));
	EXPECT_EQ(before + (has_flags ? 0 : LENGTH), combining_bytes());
}

TEST_F(nvidia, mappings_and_pins_may_overlap)
{
	int id = pin_nvidia(&self->device, ADDRESS, LENGTH);
	int other = pin_nvidia(&self->device, ADDRESS + UNIT, 2 * UNIT);
	char *part = view(&self->device, id, UNIT), *whole = view(&self->device, id, LENGTH);

	EXPECT_TRUE(holds(part, UNIT, 1) && holds(whole, LENGTH, 1));
	EXPECT_TRUE(holds(view(&self->device, other, 2 * UNIT), 2 * UNIT, 1 + UNIT / 4));
}

TEST_F(nvidia, errors_are_translated)
{
	const struct {
		const char *driver;
		int ours;
	} errors[] = { { "-22", -EMEDIUMTYPE },
		       { "-524", -EMEDIUMTYPE },
		       { "-12", -ENOMEM },
		       { "-16", -EIO },
		       { "5", -EIO } };

	EXPECT_EQ(-EMEDIUMTYPE, pin_nvidia(&self->device, STANDIN_BASE - UNIT, 2 * UNIT));
	for (size_t n = 0; n < COUNT(errors); n++) {
		SET("error", errors[n].driver);
		EXPECT_EQ(errors[n].ours, pin_nvidia(&self->device, ADDRESS, LENGTH));
	}
}

TEST_F(nvidia, strange_tables_are_given_back)
{
	SET("missing", "1");
	EXPECT_EQ(-EPROTO, pin_nvidia(&self->device, ADDRESS, LENGTH));
	SET("missing", "0");
	SET("page_size", "3");
	EXPECT_EQ(-EPROTO, pin_nvidia(&self->device, ADDRESS, LENGTH));
	SET("page_size", "2");
	EXPECT_EQ(-EPROTO, pin_nvidia(&self->device, ADDRESS + UNIT, 2 * UNIT));
	SET("version", "0x30000");
	EXPECT_EQ(-EPROTO, pin_nvidia(&self->device, ADDRESS, LENGTH));
	SET("version", "2");
	EXPECT_EQ(-EPROTO, pin_nvidia(&self->device, ADDRESS, LENGTH));
	EXPECT_EQ(0, LIVE());
}

static void pin_for_ever(void)
{
	struct device device;

	MUST(!device_open(&device));
	MUST(pin_nvidia(&device, ADDRESS, UNIT) >= 0);
	for (;;) {
		int id = pin_nvidia(&device, ADDRESS, LENGTH);
		char *seen = view(&device, id, LENGTH);

		MUST(!unpin(&device, id) && !munmap(seen, LENGTH));
	}
}

/* Each child is killed at some point of its pins, maps and unpins; the teardown counts. */
TEST_F(nvidia, killed_processes_leave_nothing_with_the_driver)
{
	pid_t children[3];

	for (size_t n = 0; n < COUNT(children); n++) {
		children[n] = fork();
		if (!children[n])
			pin_for_ever();
	}
	for (size_t n = 0; n < COUNT(children); n++) {
		while (!list_regions(&self->device, children[n], NULL))
			usleep(1000);
		usleep(30000);
		kill(children[n], SIGKILL);
		EXPECT_EQ(SIGKILL, wait_status(children[n]));
	}
}

DEVICE_FIXTURE(driver)

static bool is_served_without_gpu(const struct device *device)
{
	return !(features(device) & FERRY_FEATURE_NVIDIA) &&
	       pin_nvidia(device, ADDRESS, UNIT) == -ENODEV &&
	       pin_host(device, map_filled(PAGE, 1), PAGE) >= 0;
}

static int log_lines_about(const char *word)
{
	const int read_all = 3;
	char *log = map_file(-1, MIB, READ_WRITE, MAP_PRIVATE);
	int count = 0;

	MUST(klogctl(read_all, log, MIB - 1) > 0);
	while ((log = strstr(log + 1, word)))
		count++;
	return count;
}

TEST_F(driver, may_come_and_go)
{
	NEEDS_GUEST();
	EXPECT_TRUE(is_served_without_gpu(&self->device));
	standin_load(STANDIN_MODULE);
	EXPECT_TRUE(features(&self->device) & FERRY_FEATURE_NVIDIA);
	EXPECT_EQ(0, unpin(&self->device, pin_nvidia(&self->device, ADDRESS, UNIT)));
	EXPECT_EQ(0, module_unload(STANDIN_MODULE));
	EXPECT_TRUE(is_served_without_gpu(&self->device));
}

TEST_F(driver, proprietary_one_is_passed_over_quietly)
{
	const char *module = getenv("FERRY_VM_MODULE");
	int before;

	NEEDS_GUEST();
	ASSERT_NE(NULL, module);
	device_close(&self->device);
	ASSERT_EQ(0, module_unload("ferry"));
	standin_load(STANDIN_PROPRIETARY_MODULE);
	before = log_lines_about("nvidia_p2p_get_pages");
	ASSERT_EQ(0, syscall(SYS_finit_module, open(module, O_RDONLY), "", 0));
	ASSERT_EQ(0, chmod(FERRY_DEVICE_PATH, 0666));

	ASSERT_EQ(0, device_open(&self->device));
	for (int n = 0; n < 10; n++)
		EXPECT_TRUE(is_served_without_gpu(&self->device));
	EXPECT_GE(before + 1, log_lines_about("nvidia_p2p_get_pages"));
	EXPECT_EQ(0, module_unload(STANDIN_PROPRIETARY_MODULE));
}

TEST_HARNESS_MAIN
