// SPDX-License-Identifier: GPL-2.0-only
/* FERRY_LIST: what it says of a region, and to whom. */
#include <kselftest_harness.h>
#include <sched.h>
#include <sys/prctl.h>

#include "support.h"

DEVICE_FIXTURE(list)

TEST_F(list, follows_a_region_through_its_life)
{
	const char name[16] = "a \"name\"\n\xff %s";
	struct device *device = &self->device;
	char *memory = map_filled(3 * PAGE, 1);
	struct ferry_ioctl_list entry;
	int id, shares[2];

	ASSERT_EQ(0, prctl(PR_SET_NAME, name));
	ASSERT_EQ(0, pin_host(device, memory, PAGE));
	id = pin_host(device, memory, 3 * PAGE);
	ASSERT_EQ(0, unpin(device, 0));
	ASSERT_EQ(1, list_regions(device, getpid(), &entry));
	EXPECT_EQ(id, entry.out_id);
	EXPECT_EQ(getuid(), entry.out_uid);
	EXPECT_EQ(FERRY_REGION_HOST, entry.out_kind);
	EXPECT_EQ(3 * PAGE, entry.out_length);
	EXPECT_EQ(FERRY_REGION_WRITABLE, entry.out_flags);
	EXPECT_EQ(0, entry.out_shares);
	EXPECT_EQ(0, memcmp(name, entry.out_command, sizeof(name)));

	shares[0] = share(device, id, 0, PAGE, 0);
	shares[1] = share(device, id, PAGE, PAGE, 0);
	ASSERT_EQ(0, munmap(memory, PAGE));
	ASSERT_EQ(1, list_regions(device, getpid(), &entry));
	EXPECT_EQ(FERRY_REGION_WRITABLE | FERRY_REGION_CHANGED, entry.out_flags);
	EXPECT_EQ(2, entry.out_shares);

	close(shares[0]);
	ASSERT_EQ(0, unpin(device, id));
	ASSERT_EQ(1, list_regions(device, getpid(), &entry));
	EXPECT_TRUE(entry.out_flags & FERRY_REGION_UNPINNED);
	EXPECT_EQ(1, entry.out_shares);

	close(shares[1]);
	EXPECT_EQ(0, list_regions(device, getpid(), NULL));
}

TEST_F(list, walk_sees_each_lasting_region_once)
{
	struct ferry_ioctl_list entry = { sizeof(entry) };
	char *memory = map_filled(PAGE, 1);
	int seen[100] = {};

	for (int id = 0; id < COUNT(seen); id++)
		ASSERT_EQ(id, pin_host(&self->device, memory, PAGE));
	while (!call(self->device.fd, FERRY_LIST, &entry)) {
		if (entry.out_pid != getpid())
			continue;
		ASSERT_GT(COUNT(seen), entry.out_id);
		seen[entry.out_id]++;
		unpin(&self->device, entry.out_id | 1);
	}
	for (int id = 0; id < COUNT(seen); id += 2)
		EXPECT_EQ(1, seen[id]);
}

TEST_F(list, a_user_sees_their_own_and_root_sees_all)
{
	struct device *device = &self->device;
	char *memory = map_filled(PAGE, 1);
	struct ferry_ioctl_list entry;

	NEEDS_ROOT();
	ASSERT_LE(0, pin_host(device, memory, PAGE));
	ASSERT_EQ(0, setresuid(TEST_UID, TEST_UID, 0));
	EXPECT_EQ(0, list_regions(device, getpid(), NULL));
	ASSERT_LE(0, pin_host(device, memory, PAGE));
	ASSERT_EQ(1, list_regions(device, getpid(), &entry));
	EXPECT_EQ(TEST_UID, entry.out_uid);

	ASSERT_EQ(0, setresuid(0, 0, 0));
	EXPECT_EQ(2, list_regions(device, getpid(), NULL));
	become(OTHER_UID, 0);
	EXPECT_EQ(0, list_regions(device, getpid(), NULL));
	NEEDS(!unshare(CLONE_NEWUSER), "path:/.vm: user namespaces, as the guest has");
	EXPECT_EQ(0, list_regions(device, getpid(), NULL));
}

TEST_F(list, a_container_sees_only_itself)
{
	struct ferry_ioctl_list entry = { sizeof(entry) };
	char *memory = map_filled(PAGE, 1);
	pid_t child;

	NEEDS_ROOT();
	ASSERT_LE(0, pin_host(&self->device, memory, PAGE));
	ASSERT_EQ(0, unshare(CLONE_NEWPID));
	child = fork();
	if (!child) {
		bool empty = call(self->device.fd, FERRY_LIST, &entry) == -ENOENT;

		_exit(!empty || device_open(&self->device) ||
		      pin_host(&self->device, memory, PAGE) < 0 ||
		      list_regions(&self->device, 1, NULL) != 1);
	}
	EXPECT_EQ(0, wait_status(child));
}

TEST_HARNESS_MAIN
