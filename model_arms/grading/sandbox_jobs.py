"""The functions that run generated code inside a confined child. Each yields `[kind, payload]` results."""

import __future__

import ast
import contextlib
import json
import math
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

_MAX_MESSAGE_LENGTH = 200
_OVERSIZED_RESULT = ["invalid", "a value that is too large or too deep"]


class _NotJSONError(Exception):
    """Its message describes the part of a return value that is not JSON."""


def _to_json_value(value: Any) -> Any:
    """Stricter than `json`, which would convert a tuple to a list and any key to a string."""
    if type(value) is list and {*map(type, value)} <= {int}:  # the common case, without a call per item
        return value
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        value = value.tolist()
    if isinstance(value, list):
        return [_to_json_value(item) for item in value]
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise _NotJSONError("a key that is not a string")
        return {key: _to_json_value(item) for key, item in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        raise _NotJSONError(repr(value))
    if value is None or isinstance(value, str | int | float):
        return value
    raise _NotJSONError(f"a value of type {type(value).__name__:.50}")


def _encode_return_value(value: Any, max_bytes: int) -> list[Any]:
    if isinstance(value, list | str | dict) and len(value) > max_bytes:
        return _OVERSIZED_RESULT
    try:
        json_value = _to_json_value(value)
        return ["value", json_value] if len(json.dumps(json_value)) < max_bytes else _OVERSIZED_RESULT
    except _NotJSONError as error:
        return ["invalid", str(error)]
    except ValueError, RecursionError:
        return _OVERSIZED_RESULT


def _list_frames(error: BaseException) -> list[tuple[str, int]]:
    """Return the file name and line number of each frame, outermost first."""
    frames, traceback = [], error.__traceback__
    while traceback:
        frames.append((traceback.tb_frame.f_code.co_filename, traceback.tb_lineno))
        traceback = traceback.tb_next
    return frames


def _describe_error(error: BaseException, sources: Mapping[str, str]) -> str:
    """Format the exception with the innermost line that is in `sources`, which maps file names to code."""
    frames, message = [frame for frame in _list_frames(error) if frame[0] in sources], ""
    if isinstance(error, SyntaxError) and error.filename in sources:
        frames, message = [(str(error.filename), error.lineno or 0)], error.msg
    else:
        with contextlib.suppress(Exception):
            message = str(error)
    summary = f"{type(error).__name__}: {message}".removesuffix(": ")[:_MAX_MESSAGE_LENGTH]
    for file_name, line_number in frames[-1:]:
        lines = sources[file_name].split("\n")
        if line_number and line_number <= len(lines):
            return f"{summary} (line {line_number}: {lines[line_number - 1].strip()[:_MAX_MESSAGE_LENGTH]})"
    return summary


def _load_program(code: str) -> tuple[dict[str, Any], list[BaseException]]:
    """Run each top-level statement separately, so that a failing self-test does not discard the function."""
    module = sys.modules["program"] = types.ModuleType("program")
    try:
        statements = ast.parse(code, "program").body
    except (SyntaxError, ValueError, RecursionError) as error:
        return {}, [error]
    flags, errors = 0, []
    for statement in statements:
        try:
            code_object = compile(ast.Module([statement], []), "program", "exec", flags)
            flags |= code_object.co_flags & __future__.annotations.compiler_flag
            exec(code_object, vars(module))
        except MemoryError:
            raise
        except BaseException as error:
            if not isinstance(statement, ast.Expr | ast.Assert):  # these cannot explain a missing name
                errors.append(error)
    return vars(module), errors


def call_transform(code: str, inputs: list[Any], max_bytes: int) -> Iterator[list[Any]]:
    namespace, errors = _load_program(code)
    load_error = _describe_error(errors[0], {"program": code}) if errors else ""
    if "transform" not in namespace:
        yield ["crashed", load_error or "running the program did not define transform"]
        return
    transform = namespace["transform"]
    for argument in inputs:
        try:
            result = _encode_return_value(transform(argument), max_bytes)
        except MemoryError:
            raise
        except BaseException as error:
            description = _describe_error(error, {"program": code})
            if isinstance(error, NameError) and load_error not in ("", description):
                description += f", after {load_error}"
            result = ["crashed", description]
        yield result


def run_tests(prefix: str, code: str, tests: str, success_token: str) -> Iterator[list[Any]]:
    """Run the three sources in one namespace, and yield `success_token` only if the tests finish."""
    sources, execute_code = {"prefix": prefix, "program": code, "tests": tests}, exec
    module = sys.modules["program"] = sys.modules["__main__"] = types.ModuleType("program")
    try:
        # The tests are compiled first, since the program could replace `compile`.
        *setup_code, test_code = [compile(source, name, "exec") for name, source in sources.items()]
        for code_object in setup_code:
            execute_code(code_object, vars(module))
        module.__name__ = "__main__"  # so that a main guard runs in the tests, and not in the reply
        execute_code(test_code, vars(module))
    except MemoryError:
        raise
    except BaseException as error:
        file_names = [file_name for file_name, _ in _list_frames(error)[1:]]
        # `unittest.main()` ends by exiting, with a false status if the tests passed.
        is_unittest_exit = isinstance(error, SystemExit) and file_names[-1].endswith("unittest/main.py")
        if not is_unittest_exit or "program" in file_names or error.args[0]:
            is_test_failure = isinstance(error, AssertionError) or is_unittest_exit
            yield ["failed" if is_test_failure else "crashed", _describe_error(error, sources)]
            return
    yield ["value", success_token]


JOB_FUNCTIONS: dict[str, Callable[..., Iterator[list[Any]]]] = {
    "call_transform": call_transform,
    "run_tests": run_tests,
}
