# SPDX-License-Identifier: GPL-2.0-only
"""tools/abi and the version scripts, on a copy of the headers whose functions are all empty."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

COPIED = "Makefile include lib/include lib/build.mk lib/math/build.mk lib/exports.awk tools/abi"
NODE, STATUS, VERSION = (f"lib/include/ferry/{name}.h" for name in ("node", "status", "version"))
DNN, UAPI = "lib/include/ferry/math/dnn.h", "include/uapi/ferry.h"
NEW_FUNCTION = ("FERRY_END_DECLS", "FERRY_API int ferry_new(int value);\nFERRY_END_DECLS")


class Tree:
    def __init__(self, root):
        self.root = root

    def define_functions(self):
        for headers, source in (("", "lib/empty.c"), ("math/", "lib/math/empty.c")):
            text = "".join(h.read_text() for h in self.root.glob(f"lib/include/ferry/{headers}*.h"))
            names = re.findall(r"^FERRY_API [^(]*?(\w+)\(", text, re.M)
            (self.root / source).write_text("".join(f"void {n}(void) {{}}\n" for n in names))

    def edit(self, name, pattern, replacement):
        path = self.root / name
        text, count = re.subn(pattern, replacement, path.read_text(), count=1, flags=re.S)
        assert count, f"{name} has no {pattern}"
        path.write_text(text)
        self.define_functions()

    def abi(self, *words):
        """The exit status and the output."""
        done = subprocess.run(
            [self.root / "tools/abi", *words],
            env={"PATH": os.environ["PATH"], "CUDA": "0", "VERBS": "0", "CFLAGS": "-O0"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
        )
        return done.returncode, done.stdout

    def nodes(self):
        listing = subprocess.check_output(["nm", "-D", self.root / "build/lib/libferry.so"])
        return dict(re.findall(r"(ferry_\w+)@@(\S+)", listing.decode()))


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    tree = Tree(tmp_path_factory.mktemp("released"))
    subprocess.run(["cp", "-r", "--parents", *COPIED.split(), tree.root], check=True)
    tree.edit(VERSION, r'"\d+\.\d+\.\d+"', '"0.1.0"')
    assert tree.abi("record") == (0, "recorded the ABI in lib/abi\n")
    return tree


@pytest.fixture
def tree(released, tmp_path):
    return Tree(Path(shutil.copytree(released.root, tmp_path / "tree", symlinks=True)))


def before_end_of(struct):
    return rf"(\nstruct {struct} \{{.*?)\n\}};"


# Each is a file, a pattern, its replacement, and what the report must say.
BREAKS = {
    "values": [
        (STATUS, "FERRY_DATA_LOSS = 15", "FERRY_DATA_LOSS = 17", "FERRY_DATA_LOSS' from value"),
        (NODE, "FERRY_NODE_TLS 0x2u", "FERRY_NODE_TLS 0x80u", "FERRY_NODE_TLS' from value '2'"),
        (DNN, "#define FERRY_DNN_TF32 0x1u", "", "macro_FERRY_DNN_TF32"),
        (UAPI, r"(FERRY_UNPIN _IO\(\w+), 4", r"\1, 40", "FERRY_UNPIN' from value"),
        (UAPI, '"/dev/ferry"', '"/dev/barge"', "FERRY_DEVICE_PATH"),
    ],
    "functions": [
        (NODE, r"FERRY_API uint64_t (ferry_peer_incarnation)", r"FERRY_API int \1", "incarnation"),
        (NODE, r"FERRY_API [^;]*ferry_node_name\([^;]*;", "", "no longer exports ferry_node_name@"),
        (DNN, r"(FERRY_API [^;]*ferry_dnn_lrn\()", r"\1int more, ", "function_ferry_dnn_lrn"),
    ],
    "members": [
        (NODE, r"(\tconst char \*name;\n)(\tconst char \*listen;\n)", r"\2\1", "listen' offset"),
        (DNN, before_end_of("ferry_array"), r"\1 int64_t more; };", "'int64_t more'"),
        (UAPI, "__s32 out_fd", "__s16 out_fd", "out_fd"),
    ],
    "growth that hides another change": [
        (NODE, before_end_of("ferry_node_options"), r"\1 uint64_t more; };", ""),
        (NODE, "uint64_t grace_ns;", "uint32_t grace_ns;", "grace_ns"),
    ],
}


@pytest.mark.parametrize("kind", BREAKS)
def test_breaks_are_caught(tree, kind):
    for *change, _ in BREAKS[kind]:
        tree.edit(*change)
    status, report = tree.abi("check")
    assert status == 1 and not [words for *_, words in BREAKS[kind] if words not in report], report


def test_a_break_is_recorded_only_afresh(tree):
    tree.edit(*BREAKS["values"][0][:3])
    tree.edit(NODE, *NEW_FUNCTION)
    assert tree.abi("record")[0] == 1
    assert tree.abi("record", "--afresh")[0] == 0
    assert set(tree.nodes().values()) == {"FERRY_0.1"}


def test_compatible_growth_passes(tree):
    tree.edit(NODE, before_end_of("ferry_node_options"), r"\1 uint64_t more; char *most; };")
    tree.edit(DNN, before_end_of("ferry_conv"), r"\1 uint32_t more; };")
    tree.edit(UAPI, before_end_of("ferry_ioctl_share"), r"\1 __aligned_u64 more; };")
    tree.edit(UAPI, "#define FERRY_LIST", r"#define FERRY_NEW _IO(FERRY_IOCTL_TYPE, 99)\n\g<0>")
    tree.edit(STATUS, "FERRY_UNAUTHENTICATED = 16,", r"\g<0> FERRY_NEW_CODE = 99,")
    tree.edit(NODE, *NEW_FUNCTION)
    assert tree.abi("check") == (0, "the ABI keeps to its record\n")


def test_growth_into_padding_is_a_break(tree):
    """An older program leaves anything there, and its size does not tell."""
    tree.edit(DNN, before_end_of("ferry_lrn"), r"\1 uint32_t first;\n};")
    assert tree.abi("record")[0] == 0
    tree.edit(DNN, before_end_of("ferry_lrn"), r"\1 uint32_t second;\n};")
    status, report = tree.abi("check")
    assert status == 1 and "uint32_t second" in report


def test_a_released_node_stays_frozen(tree):
    first = tree.nodes()
    tree.edit(NODE, *NEW_FUNCTION)
    status, report = tree.abi("record")
    assert status == 1 and "raise the minor version" in report
    assert tree.nodes() == first | {"ferry_new": "FERRY_UNRELEASED"}

    tree.edit(VERSION, '"0.1.0"', '"0.2.0"')
    assert tree.abi("record")[0] == 0
    tree.edit(VERSION, '"0.2.0"', '"0.3.0"')
    assert tree.abi("check")[0] == 0
    assert tree.nodes() == first | {"ferry_new": "FERRY_0.2"}
