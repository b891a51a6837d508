"""Between PyTorch's objects and ours."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import torch

from .._backends.backend import Array

_HOOKS = """_forward_pre_hooks _forward_pre_hooks_with_kwargs
_forward_hooks _forward_hooks_with_kwargs _forward_hooks_always_called""".split()


def floats(name: str, tensor: torch.Tensor) -> Array:
    """A float32 tensor's own memory, in its own layout. Other float types are converted."""
    array: Array
    if type(tensor) is torch.Tensor and tensor.dtype is torch.float32:
        try:  # asking first would take longer, in nearly every call
            array = tensor.numpy()
            return array
        except (RuntimeError, TypeError):
            pass
    if not isinstance(tensor, torch.Tensor) or not tensor.is_floating_point():
        found = tensor.dtype if isinstance(tensor, torch.Tensor) else type(tensor).__name__
        raise TypeError(f"{name} must be a float tensor, not {found}")
    if not tensor.is_cpu:
        raise ValueError(f"{name} is on {tensor.device}; it must be on the CPU")
    array = tensor.detach().float().resolve_neg().numpy()
    return array


def swapped(module: torch.nn.Module, replace: Callable[[torch.nn.Module], Any]) -> Any:
    """A copy for inference, with each module for which `replace` gives one replaced.

    Modules that were shared stay shared. What is replaced is never copied, and hands on its hooks.
    """
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, not {type(module).__name__}")
    if isinstance(module, torch.jit.ScriptModule):
        raise TypeError("module is TorchScript; give the module that it was made from")
    copies: dict[int, Any] = {}
    replaced, problems, inside = [], [], ()
    for name, child in module.named_modules():
        if name.startswith(inside):
            continue
        try:
            replacement = replace(child)
        except (ValueError, TypeError) as error:
            problems.append(f"\n  {name or 'the model'} ({child._get_name()}): {error}")
        else:
            if replacement is None:
                copies |= _computed_tensors(child)
                continue
            copies[id(child)] = replacement
            replaced.append((child, replacement))
        inside += (f"{name}." if name else "",)  # type: ignore[assignment]
    if problems:
        raise ValueError(f"these modules cannot be converted:{''.join(problems)}")
    for old, new in replaced:
        for name in _HOOKS:
            setattr(new, name, copy.deepcopy(getattr(old, name), copies))
    return copy.deepcopy(module, copies).eval()


def _computed_tensors(module: torch.nn.Module) -> dict[int, torch.Tensor]:
    """Copies of what `deepcopy` refuses, such as the weight that pruning or weight_norm leaves."""
    tensors = [value for value in vars(module).values() if isinstance(value, torch.Tensor)]
    return {id(tensor): tensor.detach().clone() for tensor in tensors if not tensor.is_leaf}
