"""Gated delta layers over a packed batch on a CPU.

These layers store no keys. A sequence leaves a state of fixed size, so sequences share a prefix by starting
from the prefix's final state.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers.activations import ACT2FN

from model_arms.backends.transformers.batch import Segment

_CHUNK_TOKENS = 32  # the work within a chunk is quadratic in its length


@dataclass
class RecurrentState:
    """The state of one sequence, by layer index."""

    windows: dict[int, Tensor] = field(default_factory=dict)
    """The convolution's latest inputs."""
    matrices: dict[int, Tensor] = field(default_factory=dict)
    """For each head, the matrix that maps keys to values."""

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in (*self.windows.values(), *self.matrices.values()))


def apply_gated_delta(
    segments: Sequence[Segment], layer: Any, projections: Tensor, log_decay: Tensor, rate: Tensor
) -> Tensor:
    query, key, value = _split_heads(layer, _apply_convolution(segments, layer, projections))
    outputs = []
    for segment in segments:
        inputs = [tensor[segment.tokens] for tensor in (query, key, value, log_decay, rate)]
        apply_rule = _apply_rule_to_token if len(inputs[0]) == 1 else _apply_rule_in_chunks
        outputs.append(apply_rule(_prepare_matrix(layer, segment), *inputs))
    return torch.cat(outputs)


def _apply_convolution(segments: Sequence[Segment], layer: Any, inputs: Tensor) -> Tensor:
    """Convolve all segments at once, each preceded by the window of its initial state."""
    taps = layer.conv1d.weight[:, 0].T.float().contiguous()
    window_size = len(taps) - 1
    empty_window = inputs.new_zeros(window_size, inputs.shape[1])
    pieces: list[Tensor] = []
    starts: list[int] = []  # for each token, the index of its first input in the concatenated pieces
    for index, (tokens, initial_state, final_state) in enumerate(segments):
        window = initial_state.windows[layer.layer_idx] if initial_state else empty_window
        new_inputs = inputs[tokens]
        final_state.windows[layer.layer_idx] = torch.cat(
            [window[len(new_inputs) :], new_inputs[-window_size:]]
        )
        pieces += [window, new_inputs]
        starts += range(tokens.start + index * window_size, tokens.stop + index * window_size)
    all_inputs, start_indices = torch.cat(pieces), torch.tensor(starts)
    total = torch.zeros(inputs.shape)
    for offset, tap in enumerate(taps):
        total.addcmul_(all_inputs.index_select(0, start_indices + offset), tap)
    activations: Tensor = ACT2FN[layer.activation](total)
    return activations


def _prepare_matrix(layer: Any, segment: Segment) -> Tensor:
    """Return the final state's matrix, set to its initial value, to be updated in place."""
    _, initial_state, final_state = segment
    if initial_state is None:
        final_state.matrices[layer.layer_idx] = torch.zeros(
            layer.num_v_heads, layer.head_k_dim, layer.head_v_dim
        )
    elif initial_state is not final_state:
        final_state.matrices[layer.layer_idx] = initial_state.matrices[layer.layer_idx].clone()
    matrix: Tensor = final_state.matrices[layer.layer_idx]
    return matrix


def _split_heads(layer: Any, activations: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return unit queries, unit keys and values, each indexed by token and value head."""
    query_key, value = activations.tensor_split([2 * layer.key_dim], dim=-1)
    query_key = query_key.view(len(activations), -1, layer.head_k_dim)
    query_key = query_key * (query_key.square().sum(-1, keepdim=True) + 1e-6).rsqrt()
    query, key = query_key.repeat_interleave(layer.num_v_heads // layer.num_k_heads, dim=1).chunk(2, dim=1)
    return query, key, value.view(len(activations), -1, layer.head_v_dim)


def _apply_rule_to_token(
    matrix: Tensor, query: Tensor, key: Tensor, value: Tensor, log_decay: Tensor, rate: Tensor
) -> Tensor:
    """Update `matrix` in place. The library's step copies it five times, which takes most of its time."""
    query, key, value = query[0, :, None], key[0, :, None], value[0, :, None]
    matrix *= log_decay.exp().view(-1, 1, 1)
    correction = (value - key @ matrix) * rate.view(-1, 1, 1)
    matrix.addcmul_(key.mT, correction)
    return (query @ matrix).transpose(0, 1) / math.sqrt(key.shape[-1])


def _apply_rule_in_chunks(matrix: Tensor, *inputs: Tensor) -> Tensor:
    from transformers.models.qwen3_5.modeling_qwen3_5 import torch_chunk_gated_delta_rule  # slow to import

    outputs, final_matrices = torch_chunk_gated_delta_rule(
        *(tensor[None] for tensor in inputs),
        chunk_size=min(len(inputs[0]), _CHUNK_TOKENS),
        initial_state=matrix[None],
        output_final_state=True,
    )
    matrix.copy_(final_matrices[0])
    output: Tensor = outputs[0]
    return output
