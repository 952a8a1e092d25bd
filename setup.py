# SPDX-License-Identifier: MIT
"""Builds the package's extension, with the library inside it, by the Makefile's own rules.

FERRY_CUDA=0 leaves CUDA out, and FERRY_CUDA=1 fails rather than do so. FERRY_VERBS does the same
for RDMA. CC, CFLAGS, LDFLAGS and CUDA_HOME mean what they mean to make.
"""

import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

# Only their headers are used. The driver is found at run time.
CUDA_HEADER_PACKAGES = ["nvidia-cuda-runtime~=13.0.0", "nvidia-cuda-nvrtc~=13.0.0"]
OLDEST_CUDA = 12040


def version() -> str:
    header = Path("lib/include/ferry/version.h").read_text()
    return str(re.findall(r'#define FERRY_VERSION "(.*)"', header)[0])


def choice(name: str) -> bool | None:
    value = os.getenv(name, "")
    if value not in ("", "0", "1"):
        sys.exit(f"{name} is 0 or 1, and {value!r} is not")
    return value == "1" if value else None


def has_cuda_headers(home: Path) -> bool:
    if not all((home / "include" / name).exists() for name in ("cuda.h", "nvrtc.h")):
        return False
    found = re.search(rb"#define CUDA_VERSION (\d+)", (home / "include/cuda.h").read_bytes())
    return found is not None and int(found[1]) >= OLDEST_CUDA


def find_cuda() -> Path | None:
    """The toolkit that make would take, or else the headers of NVIDIA's Python packages."""
    nvcc = shutil.which("nvcc")
    toolkit = os.getenv("CUDA_HOME") or (Path(nvcc).parents[1] if nvcc else "/usr/local/cuda")
    homes = [Path(toolkit), *(Path(entry, "nvidia/cu13") for entry in sys.path)]
    return next(filter(has_cuda_headers, homes), None)


def build_requirements() -> list[str]:
    can_have_cuda = (
        platform.machine() in ("x86_64", "aarch64") and platform.libc_ver()[0] == "glibc"
    )
    wanted = can_have_cuda and choice("FERRY_CUDA") is not False
    return CUDA_HEADER_PACKAGES if wanted and not find_cuda() else []


class BuildWithMake(build_ext):
    def settings(self, scratch: Path) -> list[str]:
        wanted, verbs = choice("FERRY_CUDA"), choice("FERRY_VERBS")
        cuda = None if wanted is False else find_cuda()
        settings = ["WERROR=0", f"PYTHON={sys.executable}", f"CUDA={int(cuda is not None)}"]
        if cuda:
            # make cannot take a path with a space in it.
            (scratch / "cuda").symlink_to(cuda.resolve())
            settings.append(f"CUDA_HOME={scratch / 'cuda'}")
        elif wanted is not False:
            advice = (
                f"set CUDA_HOME to CUDA 12.4 or later, or install {' '.join(CUDA_HEADER_PACKAGES)}"
            )
            if wanted:
                raise CompileError(f"FERRY_CUDA=1, and there are no CUDA headers: {advice}")
            self.warn(f"building Ferry without CUDA. To have it, {advice}")
        if "CFLAGS" not in os.environ:
            settings.append("CFLAGS=-O2")
        return settings if verbs is None else [*settings, f"VERBS={int(verbs)}"]

    def build_extension(self, extension: Extension) -> None:
        if not shutil.which("make"):
            raise CompileError("building Ferry needs make, a C compiler and OpenSSL's headers")
        with tempfile.TemporaryDirectory(prefix="ferry-") as scratch:
            jobs = f"-j{len(os.sched_getaffinity(0))}"
            argv = ["make", jobs, f"BUILD={scratch}", *self.settings(Path(scratch)), "python"]
            if subprocess.run(argv).returncode:
                raise CompileError(
                    "make failed. It needs a C compiler and the headers of Python and OpenSSL; "
                    "on Debian: apt-get install gcc python3-dev libssl-dev; "
                    "and for RDMA: libibverbs-dev libnl-route-3-dev"
                )
            target = Path(self.get_ext_fullpath(extension.name))
            target.parent.mkdir(parents=True, exist_ok=True)
            for built in Path(scratch, "python/ferry").glob("*.so"):
                target.with_name(built.name).unlink(missing_ok=True)
                shutil.copy(built, target.parent)


if sys.platform != "linux":
    sys.exit("Ferry runs on Linux only")

setup(
    version=version(),
    setup_requires=build_requirements(),
    ext_modules=[Extension("ferry._core", sources=[], py_limited_api=True)],
    cmdclass={"build_ext": BuildWithMake},
    options={"bdist_wheel": {"py_limited_api": "cp310"}, "build": {"build_base": "build/setup"}},
)
