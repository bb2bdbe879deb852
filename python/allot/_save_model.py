"""Hands a PyTorch module to the command line."""

import os
import tempfile
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import nn

from allot._plans import StrPath
from allot._torch import calls, modules, names
from allot._torch.errors import user_error
from allot._torch.files import ModuleText
from allot._torch.whole import Tracer, Whole


def save_model(model: nn.Module, example_inputs: object, folder: StrPath) -> None:
    """Writes a model that every `allot` command takes, with its graphs for training and for inference.

    `example_inputs` are the model's arguments: a tensor, a tuple, or a dict of keywords. The model is run on
    them, and left as it was. If it is in training mode, the layers that are not stay so in training.
    A model on the meta device is written without weights, which is enough to plan.
    """
    names.require_module(model)
    module = ModuleText(calls.try_example(example_inputs, None, lambda call: _graphs(model, call)), model)
    if not module.has_values() and Path(folder, "weights.safetensors").exists():
        problem = "it holds weights, and a model on the meta device has none to replace them"
        raise user_error(os.fspath(folder), problem, "name another folder")
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        # Both files are whole before either replaces an earlier one.
        with tempfile.TemporaryDirectory(prefix=".allot-", dir=folder) as scratch:
            Path(scratch, "model.ir").write_text(module.text, encoding="utf-8")
            if module.has_values():
                save_file(module.weights(), weights := Path(scratch, "weights.safetensors"))
                weights.chmod(Path(scratch, "model.ir").stat().st_mode)
                weights.replace(Path(folder, weights.name))
            Path(scratch, "model.ir").replace(Path(folder, "model.ir"))
    except (OSError, SafetensorError) as error:
        problem = f"cannot write the model: {getattr(error, 'strerror', error)}"
        raise user_error(os.fspath(folder), problem, "name a folder that is writable and has room") from error


def _graphs(model: nn.Module, call: calls.Call) -> dict[str, Whole]:
    call = calls.Call.of(*calls.on_device(*call.arguments(), modules.device_of(model.modules())))
    tracer = Tracer(model, None, calls.Prediction(model), has_loss=False)
    modes = {"train": modules.modes_of(model) if model.training else True, "infer": False}

    def trace(kind: str, *, is_fixed: bool) -> Whole:
        with modules.in_modes(model, modes[kind]), torch.inference_mode(False), torch.enable_grad():
            return tracer.trace(call, is_fixed=is_fixed)

    graphs = {kind: trace(kind, is_fixed=False) for kind in modes}
    if len({tuple(x.shape for x in whole.inputs) for whole in graphs.values()}) > 1:
        graphs = {kind: trace(kind, is_fixed=True) for kind in modes}
    return graphs
