# SPDX-License-Identifier: GPL-2.0-only
"""The package's entry points, for a build that is not installed."""

from pathlib import Path

import tomllib


def advertise_entry_points(folder):
    """As installing the package would, from the same table."""
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    (record := folder / "ferry-0.dist-info").mkdir(exist_ok=True)
    (record / "METADATA").write_text("Name: ferry\nVersion: 0\n")
    (record / "entry_points.txt").write_text(
        "".join(
            f"[{group}]\n" + "".join(f"{name} = {value}\n" for name, value in points.items())
            for group, points in project["entry-points"].items()
        )
    )
