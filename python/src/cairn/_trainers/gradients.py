"""Gradients that this rank has accumulated since the optimizer's last step."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from cairn.torch import _tensors


@torch.no_grad()
def capture(model: nn.Module) -> dict[str, Tensor]:
    return {name: _tensors.local(each.grad) for name, each in model.named_parameters() if each.grad is not None}


@torch.no_grad()
def restore(model: nn.Module, stored: Mapping[str, Tensor]) -> None:
    for name, gradient in stored.items():
        parameter = model.get_parameter(name)
        parameter.grad = torch.empty_like(parameter)
        _tensors.local(parameter.grad).copy_(gradient)
