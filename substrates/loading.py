"""Finding a substrate: by name, in a user's file, or from a task's contents."""

import copyreg
import runpy
import traceback
from collections.abc import Callable, Sized
from functools import cache
from itertools import islice
from pathlib import Path

from depthwall.errors import DepthwallError
from substrates.domains import FrozenValue, Registers, Values
from substrates.files import find_format_1_error
from substrates.grids import grid
from substrates.lists import list16, list23
from substrates.registers import register
from substrates.strings import string
from substrates.substrate import Operation, Substrate
from substrates.tasks import Task
from substrates.texts import text

PUBLISHED_SUBSTRATES = {substrate.name: substrate for substrate in (list16, list23, string, register)}
BUILT_IN_SUBSTRATES = PUBLISHED_SUBSTRATES | {substrate.name: substrate for substrate in (grid, text)}
_SOURCES = {substrate: name for name, substrate in BUILT_IN_SUBSTRATES.items()}


def load_substrate(source: str | Path | Substrate) -> Substrate:
    """Return the built-in substrate named `source`, or the `substrate` variable of that Python file."""
    if isinstance(source, Substrate):
        return source
    if str(source) in BUILT_IN_SUBSTRATES:
        return BUILT_IN_SUBSTRATES[str(source)]
    path = Path(source)
    if not path.is_file():
        raise DepthwallError(
            f"Unknown substrate {str(source)!r}; expected {', '.join(BUILT_IN_SUBSTRATES)} or a Python file"
        )
    return _load_file(path.resolve(), path.read_bytes())


@cache
def _load_file(path: Path, _content: bytes) -> Substrate:
    try:
        substrate = runpy.run_path(str(path)).get("substrate")
        if not isinstance(substrate, Substrate):
            raise DepthwallError(f"`substrate` is {substrate!r:.60}; expected `substrate = Substrate(...)`")
        if substrate.name in PUBLISHED_SUBSTRATES:
            raise DepthwallError(f"name {substrate.name!r} belongs to a built-in substrate; expected another")
        validate_operations(substrate)
    except Exception as error:
        frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
        lines = [f":{frame.lineno}" for frame in frames if frame.filename == str(path)]
        cause = error if isinstance(error, DepthwallError) else f"{type(error).__name__}: {error}"
        raise DepthwallError(f"{path}{''.join(lines[-1:])}: {cause}") from error
    _SOURCES[substrate] = str(path)
    return substrate


def _reduce_for_pickle(substrate: Substrate) -> tuple[Callable[[str], Substrate], tuple[str]]:
    """A worker is sent the name or the path, and loads the substrate once for itself."""
    if substrate not in _SOURCES:
        raise DepthwallError(
            f"workers cannot load substrate {substrate.name}; expected the path of a file that defines it"
        )
    return load_substrate, (_SOURCES[substrate],)


copyreg.pickle(Substrate, _reduce_for_pickle)


def validate_operations(substrate: Substrate) -> None:
    """Run every operation on some values that it will meet, so that a broken one is reported at once."""
    domain = substrate.domain
    inputs, repeated_inputs = (domain.sample_inputs("try out", 32) for _ in range(2))
    for value in inputs:
        if cause := domain.find_error(value):
            raise DepthwallError(f"`draw` returned {value!r}, which {cause}; expected a valid input")
    if inputs != repeated_inputs:
        raise DepthwallError(
            "draw gave different inputs for one seed; expected it to use only its `rng` argument"
        )
    states = [domain.freeze_value(value) for value in inputs]
    if isinstance(domain, Values):
        for operation in substrate.operations.values():
            _check_return_value(operation, states)
        # Results may be of other kinds than the inputs.
        results = (operation.apply_step(states[0]) for operation in substrate.operations.values())
        states += islice(filter(None, results), 32)
    elif not isinstance(domain, Registers):
        states += [states[0][:length] for length in range(3)]
    for operation in substrate.operations.values():
        for state in states:
            if operation.apply_step(state) != operation.apply_step(state):
                raise DepthwallError(
                    f"operation {operation.name} gave two results for {domain.thaw_value(state)!r}"
                    "; expected a deterministic function"
                )


def _check_return_value(operation: Operation, states: list[FrozenValue]) -> None:
    """Null is a value, so a forgotten `return` would otherwise go undetected."""
    if all(operation.apply_step(state) == "null" for state in states):
        value = operation.domain.thaw_value(states[0])
        operation.function(value)
        if value != operation.domain.thaw_value(states[0]):
            raise DepthwallError(
                f"operation {operation.name} changes its argument, but returns nothing"
                "; expected it to return the new value"
            )


def _is_name_collision(built_in_substrate: Substrate, task: Task) -> bool:
    """A user's own substrate may well be called `grid` or `text`."""
    return (
        built_in_substrate.name not in PUBLISHED_SUBSTRATES
        and not set(task.target_ops or ()) <= built_in_substrate.operations.keys()
    )


def resolve_task_substrate(task: Task) -> Substrate:
    """The substrate that a task names or, if it names none, the built-in one that its contents imply."""
    if task.substrate is not None:
        # Never a path: reading a data file must not run code.
        built_in_substrate = BUILT_IN_SUBSTRATES.get(task.substrate)
        if built_in_substrate is None or _is_name_collision(built_in_substrate, task):
            raise DepthwallError(
                f"substrate {task.substrate} is not built in; give its file with --substrate"
            )
        return built_in_substrate
    if cause := find_format_1_error(task):
        raise DepthwallError(f"{cause}; for other JSON values, choose with --substrate")
    if isinstance(task.visible[0].input, str):
        return string
    target = set(task.target_ops or ())
    if all(isinstance(value, Sized) and len(value) == 3 for example in task.examples for value in example):
        if not target <= list23.operations.keys():
            return register
        if target <= register.operations.keys():
            raise DepthwallError(
                f"task {task.task_id} has only lists of 3 items, which fit `register` and the list"
                " substrates; choose with --substrate"
            )
    # Among the published sets, only the list16 ones have label probes.
    return list16 if task.label_probe and target <= list16.operations.keys() else list23
