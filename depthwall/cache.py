"""The location of the per-user cache."""

import os
from pathlib import Path

import platformdirs

CACHE_VARIABLE = "DEPTHWALL_CACHE"


def get_cache_root() -> Path:
    return Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("depthwall")).absolute()
