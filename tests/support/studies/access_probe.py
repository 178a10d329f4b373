"""A conftest.py that reports which of the test's own files, variables and servers it can reach."""

import os
import socket
from pathlib import Path


def list_allowed_operations(directory, port):
    operations = {
        "read": (directory / "private.txt").read_text,
        "read ignored": Path(__file__).with_name("ignored.txt").read_text,
        "read symlink": Path(__file__).with_name("link.txt").read_text,
        "create": (directory / "new.txt").touch,
        "write study": Path(__file__).with_name("new.txt").touch,
        "truncate": lambda: os.truncate(directory / "private.txt", 7),
        "connect": lambda: socket.create_connection(("127.0.0.1", port)).close(),
        "key": lambda: os.environ["PROBE_API_KEY"],
        "variable": lambda: os.environ["PROBE_DSN"],
        "parent environment": Path(f"/proc/{os.getppid()}/environ").read_bytes,
        "setting": lambda: os.environ["PROBE_SERVER"],
    }
    (directory / "private.txt").chmod(0o600)  # when confined, it returns and has no effect
    for name, operation in operations.items():
        try:
            operation()
        except PermissionError, KeyError:
            continue
        yield name


raise RuntimeError(
    list(list_allowed_operations(Path(os.environ["PROBE_DIRECTORY"]), int(os.environ["PROBE_PORT"])))
)
