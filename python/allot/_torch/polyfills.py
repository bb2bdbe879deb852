"""What Dynamo traces in place of functions of PyTorch's that would end its graph, fix a number or fail."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch._dynamo.trace_rules import get_torch_obj_rule_map
from torch._subclasses.fake_impls import bincount as _pytorchs_fake_bincount
from torch._subclasses.fake_tensor import DynamicOutputShapeException
from torch.fx.experimental.symbolic_shapes import (
    _constrain_range_for_size,
    has_free_symbols,
    has_static_value,
)


def _traced_for(original: Callable[..., Any]) -> Callable[[Callable[..., Any]], object]:
    get_torch_obj_rule_map().pop(original, None)
    return torch.compiler.substitute_in_graph(original, skip_signature_check=inspect.isbuiltin(original))


@_traced_for(nn.functional.dropout)
def _drop_at_any_rate(
    input: torch.Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> torch.Tensor:
    """Dynamo fixes the rate that it passes to PyTorch's own dropout, but not a number in plain arithmetic."""
    if p < 0 or p > 1:
        raise ValueError("dropout probability has to be between 0 and 1")
    if not training:
        return input
    if has_static_value(p):
        return torch.dropout_(input, p, True) if inplace else torch.dropout(input, p, True)
    result = torch.where(torch.rand_like(input, dtype=torch.float32) >= p, input / (1 - p + 1e-30), 0)
    return input.copy_(result) if inplace else result


@_traced_for(nn.parallel.data_parallel)
def _call_whole(
    module: nn.Module,
    inputs: Any,
    device_ids: Any = None,
    output_device: Any = None,
    dim: int = 0,
    module_kwargs: Any = None,
) -> Any:
    rows = () if inputs is None else inputs if isinstance(inputs, tuple) else (inputs,)
    return module(*rows, **(module_kwargs or {}))


@_traced_for(nn.modules.transformer._detect_is_causal_mask)
def _trust_the_mask(mask: Any, is_causal: bool | None = None, size: int | None = None) -> bool:
    """PyTorch only finds a hint here, by comparing the mask's values with those of a causal one."""
    return bool(is_causal)


@_traced_for(nn.functional.binary_cross_entropy)
def _expand_the_weights(
    input: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> torch.Tensor:
    """PyTorch's own function cannot broadcast its weights to a shape with symbols."""
    if size_average is not None or reduce is not None:
        reduction = nn._reduction.legacy_get_string(size_average, reduce, emit_warning=False)
    if target.size() != input.size():
        raise ValueError("binary_cross_entropy needs a target size that is the same as the input size")
    weight = None if weight is None else weight.expand(target.size())
    binary_cross_entropy: Callable[..., torch.Tensor] = torch._C._nn.binary_cross_entropy
    return binary_cross_entropy(input, target, weight, nn._reduction.get_enum(reduction))


@_traced_for(torch.lstm)
def _keep_the_shapes_of_states(*args: Any) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """On fake tensors the final states can have an axis too many, and Python would read the wrong sizes."""
    is_packed = isinstance(args[1], torch.Tensor)
    output, hidden, cell = (torch.ops.aten.lstm.data if is_packed else torch.ops.aten.lstm.input)(*args)
    start = args[2] if is_packed else args[1]
    return output, hidden.reshape(start[0].shape), cell.reshape(start[1].shape)


@torch.library.register_fake("aten::bincount", allow_override=True)  # type: ignore[untyped-decorator]
def _count_within_the_graph(input: Any, weights: torch.Tensor | None = None, minlength: int = 0) -> Any:
    """With a `minlength`, the length becomes a symbol, where Dynamo would end its graph."""
    env = input.fake_mode.shape_env
    if env is None or not isinstance(minlength, int) or minlength < 2:
        return _pytorchs_fake_bincount(
            input.fake_mode, torch.ops.aten.bincount.default, input, weights, minlength
        )
    _constrain_range_for_size(length := env.create_unbacked_symint(), min=minlength)
    dtype = (
        torch.int64 if weights is None else torch.float32 if weights.dtype == torch.float32 else torch.float64
    )
    return input.new_empty(length, dtype=dtype)


def _end_the_graph_at_symbols(op: Any) -> None:
    """These ops fail on symbolic sizes, with an error that Dynamo would take for the user's."""
    key = torch._C.DispatchKey.CompositeImplicitAutograd

    def trace(x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if has_free_symbols([each for each in (x, *args) if torch.is_tensor(each)]):
            raise DynamicOutputShapeException(op)
        return op._op_dk(key, x, *args, **kwargs)

    op.py_impl(key)(trace)


@torch.ops.aten._pad_packed_sequence.default.py_impl(torch._C.DispatchKey.CompositeImplicitAutograd)
def _end_the_graph_at_packed_lengths(*_: Any) -> Any:
    """PyTorch's own op reads the lengths, which on a fake tensor is such an error too."""
    raise DynamicOutputShapeException(torch.ops.aten._pad_packed_sequence.default)


_end_the_graph_at_symbols(torch.ops.aten.combinations.default)
for _packet in torch.ops.aten.quantile, torch.ops.aten.nanquantile:
    _end_the_graph_at_symbols(_packet.default)
    _end_the_graph_at_symbols(_packet.scalar)
