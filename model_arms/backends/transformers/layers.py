"""The layers that the packed engine replaces. They delegate to the `mixer` that the model is called with."""

from functools import partial
from typing import Any, NamedTuple, Protocol

from torch import Tensor
from torch.nn.functional import softplus
from transformers import AttentionInterface

_ATTENTION_NAME = "depthwall_packed"


class AttentionOptions(NamedTuple):
    scaling: float
    sliding_window: int | None
    softcap: float | None


class TokenMixer(Protocol):
    """The operations that mix tokens, applied to one batch."""

    def apply_attention(
        self, layer_index: int, query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions
    ) -> Tensor:
        """Map inputs of shape (1, heads, tokens, head size) to an output of (1, tokens, heads, head size)."""

    def apply_recurrence(self, layer: Any, projections: Tensor, log_decay: Tensor, rate: Tensor) -> Tensor:
        """Apply a gated delta layer's convolution and delta rule. Return (tokens, value heads, head size)."""


def replace_attention(model: Any) -> None:
    AttentionInterface.register(_ATTENTION_NAME, _forward_attention)
    model.set_attn_implementation(_ATTENTION_NAME)


def replace_recurrent_layers(model: Any) -> bool:
    """Replace the gated delta layers of a hybrid model such as Qwen3.5. Return whether there are any."""
    layers = [module for name, module in model.named_modules() if name.endswith(".linear_attn")]
    for layer in layers:
        layer.forward = partial(_forward_gated_delta, layer)
    return bool(layers)


def _forward_attention(
    layer: Any, query: Tensor, key: Tensor, value: Tensor, _: object, *, mixer: TokenMixer, **kwargs: Any
) -> tuple[Tensor, None]:
    options = AttentionOptions(kwargs["scaling"], kwargs.get("sliding_window"), kwargs.get("softcap"))
    return mixer.apply_attention(layer.layer_idx, query, key, value, options), None


def _forward_gated_delta(layer: Any, hidden_states: Tensor, *, mixer: TokenMixer, **_: object) -> Tensor:
    inputs = hidden_states[0]
    log_decay = -layer.A_log.float().exp() * softplus(layer.in_proj_a(inputs).float() + layer.dt_bias)
    rate = layer.in_proj_b(inputs).sigmoid().float()
    recurrence_output = mixer.apply_recurrence(layer, layer.in_proj_qkv(inputs), log_decay, rate).to(
        inputs.dtype
    )
    gated_output = layer.norm(
        recurrence_output.view(-1, layer.head_v_dim), layer.in_proj_z(inputs).view(-1, layer.head_v_dim)
    )
    output: Tensor = layer.out_proj(gated_output.view(1, len(inputs), -1))
    return output
