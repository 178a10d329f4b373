"""The pytest plugin that gives every study `lab.tasks`, `model.write_code` and their options.

PYTEST_DONT_REWRITE
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from depthwall.errors import DepthwallError
from oracle.budget import Budget

_RESOURCES_KEY = pytest.StashKey[Any]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add_option = parser.getgroup("depthwall").addoption
    add_option(
        "--substrate", action="append", default=[], metavar="NAME|FILE", help="for studies that take one"
    )
    add_option(
        "--max-seconds", type=float, default=Budget.seconds, help="the time budget of one exact search"
    )
    add_option(
        "--max-gigabytes", type=float, default=Budget.gigabytes, help="the memory budget of one exact search"
    )


def pytest_configure(config: pytest.Config) -> None:
    from prereg.induction.lab import InductionResources

    option = config.option
    resources = InductionResources(
        budget=Budget(option.max_seconds, option.max_gigabytes), unconfined=option.unconfined
    )
    if option.substrate:
        from substrates import load_substrate

        try:
            resources.requested_substrates = [
                load_substrate(source) for source in dict.fromkeys(option.substrate)
            ]
        except DepthwallError as error:
            raise pytest.UsageError(str(error)) from None
    config.stash[_RESOURCES_KEY] = resources
    config.add_cleanup(resources.exit_stack.close)


@pytest.hookimpl(optionalhook=True)
def pytest_prereg_lab(config: pytest.Config) -> Callable[..., Any]:
    from prereg.induction.lab import Lab

    return partial(Lab, resources=config.stash[_RESOURCES_KEY])


@pytest.hookimpl(optionalhook=True)
def pytest_prereg_variation(config: pytest.Config) -> list[str]:
    return [f"--substrate={Path(source).name}" for source in config.option.substrate]


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if metafunc.definition.get_closest_marker("prediction") and "substrate" in metafunc.fixturenames:
        substrates = metafunc.config.stash[_RESOURCES_KEY].substrates
        metafunc.parametrize("substrate", substrates, ids=[substrate.name for substrate in substrates])
