// SPDX-License-Identifier: GPL-2.0-only
/* The search and its failures. A catalog of one made-up library takes the real one's place. */
#include <dlfcn.h>

#include "dso/loader.h"
#include "dso/search.h"
#include "scratch_directory.h"

#define FAKE FERRY_LIBRARY_CUBLAS

static bool ask_version(void *mark, uint32_t *version)
{
	return !((int (*)(uint32_t *))mark)(version);
}

const struct ferry_catalog_entry *ferry_catalog_entry(enum ferry_library library)
{
	static const struct ferry_catalog_entry fake = {
		"fake",
		"libfake",
		"FERRY_LIBFAKE",
		{ 3, 2 },
		"fake_version",
		ask_version,
		100,
		.newest_needs_driver = 250,
		.in_toolkit = true,
		.remedy = "install the fake",
	};

	return library == FAKE || library == FERRY_LIBRARY_CUDA ? &fake : NULL;
}

static char image[256 * KIB];

/* Copies a kind of fake into the tree, whole if @bytes is 0. */
static bool install(const char *kind, const char *file, size_t bytes)
{
	char program[PATH_MAX], path[PATH_MAX + 64];
	size_t whole;

	if (!ferry_program_directory(program))
		return false;
	snprintf(path, sizeof(path), "%s/../../standins/library/%s.so", program, kind);
	whole = read_file(path, image, sizeof(image));
	return whole && write_file(file, image, bytes ? bytes : whole);
}

#define INSTALL(kind, file) ASSERT_TRUE(install(kind, file, 0))
#define SEARCH_IN(directory) OK(ferry_loader_add_path(in_tree(directory), &why))

#define EXPECT_FOUND(step, file)                                   \
	do {                                                       \
		struct ferry_library_info info = { sizeof(info) }; \
		OK(ferry_library_describe(FAKE, &info, &why));     \
		EXPECT_STREQ(step, info.origin);                   \
		CONTAINS(info.path, file);                         \
	} while (0)

#define EXPECT_FAILURE(failure, text)                                             \
	do {                                                                      \
		FAILS((failure) == FERRY_LOAD_ABSENT ? FERRY_NOT_FOUND :          \
						       FERRY_FAILED_PRECONDITION, \
		      text, ferry_library_open(FAKE, NULL, &why));                \
		EXPECT_EQ(FERRY_SOURCE_LOADER, why.source);                       \
		EXPECT_EQ(failure, why.native);                                   \
	} while (0)

static const struct {
	const char *step, *file, *variable, *value;
} order[] = {
	{ "override", "named.so", "FERRY_LIBFAKE", "named.so" },
	{ "process", "loaded/libfake.so.3" },
	{ "registered", "added/libfake.so.3" },
	{ "registered", "listed/libfake.so.3", "FERRY_LIBRARY_PATH", "none::listed" },
	{ "toolkit", "cuda/lib64/libfake.so.3", "CUDA_HOME", "cuda" },
	{ "toolkit", "cuda/extras/CUPTI/lib64/libfake.so.3", "CUDA_HOME", "cuda" },
	{ "conda", "conda/targets/any/lib/libfake.so.3", "CONDA_PREFIX", "conda" },
	{ "pip", "site/nvidia/cu13/lib/libfake.so.3", "PYTHONPATH", "site" },
	{ "pip", "env/lib/python3.12/site-packages/nvidia/fake/lib/libfake.so.3", "VIRTUAL_ENV",
	  "env" },
	{ "pip", "me/.local/lib/python3.9/site-packages/nvidia/fake/lib/libfake.so.3", "HOME",
	  "me" },
};

/* Each place gains a copy in turn, from the last to the first, and a new process must prefer it. */
TEST_F(tree, each_place_wins_over_those_after_it)
{
	for (size_t i = ARRAY_SIZE(order); i--;) {
		pid_t child;
		int status;

		INSTALL("good", order[i].file);
		if (!strcmp(order[i].step, "process"))
			dlopen(in_tree(order[i].file), RTLD_NOW);
		else if (!order[i].variable)
			ferry_loader_add_path(in_tree("added"), NULL);
		else if (strchr(order[i].value, ':'))
			setenv(order[i].variable, order[i].value, 1);
		else
			setenv(order[i].variable, in_tree(order[i].value), 1);
		child = fork();
		if (!child) {
			EXPECT_FOUND(order[i].step, order[i].file);
			_exit(0);
		}
		ASSERT_EQ(child, waitpid(child, &status, 0));
		EXPECT_EQ(0, status);
	}
}

/* The dynamic linker reads its path when a program starts, and would stop at the first file. */
TEST_F(tree, the_system_is_searched_past_a_bad_copy)
{
	char program[PATH_MAX], command[2 * PATH_MAX];

	INSTALL("stub", "first/libfake.so.3");
	INSTALL("good", "second/libfake.so.3");
	ASSERT_TRUE(ferry_program_directory(program));
	snprintf(command, sizeof(command), "%s/loader_test", program);
	setenv("PROGRAM", command, 1);
	EXPECT_EQ(0, system("LD_LIBRARY_PATH=first:second \"$PROGRAM\" report >report"));
	read_file("report", command, sizeof(command));
	CONTAINS(command, "first/libfake.so.3 is the toolkit's stub");
	CONTAINS(command, "system: /tmp/");
	CONTAINS(command, "second/libfake.so.3 is in use");
}

TEST_F(tree, absence_lists_every_place_and_is_forgotten_when_a_path_is_added)
{
	unsetenv("LD_LIBRARY_PATH");
	SEARCH_IN("empty/");
	SEARCH_IN("nowhere");
	EXPECT_FAILURE(FERRY_LOAD_ABSENT, "libfake.so.3 was not found; install the fake");
	CONTAINS(why.message, "empty/ does not have it");
	CONTAINS(why.message, "nowhere does not exist");
	CONTAINS(why.message, "system: libfake.so.2 is not known");
	CONTAINS(why.message, "FERRY_LIBFAKE");

	INSTALL("previous", "empty/libfake.so.2");
	EXPECT_FAILURE(FERRY_LOAD_ABSENT, "was not found");
	SEARCH_IN("elsewhere");
	EXPECT_FOUND("registered", "empty/libfake.so.2");
}

TEST_F(tree, absence_is_forgotten_when_the_process_loads_a_copy)
{
	EXPECT_FAILURE(FERRY_LOAD_ABSENT, "was not found");
	EXPECT_FALSE(ferry_library_in_process(FAKE));
	INSTALL("good", "libfake.so.3");
	ASSERT_NE(NULL, dlopen(in_tree("libfake.so.3"), RTLD_NOW));
	EXPECT_TRUE(ferry_library_in_process(FAKE));
	EXPECT_FOUND("process", "libfake.so.3");
}

TEST_F(tree, a_relative_path_starts_at_the_program)
{
	char path[PATH_MAX + 64] = "";

	INSTALL("good", "lib/libfake.so.3");
	OK(ferry_loader_add_path("lib", &why));
	EXPECT_FAILURE(FERRY_LOAD_ABSENT, "/tests/lib/dso/lib does not exist");
	for (int depth = 0; depth < 40; depth++)
		memcpy(path + 3 * depth, "../", 4);
	snprintf(path + strlen(path), 64, "%s/lib", root);
	OK(ferry_loader_add_path(path, &why));
	EXPECT_FOUND("registered", "lib/libfake.so.3");

	memset(path, 'a', sizeof(path) - 1);
	FAILS(FERRY_INVALID_ARGUMENT, "too long", ferry_loader_add_path(path, &why));
	FAILS(FERRY_INVALID_ARGUMENT, "empty", ferry_loader_add_path(NULL, &why));
}

static const struct {
	const char *kind;
	size_t bytes;
	enum ferry_load_failure failure;
	const char *reason;
} faults[] = {
	{ "stub", 0, FERRY_LOAD_STUB, "is the toolkit's stub" },
	{ "outdated", 0, FERRY_LOAD_TOO_OLD, "its version is 7, and 100 is needed" },
	{ "ancient", 0, FERRY_LOAD_TOO_OLD, "its major version is 1, and 2 is needed" },
	{ "dependent", 0, FERRY_LOAD_MISSING_DEPENDENCY, "needs libother.so.1, which is missing" },
	{ "unresolved", 0, FERRY_LOAD_MISSING_DEPENDENCY, "undefined symbol: other_version" },
	{ "other", 0, FERRY_LOAD_MISSING_SYMBOL, "calls itself libother.so.1" },
	{ "good", 3000, FERRY_LOAD_BROKEN, "is cut short" },
	{ "good", 10, FERRY_LOAD_BROKEN, "file too short" },
};

TEST_F(tree, each_fault_has_its_own_message_and_none_ends_the_search)
{
	char directory[16], file[64], *report;

	for (size_t i = 0; i < ARRAY_SIZE(faults); i++) {
		snprintf(directory, sizeof(directory), "%zu", i);
		snprintf(file, sizeof(file), "%s/libfake.so.3", directory);
		ASSERT_TRUE(install(faults[i].kind, file, faults[i].bytes));
		OK(ferry_library_override(FAKE, in_tree(file), &why));
		EXPECT_FAILURE(faults[i].failure, faults[i].reason);
		SEARCH_IN(directory);
	}
	INSTALL("good", "last/libfake.so.3");
	SEARCH_IN("last");
	OK(ferry_library_override(FAKE, "/nowhere.so", &why));
	EXPECT_FAILURE(FERRY_LOAD_ABSENT, "the override /nowhere.so does not exist");
	OK(ferry_library_override(FAKE, NULL, &why));
	EXPECT_FOUND("registered", "last/libfake.so.3");
	report = ferry_library_report(FAKE);
	for (size_t i = 0; i < ARRAY_SIZE(faults); i++)
		CONTAINS(report, faults[i].reason);
	free(report);
	FAILS(FERRY_FAILED_PRECONDITION, "already open", ferry_library_override(FAKE, "x", &why));
}

TEST_F(tree, other_major_versions_and_dead_links_are_named)
{
	INSTALL("good", "new/libfake.so.4");
	INSTALL("ancient", "old/libfake.so.1");
	ASSERT_EQ(0, symlink("gone", in_tree("link/libfake.so.3")));
	SEARCH_IN("new");
	SEARCH_IN("old");
	SEARCH_IN("link");
	EXPECT_FAILURE(FERRY_LOAD_TOO_NEW, "new/libfake.so.4 is too new");
	CONTAINS(why.message, "old/libfake.so.1 is too old");
	CONTAINS(why.message, "link/libfake.so.3 is a link to nothing");
}

TEST_F(tree, a_version_that_the_driver_cannot_run_is_passed_over)
{
	INSTALL("previous", "driver.so");
	INSTALL("good", "libfake.so.3");
	OK(ferry_library_override(FERRY_LIBRARY_CUDA, in_tree("driver.so"), &why));
	OK(ferry_library_open(FERRY_LIBRARY_CUDA, NULL, &why));
	OK(ferry_library_override(FAKE, in_tree("libfake.so.3"), &why));
	EXPECT_FAILURE(FERRY_LOAD_TOO_NEW, "2 is the newest usable here");
}

TEST_F(tree, a_dependency_is_found_beside_the_library)
{
	INSTALL("dependent", "lib/libfake.so.3");
	INSTALL("other", "lib/libother.so.1");
	SEARCH_IN("lib");
	EXPECT_FOUND("registered", "lib/libfake.so.3");
}

TEST_F(tree, a_table_is_filled_whole_or_not_at_all)
{
	struct ferry_symbol symbols[] = { { "fake_version", 0 }, { "fake_extra", sizeof(void *) } };
	struct ferry_library_info info = { sizeof(info) };
	void *table[2] = { NULL, table };

	INSTALL("previous", "lib/libfake.so.2");
	SEARCH_IN("lib");
	FAILS(FERRY_FAILED_PRECONDITION, "libfake.so.2 lacks fake_extra",
	      ferry_library_bind(FAKE, symbols, 2, table, &why));
	EXPECT_EQ(NULL, table[0]);
	symbols[1].optional = true;
	OK(ferry_library_bind(FAKE, symbols, 2, table, &why));
	EXPECT_TRUE(table[0] && !table[1]);
	OK(ferry_library_describe(FAKE, &info, &why));
	EXPECT_TRUE(info.abi == 2 && info.version == 200);
	FAILS(FERRY_INVALID_ARGUMENT, "number 99", ferry_library_open(99, NULL, &why));
}

static void *add_and_open(void *directory)
{
	void *handle = NULL;

	ferry_library_open(FAKE, &handle, NULL);
	ferry_loader_add_path(directory, NULL);
	ferry_library_open(FAKE, &handle, NULL);
	return handle;
}

TEST_F(tree, threads_get_one_handle)
{
	pthread_t threads[8];
	void *handle;

	INSTALL("good", "libfake.so.3");
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		ASSERT_EQ(0, pthread_create(&threads[i], NULL, add_and_open, root));
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++) {
		pthread_join(threads[i], &handle);
		EXPECT_NE(NULL, handle);
		EXPECT_EQ(dlopen("libfake.so.3", RTLD_NOW | RTLD_NOLOAD), handle);
	}
}

int main(int argc, char **argv)
{
	char *report;

	if (argc != 2 || strcmp(argv[1], "report") != 0)
		return test_harness_run(argc, argv);
	report = ferry_library_report(FAKE);
	fputs(report, stdout);
	free(report);
	return 0;
}
