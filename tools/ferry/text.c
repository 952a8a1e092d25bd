// SPDX-License-Identifier: MIT
/* Text that came from a user, a file or a peer: checking it, and making it safe to print. */
#include "text.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>

bool text_equals(const char *text, size_t length, const char *word)
{
	return strlen(word) == length && memcmp(text, word, length) == 0;
}

/* The length of the character that starts @text, or 0 if it is not valid UTF-8. */
static size_t decode(const char *text, size_t length, uint32_t *character)
{
	static const uint32_t least[] = { 0, 0, 0x80, 0x800, 0x10000 };
	const unsigned char *bytes = (const unsigned char *)text;
	size_t size = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
	uint32_t value = bytes[0];

	*character = value;
	if (value < 0x80)
		return 1;
	if (value < 0xc0 || value >= 0xf8 || size > length)
		return 0;
	value &= 0x7f >> size;
	for (size_t i = 1; i < size; i++) {
		if ((bytes[i] & 0xc0) != 0x80)
			return 0;
		value = value << 6 | (bytes[i] & 0x3f);
	}
	if (value < least[size] || value > 0x10ffff || (value >= 0xd800 && value <= 0xdfff))
		return 0;
	*character = value;
	return size;
}

size_t text_valid_length(const char *text, size_t length)
{
	size_t valid = 0, size = 1;
	uint32_t character;

	while (valid < length && size) {
		size = decode(text + valid, length - valid, &character);
		valid += size;
	}
	return valid;
}

static bool is_control(uint32_t character)
{
	return character < 0x20 || (character >= 0x7f && character < 0xa0);
}

const char *text_escape(const char *text, size_t length, char *out, size_t size)
{
	size_t taken = 0, used = 0;

	while (taken < length && used + strlen("\\xNN...") < size) {
		uint32_t character;
		size_t bytes = decode(text + taken, length - taken, &character);

		if (!bytes || is_control(character)) {
			used += sprintf(out + used, "\\x%02x", (unsigned char)text[taken++]);
			continue;
		}
		memcpy(out + used, text + taken, bytes);
		used += bytes;
		taken += bytes;
	}
	snprintf(out + used, size - used, "%s", taken < length ? "..." : "");
	return out;
}

const char *text_quote(const char *text, size_t length, char out[QUOTED_SIZE])
{
	char escaped[QUOTED_SIZE - 2];

	snprintf(out, QUOTED_SIZE, "'%s'", text_escape(text, length, escaped, sizeof(escaped)));
	return out;
}
