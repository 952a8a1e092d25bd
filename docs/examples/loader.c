// SPDX-License-Identifier: MIT
/* Says which copy of each library Ferry would use, or why none. Arguments are directories to add. */
#include <ferry/loader.h>
#include <stdio.h>

int main(int argc, char **argv)
{
	struct ferry_status why;

	for (int i = 1; i < argc; i++) {
		if (ferry_loader_add_path(argv[i], &why)) {
			fprintf(stderr, "%s\n", why.message);
			return 1;
		}
	}
	for (enum ferry_library library = 0; ferry_library_name(library); library++) {
		struct ferry_library_info info = { .size = sizeof(info) };

		if (ferry_library_describe(library, &info, &why))
			printf("%s: %s\n", ferry_library_name(library), why.message);
		else
			printf("%s: %s (%s)\n", ferry_library_name(library), info.path,
			       info.origin);
	}
	return 0;
}
