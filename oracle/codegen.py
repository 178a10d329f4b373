"""One compiled function for all of a substrate's integer expressions, in a module named by its content."""

import importlib.util
import sys
import tempfile
import textwrap
from collections.abc import Sequence
from pathlib import Path

from depthwall.seeds import digest
from oracle.kernels.jit import get_cache_directory
from substrates.domains import MAGNITUDE_LIMIT, Registers
from substrates.shapes import Assign, Chunks, Formula, Keep, Map, Pairs, Scan, substitute_names
from substrates.substrate import Operation

# Results are computed wide and stored narrow, so `peak` sees each one before it can wrap.
LOOP_TEMPLATES = {
    Map: """
for i in range(n):
  x = int64(xs[i])
  y = {0}
  out[i] = y; peak = max(peak, abs(y))""",
    Keep: """
m = 0
for i in range(n):
  x = int64(xs[i])
  out[m] = x; m += bool({0})""",
    Scan: """
total = 0
for i in range(n):
  x = int64(xs[i])
  total = ({0}) if i else x
  if abs(total) >= LIMIT: return -1
  out[i] = total""",
    Pairs: """
m = max(n - 1, 0)
for i in range(m):
  left = int64(xs[i]); right = int64(xs[i + 1])
  y = {0}
  out[i] = y; peak = max(peak, abs(y))""",
    Chunks: """
m = 0
for i in range(0, n, k):
  total = int64(xs[i])
  for j in range(i + 1, min(i + k, n)):
    x = int64(xs[j])
    total = {0}
  out[m] = total; peak = max(peak, abs(total)); m += 1""",
}
REGISTER_TEMPLATE = "y = {0}; out[{1}] = y; peak = max(peak, abs(y))"
MODULE_TEMPLATE = """\
from numpy import array, int64
from oracle.kernels.jit import formula
from oracle.kernels.pointers import offset_pointer

LIMIT = {limit}
TYPE = array({types})
K = array({parameters})

@formula
def step(op, xs, n, out):
  kind = offset_pointer(TYPE, op)[0]; k = offset_pointer(K, op)[0]; m = n; peak = 0
{branches}
  return m if peak < LIMIT else -1
"""


def _generate_body(operation: Operation) -> str:
    kind, domain = operation.type, operation.domain
    if isinstance(kind, Assign) and isinstance(domain, Registers):
        cells = {name: f"int64(xs[{i}])" for i, name in enumerate(domain.names)}
        return "\n".join(
            REGISTER_TEMPLATE.format(substitute_names(part, cells), i)
            for i, part in enumerate(kind.list_parts(None))
        )
    assert isinstance(kind, Formula)
    return next(loop for shape, loop in LOOP_TEMPLATES.items() if isinstance(kind, shape)).format(
        kind.bind_parameter(None)
    )


def compile_formulas(operations: Sequence[Operation | None]) -> int:
    """The address of a function that applies operation i, for each i that is not None."""
    bodies = [_generate_body(operation) if operation else "" for operation in operations]
    distinct_bodies = [body for body in dict.fromkeys(bodies) if body]
    if not distinct_bodies:
        return 0
    source = MODULE_TEMPLATE.format(
        types=[distinct_bodies.index(body) if body else -1 for body in bodies],
        parameters=[(operation and operation.k) or 0 for operation in operations],
        branches="\n".join(
            f"  {'elif' if i else 'if'} kind == {i}:\n{textwrap.indent(body, '    ')}"
            for i, body in enumerate(distinct_bodies)
        ),
        limit=MAGNITUDE_LIMIT,
    )
    name = f"depthwall_formulas_{digest(source)[:16]}"
    if name not in sys.modules:
        path = get_cache_directory() / f"{name}.py"
        if not path.exists():  # renamed into place, since another process may be reading it
            with tempfile.NamedTemporaryFile(
                "w", dir=path.parent, delete=False, encoding="utf-8"
            ) as temporary_file:
                temporary_file.write(source)
            Path(temporary_file.name).replace(path)
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return int(sys.modules[name].step.address)
