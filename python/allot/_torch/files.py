"""A module of textual IR with several whole graphs over a model's own tensors."""

from collections.abc import Mapping

import torch
from torch import nn

from . import names, text
from .errors import user_error
from .graph import ELEMENT_NAMES, held_as
from .sessions import in_plan_form
from .whole import Whole


class ModuleText:
    """All of the model's tensors are variables, even if no graph reads them."""

    def __init__(self, graphs: Mapping[str, Whole], model: nn.Module, loss: object = None) -> None:
        named = names.named_tensors(loss, "loss") if isinstance(loss, nn.Module) else {}
        unique = {id(x): (name, x) for name, x in (named | names.named_tensors(model)).items()}
        self.tensors = {
            name: x
            for name, x in unique.values()
            if held_as(x.dtype) in ELEMENT_NAMES and x.layout == torch.strided and x.numel()
        }
        name_of, taken = {id(x): name for name, x in self.tensors.items()}, set(self.tensors)
        for x, read in (pair for whole in graphs.values() for pair in whole.reads):
            if id(x) not in name_of:
                name_of[id(x)] = name = names.unique("tensor", taken)
                self.tensors[name] = x
            read.attributes["name"] = name_of[id(x)]
        assigned = {id(x) for whole in graphs.values() for x, _ in whole.assignments}
        lines, owners = [], dict[object, str]()
        for name, x in self.tensors.items():
            # On the meta device every address is 0.
            place = (torch._C._storage_id(x), x.storage_offset()) if x.is_meta else x.data_ptr()  # type: ignore[attr-defined]
            other = owners.setdefault(place, name)
            if other != name and any(y.requires_grad or id(y) in assigned for y in (x, self.tensors[other])):
                remedy = "to tie them, make them one Parameter; otherwise clone one"
                raise user_error(f"'{other}' and '{name}'", "they are two tensors in one memory", remedy)
            if x.requires_grad and (id(x) in assigned or x.is_complex()):
                problem = "it is complex" if x.is_complex() else "both the model and training change it"
                raise user_error(f"parameter '{name}'", f"{problem}, which a file cannot hold", "freeze it")
            is_parameter = x.is_floating_point() and (isinstance(x, nn.Parameter) or x.requires_grad)
            role = "statistic" if id(x) in assigned else "parameter" if is_parameter else "buffer"
            shape = (*x.shape, 2) if x.is_complex() else tuple(x.shape)
            lines.append(
                text.variable_line(role, name, held_as(x.dtype), shape, is_frozen=not x.requires_grad)
            )
        # The compiler takes the batch for fixed if the first graph's is.
        for name, whole in sorted(graphs.items(), key=lambda each: not each[1].lowered.symbols.has_batch):
            assignments = {name_of[id(x)]: value for x, value in whole.assignments}
            lines += text.graph_lines(
                name, whole.inputs, whole.outputs, assignments, whole.lowered.graph.checks
            )
        self.text = text.module_text(lines)

    def has_values(self) -> bool:
        return not any(x.is_meta for x in self.tensors.values())

    def weights(self) -> dict[str, torch.Tensor]:
        """Dense, on the host, and in memory of their own if they share any."""
        found, storages = {}, set()
        for name, x in self.tensors.items():
            value = in_plan_form(x.detach()).cpu().contiguous()
            found[name] = value.clone() if value.untyped_storage().data_ptr() in storages else value
            storages.add(value.untyped_storage().data_ptr())
        return found
