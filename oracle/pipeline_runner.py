"""One pipeline's outputs on many inputs, from the compiled operations."""

from collections.abc import Sequence

import numpy as np

from oracle.compilation import compile_kernels
from oracle.host import encode_states
from oracle.kernels import steps
from oracle.machine import get_machine
from substrates import Pipeline, Substrate
from substrates.domains import FrozenValue, Sequences


class PipelineRunner:
    """For a substrate none of whose operations runs in Python."""

    def __init__(self, substrate: Substrate, inputs: Sequence[FrozenValue]) -> None:
        assert isinstance(substrate.domain, Sequences)
        compile_kernels()
        self._machine, self._decode_items = get_machine(substrate), substrate.domain.decode_items
        self._inputs = encode_states(map(substrate.domain.encode_items, inputs))

    def compute_outputs(self, pipeline: Pipeline) -> tuple[FrozenValue | None, ...]:
        """None where a step fails."""
        shared, states = np.zeros(steps.SHARED_SIZE, np.int64), self._inputs.copy()
        shared[steps.MACHINE_ADDRESS] = self._machine.address
        steps.run_pipeline(shared, self._machine.get_op_indices(pipeline), states)
        lengths = states[:, 0].tolist()
        rows = zip(lengths, states[:, 1 : max(lengths) + 1].tolist(), strict=True)
        return tuple([None if n == steps.STEP_FAILED else self._decode_items(items[:n]) for n, items in rows])
