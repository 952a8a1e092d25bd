// SPDX-License-Identifier: GPL-2.0-only
/* Holding a dma-buf, with udmabuf as the exporter. */
#include <kselftest_harness.h>

#include "support.h"

#define LENGTH (16 * PAGE)

FIXTURE(dmabuf)
{
	struct device device;
	int fd;
};

FIXTURE_SETUP(dmabuf)
{
	NEEDS_UDMABUF();
	NEEDS(!access("/dev/udmabuf", R_OK | W_OK), "root: to open /dev/udmabuf");
	DEVICE_SETUP(&self->device);
	self->fd = udmabuf_create(LENGTH, 1);
}

FIXTURE_TEARDOWN(dmabuf)
{
	device_close(&self->device);
}

/* How many hold the dma-buf, by the kernel's own count. */
static long holders(int fd)
{
	char path[40], line[128] = "";
	FILE *info;

	snprintf(path, sizeof(path), "/proc/self/fdinfo/%d", fd);
	info = fopen(path, "re");
	MUST(info);
	while (strncmp(line, "count:", 6) != 0)
		MUST(fgets(line, sizeof(line), info));
	fclose(info);
	return strtol(line + 6, NULL, 10);
}

TEST_F(dmabuf, is_held_until_unpin_or_close)
{
	long before = holders(self->fd);
	int id = pin_dmabuf(&self->device, self->fd);

	EXPECT_TRUE(features(&self->device) & FERRY_FEATURE_DMABUF);
	EXPECT_TRUE(intact(&self->device, id));
	EXPECT_EQ(id + 1, pin_dmabuf(&self->device, self->fd));
	EXPECT_EQ(before + 2, holders(self->fd));
	EXPECT_EQ(0, unpin(&self->device, id));
	EXPECT_FALSE(intact(&self->device, id));
	EXPECT_EQ(before + 1, holders(self->fd));
	device_close(&self->device);
	EXPECT_EQ(before, holders(self->fd));
	EXPECT_TRUE(holds(map_file(self->fd, LENGTH, PROT_READ, MAP_SHARED), LENGTH, 1));
}

TEST_F(dmabuf, outlives_its_descriptor_and_is_listed)
{
	struct ferry_ioctl_pin_dmabuf args = { sizeof(args), 0, self->fd };
	struct ferry_ioctl_list entry;

	ASSERT_EQ(0, call(self->device.fd, FERRY_PIN_DMABUF, &args));
	EXPECT_EQ(LENGTH, args.out_length);
	close(self->fd);
	ASSERT_EQ(1, list_regions(&self->device, getpid(), &entry));
	EXPECT_EQ(FERRY_REGION_DMABUF, entry.out_kind);
	EXPECT_EQ(LENGTH, entry.out_length);
	EXPECT_EQ(0, unpin(&self->device, args.out_id));
}

TEST_F(dmabuf, is_neither_shared_nor_pinned_as_host_memory)
{
	char *mapped = map_file(self->fd, LENGTH, PROT_READ, MAP_SHARED);
	int id = pin_dmabuf(&self->device, self->fd);

	EXPECT_EQ(-EMEDIUMTYPE, share(&self->device, id, 0, PAGE, 0));
	EXPECT_EQ(-EMEDIUMTYPE, pin_host(&self->device, mapped, PAGE));
}

TEST_F(dmabuf, is_not_charged_to_memlock)
{
	NEEDS_ROOT();
	become(TEST_UID, 0);
	EXPECT_LE(0, pin_dmabuf(&self->device, self->fd));
	EXPECT_EQ(0, locked_bytes(&self->device));
}

TEST_F(dmabuf, failed_reply_lets_go)
{
	struct ferry_ioctl_pin_dmabuf *args = (void *)map_filled(PAGE, 0);
	long before = holders(self->fd);

	*args = (struct ferry_ioctl_pin_dmabuf){ sizeof(*args), 0, self->fd };
	ASSERT_EQ(0, mprotect(args, PAGE, PROT_READ));
	EXPECT_EQ(-EFAULT, call(self->device.fd, FERRY_PIN_DMABUF, args));
	EXPECT_EQ(before, holders(self->fd));
}

TEST_HARNESS_MAIN
