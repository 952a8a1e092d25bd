// SPDX-License-Identifier: GPL-2.0-only
/* The rules of the ABI: sizes, flags, each field wrong in turn, and 32-bit callers. */
#include <kselftest_harness.h>
#include <libgen.h>
#include <limits.h>

#include "layout.h"
#include "support.h"

union args {
	struct ferry_ioctl_query query;
	struct ferry_ioctl_pin_host pin_host;
	struct ferry_ioctl_pin_dmabuf pin_dmabuf;
	struct ferry_ioctl_pin_nvidia pin_nvidia;
	struct ferry_ioctl_unpin unpin;
	struct ferry_ioctl_share share;
	struct ferry_ioctl_list list;
};

FIXTURE(ioctl)
{
	struct device device;
	/* Right for the command, at the start of two zeroed pages. */
	union args *args;
};

/* The GPU pins get as far here as they can with no GPU; their own tests go on from there. */
FIXTURE_VARIANT(ioctl)
{
	unsigned long command;
	uint32_t size;
	uint32_t known_flags;
	bool refused;
};

#define COMMAND(name, ...)                                                        \
	FIXTURE_VARIANT_ADD(ioctl, name)                                          \
	{                                                                         \
		.size = sizeof(struct ferry_ioctl_##name), .command = __VA_ARGS__ \
	}

COMMAND(query, FERRY_QUERY);
COMMAND(pin_host, FERRY_PIN_HOST);
COMMAND(pin_dmabuf, FERRY_PIN_DMABUF, .refused = true);
COMMAND(pin_nvidia, FERRY_PIN_NVIDIA, .refused = true);
COMMAND(unpin, FERRY_UNPIN);
COMMAND(share, FERRY_SHARE, .known_flags = FERRY_SHARE_WRITABLE);
COMMAND(list, FERRY_LIST);

FIXTURE_SETUP(ioctl)
{
	char *memory = map_filled(PAGE, 1);
	union args *args = (void *)map_file(-1, 2 * PAGE, READ_WRITE, MAP_PRIVATE);
	int id;

	DEVICE_SETUP(&self->device);
	id = pin_host(&self->device, memory, PAGE);
	ASSERT_LE(0, id);
	if (variant->command == FERRY_PIN_HOST)
		args->pin_host = (struct ferry_ioctl_pin_host){ 0, 0, (uintptr_t)memory, PAGE };
	else if (variant->command == FERRY_PIN_DMABUF)
		args->pin_dmabuf.fd = self->device.fd;
	else if (variant->command == FERRY_PIN_NVIDIA)
		args->pin_nvidia.length = FERRY_NVIDIA_ALIGNMENT;
	else if (variant->command == FERRY_UNPIN)
		args->unpin.id = id;
	else if (variant->command == FERRY_SHARE)
		args->share = (struct ferry_ioctl_share){ .id = id, .length = PAGE };
	args->query.size = variant->size;
	self->args = args;
}

FIXTURE_TEARDOWN(ioctl)
{
	device_close(&self->device);
}

static bool is_accepted(int fd, const FIXTURE_VARIANT(ioctl) * variant, union args *args)
{
	int err = call(fd, variant->command, args);

	return variant->refused ? err == -EMEDIUMTYPE || err == -ENODEV : !err;
}

TEST_F(ioctl, bad_structs_are_refused_with_no_effect)
{
	unsigned long command = variant->command;
	char *bytes = (char *)self->args;
	union args *args = self->args;
	int fd = self->device.fd;

	for (args->query.size = 0; args->query.size < variant->size; args->query.size++)
		EXPECT_EQ(-EINVAL, call(fd, command, args));
	args->query.size = PAGE + 1;
	EXPECT_EQ(-E2BIG, call(fd, command, args));
	args->query.size = UINT32_MAX;
	EXPECT_EQ(-E2BIG, call(fd, command, args));

	args->query.size = variant->size + 16;
	for (size_t n = variant->size; n < args->query.size; n++) {
		bytes[n] = 1;
		EXPECT_EQ(-E2BIG, call(fd, command, args));
		bytes[n] = 0;
	}

	args->query.size = variant->size;
	for (args->query.flags = 1; args->query.flags; args->query.flags <<= 1)
		if (!(args->query.flags & variant->known_flags))
			EXPECT_EQ(-EOPNOTSUPP, call(fd, command, args));

	EXPECT_EQ(-EFAULT, call(fd, command, NULL));
	bytes = map_filled(PAGE, 0) + PAGE - 8;
	memcpy(bytes, args, 8);
	EXPECT_EQ(-EFAULT, call(fd, command, bytes));

	EXPECT_EQ(1, list_regions(&self->device, getpid(), NULL));
	EXPECT_TRUE(is_accepted(fd, variant, args));
}

TEST_F(ioctl, longer_struct_is_accepted_and_not_overrun)
{
	char *bytes = (char *)self->args;

	self->args->query.size = PAGE;
	bytes[PAGE] = 'x';
	EXPECT_TRUE(is_accepted(self->device.fd, variant, self->args));
	EXPECT_EQ(PAGE, self->args->query.size);
	EXPECT_EQ(bytes + PAGE, memchr(bytes + variant->size, 'x', PAGE));
}

DEVICE_FIXTURE(abi)

TEST_F(abi, unknown_commands)
{
	struct ferry_ioctl_query args = { sizeof(args) };
	int fd = self->device.fd;

	EXPECT_EQ(-ENOTTY, call(fd, FERRY_LIST + 1, &args));
	EXPECT_EQ(-ENOTTY, call(fd, _IO(FERRY_IOCTL_TYPE, 255), &args));
	EXPECT_EQ(-ENOTTY, call(fd, _IO(FERRY_IOCTL_TYPE + 1, 0), &args));
	EXPECT_EQ(-ENOTTY, call(fd, _IOWR(FERRY_IOCTL_TYPE, 0, args), &args));
}

TEST_F(abi, query_overwrites_its_outputs)
{
	const uint64_t known = FERRY_FEATURE_HOST | FERRY_FEATURE_DMABUF | FERRY_FEATURE_NVIDIA;
	struct ferry_ioctl_query args = { sizeof(args), 0, -1, -1, -1, -1 };

	ASSERT_EQ(0, call(self->device.fd, FERRY_QUERY, &args));
	EXPECT_EQ(FERRY_FEATURE_HOST, args.out_features & (FERRY_FEATURE_HOST | ~known));
	EXPECT_LE(1024, args.out_max_regions);
	EXPECT_LE(sizeof(struct ferry_watch) + args.out_max_regions, args.out_watch_size);
	EXPECT_EQ(0, args.out_locked_bytes % PAGE);
}

TEST_F(abi, pin_host_fields)
{
	char *memory = map_filled(2 * PAGE, 1);

	EXPECT_EQ(-EINVAL, pin_host(&self->device, memory + 1, PAGE));
	EXPECT_EQ(-EINVAL, pin_host(&self->device, memory, PAGE + 1));
	EXPECT_EQ(-EINVAL, pin_host(&self->device, memory, 0));
	EXPECT_EQ(-EOVERFLOW, pin_host(&self->device, memory, -PAGE));
	EXPECT_EQ(-EOVERFLOW, pin_host(&self->device, (void *)-PAGE, PAGE));
	EXPECT_EQ(-EFAULT, pin_host(&self->device, memory, 1ULL << 60));
	EXPECT_EQ(-EFAULT, pin_host(&self->device, NULL, PAGE));
	EXPECT_EQ(-EFAULT, pin_host(&self->device, (void *)0xffff888000000000, PAGE));
	EXPECT_EQ(0, list_regions(&self->device, getpid(), NULL));
}

TEST_F(abi, gpu_pin_fields)
{
	const uint64_t unit = FERRY_NVIDIA_ALIGNMENT;

	EXPECT_EQ(-EBADF, pin_dmabuf(&self->device, -1));
	EXPECT_EQ(-EBADF, pin_dmabuf(&self->device, INT_MAX));
	EXPECT_EQ(-EMEDIUMTYPE, pin_dmabuf(&self->device, memfd_filled(PAGE, 1)));
	EXPECT_EQ(-EINVAL, pin_nvidia(&self->device, unit / 2, unit));
	EXPECT_EQ(-EINVAL, pin_nvidia(&self->device, unit, unit / 2));
	EXPECT_EQ(-EINVAL, pin_nvidia(&self->device, unit, 0));
	EXPECT_EQ(-EOVERFLOW, pin_nvidia(&self->device, unit, -unit));
	EXPECT_EQ(0, list_regions(&self->device, getpid(), NULL));
}

TEST_F(abi, unpin_fields)
{
	int id = pin_host(&self->device, map_filled(PAGE, 1), PAGE);
	struct ferry_ioctl_unpin args = { sizeof(args), 0, id, .reserved = 1 };
	struct device other;

	EXPECT_EQ(-EOPNOTSUPP, call(self->device.fd, FERRY_UNPIN, &args));
	EXPECT_EQ(-ENOENT, unpin(&self->device, id + 1));
	EXPECT_EQ(-ENOENT, unpin(&self->device, self->device.query.out_max_regions));
	EXPECT_EQ(-ENOENT, unpin(&self->device, -1));
	ASSERT_EQ(0, device_open(&other));
	EXPECT_EQ(-ENOENT, unpin(&other, id));

	EXPECT_TRUE(intact(&self->device, id));
	EXPECT_EQ(0, unpin(&self->device, id));
	EXPECT_FALSE(intact(&self->device, id));
	EXPECT_EQ(-ENOENT, unpin(&self->device, id));
}

TEST_F(abi, share_fields)
{
	struct device *device = &self->device;
	int id = pin_host(device, map_filled(2 * PAGE, 1), 2 * PAGE);

	EXPECT_EQ(-ENOENT, share(device, id + 1, 0, PAGE, 0));
	EXPECT_EQ(-EINVAL, share(device, id, 1, PAGE, 0));
	EXPECT_EQ(-EINVAL, share(device, id, 2 * PAGE, PAGE, 0));
	EXPECT_EQ(-EOVERFLOW, share(device, id, -PAGE, 2 * PAGE, 0));
	EXPECT_EQ(-EINVAL, share(device, id, 0, 0, 0));
	EXPECT_EQ(-EINVAL, share(device, id, 0, PAGE + 1, 0));
	EXPECT_EQ(-EINVAL, share(device, id, 0, 3 * PAGE, 0));
	EXPECT_EQ(-EACCES, share(device, id, 0, PAGE, FERRY_SHARE_WRITABLE));
	EXPECT_LE(0, share(device, id, PAGE, PAGE, 0));
}

TEST_F(abi, list_fields)
{
	struct ferry_ioctl_list args = { sizeof(args) };

	ASSERT_LE(0, pin_host(&self->device, map_filled(PAGE, 1), PAGE));
	args.cursor = 1ULL << 32;
	EXPECT_EQ(-ENOENT, call(self->device.fd, FERRY_LIST, &args));
	args.cursor = UINT64_MAX;
	EXPECT_EQ(-ENOENT, call(self->device.fd, FERRY_LIST, &args));
}

TEST_F(abi, failed_reply_leaves_nothing)
{
	char *memory = map_filled(PAGE, 1);
	union args *args = (void *)map_file(-1, PAGE, READ_WRITE, MAP_PRIVATE);
	int id = pin_host(&self->device, memory, PAGE), next_fd = dup(self->device.fd);
	struct ferry_ioctl_list entry;

	close(next_fd);
	args[0].pin_host = (struct ferry_ioctl_pin_host){ 32, 0, (uintptr_t)memory, PAGE };
	args[1].share = (struct ferry_ioctl_share){ 32, .id = id, .length = PAGE };
	ASSERT_EQ(0, mprotect(args, PAGE, PROT_READ));
	EXPECT_EQ(-EFAULT, call(self->device.fd, FERRY_PIN_HOST, &args[0]));
	EXPECT_EQ(-EFAULT, call(self->device.fd, FERRY_SHARE, &args[1]));

	EXPECT_FALSE(intact(&self->device, id + 1));
	ASSERT_EQ(1, list_regions(&self->device, getpid(), &entry));
	EXPECT_EQ(0, entry.out_shares);
	EXPECT_EQ(next_fd, dup(self->device.fd));
}

#ifdef __x86_64__
TEST_F(abi, caller_of_32_bits)
{
	char program[PATH_MAX] = {};
	pid_t child;

	ASSERT_LT(0, readlink("/proc/self/exe", program, sizeof(program) - 1));
	ASSERT_EQ(0, chdir(dirname(program)));
	child = fork();
	if (!child)
		MUST(!execl("./caller32", "caller32", NULL));
	EXPECT_EQ(0, wait_status(child));
}
#endif

TEST_HARNESS_MAIN
