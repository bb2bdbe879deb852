"""Holds real pretrained language models to transformers: their logits, and two steps of finetuning.

This is not part of CI, since it downloads 0.8 GB.

    .env.python/bin/python tests/frontend/huggingface/pretrained.py [MODEL...]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file

ROOT = Path(__file__).resolve().parents[3]
MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
ROWS, LENGTH, RATE = 4, 32, 1e-3
NO_DROPOUT = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}


def allot(*words):
    subprocess.run([ROOT / "build/bin/allot", *map(str, words)], check=True, stdout=subprocess.DEVNULL)


def check(name, scratch):
    folder = Path(
        snapshot_download(
            name, allow_patterns=["*.json", "model.safetensors", "merges.txt"], ignore_patterns="*/*"
        )
    )
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(
        (ROOT / "LICENSE").read_text()[1000:4000].replace("  ", "")
    ).input_ids
    ids = torch.tensor(tokens[: ROWS * LENGTH]).view(ROWS, LENGTH)
    save_file({"input_ids": ids}, scratch / "text.st")
    # Allot draws other dropout masks, so both train without.
    config = transformers.AutoConfig.from_pretrained(folder, **NO_DROPOUT)
    config.save_pretrained(scratch / "plain")
    (scratch / "plain/model.safetensors").symlink_to(folder / "model.safetensors")
    model = transformers.AutoModelForCausalLM.from_pretrained(scratch / "plain", dtype=torch.float32)

    allot("run", folder, "--data", scratch / "text.st", "-o", scratch / "out.st")
    with torch.no_grad():
        expected = model(input_ids=ids).logits
    logits = (load_file(scratch / "out.st")["logits"] - expected).abs().max() / expected.abs().max()

    training = ["--loss", "next-token", "--lr", RATE, "--batch", ROWS // 2, "--no-shuffle"]
    allot("train", scratch / "plain", *training, "--data", scratch / "text.st", "-o", scratch / "tuned")
    before = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
    optimizer = torch.optim.SGD(model.train().parameters(), lr=RATE)
    for rows in ids.chunk(2):
        optimizer.zero_grad()
        model(input_ids=rows, labels=rows).loss.backward()
        optimizer.step()
    tuned = transformers.AutoModelForCausalLM.from_pretrained(scratch / "tuned")
    found, wanted = (torch.nn.utils.parameters_to_vector(one.parameters()).detach() for one in (tuned, model))
    update = (found - wanted).norm() / (wanted - before).norm()
    print(f"{name}: logits differ by {logits:.1e} of the largest, and the update by {update:.1e} of its norm")
    return logits < 1e-4 and update < 1e-2


if __name__ == "__main__":
    passed = []
    for name in sys.argv[1:] or MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            passed.append(check(name, Path(scratch)))
    sys.exit(not all(passed))
