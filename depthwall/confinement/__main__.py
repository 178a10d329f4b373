"""`python -m depthwall.confinement POLICY MODULE ARGUMENT...` runs a module confined.

POLICY is a JSON file of the arguments of `confine_to_paths`, and must lie outside the paths that it grants.
Python and its installed packages are always readable.
"""

import json
import runpy
import socket
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from depthwall.confinement import UNSUPPORTED_EXIT_STATUS, confine_to_paths, list_interpreter_paths


def _list_library_paths() -> Iterator[Path]:
    """An editable install puts a whole repository on `sys.path`, of which only the packages are needed."""
    yield from (Path(sys.executable), Path(sys.prefix, "pyvenv.cfg"))
    for directory in map(Path, sys.path):
        if directory.name in ("site-packages", "dist-packages"):
            yield directory
        else:
            yield from (path.parent for path in directory.glob("*/__init__.py"))
            yield from directory.glob("pytest_*.py")
            yield from directory.glob("*.*-info")


def _check_confinement(forbidden_file: Path) -> None:
    with suppress(PermissionError), forbidden_file.open():
        raise OSError(f"a confined process could read {forbidden_file}; expected a PermissionError")
    with suppress(PermissionError), socket.create_server(("127.0.0.1", 0)):
        raise OSError("a confined process could listen on 127.0.0.1; expected a PermissionError")


def main() -> None:
    policy_file = Path(sys.argv[1])
    policy = json.loads(policy_file.read_bytes())
    policy["readable"] += [*list_interpreter_paths(), *map(str, _list_library_paths())]
    policy["listable"] += sys.path
    try:
        confine_to_paths(**policy)
        _check_confinement(policy_file)
    except OSError as error:
        print(error, file=sys.stderr)
        sys.exit(UNSUPPORTED_EXIT_STATUS)
    del sys.argv[:2]
    runpy.run_module(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
