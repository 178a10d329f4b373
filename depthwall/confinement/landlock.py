"""Restricts file access with Landlock, which needs Linux 5.13 and no privileges."""

import os
import stat
import struct
import sys
from collections.abc import Iterable

from depthwall.confinement.libc import call_libc

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE = 1 << 0, 1 << 1, 1 << 2, 1 << 3, 1 << 14
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_SCOPE_SOCKETS_AND_SIGNALS = 0b11


def restrict_paths(
    readable_paths: Iterable[str], writable_paths: Iterable[str], listable_paths: Iterable[str]
) -> None:
    """Deny all other file access, and tracing of processes outside the sandbox. Requires no_new_privs."""
    assert sys.platform == "linux"
    abi_version = call_libc("enabling Landlock (Linux 5.13 or later)", "syscall", _CREATE_RULESET, 0, 0, 1)
    # Versions 2 and 3 each added one right, and version 6 added scopes.
    all_rights = (1 << 12 + min(abi_version, 3)) - 1
    attributes = struct.pack("QQQ", all_rights, 0, _SCOPE_SOCKETS_AND_SIGNALS if abi_version >= 6 else 0)
    ruleset = call_libc("landlock_create_ruleset", "syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    grants = (
        (readable_paths, _EXECUTE | _READ_FILE | _READ_DIR),
        (writable_paths, all_rights),
        (listable_paths, _READ_DIR),
    )
    for paths, rights in grants:
        for path in paths:
            try:
                descriptor = os.open(path, os.O_PATH)
            except OSError:
                continue
            is_directory = stat.S_ISDIR(os.fstat(descriptor).st_mode)
            rule = struct.pack("=Qi", rights if is_directory else rights & _FILE_RIGHTS, descriptor)
            call_libc(f"landlock_add_rule for {path}", "syscall", _ADD_RULE, ruleset, 1, rule, 0)
            os.close(descriptor)
    call_libc("landlock_restrict_self", "syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
