"""A folder as `allot.save_model` writes it is a model to every command."""

import numpy as np
from onnx_harness import OnnxTest

GRAPH = """graph @{name}(%x: f32[B,2]) {{
  %w = read {{name = "w"}}
  %h = matmul %x, %w
  %y = {activation} %h
  return %y as "y"
}}
"""
WEIGHT = np.array([[1, -2], [3, 4]], np.float32)
X = np.array([[1, 0], [0, -1], [2, 2]], np.float32)


class SavedFolders(OnnxTest):
    def setUp(self):
        super().setUp()
        graphs = GRAPH.format(name="train", activation="neg") + GRAPH.format(name="infer", activation="relu")
        self.write("saved/model.ir", ("parameter @w: f32[2,2]\n" + graphs).encode())
        self.save_arrays("saved/weights.safetensors", {"w": WEIGHT})

    def test_it_infers_with_its_own_weights_or_the_users(self):
        self.succeed("allot compile saved/ -o m.allot")
        for source in ("saved", "m.allot", "net=saved/"):
            self.assert_same(self.infer({"x": X}, source=source)["y"], (X @ WEIGHT).clip(0))
        self.save_arrays("w.st", {"w": -WEIGHT})
        self.assert_same(self.infer({"x": X}, "--weights w.st", "saved")["y"], (X @ -WEIGHT).clip(0))
        twice = self.infer({"x": X}, source="a=saved b=saved")["y"]
        self.assert_same(twice, ((X @ WEIGHT).clip(0) @ WEIGHT).clip(0))

    def test_it_trains_its_training_graph(self):
        self.save_arrays("d.st", {"x": X, "target": np.zeros_like(X)})
        self.succeed("allot train saved --data d.st --loss mse --lr 0.1 --steps 1 -o w.st")
        self.assert_same(self.load_arrays("w.st")["w"], WEIGHT - 0.1 * 2 * X.T @ X @ WEIGHT / X.size)

    def test_its_files_are_needed_and_never_replaced(self):
        self.save_arrays("d.st", {"x": X})
        self.refuse("allot run saved --data d.st -o saved/weights.safetensors", "would replace", status=2)
        self.save_arrays("saved/weights.safetensors", {"other": WEIGHT})
        self.refuse("allot inspect saved", "saved/weights.safetensors: the weights do not match the model")
        (self.folder / "saved/weights.safetensors").unlink()
        self.refuse("allot compile saved -o p.allot", "saved: the folder holds no weights.safetensors")
        self.succeed("allot explain saved")
