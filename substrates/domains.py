"""The kinds of value that a substrate works on: how to draw them, bound them and encode them."""

import json
import random
import string
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, ClassVar, cast

from depthwall.errors import DepthwallError
from depthwall.seeds import stream
from substrates import values as json_values
from substrates.values import Value

type FrozenValue = str | tuple[int, ...]
"""A value that nothing can change, and that equals another exactly when the values are the same."""

MAGNITUDE_LIMIT = 10**7
"""A step fails when a value reaches this magnitude."""


class ValueTypeError(DepthwallError):
    """A value is not of its domain's kind. The message completes the sentence "The value ..."."""


class Domain(ABC):
    exact: ClassVar[bool] = False
    """Whether a file's values are read as written. If not, 4.0 is read as 4."""

    @property
    @abstractmethod
    def signature(self) -> str:
        """What a prompt says that a pipeline takes and returns."""

    @abstractmethod
    def draw(self, rng: random.Random) -> Value: ...

    @abstractmethod
    def find_type_error(self, value: object) -> str | None:
        """Why `value` is not of this kind at all, or None."""

    @abstractmethod
    def find_bounds_error(self, value: Any) -> str | None:
        """Why a step that produced `value` fails, or None."""

    @abstractmethod
    def freeze_value(self, value: Any) -> FrozenValue: ...

    @abstractmethod
    def thaw_value(self, frozen_value: Any) -> Value:
        """A fresh copy of the value, which an operation may change in place."""

    def sample_inputs(self, name: str, count: int) -> list[Value]:
        """Inputs that depend on `name` alone."""
        rng = stream(name)
        return [self.draw(rng) for _ in range(count)]

    def find_error(self, value: object) -> str | None:
        """Why a task may not hold `value`, or None."""
        return self.find_type_error(value) or self.find_bounds_error(value)

    def are_all_valid(self, values: Sequence[Any]) -> bool:
        """True only if `find_error` finds none in any value. Subclasses check many values in one pass."""
        return not any(map(self.find_error, values))

    def validate_result(self, result: object) -> FrozenValue | None:
        """An operation's result, or None if it is out of bounds."""
        if cause := self.find_type_error(result):
            raise ValueTypeError(cause)
        return None if self.find_bounds_error(result) else self.freeze_value(result)

    def format_value(self, value: Value) -> str:
        """The value as a prompt has it."""
        return json.dumps(value)


class Values(Domain):
    """Any JSON values. `draw(rng)` gives an input, and `takes` and `returns` are words for prompts."""

    exact = True

    def __init__(
        self, draw: Callable[[random.Random], Any], takes: str = "a JSON value", returns: str = "another"
    ) -> None:
        if not callable(draw):
            raise DepthwallError(
                f"draw is {draw!r:.60}; expected a function from a random.Random to an input"
            )
        self.function, self.takes, self.returns = draw, takes, returns

    def __repr__(self) -> str:
        name = getattr(self.function, "__name__", type(self.function).__name__)
        return f"Values({name}, takes={self.takes!r}, returns={self.returns!r})"

    @property
    def signature(self) -> str:
        return f"takes {self.takes} and returns {self.returns}"

    def draw(self, rng: random.Random) -> Value:
        try:
            value = self.function(rng)
        except Exception as error:
            raise DepthwallError(
                f"drawing an input raised {error!r}; expected `draw` to return an input"
            ) from error
        if cause := self.find_error(value):
            raise DepthwallError(
                f"the domain draws an input that {cause}; expected `draw` to return a valid input"
            )
        return self.thaw_value(self.freeze_value(value))

    find_type_error = staticmethod(json_values.find_type_error)
    find_bounds_error = staticmethod(json_values.find_size_error)
    find_error = staticmethod(json_values.find_error)
    freeze_value = staticmethod(json_values.pack_value)
    thaw_value = staticmethod(json_values.unpack_value)  # type: ignore[assignment]

    def validate_result(self, result: object) -> FrozenValue | None:
        return json_values.try_pack_value(result) or super().validate_result(result)

    def format_value(self, value: Value) -> str:
        return json.dumps(value, ensure_ascii=False)


class Sequences(Domain):
    """Short sequences of integers or of letters. Compiled operations work on these."""

    noun: ClassVar[str]

    @property
    def signature(self) -> str:
        return f"takes {self.noun} and returns another"

    @property
    @abstractmethod
    def max_length(self) -> int:
        """A step fails when its result has more items than this."""

    def find_bounds_error(self, value: Any) -> str | None:
        if len(value) > self.max_length:
            return f"has {len(value)} items, and the limit is {self.max_length}"
        if (
            value
            and type(value) is list
            and (max(value) >= MAGNITUDE_LIMIT or min(value) <= -MAGNITUDE_LIMIT)
        ):
            return f"holds a value whose magnitude reaches the limit of {MAGNITUDE_LIMIT:,}"
        return None

    def are_all_valid(self, values: Sequence[Any]) -> bool:
        if {*map(type, values)} != {list} or not self.are_lengths_valid({*map(len, values)}):
            return False
        items = [0, *chain.from_iterable(values)]
        return {*map(type, items)} == {int} and max(map(abs, items)) < MAGNITUDE_LIMIT

    def are_lengths_valid(self, lengths: set[int]) -> bool:
        return max(lengths) <= self.max_length

    def freeze_value(self, value: Any) -> FrozenValue:
        return tuple(value)

    def thaw_value(self, frozen_value: Any) -> Value:
        return list(frozen_value)

    def encode_items(self, frozen_value: FrozenValue) -> Sequence[int]:
        return cast("tuple[int, ...]", frozen_value)

    def decode_items(self, items: list[int]) -> FrozenValue:
        return tuple(items)


@dataclass(frozen=True)
class Integers(Sequences):
    """Lists of integers. Both ranges describe the inputs that are drawn, ends included."""

    lengths: tuple[int, int] = (4, 8)
    values: tuple[int, int] = (-9, 9)
    noun: ClassVar[str] = "a list of integers"

    max_length = 64

    def draw(self, rng: random.Random) -> Value:
        items = range(self.values[0], self.values[1] + 1)
        return [rng.choice(items) for _ in range(rng.randint(*self.lengths))]

    def find_type_error(self, value: object) -> str | None:
        return None if type(value) is list and {*map(type, value)} <= {int} else f"is not {self.noun}"

    def validate_result(self, result: object) -> FrozenValue | None:
        """The interpreter calls this at every step, so a valid result is accepted in one pass."""
        if type(result) is not list or len(result) > self.max_length:
            return super().validate_result(result)
        for item in result:
            if type(item) is not int or abs(item) >= MAGNITUDE_LIMIT:
                return super().validate_result(result)
        return tuple(result)

    def format_value(self, value: Value) -> str:
        # A list of integers is written alike in Python and in JSON, and `repr` is much faster.
        return repr(value) if type(value) is list else super().format_value(value)


@dataclass(frozen=True)
class Registers(Sequences):
    """A fixed number of named integers, written as a list."""

    names: Sequence[str] = "abc"
    values: tuple[int, int] = (-9, 9)
    noun: ClassVar[str] = "a list of integer registers"

    @property
    def max_length(self) -> int:
        return len(self.names)

    def draw(self, rng: random.Random) -> Value:
        return [rng.randint(*self.values) for _ in self.names]

    def find_type_error(self, value: object) -> str | None:
        if type(value) is list and len(value) == len(self.names) and {*map(type, value)} == {int}:
            return None
        return f"is not a list of {len(self.names)} integers"

    def are_lengths_valid(self, lengths: set[int]) -> bool:
        return lengths == {self.max_length}


@dataclass(frozen=True)
class Letters(Sequences):
    """Strings over `alphabet`. Inputs are drawn from `inputs`, which is by default the whole alphabet.

    With neither, the alphabet is a to z and the inputs are a to p, as in the published studies.
    """

    lengths: tuple[int, int] = (4, 8)
    inputs: str = ""
    alphabet: str = ""
    noun: ClassVar[str] = "a string"

    def __post_init__(self) -> None:
        object.__setattr__(self, "inputs", self.inputs or self.alphabet or string.ascii_lowercase[:16])
        object.__setattr__(self, "alphabet", self.alphabet or string.ascii_lowercase)

    max_length = 40

    def draw(self, rng: random.Random) -> Value:
        return "".join([rng.choice(self.inputs) for _ in range(rng.randint(*self.lengths))])

    def find_type_error(self, value: object) -> str | None:
        if type(value) is not str:
            return "is not a string"
        if invalid_characters := value.strip(self.alphabet):
            return f"holds {invalid_characters[0]!r}, which is outside the alphabet {self.alphabet!r}"
        return None

    def are_all_valid(self, values: Sequence[Any]) -> bool:
        if {*map(type, values)} != {str} or not self.are_lengths_valid({*map(len, values)}):
            return False
        return not self.find_type_error("".join(values))

    def freeze_value(self, value: Any) -> FrozenValue:
        return cast(str, value)

    def thaw_value(self, frozen_value: Any) -> Value:
        return cast(str, frozen_value)

    def encode_items(self, frozen_value: FrozenValue) -> Sequence[int]:
        return list(map(self.alphabet.index, cast(str, frozen_value)))

    def decode_items(self, items: list[int]) -> FrozenValue:
        return "".join([self.alphabet[item] for item in items])
