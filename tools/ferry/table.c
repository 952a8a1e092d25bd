// SPDX-License-Identifier: MIT
/* Text in columns that are as wide as their cells. */
#include "table.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli.h"
#include "text.h"

#define GAP 2

void table_add(struct table *table, const char *format, ...)
{
	char text[ESCAPED_SIZE];
	const char *escaped;
	va_list arguments;
	size_t size;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	escaped = ESCAPED(text);
	size = strlen(escaped) + 1;
	table->cells = cli_grow(table->cells, table->count + 1, sizeof(*table->cells));
	table->cells[table->count++] = memcpy(cli_allocate(size, 1), escaped, size);
}

void table_add_titles(struct table *table, const char *titles)
{
	for (int length; *titles; titles += length + (titles[length] != '\0')) {
		length = strcspn(titles, "\t");
		table_add(table, "%.*s", length, titles);
	}
}

static int characters_in(const char *text)
{
	int count = 0;

	for (; *text; text++)
		count += (*text & 0xc0) != 0x80;
	return count;
}

void table_print(struct table *table, int indent)
{
	int *widths = cli_allocate(table->columns, sizeof(*widths)), owed = indent;

	for (size_t i = 0; i < table->count; i++)
		widths[i % table->columns] =
			MAX(widths[i % table->columns], characters_in(table->cells[i]));
	for (size_t i = 0; i < table->count; i++) {
		/* Spaces are printed only before text, so that no line ends in them. */
		if (*table->cells[i]) {
			printf("%*s%s", owed, "", table->cells[i]);
			owed = 0;
		}
		owed += widths[i % table->columns] - characters_in(table->cells[i]) + GAP;
		if ((i + 1) % table->columns == 0) {
			putchar('\n');
			owed = indent;
		}
		free(table->cells[i]);
	}
	free(table->cells);
	free(widths);
}
