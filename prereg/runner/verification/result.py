"""What a verification checked, what it could not check, and what failed."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from depthwall.errors import DepthwallError


class MismatchError(DepthwallError):
    """The report differs from what its study, lock and replies give."""


@dataclass
class VerificationResult:
    checked_parts: list[str] = field(default_factory=list)
    unchecked_parts: list[str] = field(default_factory=list)
    """The parts of this report that had to be taken on trust."""
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    @contextmanager
    def record_failure(self, subject: str) -> Iterator[None]:
        """Record a DepthwallError in the block as a failure of `subject`, and continue after the block."""
        try:
            yield
        except DepthwallError as error:
            self.failures.append(f"{subject}: {error}")

    def format_lines(self) -> list[str]:
        if self.failures:
            conclusion = "Not verified."
        elif self.unchecked_parts:
            conclusion = "Partly verified: nothing failed, but see what was not checked."
        else:
            conclusion = "Verified."
        return [
            *(f"Checked: {line}." for line in self.checked_parts),
            *(f"Not checked: {line}." for line in self.unchecked_parts),
            *self.notes,
            *(f"FAILS {line}" for line in self.failures),
            conclusion,
        ]
