/* SPDX-License-Identifier: MIT */
/* Text in columns that are as wide as their cells. Control characters are escaped. */
#ifndef FERRY_TOOL_TABLE_H
#define FERRY_TOOL_TABLE_H

#include <stddef.h>

/* Set @columns, and leave the rest zero. */
struct table {
	size_t columns, count;
	char **cells;
};

/* Adds the next cell, row by row. */
__attribute__((format(printf, 2, 3))) void table_add(struct table *table, const char *format, ...);
/* Adds a cell for each of the parts between tabs. */
void table_add_titles(struct table *table, const char *titles);

/* Prints it on standard output, and frees it. */
void table_print(struct table *table, int indent);

#endif
