"""Linear layers whose weights are converted once to the layout of oneDNN, the CPU's matrix library.

By default torch converts each weight in every product, which takes half the time when there are few rows.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

_ROW_COUNT_HINT = 128  # the chosen layout works for any number of rows


def prepack_weights(model: Any) -> None:
    """For inference only: the weights of all but the output layer can no longer be read."""
    if not is_prepacking_faster():
        return
    head = model.get_output_embeddings()
    # An adapter on the output layer is called with other weights, for labels in float32.
    adapter_modules = set(head.modules()) - {head}
    for module in model.modules():
        if type(module) is torch.nn.Linear and module not in adapter_modules and _is_supported(module.weight):
            weight = torch.ops.mkldnn._reorder_linear_weight(module.weight.detach(), _ROW_COUNT_HINT)
            module.forward = partial(_apply_linear, weight, module.bias)  # type: ignore[method-assign]
            if module is not head:
                module.weight = torch.nn.Parameter(weight, requires_grad=False)


def is_prepacking_faster() -> bool:
    """With AVX2 alone, torch's default path is faster at the hundreds of rows that a batch has."""
    has_onednn: bool = torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    return has_onednn and torch.backends.cpu.get_cpu_capability() == "AVX512"


def _is_supported(weight: Tensor) -> bool:
    if type(weight) is not torch.nn.Parameter:  # quantised
        return False
    if weight.dtype == torch.bfloat16:
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    return weight.dtype == torch.float32


def _apply_linear(weight: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return product
