"""ONNX's own node tests. Each with supported operators and types is right, or is past a stated limit."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from harness import ROOT
from onnx import TensorProto
from onnx_harness import OnnxTest

CASES = Path(onnx.__file__).parent / "backend/test/data/node"
TYPES = {
    getattr(TensorProto, name)
    for name in ("FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16", "INT32", "INT64", "UINT8", "BOOL")
}
# Each pattern over the names of cases, with words of the refusal that they must all get.
LIMITS = {
    "einsum_(batch_matmul|inner_prod)": "it works on f32 only",
    "resize_.*_antialias": "antialiasing is not supported",
    "resize_.*_not_(larger|smaller)": "keep_aspect_ratio_policy",
    "resize_tf_crop": "'tf_crop_and_resize' is not supported",
}
# These expect other values than the manual promises, so only their shapes and types are compared.
DIFFERENCES = {
    "test_bernoulli": "They hold NumPy's random numbers.",
    "training_dropout(_default)?(_mask)?$|batchnorm_.*_training_mode": "Inference turns training mode off.",
    "attention_.*_qk_matmul_(bias.*|softcap)(?<!_expanded)$": "ONNX 1.22 moved softcap before the mask.",
    "resize_downsample_scales_.*_align_corners": "Allot follows PyTorch and ONNX Runtime.",
}


def supported_operators():
    """From the manual's table, which another test keeps equal to the importer's."""
    rows = re.findall(r"^\| ([A-Z][\w, ]*) \|", (ROOT / "docs/operators.md").read_text(), re.MULTILINE)
    return {name for row in rows for name in row.split(", ")}


def operators_of(graph):
    names = {node.op_type for node in graph.node}
    subgraphs = [
        attribute.g for node in graph.node for attribute in node.attribute if attribute.HasField("g")
    ]
    return names.union(*map(operators_of, subgraphs))


def tensors(case, kind, values):
    arrays = {}
    for index, value in enumerate(values):
        array = onnx.numpy_helper.to_array(onnx.load_tensor(case / f"test_data_set_0/{kind}_{index}.pb"))
        arrays[value.name] = array.astype(np.float32) if array.dtype.name == "bfloat16" else array
    return arrays


def entry_for(table, case):
    return next((value for pattern, value in table.items() if re.search(pattern, case.name)), None)


class NodeCases(OnnxTest):
    def attempt_case(self, case, graph):
        self.save_arrays(f"{case.name}.in", tensors(case, "input", graph.input))
        (self.folder / f"{case.name}.onnx").symlink_to(case / "model.onnx")
        return self.attempt(
            f"allot run {case.name}.onnx --data {case.name}.in -o {case.name}.out --cluster cpu:1"
        )

    def assert_right(self, case, graph):
        results = self.load_arrays(f"{case.name}.out")
        ports = (*graph.input, *graph.output)
        kinds = {value.type.tensor_type.elem_type for value in ports}
        # The expected values of a half-precision case were rounded at each step, and Allot's are not.
        rtol, atol = (
            (8e-3, 8e-3)
            if TensorProto.BFLOAT16 in kinds
            else (1e-3, 1e-3)
            if TensorProto.FLOAT16 in kinds
            else (1e-3, 1e-6)
        )
        for name, expected in tensors(case, "output", graph.output).items():
            wide = expected.astype(np.float32) if expected.dtype == np.float16 else expected
            self.assertEqual((results[name].shape, results[name].dtype), (wide.shape, wide.dtype), name)
            if entry_for(DIFFERENCES, case):
                continue
            if wide.dtype.kind == "f":
                np.testing.assert_allclose(results[name], wide, rtol, atol, err_msg=name)
            else:
                np.testing.assert_array_equal(results[name], wide, name)

    def test_every_supported_case(self):
        operators = supported_operators()
        graphs = {case: onnx.load(case / "model.onnx").graph for case in sorted(CASES.iterdir())}
        supported = {
            case: graph
            for case, graph in graphs.items()
            if operators_of(graph) <= operators
            and all(value.type.tensor_type.elem_type in TYPES for value in (*graph.input, *graph.output))
        }
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            outcomes = list(pool.map(self.attempt_case, supported, supported.values()))
        for (case, graph), done in zip(supported.items(), outcomes, strict=True):
            with self.subTest(case.name):
                limit = entry_for(LIMITS, case)
                self.assertEqual(done.returncode, 1 if limit else 0, done.stderr)
                if limit:
                    self.assertIn(limit, done.stderr)
                else:
                    self.assert_right(case, graph)
        refused = sum(done.returncode != 0 for done in outcomes)
        print(f"Of {len(graphs)} cases, {len(supported)} are supported, and {refused} of those refused.")
        self.assertGreater(len(supported) - refused, 1000)
