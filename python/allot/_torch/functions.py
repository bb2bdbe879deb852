"""Runs an autograd Function that Dynamo has traced, in PyTorch, so that its backward pass has a gradient.

PyTorch's own op for such a function switches gradients off in the backward pass, and so would silently leave
terms out of a gradient penalty.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import fx

from .errors import user_error
from .extents import Extent, Sizes, shape_at, size_at
from .graph import Value
from .nodes import arguments_of, attribute_of, function_of


def function_in_pytorch(node: fx.Node, args: Sequence[Any]) -> Callable[..., Any]:
    function = function_of(node, args)
    return apply if function is torch.ops.higher_order.autograd_function_apply else function


def _run_in_callers_mode(body: fx.GraphModule, *args: Any) -> Any:
    """Without the two calls that Dynamo puts around it, which switch gradients off and on again."""
    values = dict(zip(body.graph.find_nodes(op="placeholder"), args, strict=True))
    calls = [node for node in body.graph.nodes if node.op.startswith("call_")]
    values |= {node: attribute_of(node) for node in body.graph.find_nodes(op="get_attr")}
    is_wrapped = calls and calls[0].target is calls[-1].target is torch._C._set_grad_enabled
    with torch.set_grad_enabled(torch.is_grad_enabled()):
        for node in calls[1:-1] if is_wrapped else calls:
            operands, settings = arguments_of(node, values)
            values[node] = function_in_pytorch(node, operands)(*operands, **settings)
    return arguments_of(body.graph.output_node(), values)[0][0]


def _is_once_differentiable(backward: fx.GraphModule) -> bool:
    wrapper = f'File "{torch.autograd.function.__file__}"'
    return any(wrapper in (node.meta.get("stack_trace") or "") for node in backward.graph.nodes)


def apply(
    forward: fx.GraphModule,
    backward: fx.GraphModule,
    *args: Any,
    args_tensor_mask: Sequence[bool],
    non_differentiable_idx: Sequence[int],
) -> Any:
    """As `torch.ops.higher_order.autograd_function_apply`."""

    def run_forward(context: Any, *_: Any) -> Any:
        returned, saved = _run_in_callers_mode(forward, None, *args)
        results = returned if isinstance(returned, tuple | list) else [returned]
        context.mark_non_differentiable(*(results[at] for at in non_differentiable_idx))
        context.save_for_backward(*filter(torch.is_tensor, saved))
        context.numbers = {at: x for at, x in enumerate(saved) if not torch.is_tensor(x)}
        return returned

    def run_backward(context: Any, *gradients: Any) -> Any:
        saved = list(context.saved_tensors)
        for at, x in context.numbers.items():
            saved.insert(at, x)
        return _run_in_callers_mode(backward, None, *gradients, *saved)

    guarded: Any = run_backward
    if _is_once_differentiable(backward):
        guarded = torch.autograd.function.once_differentiable(run_backward)
    methods = {"forward": staticmethod(run_forward), "backward": staticmethod(guarded)}
    function: Any = type("Traced", (torch.autograd.Function,), methods)
    return function.apply(*args[: sum(args_tensor_mask)])


def autocast_now() -> dict[str, torch.dtype]:
    return {x: torch.get_autocast_dtype(x) for x in ("cpu", "cuda") if torch.is_autocast_enabled(x)}


class Operand(NamedTuple):
    """A tensor, with the type that PyTorch gives it."""

    value: Value
    dtype: torch.dtype


@dataclass
class Application:
    """How to compute one result of a function again, from the values of a graph of the IR."""

    call: Callable[..., Any]
    operands: Sequence[Any]
    position: int
    autocast: Mapping[str, torch.dtype]
    is_random: bool

    def compute(self, tensors: Mapping[Value, torch.Tensor], sizes: Sizes) -> torch.Tensor:
        if self.is_random:
            raise user_error(
                "backward with create_graph=True",
                "an autograd Function draws random values, and PyTorch cannot draw the same ones again",
                "draw them outside it and pass them in, or put torch.compiler.disable on its caller",
            )

        def given(x: Any) -> Any:
            if isinstance(x, Operand):
                # What the result does not need has not been computed.
                found = (
                    tensors[x.value] if x.value in tensors else torch.zeros(shape_at(x.value.shape, sizes))
                )
                return torch.view_as_complex(found.contiguous()) if x.dtype.is_complex else found.to(x.dtype)
            if isinstance(x, Value):
                return tensors[x].item() if x in tensors else 0
            return size_at(x, sizes) if isinstance(x, Extent) else x

        kind = torch.get_default_device().type
        with torch.autocast(kind, self.autocast.get(kind), enabled=kind in self.autocast):
            returned = self.call(*map(given, self.operands))
        result: torch.Tensor = returned[self.position] if isinstance(returned, tuple | list) else returned
        return result.float() if result.dtype.itemsize == 2 else result
