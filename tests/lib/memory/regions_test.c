// SPDX-License-Identifier: GPL-2.0-only
/* `ferry regions`, and so ferry_module_list(). It expects no other user of the module. */
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <sys/prctl.h>

#include "support/memory/partner.h"

#include <kselftest_harness.h>

#define BYTES (64 * KIB)
#define STRINGIFY(value) #value
#define TEXT_OF(value) STRINGIFY(value)
/* The capability lets it start the command from a checkout in root's home. */
#define AS_USER                                                                      \
	"setpriv --reuid " TEXT_OF(UNPRIVILEGED_UID) " --inh-caps +dac_read_search " \
						     "--ambient-caps +dac_read_search"

static char output[4096], expected[1024];

/* Leaves all that the command printed in `output`, and returns its exit status. */
static int run_regions(const char *wrapper, const char *options)
{
	char program[PATH_MAX] = "", command[256];
	FILE *stream;

	if (readlink("/proc/self/exe", program, sizeof(program) - 1) < 0 ||
	    setenv("TESTS", dirname(program), 1))
		return -1;
	snprintf(command, sizeof(command), "%s \"$TESTS/../../../bin/ferry\" regions %s 2>&1",
		 wrapper, options);
	stream = popen(command, "r");
	if (!stream)
		return -1;
	output[fread(output, 1, sizeof(output) - 1, stream)] = '\0';
	return WEXITSTATUS(pclose(stream));
}

#define EXPECT_PRINTS(wrapper, options, ...)                       \
	do {                                                       \
		snprintf(expected, sizeof(expected), __VA_ARGS__); \
		EXPECT_EQ(0, run_regions(wrapper, options));       \
		EXPECT_STREQ(expected, output);                    \
	} while (0)

/* A child that has pinned BYTES under a name, and waits to be killed. */
static struct remote start_owner(const char *name, bool unprivileged)
{
	struct remote owner = { fork() };

	if (!owner.pid) {
		if ((unprivileged && !become_unprivileged(MIB)) || prctl(PR_SET_NAME, name) ||
		    prctl(PR_SET_PDEATHSIG, SIGKILL) ||
		    ferry_register(HOST, map_pattern(BYTES, 0), BYTES, NULL))
			_exit(1);
		raise(SIGSTOP);
		_exit(0);
	}
	waitpid(owner.pid, NULL, WUNTRACED);
	return owner;
}

TEST(without_the_module_it_says_how_to_get_it)
{
	if (!access("/dev/ferry", F_OK)) {
		NEEDS_ROOT();
		ASSERT_TRUE(hide_module());
	}
	EXPECT_EQ(1, run_regions("", "--json"));
	EXPECT_NE(NULL, strstr(output, "ferry regions: the module ")) TH_LOG("%s", output);
	EXPECT_EQ(2, run_regions("", "surplus"));
}

FIXTURE(listed)
{
	struct remote others[2];
};

FIXTURE_SETUP(listed)
{
	NEEDS_MODULE();
	NEEDS_ROOT();
}

FIXTURE_TEARDOWN(listed)
{
	remote_end(&self->others[0]);
	remote_end(&self->others[1]);
}

TEST_F(listed, nothing)
{
	EXPECT_PRINTS("", "", "no regions\n");
	EXPECT_PRINTS("", "--json", "{\"bytes\":0,\"processes\":[]}\n");
}

TEST_F(listed, kind_size_shares_and_state)
{
	char *shared = map_pattern(BYTES, 1), *changed = map_pattern(MIB, 0);
	char *constant = map_pattern(BYTES, 0), *released = map_pattern(BYTES, 1);
	struct remote *partner = &self->others[0];

	ASSERT_OK(partner_start(partner, FERRY_TRANSPORT_SHM));
	ASSERT_EQ(0, prctl(PR_SET_NAME, "trainer"));
	ASSERT_EQ(0, mprotect(constant, BYTES, PROT_READ));
	ASSERT_EQ(BYTES, give(partner, shared, BYTES, 1).bytes);
	ASSERT_OK(ferry_register(HOST, changed, MIB, &last));
	ASSERT_OK(ferry_register(HOST, constant, BYTES, &last));
	ASSERT_OK(ferry_register(HOST, released, BYTES, &last));
	ASSERT_EQ(BYTES, give(partner, released, BYTES, 1).bytes);
	ASSERT_EQ(0, madvise(changed, PAGE, MADV_DONTNEED));
	/* A stopped peer cannot unmap. */
	ASSERT_EQ(0, kill(partner->pid, SIGSTOP));
	ASSERT_EQ(partner->pid, waitpid(partner->pid, NULL, WUNTRACED));
	ASSERT_OK(ferry_deregister(released, &last));

	EXPECT_PRINTS("", "",
		      "process %d 'trainer' of user root: 1.19 MiB\n"
		      "     ID  KIND           SIZE  SHARES  STATE\n"
		      "      0  host         64 KiB       1  intact\n"
		      "      1  host          1 MiB       0  changed\n"
		      "      2  host         64 KiB       0  intact, read-only\n"
		      "      3  host         64 KiB       1  unpinned\n",
		      getpid());
	ASSERT_EQ(0, run_regions("", "--json"));
	EXPECT_NE(NULL, strstr(output, "{\"id\":3,\"kind\":\"host\",\"bytes\":65536,\"shares\":1,"
				       "\"state\":\"unpinned\",\"writable\":true}]}]}\n"));
}

#define OWNER_JSON                                                                          \
	"{\"pid\":%d,\"uid\":%d,\"command\":\"%s\",\"bytes\":65536,\"regions\":[{\"id\":0," \
	"\"kind\":\"host\",\"bytes\":65536,\"shares\":0,\"state\":\"intact\",\"writable\":true}]}"

TEST_F(listed, root_sees_all_and_a_user_their_own)
{
	self->others[0] = start_owner("theirs", true);
	self->others[1] = start_owner("root's", false);
	ASSERT_LT(self->others[0].pid, self->others[1].pid);

	EXPECT_PRINTS(
		"", "--json", "{\"bytes\":131072,\"processes\":[" OWNER_JSON "," OWNER_JSON "]}\n",
		self->others[0].pid, UNPRIVILEGED_UID, "theirs", self->others[1].pid, 0, "root's");
	EXPECT_PRINTS(AS_USER, "--json", "{\"bytes\":65536,\"processes\":[" OWNER_JSON "]}\n",
		      self->others[0].pid, UNPRIVILEGED_UID, "theirs");
}

TEST_F(listed, a_name_stays_text)
{
	static const struct {
		const char *name, *text, *json;
	} names[] = {
		{ "", "", "" },
		{ "%s \"\\\n\033[2J", "%s \"\\\\x0a\\x1b[2J", "%s \\\"\\\\\\n\\u001B[2J" },
		/* The kernel cuts a name at 15 bytes, here inside a character. */
		{ "ééééééééé", "ééééééé\\xc3", "ééééééé\\\\xc3" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		self->others[0] = start_owner(names[i].name, true);
		EXPECT_PRINTS("", "",
			      "process %d '%s' of user %d: 64 KiB\n"
			      "     ID  KIND           SIZE  SHARES  STATE\n"
			      "      0  host         64 KiB       0  intact\n",
			      self->others[0].pid, names[i].text, UNPRIVILEGED_UID);
		EXPECT_PRINTS("", "--json", "{\"bytes\":65536,\"processes\":[" OWNER_JSON "]}\n",
			      self->others[0].pid, UNPRIVILEGED_UID, names[i].json);
		remote_end(&self->others[0]);
	}
}

TEST_HARNESS_MAIN
