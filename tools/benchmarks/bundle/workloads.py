"""What is checked and timed: the settings that Allot's side and PyTorch's share."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
LEARNING_RATE = 1e-4
MOMENTUM = 0.9
IMAGE_SIDE = 224


@dataclass(frozen=True)
class Workload:
    """A language model if it has a Hugging Face config, and otherwise one of the layer descriptions."""

    name: str
    batch: int
    # The tokens of a row, or the side of an image.
    length: int
    config: dict[str, Any] = field(default_factory=dict)
    timed_steps: int = 20

    @property
    def size(self) -> str:
        return f"{self.batch} x {self.length}" if self.config else str(self.batch)

    @property
    def optimizer_flags(self) -> list[str]:
        rule = ["--optimizer=adamw"] if self.config else ["--optimizer=sgd", f"--momentum={MOMENTUM}"]
        return [*rule, f"--lr={LEARNING_RATE}"]

    def write_model(self, folder: Path, *, dropout: bool) -> list[str]:
        """Writes the model for Allot, and gives the words that name it with its loss and its batch."""
        if self.config:
            path, flags = folder / "config.json", ["--loss=next-token", f"--dim=seq={self.length}"]
            path.write_text(json.dumps(self.config))
        else:
            path, flags = folder / f"{self.name}.pbtxt", ["--loss=cross-entropy"]
            text = (HERE / "models" / path.name).read_text()
            text = text.replace(f"{IMAGE_SIDE}, {IMAGE_SIDE}]", f"{self.length}, {self.length}]")
            path.write_text(text if dropout else text.replace("dropout {}", "dropout { p: 0 }"))
        return [str(path), *flags, f"--batch={self.batch}"]


GPT2_SMALL = {"model_type": "gpt2", "attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}
# The shape of TinyLlama, with 1.1 billion weights.
LLAMA = {
    "model_type": "llama",
    "vocab_size": 32000,
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_hidden_layers": 22,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
}
WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("gpt2", 8, 1024, GPT2_SMALL),
        Workload("resnet50", 256, IMAGE_SIDE),
        Workload("llama", 2, 2048, LLAMA),
        Workload("alexnet", 512, IMAGE_SIDE),
    )
}
TINY_CONFIGS = {
    "gpt2": {"vocab_size": 50, "n_embd": 16, "n_head": 2, "n_layer": 1, "bos_token_id": 0, "eos_token_id": 0},
    "llama": {
        "vocab_size": 50,
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 1,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
    },
}


def workload_of(name: str, rehearse: bool) -> Workload:
    workload = WORKLOADS[name]
    if not rehearse:
        return workload
    config = workload.config | TINY_CONFIGS.get(name, {})
    return replace(workload, batch=2, length=16 if config else 64, config=config, timed_steps=2)
