# SPDX-License-Identifier: GPL-2.0-only
"""ferry devices on made-up machines, and what ferry link refuses before it asks the kernel."""

import re

import pytest
from machine import GPU, INTEL, MELLANOX, NIC, NVIDIA, Machine
from support import need

SWITCH = "pci0000:10/0000:10:01.0/0000:11:00.0"
NO_CUDA = {"FERRY_LIBCUDA": "/nowhere"}


@pytest.fixture
def server(ferry):
    """Three GPUs, two of them the stand-in's, and a NIC at each distance from the first."""
    machine = Machine(ferry)
    link = {"current_link_speed": "32.0 GT/s PCIe", "current_link_width": 8, "max_link_width": 16}
    machine.pci(f"{SWITCH}/0000:12:00.0/feed:00:00.0", NVIDIA, GPU, "nvidia", numa_node=0, **link)
    machine.pci("pci0000:90/0000:90:01.0/feed:01:00.0", NVIDIA, GPU, "nvidia", numa_node=1)
    machine.pci("pci0000:90/0000:90:02.0/0000:99:00.0", NVIDIA, GPU, "vfio-pci", numa_node=1)
    machine.pci("pci0000:90/0000:90:03.0/0000:9a:00.0", NVIDIA, 0x068000, numa_node=1)
    for name, chain, node, state in [
        ("mlx5_0", f"{SWITCH}/0000:12:01.0/0000:14:00.0", 0, "4: ACTIVE"),
        ("mlx5_1", f"{SWITCH}/0000:12:01.0/0000:14:00.1", 0, "4: ACTIVE"),
        ("mlx5_2", f"{SWITCH}/0000:12:02.0/0000:15:00.0/0000:16:00.0/0000:17:00.0", 0, "4: ACTIVE"),
        ("mlx5_3", "pci0000:10/0000:10:02.0/0000:18:00.0", 0, "4: ACTIVE"),
        ("mlx5_4", "pci0000:90/0000:90:04.0/0000:9b:00.0", 1, "1: DOWN"),
        ("mlx5_10", "pci0000:a0/0000:a0:01.0/0000:a1:00.0", 1, "4: ACTIVE"),
    ]:
        device = machine.pci(chain, MELLANOX, NIC, "mlx5_core", numa_node=node)
        machine.rdma(name, device, state)
        machine.interface(name.replace("mlx5_", "ib"), device)
    virtio = machine.pci("pci0000:20/0000:20:03.0", INTEL, NIC, numa_node=0)
    machine.interface("eth\x1b[2J", f"{virtio}/virtio0", speed=2500)
    machine.interface("docker0")
    return machine


def with_standin(ferry):
    need("cuda-build", "the GPUs are the stand-in's")
    return {"FERRY_LIBCUDA": str(ferry.built("tests/standins/cuda/libcuda.so.1"))}


def test_distances(ferry, server):
    found = ferry.start("devices", "--json", under=server.entry(), env=with_standin(ferry)).result()
    first, second, hidden = found["gpus"]
    assert first["distances"] == {
        "cuda:1": "SYS",
        "0000:99:00.0": "SYS",
        "mlx5_0": "PIX",
        "mlx5_1": "PIX",
        "mlx5_2": "PXB",
        "mlx5_3": "PHB",
        "mlx5_4": "SYS",
        "mlx5_10": "SYS",
        "eth\x1b[2J": "NODE",
    }
    assert (first["name"], first["numa_node"], first["pcie_lanes"]) == ("cuda:0", 0, 8)
    assert first["nearest_rdma"] == "mlx5_0,mlx5_1"
    assert (second["distances"]["mlx5_4"], second["nearest_rdma"]) == ("PHB", "mlx5_10")
    assert (hidden["visible"], hidden["numa_node"], hidden["memory_bytes"]) == (False, 1, None)
    assert [nic["interface"] for nic in found["nics"][-3:]] == ["ib4", "ib10", "eth\x1b[2J"]
    assert found["nics"][-1]["pci_address"] == "0000:20:03.0"


def test_text(ferry, server):
    text = ferry.start("devices", under=server.entry(), env=with_standin(ferry)).succeeds()
    for line in [
        r"cuda:0 +feed:00:00.0 +0 +32 GT/s x8 of 16 +4 GiB +mlx5_0,mlx5_1 +Stand-in GPU",
        r"0000:99:00.0 .* not visible to CUDA; driver: vfio-pci",
        r"mlx5_4 +0000:9b:00.0 +1 +- +yes +ib4 +down +400 Gb/s +mlx5_core",
        r"eth\\x1b\[2J +NODE +SYS +SYS",
        r"PXB +through several switches",
    ]:
        assert re.search(f"^{line}$", text, re.MULTILINE), text
    assert "\x1b" not in text and "docker0" not in text


def test_gpus_are_listed_without_cuda(ferry, server):
    found = ferry.start("devices", "--json", under=server.entry(), env=NO_CUDA).result()
    assert [gpu["name"] for gpu in found["gpus"]][1:] == ["feed:00:00.0", "feed:01:00.0"]
    assert found["gpus"][1]["distances"]["mlx5_2"] == "PXB"
    assert found["cuda_error"]


def test_an_unknown_numa_node_is_not_guessed(ferry):
    machine = Machine(ferry)
    machine.pci("pci0000:00/0000:00:01.0", NVIDIA, GPU, numa_node=-1)
    machine.rdma("mlx5_0", machine.pci("pci0000:80/0000:80:01.0", MELLANOX, NIC, numa_node=-1))
    for nodes, distance in [(1, "NODE"), (2, None)]:
        machine.write(f"/sys/devices/system/node/node{nodes - 1}/cpulist")
        gpu = ferry.start("devices", "--json", under=machine.entry(), env=NO_CUDA).result()["gpus"]
        assert (gpu[0]["numa_node"], gpu[0]["distances"]) == (None, {"mlx5_0": distance})


def test_an_empty_machine(ferry):
    text = ferry.start("devices", under=Machine(ferry).entry(), env=NO_CUDA).succeeds()
    assert text == "no GPU\n\nno NIC\n"


@pytest.mark.parametrize("action", ["add", "del"])
@pytest.mark.parametrize("name", ["nosuch0", "../x", "*", pytest.param("x" * 5000, id="long")])
def test_link_needs_an_interface(ferry, action, name):
    ferry.start("link", action, name).fails("there is no such interface")


def test_link_explains_a_missing_libnl(ferry):
    need("verbs-build", "libnl's headers")
    under = Machine(ferry).entry()
    ferry.start("link", "add", "lo", under=under, env={"FERRY_LIBNL": "/no"}).fails("libnl.*/no")
