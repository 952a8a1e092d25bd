// SPDX-License-Identifier: GPL-2.0-only
/* A library for the loader to find. build.mk makes it in several kinds, sound and not. */

#ifndef VERSION
#define VERSION 300
#endif
#ifndef RESULT
#define RESULT 0
#endif

int fake_version(unsigned int *version)
{
	*version = VERSION;
	return RESULT;
}

#ifdef NEEDS
int NEEDS(unsigned int *version);

int fake_call(unsigned int *version)
{
	return NEEDS(version);
}
#endif
