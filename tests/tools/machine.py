# SPDX-License-Identifier: GPL-2.0-only
"""A made-up machine: a root directory with this one's programs, and a /sys and /dev of its own."""

import os
import subprocess

import pytest
from support import ROOT

# $1 is the new root, and the words up to -- are the directories that it shares with this one.
# Its /src shows as /usr/src.
ENTER = """
root=$1
for shared; do
    shift
    [ "$shared" != -- ] || break
    [ "$shared" = "$root" ] || mount --rbind "$shared" "$root$shared" || exit
done
[ ! -d /usr/src ] || mount --bind "$root/src" "$root/usr/src" || exit
mount --bind /dev/null "$root/dev/null" && exec unshare --root "$root" "$@"
"""
NVIDIA, MELLANOX, INTEL = 0x10DE, 0x15B3, 0x8086
GPU, NIC = 0x030200, 0x020000


class Machine:
    def __init__(self, ferry):
        self.root = ferry.directory / "root"
        self.shared = ["/usr", "/etc", "/proc", str(ROOT), str(ferry.built(""))]
        for directory in [*self.shared, "/src", "/sys", "/tmp"]:
            self.path(directory).mkdir(parents=True, exist_ok=True)
        self.write("/dev/null")
        for name in ("bin", "sbin", "lib64"):
            self.path(name).symlink_to(f"usr/{name}")
        # With a /lib/modules of its own, which this machine may lack.
        self.path("/lib").mkdir()
        for name in set(os.listdir("/usr/lib")) - {"modules"}:
            self.path(f"/lib/{name}").symlink_to(f"/usr/lib/{name}")

    def path(self, path):
        return self.root / path.lstrip("/")

    def write(self, path, text=""):
        self.path(path).parent.mkdir(parents=True, exist_ok=True)
        self.path(path).write_text(f"{text}\n")

    def link(self, path, target):
        self.path(path).parent.mkdir(parents=True, exist_ok=True)
        self.path(target).mkdir(parents=True, exist_ok=True)
        self.path(path).symlink_to(target)

    def pci(self, chain, vendor, kind, driver=None, **files):
        """`chain` leads from the host bridge to the function. Gives its directory."""
        directory = f"/sys/devices/{chain}"
        for name, text in ({"vendor": hex(vendor), "class": hex(kind)} | files).items():
            self.write(f"{directory}/{name}", text)
        self.link(f"/sys/bus/pci/devices/{chain.rpartition('/')[2]}", directory)
        if driver:
            self.link(f"{directory}/driver", f"/sys/bus/pci/drivers/{driver}")
        return directory

    def interface(self, name, device=None, **files):
        for file, text in ({"operstate": "up"} | files).items():
            self.write(f"/sys/class/net/{name}/{file}", text)
        if device:
            self.link(f"/sys/class/net/{name}/device", device)
            self.link(f"{device}/net/{name}", f"/sys/class/net/{name}")

    def rdma(self, name, device=None, state="4: ACTIVE"):
        self.write(f"/sys/class/infiniband/{name}/ports/1/state", state)
        self.write(f"/sys/class/infiniband/{name}/ports/1/rate", "400 Gb/sec (4X NDR)")
        if device:
            self.link(f"/sys/class/infiniband/{name}/device", device)

    def entry(self, container=False):
        """The words that run a command in it."""
        words = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
        if subprocess.run([*words, "true"]).returncode:
            pytest.skip("needs root: or user namespaces, to make up a machine")
        unmarked = ["env", "-u", "container", "-u", "KUBERNETES_SERVICE_HOST"]
        if container:
            self.write("/.singularity.d")
        return [*unmarked, *words, "sh", "-c", ENTER, "sh", self.root, *self.shared, "--"]
