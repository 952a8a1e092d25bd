# SPDX-License-Identifier: GPL-2.0-only
"""Jobs under Slurm's srun, with a controller and three nodes that the test starts itself."""

from __future__ import annotations

from pathlib import Path

import pytest
from hosts import ALL_TO_ALL, HOSTS, Program, Start, numbered, parts_of, whole_parts
from support import have, wait_until

pytestmark = pytest.mark.skipif(
    not have("command:slurmctld"), reason="needs command:slurmctld: with slurmd and slurm-client"
)

CONFIGURATION = """
ClusterName=ferry
TmpFS={directory}/%n
SlurmctldHost=h1(10.1.0.1)
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/pgid
SlurmdParameters=config_overrides
StateSaveLocation={directory}
SlurmctldPidFile={directory}/controller.pid
SlurmdPidFile={directory}/%n.pid
SlurmdSpoolDir={directory}/%n
NodeName=h[1-3] NodeAddr=10.1.0.[1-3] CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""


def test_all_to_all_across_nodes(start: Start, tmp_path: Path) -> None:
    if Path("/proc/self/setgroups").read_text() == "deny\n":
        pytest.skip("needs root: Slurm's daemons set their groups")
    file = tmp_path / "slurm.conf"
    file.write_text(CONFIGURATION.format(directory=tmp_path))
    # Named, so that slurmd looks for no cgroups. Nothing in the configuration uses them.
    (tmp_path / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    for host in HOSTS:
        (tmp_path / host).mkdir()
    daemons = [start("h1", "slurmctld", "-D", SLURM_CONF=file)]
    daemons += [start(host, "slurmd", "-D", SLURM_CONF=file) for host in HOSTS]

    def is_up() -> bool:
        for daemon in daemons:
            assert daemon.process.poll() is None, daemon.output()
        nodes = start("h1", "sinfo", "--noheader", "--format=%D %t", SLURM_CONF=file)
        return nodes.process.wait() == 0 and nodes.output() == "3 idle\n"

    def srun(*options: object) -> Program:
        return start("h1", "srun", *options, ALL_TO_ALL, SLURM_CONF=file)

    wait_until(is_up)
    spread = srun("--mpi=pmix", "--nodes=3", "--ntasks-per-node=2").succeeds()
    assert parts_of(spread) == whole_parts(numbered(6), [*sorted(HOSTS * 2)])
    together = srun("--mpi=pmix", "--nodes=1", "--ntasks=2").succeeds()
    assert parts_of(together) == whole_parts(numbered(2), ["h1", "h1"])
    assert "start the job with srun --mpi=pmix" in srun("--mpi=none").fails()
