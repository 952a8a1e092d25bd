# SPDX-License-Identifier: GPL-2.0-only
# Each stand-in library has its rules in its own directory.

include $(wildcard tests/standins/*/build.mk)
