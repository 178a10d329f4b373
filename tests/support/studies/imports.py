"""The header of each test_study.py that `Project.write_study` writes."""

# ruff: noqa: F401
import json
import os
from pathlib import Path

import pytest

from prereg import Inconclusive, Study, control, every, evidence, prediction, report, scorers

HERE = Path(__file__).parent
