# SPDX-License-Identifier: GPL-2.0-only
# Builds, runs and installs the module's tests alone, with kselftest's targets. They test the
# module that is loaded, and change nothing about the machine.

BUILD ?= build/kselftests
INSTALL_PATH ?= /usr/local/libexec/kselftests/ferry
programs = $(if $(filter /%,$(BUILD)),,../../)$(BUILD)/tests/kmod

.PHONY: all run_tests install clean
all:
	$(MAKE) --no-print-directory -C ../.. BUILD=$(BUILD) CUDA=0 VERBS=0 kmod-tests

run_tests: all
	./run_tests $(programs)

install: all
	install -D -t '$(DESTDIR)$(INSTALL_PATH)' run_tests $(programs)/*

clean:
	rm -rf $(programs)
