# SPDX-License-Identifier: GPL-2.0-only
"""What a user does with an installed Ferry, away from the checkout."""

import os
import re
import shlex
import subprocess
from pathlib import Path

VERSION = re.search(r'FERRY_VERSION "(.*)"', Path("lib/include/ferry/version.h").read_text())[1]
EXAMPLE = re.search(r"```c\n(.*?)```", Path("README.md").read_text(), re.DOTALL)[1]
MATH_PROGRAM = """\
#include <ferry/math/math.h>
#include <ferry/uapi.h>
#include <stdio.h>

int main(void)
{
	struct ferry_status why;

	if (!ferry_rng_seed(NULL, 1, &why))
		return 1;
	printf("%s %s\\n", ferry_code_name(why.code), FERRY_DEVICE_PATH);
}
"""
CMAKE_PROJECT = """\
cmake_minimum_required(VERSION 3.16)
project(user C CXX)
set(CMAKE_CXX_STANDARD 17)
find_package(Ferry 99 QUIET)
if(Ferry_FOUND)
  message(FATAL_ERROR "a version that is not there was found")
endif()
find_package(Ferry 0.1 REQUIRED)
foreach(kind "" _static)
  add_executable(c${kind} example.c)
  add_executable(cxx${kind} example.cc)
  add_executable(math${kind} math.c)
  target_link_libraries(c${kind} Ferry::ferry${kind})
  target_link_libraries(cxx${kind} Ferry::ferry${kind})
  target_link_libraries(math${kind} Ferry::math${kind})
endforeach()
"""


def run(*argv, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "timeout": 550} | options
    done = subprocess.run(argv, text=True, **options)
    assert done.returncode == 0, f"{shlex.join(map(str, argv))}\n{done.stdout[-6000:]}"
    return done.stdout


def make(*words):
    # As lint does, this takes kernel-doc from a guest's kernel, which every distribution has.
    kernel = run("tests/vm/kernel", "default", stderr=None).strip()
    jobs = len(os.sched_getaffinity(0))
    return run("make", f"-j{jobs}", f"KERNEL_DOC={kernel}/build/scripts/kernel-doc", *words)


def dynamic(path, tag):
    return re.findall(rf"\({tag}\).*\[(.*)\]", run("readelf", "-d", path))


def files_in(root):
    return {str(path.relative_to(root)) for path in root.rglob("*") if not path.is_dir()}


class User:
    """Has a directory with the README's example, and sees only the environment that is given."""

    def __init__(self, directory, **environment):
        self.directory, self.environment = directory, {"PATH": os.defpath} | environment
        for name in ("example.c", "example.cc"):
            (directory / name).write_text(EXAMPLE)
        (directory / "math.c").write_text(MATH_PROGRAM)
        (directory / "CMakeLists.txt").write_text(CMAKE_PROJECT)

    def run(self, *argv):
        return run(*argv, cwd=self.directory, env=self.environment)

    def check_program(self, path, is_static):
        if "math" in path.name:
            assert "INVALID_ARGUMENT /dev/ferry" in self.run(path)
        else:
            both_ends = '"$0" unix:socket & "$0" unix:socket send && wait $!'
            assert self.run("sh", "-c", both_ends, path) == "received 42\n"
            assert "ADDRESS send" in self.run("sh", "-c", '! "$0"', path)
        assert ("libferry.so.0" in dynamic(path, "NEEDED")) != is_static

    def build_with_pkg_config(self, source, is_static):
        package = "ferry-math" if "math" in source else "ferry"
        asked = self.run("pkg-config", "--cflags", "--libs", *["--static"] * is_static, package)
        flags = shlex.split(asked)
        if is_static:
            flags = ["-Wl,-Bstatic", *flags, "-Wl,-Bdynamic"]
        compiler = ["c++", "-std=c++17"] if source.endswith(".cc") else ["cc"]
        program = self.directory / Path(source).stem
        self.run(*compiler, "-Wall", "-Werror", source, "-o", program, *flags)
        self.check_program(program, is_static)

    def build_with_cmake(self, prefix):
        self.run("cmake", "-B", "out", f"-DCMAKE_PREFIX_PATH={prefix}")
        self.run("cmake", "--build", "out", "-j2")
        for name in ("c", "cxx", "math"):
            self.check_program(self.directory / "out" / name, False)
            self.check_program(self.directory / "out" / f"{name}_static", True)
