"""Refers to files in each way that `bundle` recognises. It is parsed, and never run."""

from pathlib import Path

import common
from keys import KEY
from lib import c

HERE = Path(__file__).parent
MODULES = [common, c]
PATHS = [
    HERE / "data" / "a.json",
    f"prompts/{KEY}.txt",
    HERE.parent / "limit.txt",
    "secrets.json",
    "link.csv",
]
