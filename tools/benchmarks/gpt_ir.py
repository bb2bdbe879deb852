"""Writes the GPT of peer_models.py as textual IR, with the same parameter names, and seeded weights."""

import json
import math
import random
import struct
from array import array
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class GptShape:
    vocabulary: int
    length: int
    width: int
    heads: int
    layers: int


class Gpt:
    """Activations between layers are matrices, with a row for each token."""

    def __init__(self, shape: GptShape) -> None:
        self.shape = shape
        self.parameters: dict[str, list[int]] = {}
        self.nodes: list[str] = []
        tokens = self.node(f"broadcast %tokens {{axes = [0,1]}} : i64[B,{shape.length},{shape.width}]")
        x = self.node(
            f"gather {self.read('token.weight', shape.vocabulary, shape.width)}, {tokens} {{axis = 0}}"
        )
        positions = self.read("position", shape.length, shape.width)
        positions = self.node(f"broadcast {positions} {{axes = [1,2]}} : f32[B,{shape.length},{shape.width}]")
        x = self.node(f"reshape {self.node(f'add {x}, {positions}')} : {self.rows(shape.width)}")
        for layer in range(shape.layers):
            x = self.block(f"blocks.{layer}", x)
        x = self.linear("head", self.norm("norm", x), shape.width, shape.vocabulary)
        x = self.node(f"reshape {x} : f32[B,{shape.length},{shape.vocabulary}]")
        self.logits = self.node(f"transpose {x} {{perm = [0,2,1]}}")

    def node(self, text: str) -> str:
        name = f"%v{len(self.nodes)}"
        self.nodes.append(f"  {name} = {text}")
        return name

    def rows(self, width: int) -> str:
        return f"f32[{self.shape.length}B,{width}]"

    def read(self, name: str, *extents: int) -> str:
        self.parameters[name] = list(extents)
        return self.node(f'read {{name = "{name}"}}')

    def constant(self, value: float, tensor_type: str) -> str:
        return self.node(f"constant {{value = f32[{value:.9e}]}} : {tensor_type}")

    def with_vector(self, op: str, x: str, name: str, width: int) -> str:
        vector = self.node(f"broadcast {self.read(name, width)} {{axes = [1]}} : {self.rows(width)}")
        return self.node(f"{op} {x}, {vector}")

    def linear(self, name: str, x: str, inputs: int, outputs: int) -> str:
        weight = self.node(f"transpose {self.read(f'{name}.weight', outputs, inputs)} {{perm = [1,0]}}")
        return self.with_vector("add", self.node(f"matmul {x}, {weight}"), f"{name}.bias", outputs)

    def norm(self, name: str, x: str) -> str:
        mean, variance = (self.node(f"moment {x} {{axes = [1], order = {order}}}") for order in (1, 2))
        x = self.node(f"normalize {x}, {mean}, {variance} {{axes = [1], epsilon = 1e-5}}")
        x = self.with_vector("mul", x, f"{name}.weight", self.shape.width)
        return self.with_vector("add", x, f"{name}.bias", self.shape.width)

    def gelu(self, x: str, width: int) -> str:
        root, one, half = (self.constant(value, self.rows(width)) for value in (math.sqrt(0.5), 1, 0.5))
        erf = self.node(f"erf {self.node(f'mul {x}, {root}')}")
        return self.node(f"mul {self.node(f'mul {x}, {half}')}, {self.node(f'add {erf}, {one}')}")

    def heads(self, name: str, x: str, order: str) -> str:
        shape = self.shape
        x = self.linear(name, x, shape.width, shape.width)
        x = self.node(f"reshape {x} : f32[B,{shape.length},{shape.heads},{shape.width // shape.heads}]")
        return self.node(f"transpose {x} {{perm = [{order}]}}")

    def attention(self, name: str, x: str) -> str:
        shape = self.shape
        square = f"[B,{shape.heads},{shape.length},{shape.length}]"
        query, key = self.heads(f"{name}.query", x, "0,2,1,3"), self.heads(f"{name}.key", x, "0,2,3,1")
        scale = self.constant(math.sqrt(shape.heads / shape.width), f"f32{square}")
        scores = self.node(f"mul {self.node(f'matmul {query}, {key}')}, {scale}")
        row, column = (self.node(f"iota {{axis = {axis}}} : i64{square}") for axis in (2, 3))
        is_past = self.node(f"less_equal {column}, {row}")
        scores = self.node(f"select {is_past}, {scores}, {self.constant(-1e30, f'f32{square}')}")
        weights = self.node(f"softmax {scores} {{axis = 3}}")
        x = self.node(f"matmul {weights}, {self.heads(f'{name}.value', x, '0,2,1,3')}")
        x = self.node(f"transpose {x} {{perm = [0,2,1,3]}}")
        x = self.node(f"reshape {x} : {self.rows(shape.width)}")
        return self.linear(f"{name}.out", x, shape.width, shape.width)

    def block(self, name: str, x: str) -> str:
        width = self.shape.width
        x = self.node(f"add {x}, {self.attention(name, self.norm(f'{name}.norm1', x))}")
        hidden = self.gelu(
            self.linear(f"{name}.up", self.norm(f"{name}.norm2", x), width, 4 * width), 4 * width
        )
        return self.node(f"add {x}, {self.linear(f'{name}.down', hidden, 4 * width, width)}")

    def write_ir(self, path: Path) -> None:
        lines = ["version 1"]
        lines += [f"parameter @{name}: f32{extents}" for name, extents in self.parameters.items()]
        lines += [f"graph @gpt(%tokens: i64[B,{self.shape.length}]) {{", *self.nodes]
        path.write_text("\n".join([*lines, f'  return {self.logits} as "logits"', "}\n"]))

    def write_weights(self, path: Path) -> None:
        """As safetensors. Drawing each number takes too long, so one run of prime length repeats."""
        generator = random.Random(0)
        noise = array("f", (generator.gauss(0, 0.02) for _ in range(65521)))
        header, data = {}, array("f")
        for name, extents in self.parameters.items():
            count, start = math.prod(extents), generator.randrange(len(noise))
            header[name] = {
                "dtype": "F32",
                "shape": extents,
                "data_offsets": [4 * len(data), 4 * (len(data) + count)],
            }
            source = array("f", [1]) * len(noise) if "norm" in name and name.endswith("weight") else noise
            data += (source * (count // len(source) + 2))[start : start + count]
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8)
        path.write_bytes(struct.pack("<Q", len(text)) + text + data.tobytes())
