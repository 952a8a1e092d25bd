# SPDX-License-Identifier: MIT
"""The folder for NIXL_PLUGIN_DIR, which has Ferry's back end beside NIXL's own."""

from __future__ import annotations

import hashlib
import importlib
import os
import shutil
import tempfile
from pathlib import Path

from ._errors import NotFound, Unimplemented

PLUGIN = Path(__file__).with_name("libplugin_FERRY.so").absolute()


def _own_plugins() -> Path:
    """Of the wheel that `import nixl` takes, which depends on PyTorch's release of CUDA."""
    try:
        bindings = importlib.import_module("nixl._bindings")
    except ImportError as error:
        raise NotFound(f"NIXL is not installed for this Python: {error}") from None
    package = Path(str(bindings.__file__)).absolute().parent
    if not (plugins := package.with_name(f".{package.name}.mesonpy.libs") / "plugins").is_dir():
        raise NotFound(f"this NIXL is from no wheel: copy {PLUGIN} into its folder of plug-ins")
    return plugins


def _links(plugins: Path) -> dict[Path, Path]:
    """NIXL's plug-ins look for their libraries one and two folders up from their links."""
    libraries, site = plugins.parent, plugins.parent.parent
    beside = [*site.glob("nixl*.libs"), *libraries.iterdir(), *plugins.iterdir()]
    links = {each.relative_to(site): each for each in sorted(beside) if each != plugins}
    return links | {plugins.relative_to(site) / PLUGIN.name: PLUGIN}


def plugin_dir() -> Path:
    """It is made of links, in the user's cache, and never changes afterwards."""
    if not PLUGIN.exists():
        raise Unimplemented("this build lacks NIXL's back end: install g++, and then Ferry again")
    links = _links(plugins := _own_plugins())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ferry", "nixl")
    root = cache.absolute() / hashlib.sha256(repr(links).encode()).hexdigest()[:16]
    if not root.exists():
        cache.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=cache))
        try:
            for name, target in links.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).symlink_to(target)
            draft.chmod(0o755)
            draft.rename(root)
        except OSError:
            shutil.rmtree(draft)
            # Every worker of an engine may be asking at once.
            if not root.exists():
                raise
    return root / plugins.parent.name / plugins.name
