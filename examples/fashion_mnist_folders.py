"""Writes a sample of Fashion-MNIST as folders of images, for docs/finetuning.md. Needs NumPy and Pillow.

python examples/fashion_mnist_folders.py /usr/share/datasets/fashion-mnist images
"""

import gzip
import sys
from pathlib import Path

import numpy as np
from PIL import Image  # type: ignore[import-not-found, unused-ignore]

CLASSES = ["t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot"]


def write_sample(source: Path, part: str, folder: Path, per_class: int) -> None:
    def read(name: str, header_bytes: int) -> np.ndarray:
        content = gzip.decompress((source / f"{part}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header_bytes)

    images, labels = read("images-idx3", 16).reshape(-1, 28, 28), read("labels-idx1", 8)
    for label, name in enumerate(CLASSES):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for row in np.flatnonzero(labels == label)[:per_class]:
            Image.fromarray(images[row]).save(folder / name / f"{row}.jpg", quality=95)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    write_sample(Path(sys.argv[1]), "train", Path(sys.argv[2], "train"), per_class=60)
    write_sample(Path(sys.argv[1]), "t10k", Path(sys.argv[2], "test"), per_class=20)
