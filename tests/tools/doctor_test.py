# SPDX-License-Identifier: GPL-2.0-only
"""ferry doctor on made-up machines and stand-ins. admin-guest has the module and Soft-RoCE."""

import os
import re
import subprocess

import pytest
from machine import GPU, MELLANOX, NIC, NVIDIA, Machine
from report import ailing, doctor, standin_cuda, standin_verbs
from support import NOBODY, have, need


@pytest.fixture
def machine(ferry):
    return Machine(ferry)


def test_it_agrees_with_a_real_transfer(ferry):
    report = doctor(ferry)
    assert report.works
    for transport in ("shm", "tcp"):
        for memory, name in [("ferry_alloc", "ferry"), ("malloc", "malloc")]:
            options = ("--size=1M", "--iterations=1", "--rounds=1", "--json", "--memory", name)
            bench = ferry.start("bench", "bandwidth", "--transport", transport, *options).result()
            assert report.path(transport, memory) == bench["path"]


def test_a_bare_machine_works(ferry, machine):
    env = {"FERRY_LIBIBVERBS": "/no", "FERRY_LIBNL": "/no", "CUDA_VISIBLE_DEVICES": ""}
    text = ferry.start("doctor", "--timeout=60", under=machine.entry(), env=env).succeeds()
    for line in [
        r"warn  module +not installed; .*\n +\$ .* make deb .*\n +\$ sudo apt-get install .*\.deb",
        "note  cuda +this machine has no NVIDIA GPU",
        "note  rdma +no device; .*",
        " +1 MiB ferry_alloc to ferry_alloc +shm-map, 0 copies",
        r"Ferry works here: \d warnings?\.",
    ]:
        assert re.search(f"^{line}$", text, re.MULTILINE), text


def test_the_command_links_nothing_optional(ferry):
    linked = subprocess.run(["ldd", ferry.program], capture_output=True, text=True).stdout
    assert "libferry" in linked and not re.search("libibverbs|libnl|libcu", linked)


MODULES = f"/lib/modules/{os.uname().release}/modules.dep"
INSTALLED = {MODULES: "updates/dkms/ferry.ko.xz:"}
LOADED = {"/sys/class/misc/ferry/dev": "10:122"}


@pytest.mark.parametrize(
    ("files", "container", "cause", "fix"),
    [
        ({MODULES: "kernel/notferry.ko:"}, False, "not-installed", "deb/ferry-dkms_"),
        ({"/src/ferry-0.1.0/dkms.conf": ""}, False, "not-built", "dkms autoinstall"),
        (INSTALLED, False, "not-loaded", "^sudo modprobe ferry"),
        (INSTALLED | {"/sys/kernel/security/lockdown": "[integrity]"}, False, "not-loaded", "mok"),
        (INSTALLED, True, "not-on-host", "modprobe ferry  # on the host"),
        (LOADED, True, "not-in-container", "--device /dev/ferry"),
        (LOADED, False, "no-device-file", "mknod .* c 10 122"),
        (LOADED | {"/dev/ferry": ""}, False, "incompatible", "modprobe -r ferry"),
    ],
)
def test_module(ferry, machine, files, container, cause, fix):
    for path, text in files.items():
        machine.write(path, text)
    report = doctor(ferry, under=machine.entry(container))
    report.has("module", "warn", cause, fix)
    assert report.works


def test_ptrace_is_really_tried(ferry, machine):
    report = doctor(ferry, under=machine.entry(), env=ailing(ferry, "no-ptrace"))
    report.has("ptrace", "warn", "denied", "ptrace_scope=0|process_vm_readv")
    assert report.works and report.path("shm", "malloc") == "shm-staged"


def test_a_low_memlock_limit_is_no_problem_until_something_locks(ferry, machine):
    limit = ["prlimit", "--memlock=65536", "setpriv", "--bounding-set=-ipc_lock"]
    report = doctor(ferry, under=machine.entry() + limit)
    report.has("memlock", "note", "low", message="^64 KiB")


def test_without_loopback(ferry, machine):
    report = doctor(ferry, under=[*machine.entry(), "unshare", "--net"], env={"TMPDIR": "/tmp"})
    report.has("network", "warn", "no-loopback", "ip link set lo up")
    assert report.works and report.path("shm", "ferry_alloc") == "shm-map"
    assert not list(machine.path("/tmp").glob("ferry-doctor*"))


def test_where_even_local_peers_need_a_secret(ferry):
    need("root", "for a user namespace")
    report = doctor(ferry, under=["unshare", "--user"])
    report.has("secret", "warn", "needed", "FERRY_SECRET")
    assert report.works


def test_nothing_works_without_descriptors(ferry):
    report = doctor(ferry, under=["prlimit", "--nofile=6"])
    assert not report.works
    assert any("Too many open files" in each["message"] for each in report.all["findings"])


@pytest.mark.parametrize("ailment", ["lost-data", "last-byte"])
def test_wrong_data_is_found(ferry, machine, ailment):
    report = doctor(ferry, "--size=100001", under=machine.entry(), env=ailing(ferry, ailment))
    where = "at byte 0" if ailment == "lost-data" else "at byte 100000"
    assert any(where in each["message"] for each in report.of("tcp")), report.all
    report.has("shm", "fail", "wrong-data")
    assert not report.works


def test_gpus(ferry, machine):
    report = doctor(ferry, under=machine.entry(), env=standin_cuda(ferry))
    report.has("cuda", "ok", None, message=r"CUDA 13\.0")
    report.has("cublas", "warn", "broken", "unset FERRY_LIBCUBLAS")
    report.has("gpudirect", "note", "no-nic")
    assert len(report.of("gpu")) == 2
    assert report.path("tcp", "cuda:0") == "tcp-staged"
    assert {each["result"] for each in report.all["transfers"] if not each["demanded"]} == {"ok"}
    paths = set(ferry.start("--complete", "send", "--path", "").succeeds().split())
    paths -= {"auto", "local", "borrowed", "verbs", "verbs-staged"}
    tried = {each["demanded"] or each["path"]: each["result"] for each in report.all["transfers"]}
    assert tried.keys() == paths and tried["cuda-ipc"] == "ok"


@pytest.mark.parametrize(
    ("env", "container", "cause", "fix"),
    [
        ({"CUDA_STANDIN_INIT_ERROR": "803"}, False, "driver-mismatch", "modprobe -r nvidia"),
        ({"CUDA_STANDIN_INIT_ERROR": "803"}, True, "driver-mismatch", "--gpus all"),
        (
            {"CUDA_STANDIN_INIT_ERROR": "100", "CUDA_VISIBLE_DEVICES": "7"},
            False,
            "no-device",
            "unset",
        ),
        ({"CUDA_STANDIN_VERSION": "11080"}, False, "too-old", "unset FERRY_LIBCUDA"),
    ],
)
def test_a_driver_that_does_not_start(ferry, machine, env, container, cause, fix):
    machine.pci("pci0000:00/0000:00:01.0", NVIDIA, GPU)
    report = doctor(ferry, under=machine.entry(container), env=standin_cuda(ferry) | env)
    report.has("cuda", "warn" if "CUDA_VISIBLE_DEVICES" in env else "fail", cause, fix)
    assert report.works


def test_a_driver_that_crashes(ferry, machine):
    report = doctor(ferry, under=machine.entry(), env=ailing(ferry, "cuda-crashes"))
    report.has("cuda", "fail", "crashed", "dmesg", "starting NVIDIA's driver .* Killed")
    assert report.works


def test_a_driver_that_hangs(ferry, machine):
    report = doctor(ferry, "--timeout=0.5", under=machine.entry(), env=ailing(ferry, "cuda-hangs"))
    report.has("cuda", "fail", "hung", "dmesg", "has not ended after 1.50 s")
    assert report.of("memlock")


@pytest.mark.parametrize(
    ("ailment", "state", "status", "cause", "fix"),
    [
        ("port-down", "1: DOWN", "warn", "port-down", re.escape("""link set 'a'\\''$(b)' up""")),
        ("port-init", "2: INIT", "warn", "no-subnet-manager", "opensm"),
        ("no-gid", "4: ACTIVE", "warn", "no-gid", "ip address add"),
        ("closed", "4: ACTIVE", "warn", "cannot-open", "chmod"),
        ("iwarp", "4: ACTIVE", "note", "unsupported", None),
    ],
)
def test_a_port_that_cannot_be_used(ferry, machine, ailment, state, status, cause, fix):
    device = machine.pci("pci0000:00/0000:00:01.0", MELLANOX, NIC)
    machine.rdma("ib0", device, state)
    machine.interface("a'$(b)", device, flags="0x1002")
    report = doctor(ferry, under=machine.entry(), env=standin_verbs(ferry) | ailing(ferry, ailment))
    report.has("rdma", status, cause, fix, "^(opening )?ib0")
    assert report.works and not report.of("verbs")


@pytest.mark.parametrize("setting", ["RDMA_MTU=5", "RDMA_DEVICE=ib9", "RDMA_GID_INDEX=3"])
def test_a_bad_variable(ferry, machine, setting):
    name, value = setting.split("=")
    report = doctor(ferry, under=machine.entry(), env=standin_verbs(ferry) | {name: value})
    report.has("rdma", "warn", "bad-variable", f"^unset {name}$")


UVERBS = "/sys/class/infiniband_verbs/uverbs0/dev"


@pytest.mark.parametrize(
    ("files", "env", "cause", "fix"),
    [
        (None, {}, "no-driver", "mlx5_ib"),
        ([], {"FERRY_LIBNL": "/no"}, "no-library", "unset FERRY_LIBNL$"),
        ([], {}, "no-uverbs", "modprobe ib_uverbs"),
        ([UVERBS], {}, "no-device-file", "udevadm"),
        ([UVERBS, "/dev/infiniband/uverbs0"], {}, "no-provider", "ibverbs-providers"),
    ],
)
def test_a_card_that_the_library_does_not_see(ferry, machine, files, env, cause, fix):
    device = machine.pci("pci0000:00/0000:00:01.0", MELLANOX, NIC)
    if files is not None:
        machine.rdma("mlx5_0", device)
    for path in files or []:
        machine.write(path)
    env = standin_verbs(ferry) | env | {"STANDIN_DEVICES": "0"}
    doctor(ferry, under=machine.entry(), env=env).has("rdma", "warn", cause, fix)


def test_ports_that_look_well_and_carry_nothing(ferry, machine):
    """The stand-in's network ends at its process."""
    env = standin_verbs(ferry) | {"STANDIN_DEVICES": "2", "RDMA_DEVICE": "ib1"}
    report = doctor(ferry, under=machine.entry(), env=env)
    report.has("rdma", "note", "not-chosen", message="^ib0 port 1")
    report.has("rdma", "ok", None, message=r"ib1 port 1: 100 Gb/s, .* GID 0 is fe80::2 \(LID 11\)")
    assert report.of("verbs")[0]["status"] in ("warn", "fail")
    assert report.works and report.path("tcp", "malloc") == "tcp"


def test_an_ordinary_user(ferry):
    under = NOBODY if have("root") else ()
    assert doctor(ferry, under=under).path("shm", "ferry_alloc") == "shm-map"
