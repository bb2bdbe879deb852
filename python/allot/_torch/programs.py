"""Captured programs, and the module of textual IR that holds them all."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

import torch
from torch import nn

from . import names, text
from .capture import Capture
from .errors import user_error
from .extents import product, size_at
from .graph import ELEMENT_NAMES, Value, reachable
from .nests import Nest
from .optimizers import qualified

type Kind = Literal["train", "evaluate", "infer"]


@dataclasses.dataclass(eq=False)
class Program:
    kind: Kind
    # The objective, or for `infer` the submodule.
    subject: str
    arguments: Nest
    capture: Capture
    with_outputs: bool
    # The batch that it was captured for.
    batch: int
    last_use: int = 0

    def __post_init__(self) -> None:
        taken = {"loss", "gradient_norm"} if self.capture.loss else set()
        paths = self.capture.nest.paths() if self.with_outputs else ()
        self.output_names = [
            names.unique(path if path[:1].isalpha() else names.join("output", path), taken) for path in paths
        ]
        self.values = reachable(self.capture.roots(self.with_outputs))
        self.is_random = any(value.op == "control" for value in self.values)

    def outputs(self) -> dict[str, Value]:
        loss = {"loss": self.capture.loss} if self.capture.loss else {}
        return loss | dict(zip(self.output_names, self.capture.outputs, strict=False))

    def input_size(self) -> int:
        return sum(size_at(product(x.shape), self.batch) for x in self.capture.inputs)


class ModuleText:
    """`named` are the model's tensors, which are variables even if no program reads them."""

    def __init__(
        self, programs: Sequence[Program], named: Mapping[str, torch.Tensor], trained: Iterable[torch.Tensor]
    ) -> None:
        trained = list(trained)
        read = [x.attributes["tensor"] for program in programs for x in program.values if x.op == "read"]
        assigned = [tensor for program in programs for tensor, _ in program.capture.assignments]
        self.tensors = {
            name: x
            for name, x in named.items()
            if x.dtype in ELEMENT_NAMES and x.layout == torch.strided and x.numel()
        }
        self._names = {id(x): name for name, x in self.tensors.items()}
        taken = set(named)
        for x in (*trained, *read, *assigned):
            if id(x) not in self._names:
                self._names[id(x)] = name = names.unique("tensor", taken)
                self.tensors[name] = x
        self.moving = set(map(self.name_of, (*trained, *assigned)))
        is_trained, is_assigned = set(map(id, trained)), set(map(id, assigned))
        owners: dict[int, str] = {}
        for name, x in self.tensors.items():
            other = owners.setdefault(x.data_ptr(), name)
            if other != name and x.numel() and self.moving & {name, other}:
                remedy = "to tie them, make them one Parameter; otherwise clone one"
                raise user_error(f"'{other}' and '{name}'", "they are two tensors in one memory", remedy)
            if id(x) in is_trained and id(x) in is_assigned:
                remedy = "change it between steps, or keep it out of the optimizer"
                raise user_error(f"parameter '{name}'", "both the model and the optimizer change it", remedy)

        lines = ["version 1"]
        for name, x in self.tensors.items():
            is_parameter = x.is_floating_point() and (isinstance(x, nn.Parameter) or id(x) in is_trained)
            role = "statistic" if id(x) in is_assigned else "parameter" if is_parameter else "buffer"
            lines.append(text.variable_text(role, name, x) if x.dtype in ELEMENT_NAMES else "")
        # A saved plan runs the first variant that takes its inputs, which should be the one in use.
        self.program_names: dict[Program, str] = {}
        variants: Counter[str] = Counter()
        for program in sorted(
            programs, key=lambda each: (-each.input_size(), each.with_outputs, -each.last_use)
        ):
            name = qualified(program.kind, program.subject)
            self.program_names[program] = f"{name}#{variants[name]}" if variants[name] else name
            variants[name] += 1
        # The compiler takes the batch for fixed if the first graph's is.
        for program in sorted(programs, key=lambda x: (not x.capture.symbols.has_batch, x.kind != "train")):
            capture, name = program.capture, self.program_names[program]
            lines += text.graph_lines(
                name, capture.inputs, program.outputs(), capture.assignments, self.name_of
            )
        self.text = "\n".join(lines) + "\n"

    def name_of(self, tensor: torch.Tensor) -> str:
        return self._names[id(tensor)]
