"""bench, inspect and allot-opt."""

import json

from formats import node, onnx, port
from harness import NODES, WEIGHTS, CommandTest, model, noise

SOURCE = "m.onnx --loss cross-entropy --cluster cpu:2 --batch 8"
PINS = "--pin body=data-parallel --pin head=device:1"


class Bench(CommandTest):
    def test_measures_the_plan_and_its_baselines(self):
        result = json.loads(self.succeed(f"allot bench {SOURCE} {PINS} --steps 9 --json --compare").stdout)
        self.assertEqual((result["program"], result["batch"], result["steps"]), ("train", 8, 9))
        self.assertEqual(set(result["baselines"]), {"single", "ddp", "dataparallel", "fsdp"})
        for timing in (result, *result["baselines"].values()):
            self.assertTrue(0 < timing["min_ms"] <= timing["step_ms"] <= timing["max_ms"], timing)
        predicted = json.loads(self.succeed(f"allot explain {SOURCE} {PINS} --json").stdout)
        self.assertAlmostEqual(result["predicted_ms"], predicted["step_ms"])

    def test_says_what_was_measured_and_what_predicted(self):
        text = self.succeed("allot bench m.onnx --cluster 4xrtx2080ti:pcie3-nop2p --backend cpu").stdout
        self.assertRegex(
            text, r"\AMeasured on the cpu backend: .* an inference step at batch 32, the median of 20\."
        )
        self.assertIn("predicted for 4xrtx2080ti:pcie3-nop2p", text)

    def test_random_data_passes_the_models_checks(self):
        nodes = [node("embed", "Gather", ["table", "ids"], "rows"), node("squash", "Sigmoid", ["rows"], "p")]
        for rows, loss in ((1, "cross-entropy"), (7, "bce")):
            ports = [port("ids", ["batch"], "I64")], [port("p", ["batch", 2])]
            self.write("m.onnx", onnx(nodes, *ports, {"table": noise(rows, 2)}))
            self.assertIn("a training step", self.succeed(f"allot bench m.onnx --loss {loss}").stdout)


class Inspect(CommandTest):
    def test_lists_what_will_train(self):
        side = node("/side/Mul", "Mul", ["x", "side.weight"], "unused")
        self.write("m.onnx", model([side, *NODES], {**WEIGHTS, "side.weight": noise(4)}))
        text = self.succeed("allot inspect net=m.onnx").stdout
        self.assertRegex(text, r"\A43 parameters will train, in 4 tensors \(172 B\)\.\n")
        self.assertRegex(text, r"input +x +f32\[B,4\]\n +output +y +f32\[B,3\]\n")
        self.assertRegex(text, r"net.body +f32\[B,5\]\n +net.act +f32\[B,5\]\n +net.head +f32\[B,3\]\n")
        self.assertRegex(text, r"net.head.weight +f32\[3,5\] +trained\n")
        self.assertRegex(text, r"net.side.weight +f32\[4\] +fixed: no output depends on it\n")


class Opt(CommandTest):
    def test_what_it_prints_reads_back_from_a_file_or_a_pipe(self):
        text = self.succeed("allot-opt m.onnx --passes=simplify,add-loss --loss mse").stdout
        self.assertIn("target", text)
        self.write("m.tmp", text.encode())
        self.assertEqual(self.succeed("allot-opt m.tmp").stdout, text)
        self.assertEqual(self.succeed("allot-opt -", stdin=None, input=text).stdout, text)

    def test_leaves_out_weights_and_origins(self):
        whole = self.succeed("allot-opt m.onnx").stdout
        self.assertIn("/body/Gemm", whole)
        self.assertNotIn("/body/Gemm", self.succeed("allot-opt m.onnx --no-origins").stdout)
        self.write("bare.ir", self.succeed("allot-opt m.onnx --no-weights").stdout.encode())
        self.succeed("allot run bare.ir --data d.st -o out.st")
        self.assertEqual(set(self.load("out.st")["y"].values), {0})

    def test_lists_passes_and_prints_plans(self):
        self.assertRegex(self.succeed("allot-opt --list-passes").stdout, r"\n  merge-regions +\w")
        self.assertIn("all_reduce", self.succeed(f"allot-opt {SOURCE} --strategy ddp --plan").stdout)
