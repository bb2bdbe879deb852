"""The demo from Python, with NumPy and no PyTorch. usage: python digits.py [EPOCHS [CLUSTER]]"""

import json
import sys
from pathlib import Path
from typing import Any

import allot
import numpy as np
from numpy.typing import NDArray

FOLDER = Path(__file__).parent
BATCH = 64


def read_digits(name: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """A safetensors file is the length of a JSON header, the header, and the bytes of its tensors."""
    content = (FOLDER / name).read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    images, labels = (content[start:][slice(*header[key]["data_offsets"])] for key in ("image", "target"))
    return (
        np.frombuffer(images, np.float16).reshape(-1, 1, 8, 8).astype(np.float32),
        np.frombuffer(labels, np.uint8).astype(np.int64),
    )


def main(epochs: str = "20", cluster: str = "cpu:2") -> None:
    flags = f"--cluster {cluster} --batch {BATCH} --pin features=data-parallel --loss cross-entropy"
    flags += " --lr 0.02 --momentum 0.9 --weight-decay 1e-3"
    session = allot.load(allot.compile(FOLDER / "digits.pbtxt", *flags.split()))
    print(session.plan.explain())

    images, labels = read_digits("digits-train.safetensors")
    random = np.random.default_rng(0)
    for epoch in range(int(epochs)):
        batches = np.split(random.permutation(len(images)), range(BATCH, len(images), BATCH))
        steps = [session.run("train", {"image": images[rows], "target": labels[rows]}) for rows in batches]
        print(f"epoch {epoch + 1}: loss {np.mean([step['loss'] for step in steps]):.4f}")

    images, labels = read_digits("digits-held-out.safetensors")
    scores = [session(batch)["logits"] for batch in np.split(images, range(BATCH, len(images), BATCH))]
    print(f"held-out accuracy: {np.mean(np.concatenate(scores).argmax(axis=1) == labels):.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
