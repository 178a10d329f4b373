"""Float32 logits for readouts and likelihoods.

bfloat16 rounds a logit near 20 to a multiple of 1/8, and one near 100 to a multiple of 1/2, which would tie
labels and options that the model distinguishes.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from accelerate.utils import align_module_device
from torch import Tensor
from torch.nn.functional import linear

_UNQUANTISED_DTYPES = (torch.bfloat16, torch.float16, torch.float32)
_CHUNK_TOKEN_IDS = 4096  # rows of the output layer that are converted at a time


@contextmanager
def use_float32_logits(
    model: Any, label_ids: Mapping[tuple[int, int], Sequence[int]], include_all_ids: bool
) -> Iterator[None]:
    """Make the output layer compute some logits in float32, unless it is quantised.

    A hook on the layer runs before any scaling or capping that the model applies to its logits.

    Args:
        model: The model.
        label_ids: The token ids to compute, by (row, position) of the layer's input.
        include_all_ids: Whether to compute every logit, as a likelihood needs.
    """

    def recompute_logits(head: Any, inputs: tuple[Tensor, ...], logits: Tensor) -> Tensor:
        if logits.dtype == torch.float32:
            return logits
        with align_module_device(head):  # the weights may be offloaded
            dtypes = {weight.dtype for weight in head.parameters()}
            if not dtypes or not dtypes.issubset(_UNQUANTISED_DTYPES):
                return logits
            if include_all_ids:
                return _compute_logits(head, inputs[0], slice(None)).to(logits.device)
            logits = logits.float()
            for index, token_ids in label_ids.items():
                label_logits = _compute_logits(head, inputs[0][index], list(token_ids))
                logits[index][list(token_ids)] = label_logits.to(logits.device)
        return logits

    if not (label_ids or include_all_ids) or (head := model.get_output_embeddings()) is None:
        yield
        return
    with head.register_forward_hook(recompute_logits):
        yield


def _compute_logits(head: Any, hidden_states: Tensor, token_ids: list[int] | slice) -> Tensor:
    hidden_states = hidden_states.to(head.weight.device, torch.float32)
    weights = dict(head.named_parameters())
    if type(head) is torch.nn.Linear:
        chunks = zip(*(weight[token_ids].split(_CHUNK_TOKEN_IDS) for weight in weights.values()), strict=True)
        return torch.cat(
            [linear(hidden_states, *(weight.float() for weight in chunk)) for chunk in chunks], -1
        )
    float32_weights = {name: weight.float() for name, weight in weights.items()}  # an adapter wraps the layer
    logits: Tensor = torch.func.functional_call(head, float32_weights, hidden_states[None])
    return logits[0][..., token_ids]
