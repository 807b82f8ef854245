"""QuaRot (Ashkboos et al. 2024): orthogonal changes of basis that leave a Llama's outputs as they are.

A few channels of its activations are hundreds of times as large as the rest, and int8 would round the rest away. A
rotation spreads them over all channels. Only conversion and GPUs import this.
"""

import math
from typing import Any

import torch
from scipy.linalg import hadamard
from scipy.stats import ortho_group
from torch import Tensor, nn

BLOCK = 64  # of an MLP's hidden channels that are rotated together, which is done as the model runs


@torch.no_grad()
def rotate_weights(layers: nn.ModuleList, norm: nn.Module, head: nn.Linear) -> tuple[Tensor, Tensor]:
    """Returns what the model must now multiply by: its input embeddings, and each block of an MLP's hidden channels."""
    mlp: Any = layers[0].mlp
    rotation = torch.tensor(ortho_group.rvs(head.in_features, random_state=0)).to(head.weight)
    size = math.gcd(BLOCK, mlp.down_proj.in_features)
    block = torch.tensor(hadamard(size) / math.sqrt(size)).to(head.weight)
    layer: Any
    for layer in layers:
        attention, mlp = layer.self_attn, layer.mlp
        _rotate_inputs(layer.input_layernorm, [attention.q_proj, attention.k_proj, attention.v_proj], rotation)
        _rotate_inputs(layer.post_attention_layernorm, [mlp.gate_proj, mlp.up_proj], rotation)
        down = (mlp.down_proj.weight.unflatten(1, (-1, size)) @ block).flatten(1)
        _set_weight(mlp.down_proj, rotation.T @ down)
        _set_weight(attention.o_proj, rotation.T @ attention.o_proj.weight)
    _rotate_inputs(norm, [head], rotation)
    return rotation, block


def _rotate_inputs(norm: Any, readers: list[nn.Linear], rotation: Tensor) -> None:
    """An RMS norm commutes with a rotation once its gains have moved into the layers that read it."""
    for linear in readers:
        _set_weight(linear, (linear.weight * norm.weight) @ rotation)
    _set_weight(norm, torch.ones_like(norm.weight))


def _set_weight(module: nn.Module, weight: Tensor) -> None:
    module.weight = nn.Parameter(weight, requires_grad=False)  # a new one, since the head's may be the embeddings'
