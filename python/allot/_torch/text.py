"""Prints textual IR."""

import base64
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence

import torch

from .extents import Shape, symbol
from .graph import ELEMENT_NAMES, Origin, Splat, Value, reachable


@functools.lru_cache(maxsize=4096)
def quote(text: str) -> str:
    raw = text.encode(errors="backslashreplace")
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in raw) + '"'


def type_text(dtype: torch.dtype, shape: Shape) -> str:
    return f"{ELEMENT_NAMES[dtype]}[{','.join(map(str, shape))}]"


def variable_line(role: str, name: str, dtype: torch.dtype, shape: Shape, *, is_frozen: bool) -> str:
    """Without its data, which is written to the session or to a file of weights."""
    frozen = " frozen" if is_frozen and role == "parameter" else ""
    return f"{role} @{quote(name)}: {type_text(dtype, shape)}{frozen}"


def length_lines(ranges: Iterable[tuple[int, int]]) -> list[str]:
    return [f"length {symbol(at)}: {least}..{greatest}" for at, (least, greatest) in enumerate(ranges, 1)]


def _attribute_text(value: object) -> str:
    match value:
        case Splat(number, dtype):
            number = (
                float(number)
                if dtype.is_floating_point
                else int(number != 0 if dtype == torch.bool else number)
            )
            return f"{ELEMENT_NAMES[dtype]}[{number}]"
        case torch.Tensor():
            data = base64.b64encode(value.numpy(force=True).tobytes()).decode()
            return f'{ELEMENT_NAMES[value.dtype]}"{data}"'
        case str():
            return quote(value)
        case list() | tuple():
            return f"[{','.join(map(str, value))}]"
    return str(value)


def _origin_text(origin: Origin) -> str:
    return f"in {quote(origin.module)} at {quote(origin.file)} {quote(origin.place)}"


def _reference(value: Value) -> str:
    # No input's name starts with a dollar, which is for the runtime's own.
    return "%" + (quote(value.attributes["name"]) if value.op in ("input", "control") else f"${value.id}")


def graph_lines(
    name: str,
    inputs: Sequence[Value],
    outputs: Mapping[str, Value],
    assignments: Mapping[str, Value],
    checks: Sequence[Value],
    *,
    marks_gradients: bool = False,
) -> Iterator[str]:
    """With `marks_gradients`, each input that is tracked asks for its gradient."""
    nodes = reachable([*outputs.values(), *assignments.values(), *checks])
    controls = {x.attributes["name"]: x for x in nodes if x.op == "control"}
    marked = [x for x in inputs if marks_gradients and x.tracked]
    declared = (
        f"{_reference(x)}: {type_text(x.dtype, x.shape)} {_origin_text(x.origin)}"
        for x in (*inputs, *controls.values())
        if x not in marked
    )
    yield f"graph @{quote(name)}({', '.join(declared)}) {{"
    for x in (*marked, *(x for x in nodes if x.op not in ("input", "control"))):
        attributes = x.attributes | {"requires_grad": 1} if x.op == "input" else x.attributes
        listed = ", ".join(f"{key} = {_attribute_text(value)}" for key, value in attributes.items())
        operands = ", ".join(map(_reference, x.inputs))
        ending = f"{type_text(x.dtype, x.shape)} {_origin_text(x.origin)}"
        yield f"  {_reference(x)} = {x.op} {operands} {{{listed}}} : {ending}"
    for position, (target, x) in enumerate(assignments.items()):
        ending = f"{{name = {quote(target)}}} {_origin_text(x.origin)}"
        yield f"  %$assign{position} = assign {_reference(x)} {ending}"
    yield "  return " + ", ".join(f"{_reference(x)} as {quote(key)}" for key, x in outputs.items())
    yield "}"


def module_text(lines: Iterable[str]) -> str:
    return "\n".join(["version 1", *lines, ""])
