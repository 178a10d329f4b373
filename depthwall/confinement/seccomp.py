"""Compiles and installs seccomp filters, for x86-64 and ARM64."""

import ctypes
import errno
import os
import signal
import struct
import sys
from functools import cache

from depthwall.confinement.libc import call_libc

type _Instruction = tuple[int, int, int, int]
"""An opcode, the offsets to jump by if true and if false, and an operand."""

_AUDIT_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_LOAD, _AND, _JUMP_IF_EQUAL, _JUMP_IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER_OFFSET, _ARCHITECTURE_OFFSET, _ARGUMENTS_OFFSET = 0, 4, 16
_KILL, _ALLOW, _SKIP = 0x80000000, 0x7FFF0000, 0x00050000
_DENY, _UNIMPLEMENTED = _SKIP | errno.EPERM, _SKIP | errno.ENOSYS
_CLONE_THREAD = 0x10000
_CAPABILITY_VERSION = 0x20080522
_FIRST_UNREVIEWED_CALL = 447

# Each entry is name:x86-64 number:ARM64 number. ARM64 lacks the calls that have only one number.
_COMPUTATION_CALLS = """write:1:64 mmap:9:222 munmap:11:215 mremap:25:216 mprotect:10:226 brk:12:214
    futex:202:98 rt_sigreturn:15:139 rt_sigprocmask:14:135 clock_gettime:228:113 clock_nanosleep:230:115
    exit:60:93 exit_group:231:94"""
# These reach the network, other processes or shared kernel state, which Landlock does not cover.
_ESCAPE_CALLS = """socket:41:198 connect:42:203 bind:49:200 ptrace:101:117 add_key:248:217 request_key:249:218
    keyctl:250:219 shmget:29:194 shmat:30:196 shmctl:31:195 semget:64:190 semop:65:193 semtimedop:220:192
    semctl:66:191 msgget:68:186 msgsnd:69:189 msgrcv:70:188 msgctl:71:187 mq_open:240:180 mq_unlink:241:181
    unshare:272:97 setns:308:268 bpf:321:280 perf_event_open:298:241 userfaultfd:323:282 truncate:76:45
    setpriority:141:140 syslog:103:116 io_uring_setup:425:425"""
# Landlock does not cover metadata, but `shutil.copy` must not fail, so these succeed and do nothing.
# So do the last two, which keeps every descendant in one process group.
_SKIPPED_CALLS = """chmod:90 fchmod:91:52 fchmodat:268:53 chown:92 fchown:93:55 lchown:94 fchownat:260:54
    utime:132 utimes:235 futimesat:261 setxattr:188:5 lsetxattr:189:6 fsetxattr:190:7
    removexattr:197:14 lremovexattr:198:15 fremovexattr:199:16 setsid:112:157 setpgid:109:154"""
# A filter cannot inspect their arguments. The C library falls back to `clone` and `openat`.
_OPAQUE_CALLS = "clone3:435:435 openat2:437:437"
# With in-memory files, a program could exceed its memory limit.
_SUBPROCESS_CALLS = """fork:57 vfork:58 kill:62:129 tkill:200:130 tgkill:234:131 rt_sigqueueinfo:129:138
    rt_tgsigqueueinfo:297:240 pidfd_send_signal:424:424 memfd_create:319:279"""


class FilterProgram(ctypes.Structure):
    """The kernel's `struct sock_fprog`."""

    _fields_ = (("instruction_count", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def _parse_call_numbers(calls: str) -> list[int]:
    column = 1 + list(_AUDIT_ARCHITECTURES).index(_get_machine())
    return [int(fields[column]) for call in calls.split() if len(fields := call.split(":")) > column]


def _get_machine() -> str:
    machine = os.uname().machine
    if sys.platform != "linux" or machine not in _AUDIT_ARCHITECTURES:
        raise OSError(
            f"there is no system call filter for {sys.platform} on {machine}"
            f"; expected Linux on one of {sorted(_AUDIT_ARCHITECTURES)}"
        )
    return machine


def _match_calls(calls: str, action: int) -> list[_Instruction]:
    numbers = _parse_call_numbers(calls)
    # A match jumps to the return, and a mismatch of the last number jumps over it.
    jumps = [
        (_JUMP_IF_EQUAL, remaining_count, int(remaining_count == 0), number)
        for remaining_count, number in reversed(list(enumerate(numbers)))
    ]
    return [*jumps, (_RETURN, 0, 0, action)]


def _match_argument(
    call: str, index: int, mask: int, value: int, match_action: int, mismatch_action: int
) -> list[_Instruction]:
    """Return `match_action` if `arguments[index] & mask == value`, else `mismatch_action`."""
    body = [
        (_LOAD, 0, 0, _ARGUMENTS_OFFSET + 8 * index),
        (_AND, 0, 0, mask),
        (_JUMP_IF_EQUAL, 0, 1, value),
        (_RETURN, 0, 0, match_action),
        (_RETURN, 0, 0, mismatch_action),
    ]
    return [
        step
        for number in _parse_call_numbers(call)
        for step in [(_JUMP_IF_EQUAL, 0, len(body), number), *body]
    ]


def _assemble_filter(rules: list[_Instruction], default_action: int) -> FilterProgram:
    program = [
        (_LOAD, 0, 0, _ARCHITECTURE_OFFSET),
        (_JUMP_IF_EQUAL, 1, 0, _AUDIT_ARCHITECTURES[_get_machine()]),
        (_RETURN, 0, 0, _KILL),
        (_LOAD, 0, 0, _NUMBER_OFFSET),
        *rules,
        (_RETURN, 0, 0, default_action),
    ]
    return FilterProgram(len(program), b"".join(struct.pack("HBBI", *instruction) for instruction in program))


@cache
def compile_computation_filter() -> FilterProgram:
    return _assemble_filter(_match_calls(_COMPUTATION_CALLS, _ALLOW), _DENY)


@cache
def compile_process_filter(subprocesses: bool) -> FilterProgram:
    # Before Linux 6.2, Landlock lets a read-only `open` truncate a file.
    truncation = (os.O_ACCMODE | os.O_TRUNC, os.O_TRUNC, _DENY, _ALLOW)
    rules = [
        (_JUMP_IF_AT_LEAST, 0, 1, _FIRST_UNREVIEWED_CALL),  # which also covers the x32 ABI
        (_RETURN, 0, 0, _UNIMPLEMENTED),
        *_match_calls(_OPAQUE_CALLS, _UNIMPLEMENTED),
        *_match_calls(_ESCAPE_CALLS, _DENY),
        *_match_calls(_SKIPPED_CALLS, _SKIP),
        *_match_argument("open:2", 1, *truncation),
        *_match_argument("openat:257:56", 2, *truncation),
        # `Path.touch` passes no times, and creates the file only if this call fails.
        *_match_argument("utimensat:280:88", 2, 0xFFFFFFFF, 0, _DENY, _SKIP),
        # Only SOCK_STREAM, since a datagram socket can send to any address.
        *_match_argument("socketpair:53:199", 1, 0xF, 1, _ALLOW, _DENY),
        # Only for the calling process.
        *_match_argument("prlimit64:302:261", 0, 0xFFFFFFFF, 0, _ALLOW, _DENY),
    ]
    if not subprocesses:
        rules += _match_calls(_SUBPROCESS_CALLS, _DENY)
        rules += _match_argument("clone:56:220", 0, _CLONE_THREAD, _CLONE_THREAD, _ALLOW, _DENY)
    return _assemble_filter(rules, _ALLOW)


@cache
def drop_privileges() -> None:
    """Drop all capabilities for good, so that root is confined too. Forked children inherit this."""
    call_libc("capset", "capset", struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24))
    call_libc("PR_SET_DUMPABLE", "prctl", 4, 0, 0, 0, 0)
    call_libc("PR_SET_NO_NEW_PRIVS", "prctl", 38, 1, 0, 0, 0)


def install_filter(program: FilterProgram) -> None:
    """The process also exits when its parent does."""
    drop_privileges()
    call_libc("PR_SET_PDEATHSIG", "prctl", 1, signal.SIGKILL, 0, 0, 0)
    call_libc("PR_SET_SECCOMP", "prctl", 22, 2, bytes(program), 0, 0)
