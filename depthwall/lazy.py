"""A package's public names, imported on first use, so that importing the package loads no heavy library."""

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any


def create_lazy_getattr(
    package: str, names_by_module: Mapping[str, str], modules: Sequence[str] = ()
) -> Callable[[str], Any]:
    """The `__getattr__` of a package. Each module's names are given with spaces between them."""
    modules_by_name = {name: module for module, names in names_by_module.items() for name in names.split()}
    submodules = {module.rpartition(".")[2]: module for module in modules}

    def get_attribute(name: str) -> Any:
        if name in submodules:
            return import_module(f"{package}.{submodules[name]}")
        if name not in modules_by_name:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{modules_by_name[name]}"), name)

    return get_attribute
