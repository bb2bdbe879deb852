"""Writes the digits files beside this script. Needs numpy, safetensors and scikit-learn."""

from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from sklearn.datasets import load_digits

SEED = 0


def main() -> None:
    digits = load_digits()
    # Pixels count from 0 to 16, so half precision holds their sixteenths exactly.
    images = (digits.images[:, np.newaxis] / 16).astype(np.float16)
    labels = digits.target.astype(np.uint8)
    # NumPy keeps the stream of this generator the same in every version.
    order = np.random.RandomState(SEED).permutation(len(labels))
    held_out, train = np.split(order, [round(len(labels) / 5)])
    for name, rows in (("train", train), ("held-out", held_out)):
        path = Path(__file__).with_name(f"digits-{name}.safetensors")
        save_file({"image": images[rows], "target": labels[rows]}, path)


if __name__ == "__main__":
    main()
