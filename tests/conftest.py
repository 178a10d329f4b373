import gc
import os

import platformdirs
import pytest
from hypothesis import HealthCheck, settings

# pytester moves the home directory, so each subprocess would recompile the search kernels.
os.environ.setdefault("DEPTHWALL_CACHE", platformdirs.user_cache_dir("depthwall"))
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each subprocess would compile the packages again

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("seeded"), derandomize=False, max_examples=1000)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config):
    """Run the whole suite on two processes, unless the command line selects tests or sets `-n`."""
    option = config.option
    selects_tests = option.file_or_dir or option.keyword or option.usepdb
    if option.numprocesses is None and not selects_tests and not hasattr(config, "workerinput"):
        option.numprocesses = 2
        os.environ.setdefault("OMP_NUM_THREADS", "1")
    return (yield)


def pytest_itemcollected(item):
    """Keep each file's tests on one worker, since they share expensive fixtures."""
    if hasattr(item.config, "workerinput") and not item.get_closest_marker("prediction"):
        item.add_marker(pytest.mark.xdist_group(item.path.stem))


def pytest_collection_finish():
    """The imported libraries live until exit, so exclude them from every later garbage collection."""
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()  # or Triton's bindings report the frozen objects as leaks at exit
