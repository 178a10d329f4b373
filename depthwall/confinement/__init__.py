"""Irreversibly confines the calling process: with seccomp and Landlock on Linux, and Seatbelt on macOS.

The sandbox's fork server imports this package, so it must import only the standard library.
Every function raises OSError if the system cannot enforce the policy.
"""

import ctypes
import json
import os
import sys
from collections.abc import Iterable
from contextlib import suppress

from depthwall.confinement import landlock, seccomp

UNSUPPORTED_EXIT_STATUS = 69
SYSTEM_LIBRARY_PATHS = (
    *("/usr/lib", "/usr/lib64", "/usr/local/lib", "/usr/share", "/lib", "/lib64", "/nix/store"),
    *("/etc/ld.so.cache", "/etc/localtime", "/etc/mime.types", "/dev/urandom", "/sys/devices/system/cpu"),
    *("/System/Library", "/private/var/db/dyld", "/opt/homebrew/Cellar"),
)


def list_interpreter_paths() -> list[str]:
    """List the paths from which Python loads its standard library and shared libraries."""
    library_paths = filter(os.path.isabs, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    return [
        f"{sys.base_prefix}/lib",
        f"{sys.base_prefix}/{sys.platlibdir}",
        *library_paths,
        *SYSTEM_LIBRARY_PATHS,
    ]


def prepare_for_forks() -> None:
    """Compile the filters and drop privileges before forking. A failure is raised again on use."""
    with suppress(OSError):
        seccomp.compile_computation_filter()
        seccomp.compile_process_filter(False)
        seccomp.drop_privileges()


def confine_to_computation() -> None:
    """Allow only memory management, the clock, writes to open descriptors, and exit."""
    if sys.platform == "darwin":
        _apply_seatbelt_profile("")
    else:
        seccomp.install_filter(seccomp.compile_computation_filter())


def confine_to_paths(
    readable: Iterable[str], writable: Iterable[str], listable: Iterable[str] = (), subprocesses: bool = False
) -> None:
    """Deny the network, access to other processes, and every file outside the given paths.

    Call it before starting any thread. Descendants inherit the policy.

    Args:
        readable: Files and directory trees that may be read and executed. Missing ones are skipped.
        writable: Directory trees that may also be modified.
        listable: Directory trees whose file names may be listed.
        subprocesses: Whether the process may start and signal child processes.
    """
    writable = [*writable, os.devnull]
    if sys.platform == "darwin":
        _apply_seatbelt_profile(_build_seatbelt_rules(readable, writable, listable, subprocesses))
    else:
        seccomp.install_filter(seccomp.compile_process_filter(subprocesses))
        landlock.restrict_paths(readable, writable, listable)


def _build_seatbelt_rules(
    readable: Iterable[str], writable: Iterable[str], listable: Iterable[str], subprocesses: bool
) -> str:
    def format_filter(path: str) -> str:
        return f"(subpath {json.dumps(os.path.realpath(path), ensure_ascii=False)})"

    rules = ["sysctl-read file-read-metadata", 'file-read-data (literal "/")']
    rules += [f"file-read* file-map-executable {format_filter(path)}" for path in readable]
    rules += [f"file-read* file-write* {format_filter(path)}" for path in writable]
    rules += [
        f"file-read-data (require-all (vnode-type DIRECTORY) {format_filter(path)})" for path in listable
    ]
    if subprocesses:
        rules += ["process-fork process-exec", "signal (target same-sandbox)"]
    return "".join(f"(allow {rule})" for rule in rules)


def _apply_seatbelt_profile(rules: str) -> None:
    profile, message = os.fsencode(f"(version 1)(deny default){rules}"), ctypes.c_char_p()
    if ctypes.CDLL(None).sandbox_init(profile, ctypes.c_uint64(0), ctypes.byref(message)):
        raise OSError(f"sandbox_init rejected the Seatbelt profile: {message.value!r}; expected status 0")
