// SPDX-License-Identifier: GPL-2.0-only
/*
 * Fails each allocation and each copy from or to userspace in turn. It needs the debug kernel,
 * which afterwards reports what a failure path leaked or freed twice.
 */
#include <kselftest_harness.h>

#include "../standins/nvidia_p2p/standin.h"
#include "support.h"

#define DEBUGFS "/sys/kernel/debug/"
#define LENGTH (2 * MIB + PAGE)

FIXTURE(fail_nth)
{
	struct device device;
	char *memory;
	int fail_nth, dmabuf;
};

FIXTURE_SETUP(fail_nth)
{
	NEEDS_GUEST();
	NEEDS(!access(DEBUGFS "failslab", F_OK), "path:" DEBUGFS "failslab: fault injection");
	DEVICE_SETUP(&self->device);
	write_text(DEBUGFS "failslab/ignore-gfp-wait", "0");
	write_text(DEBUGFS "failslab/verbose", "0");
	write_text(DEBUGFS "fail_page_alloc/ignore-gfp-wait", "0");
	write_text(DEBUGFS "fail_page_alloc/ignore-gfp-highmem", "0");
	write_text(DEBUGFS "fail_page_alloc/min-order", "0");
	write_text(DEBUGFS "fail_page_alloc/verbose", "0");
	write_text(DEBUGFS "fail_usercopy/verbose", "0");
	standin_load(STANDIN_MODULE);
	self->memory = map_filled(LENGTH, 1);
	self->dmabuf = udmabuf_create(PAGE, 1);
	self->fail_nth = open("/proc/thread-self/fail-nth", O_RDWR);
	ASSERT_LE(0, self->fail_nth);
}

FIXTURE_TEARDOWN_PARENT(fail_nth)
{
	if (self->device.watch)
		EXPECT_EQ(0, module_unload(STANDIN_MODULE));
}

/* Has the nth next failure point fail, or none for 0. Returns whether the last one was reached. */
static bool arm(int fd, int n)
{
	char text[16] = {};
	bool reached;

	/* The read copies to userspace, which is a failure point too: the one past the last. */
	reached = pread(fd, text, sizeof(text) - 1, 0) > 0 && text[0] == '0';
	snprintf(text, sizeof(text), "%d", n);
	while (pwrite(fd, text, strlen(text), 0) < 0)
		MUST(errno == EFAULT);
	return reached;
}

typedef int (*scenario_fn)(FIXTURE_DATA(fail_nth) * self, const struct device *device);

/* Runs @scenario on a fresh open until it outlasts the failure. Returns how often it failed. */
static int fail_each(FIXTURE_DATA(fail_nth) * self, scenario_fn scenario)
{
	int failures = 0;
	bool reached = true;

	for (int n = 1; reached; n++) {
		struct device device;
		int err;

		arm(self->fail_nth, n);
		err = device_open(&device) ?: scenario(self, &device);
		reached = arm(self->fail_nth, 0);
		device_close(&device);

		MUST(err >= 0 || (reached && (err == -ENOMEM || err == -EFAULT)));
		MUST(!list_regions(&self->device, getpid(), NULL));
		MUST(!locked_bytes(&self->device));
		MUST(!read_number(STANDIN_PARAMETERS "live"));
		failures += err < 0;
	}
	printf("# %d failures\n", failures);
	return failures;
}

static int share_and_map(const struct device *device, int id, size_t length)
{
	int fd = id < 0 ? id : share(device, id, 0, length, 0), err;

	if (fd < 0)
		return fd;
	err = mmap_error(fd, length, PROT_READ, MAP_SHARED, 0);
	close(fd);
	return err ?: unpin(device, id);
}

static int host(FIXTURE_DATA(fail_nth) * self, const struct device *device)
{
	/* Pages that the pin must allocate, in its first batch and in its last. */
	madvise(self->memory, 2 * PAGE, MADV_DONTNEED);
	madvise(self->memory + LENGTH - PAGE, PAGE, MADV_DONTNEED);
	return share_and_map(device, pin_host(device, self->memory, LENGTH), LENGTH);
}

static int nvidia(FIXTURE_DATA(fail_nth) * self, const struct device *device)
{
	return share_and_map(device, pin_nvidia(device, STANDIN_BASE, MIB), MIB);
}

/* More than one node of the arrays of ids holds. */
static int many_dmabufs(FIXTURE_DATA(fail_nth) * self, const struct device *device)
{
	int err = 0;

	for (int n = 0; n < 66 && err >= 0; n++)
		err = pin_dmabuf(device, self->dmabuf);
	return err < 0 ? err : list_regions(device, 0, NULL);
}

/* A pin allocates more in an address space that has never had a notifier. */
TEST_F(fail_nth, first_pin_of_a_process)
{
	int status = 0, n;

	for (n = 1; !status; n++) {
		pid_t child = fork();

		if (!child) {
			int fd = open("/proc/thread-self/fail-nth", O_RDWR), err;
			struct device device;

			MUST(!device_open(&device));
			fill(self->memory, PAGE, 1);
			arm(fd, n);
			err = pin_host(&device, self->memory, PAGE);
			if (!arm(fd, 0))
				_exit(err < 0 ? 2 : 1);
			_exit(err >= 0 || err == -ENOMEM || err == -EFAULT ? 0 : 2);
		}
		status = wait_status(child);
	}
	EXPECT_EQ(W_EXITCODE(1, 0), status);
	EXPECT_LE(6, n);
}

TEST_F(fail_nth, host)
{
	become(TEST_UID, 8 * MIB);
	EXPECT_LE(15, fail_each(self, host));
}

TEST_F(fail_nth, nvidia)
{
	EXPECT_LE(15, fail_each(self, nvidia));
}

TEST_F(fail_nth, many_dmabufs)
{
	EXPECT_LE(66 * 3, fail_each(self, many_dmabufs));
}

TEST_HARNESS_MAIN
