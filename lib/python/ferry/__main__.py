# SPDX-License-Identifier: MIT
"""Without a command, says what this build of the package can do."""

import argparse
import contextlib
import sys

import ferry
from ferry import _nixl

NO_CUDA = "no; install the package again, with FERRY_CUDA=1 in the environment"
NO_RDMA = "no; install libibverbs-dev and libnl-route-3-dev, and then the package again"
NO_NIXL = "no; install g++, and then the package again"


def describe() -> None:
    print(f"ferry {ferry.__version__}")
    print("CUDA:", "yes" if ferry.WITH_CUDA else NO_CUDA)
    print("RDMA:", "yes" if ferry.WITH_RDMA else NO_RDMA)
    print("NIXL's back end:", "yes" if _nixl.PLUGIN.exists() else NO_NIXL)


def print_plugin_dir() -> None:
    try:
        # Importing NIXL may print, and a shell takes all of the output for the folder.
        with contextlib.redirect_stdout(sys.stderr):
            folder = _nixl.plugin_dir()
    except (ferry.Error, OSError) as error:
        sys.exit(f"ferry: {error}")
    print(folder)


parser = argparse.ArgumentParser("python -m ferry", description=__doc__)
parser.set_defaults(run=describe)
commands = parser.add_subparsers(metavar="COMMAND")
plugin_dir = commands.add_parser("nixl-plugin-dir", help="print the folder for NIXL_PLUGIN_DIR")
plugin_dir.set_defaults(run=print_plugin_dir)
parser.parse_args().run()
