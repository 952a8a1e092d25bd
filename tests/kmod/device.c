// SPDX-License-Identifier: GPL-2.0-only
/* The ioctls, one function each. */
#include <sys/ioctl.h>

#include "support.h"

int call(int fd, unsigned long command, void *args)
{
	return ioctl(fd, command, args) ? -errno : 0;
}

int device_open(struct device *device)
{
	void *watch;
	int err;

	*device = (struct device){ .query.size = sizeof(device->query) };
	device->fd = open(FERRY_DEVICE_PATH, O_RDWR | O_CLOEXEC);
	if (device->fd < 0)
		return -errno;
	err = call(device->fd, FERRY_QUERY, &device->query);
	if (!err) {
		watch = mmap(NULL, device->query.out_watch_size, PROT_READ, MAP_SHARED, device->fd,
			     0);
		if (watch != MAP_FAILED) {
			device->watch = watch;
			return 0;
		}
		err = -errno;
	}
	close(device->fd);
	return err;
}

void device_close(struct device *device)
{
	if (!device->watch)
		return;
	munmap((void *)device->watch, device->query.out_watch_size);
	close(device->fd);
	device->watch = NULL;
}

int pin_host(const struct device *device, const void *address, size_t length)
{
	struct ferry_ioctl_pin_host args = { sizeof(args), 0, (uintptr_t)address, length };

	return call(device->fd, FERRY_PIN_HOST, &args) ?: (int)args.out_id;
}

int pin_dmabuf(const struct device *device, int fd)
{
	struct ferry_ioctl_pin_dmabuf args = { sizeof(args), 0, fd };

	return call(device->fd, FERRY_PIN_DMABUF, &args) ?: (int)args.out_id;
}

int pin_nvidia(const struct device *device, uint64_t address, uint64_t length)
{
	struct ferry_ioctl_pin_nvidia args = { sizeof(args), 0, address, length };

	return call(device->fd, FERRY_PIN_NVIDIA, &args) ?: (int)args.out_id;
}

int unpin(const struct device *device, int id)
{
	struct ferry_ioctl_unpin args = { sizeof(args), 0, id };

	return call(device->fd, FERRY_UNPIN, &args);
}

int share(const struct device *device, int id, uint64_t offset, uint64_t length, uint32_t flags)
{
	struct ferry_ioctl_share args = { sizeof(args), flags, id, -1, offset, length };

	return call(device->fd, FERRY_SHARE, &args) ?: args.out_fd;
}

bool intact(const struct device *device, int id)
{
	MUST(id >= 0 && id < device->query.out_max_regions);
	return device->watch->intact[id];
}

static struct ferry_ioctl_query query(const struct device *device)
{
	struct ferry_ioctl_query args = { sizeof(args) };

	MUST(!call(device->fd, FERRY_QUERY, &args));
	return args;
}

uint64_t features(const struct device *device)
{
	return query(device).out_features;
}

long long locked_bytes(const struct device *device)
{
	return query(device).out_locked_bytes;
}

int list_regions(const struct device *device, pid_t pid, struct ferry_ioctl_list *last)
{
	struct ferry_ioctl_list entry = { sizeof(entry) };
	int count = 0, err;

	while (!(err = call(device->fd, FERRY_LIST, &entry))) {
		if (entry.out_pid != pid)
			continue;
		count++;
		if (last)
			*last = entry;
	}
	return err == -ENOENT ? count : err;
}

char *map_share(int fd)
{
	return map_file(fd, lseek(fd, 0, SEEK_END), PROT_READ, MAP_SHARED);
}

char *view(const struct device *device, int id, size_t length)
{
	int fd = share(device, id, 0, length, 0);
	char *memory = map_share(fd);

	close(fd);
	return memory;
}
