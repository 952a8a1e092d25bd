// SPDX-License-Identifier: MIT
/* Checks that compiled GPU code lies wholly inside the bytes given. */
#include <elf.h>
#include <string.h>

#include "exec/program.h"

#define FATBIN_MAGIC 0xba55ed50u

struct fatbin_header {
	uint32_t magic;
	uint16_t version;
	uint16_t header_bytes;
	uint64_t content_bytes;
};

static bool fits(uint64_t offset, uint64_t length, size_t bytes)
{
	return offset <= bytes && length <= bytes - offset;
}

static bool cubin_is_whole(const char *data, size_t bytes)
{
	Elf64_Ehdr header;
	Elf64_Shdr section;

	if (bytes < sizeof(header))
		return false;
	memcpy(&header, data, sizeof(header));
	if (!fits(header.e_phoff, (uint64_t)header.e_phnum * header.e_phentsize, bytes) ||
	    !fits(header.e_shoff, header.e_shnum * sizeof(section), bytes))
		return false;
	/* NVIDIA's own types include some that, like SHT_NOBITS, take no room in the file. */
	for (size_t i = 0; i < header.e_shnum; i++) {
		memcpy(&section, data + header.e_shoff + i * sizeof(section), sizeof(section));
		if (section.sh_type != SHT_NOBITS && section.sh_type < SHT_LOPROC &&
		    !fits(section.sh_offset, section.sh_size, bytes))
			return false;
	}
	return true;
}

enum ferry_code ferry_image_check(const void *data, size_t bytes, struct ferry_status *why)
{
	struct fatbin_header fatbin = { 0 };

	memcpy(&fatbin, data, MIN(bytes, sizeof(fatbin)));
	if (fatbin.magic == FATBIN_MAGIC) {
		if (bytes >= sizeof(fatbin) &&
		    fits(fatbin.header_bytes, fatbin.content_bytes, bytes))
			return FERRY_OK;
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "the fatbin is cut short at %zu bytes", bytes);
	}
	if (!memcmp(&fatbin, ELFMAG, SELFMAG)) {
		if (cubin_is_whole(data, bytes))
			return FERRY_OK;
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "the cubin is cut short at %zu bytes", bytes);
	}
	if (memmem(data, strnlen(data, bytes), ".version", strlen(".version")))
		return FERRY_OK;
	return ferry_fail(
		why, FERRY_INVALID_ARGUMENT,
		"it is neither PTX, a cubin nor a fatbin; for source code, set the format to FERRY_IMAGE_CUDA_C");
}
