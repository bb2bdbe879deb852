"""Models in float16 and bfloat16 compute in float, and keep their training when they are written back."""

import numpy as np
import onnx
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from onnx_harness import OnnxTest, parse

WEIGHT = np.array([[1, -2], [0.5, 4]], np.float32)
X = np.array([[1, 0], [0, -1], [2, 2]], np.float32)


class HalfPrecision(OnnxTest):
    def test_a_step_too_small_for_the_type_is_written(self):
        for name, kind in (("float16", TensorProto.FLOAT16), ("bfloat16", TensorProto.BFLOAT16)):
            with self.subTest(name):
                model = parse(f"""({name}[batch,2] x) => ({name}[batch,2] y, {name}[batch,2] z)
                    <{name}[batch,2] h> {{
                  h = MatMul(x, w) wide = Cast<to = 1>(h) y = Cast<to = {kind}>(wide) z = Add(y, x) }}""")
                model.graph.initializer.append(helper.make_tensor("w", kind, [2, 2], WEIGHT.flatten()))
                self.save_model(model)
                self.assert_same(self.infer({"x": X})["z"], X @ WEIGHT + X)

                self.save_arrays("d.st", {"x": X, "target": np.zeros_like(X)})
                self.succeed("allot train m.onnx --data d.st --loss mse --lr 1e-5 --steps 1 -o tuned.onnx")
                tuned = onnx.load(self.folder / "tuned.onnx")
                onnx.checker.check_model(tuned, full_check=True)
                trained = WEIGHT - 1e-5 * 2 * X.T @ X @ WEIGHT / X.size
                written = onnx.numpy_helper.to_array(tuned.graph.initializer[0])
                np.testing.assert_allclose(written, trained, rtol=2e-7)
                self.assertEqual(
                    (tuned.graph.input, tuned.graph.output), (model.graph.input, model.graph.output)
                )
                narrow = X.astype(helper.tensor_dtype_to_np_dtype(kind))
                _, z = ReferenceEvaluator(tuned).run(None, {"x": narrow})
                np.testing.assert_array_equal(z, (X @ trained + X).astype(narrow.dtype))

    def test_inference_keeps_a_matrix_at_two_bytes_unless_wider_weights_replace_it(self):
        model = parse("(float16[batch,512] x) => (y) { y = MatMul(x, w) }")
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(512, dtype=np.float16), "w"))
        self.save_model(model)
        self.assertRegex(self.succeed("allot-opt m.onnx").stdout, r"parameter @w: f16\[512,512\]")
        x = np.ones((1, 512), np.float32)
        self.save_arrays("d.st", {"x": x})
        self.save_arrays("w.st", {"w": np.eye(512, dtype=np.float32) * (1 + 2**-20)})
        self.succeed("allot run m.onnx --weights w.st --data d.st -o y.npy")
        np.testing.assert_array_equal(np.load(self.folder / "y.npy"), x * (1 + 2**-20))

    def test_a_folded_float16_mask_does_not_train(self):
        model = parse("(float16[batch,2] x) => (y) { y = Add(x, mask) }")
        model.graph.node[0].input[1] = "onnx::Add_3"
        model.graph.initializer.append(
            helper.make_tensor("onnx::Add_3", TensorProto.FLOAT16, [2], [0, -65504])
        )
        self.save_model(model)
        self.assertRegex(self.succeed("allot inspect m.onnx").stdout, r"onnx::Add_3 .* fixed\n")
