import importlib.util
from functools import cache

from tests.support.shared import shared


@cache
def load_yardstick():
    spec = importlib.util.spec_from_file_location("yardstick", shared("yardstick/yardstick.py"))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
