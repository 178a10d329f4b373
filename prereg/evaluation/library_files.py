"""Distinguishes library code from a study's own code."""

import sysconfig
from functools import cache
from pathlib import Path

_PACKAGE_ROOT = Path(__file__).resolve().parents[2]
BUILT_IN_STUDIES = _PACKAGE_ROOT / "prereg" / "studies"
_LIBRARY_DIRECTORIES = [
    *(_PACKAGE_ROOT / name for name in ("depthwall", "substrates", "oracle", "model_arms", "prereg")),
    *(Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "platstdlib")),
]


@cache
def is_library(file_name: str) -> bool:
    """Return whether a file belongs to Python, an installed package or depthwall, except its studies."""
    path = Path(file_name).resolve()
    if BUILT_IN_STUDIES in path.parent.parents:
        return False
    is_installed = file_name.startswith("<") or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return is_installed or any(map(path.is_relative_to, _LIBRARY_DIRECTORIES))
