"""Files that a release wrote give that release's results. write.sh makes a folder for each release."""

import json
import shutil

from harness import ROOT, CommandTest

DATA = "--data data.safetensors"
TRAINING = "--loss cross-entropy --optimizer adamw --lr 0.01 --batch 4 --cluster cpu:2"


class Release4a53487(CommandTest):
    def setUp(self):
        super().setUp()
        shutil.copytree(ROOT / "tests/released/4a53487", self.folder, dirs_exist_ok=True)

    def assert_writes(self, command, expected):
        self.succeed(f"allot {command} {DATA} -o found.safetensors")
        found, wanted = self.load("found.safetensors"), self.load(f"{expected}.safetensors")
        self.assertEqual(found.keys(), wanted.keys())
        for name, tensor in wanted.items():
            self.assert_close(found[name].values, tensor.values)

    def test_a_plan_infers_trains_and_explains(self):
        self.assert_writes("run model.allot", "outputs")
        self.assert_writes("train model.allot --steps 5", "adamw")
        self.assertIn("model-parallel", self.succeed("allot explain model.allot").stdout)

    def test_a_checkpoint_resumes_from_the_plan_and_from_the_model(self):
        for source in ("model.allot", f"model.pbtxt {TRAINING}"):
            self.assert_writes(f"train {source} --resume step2.checkpoint --steps 5", "adamw")

    def test_a_layer_description_and_its_textual_ir_infer_and_train(self):
        for model in ("model.pbtxt", "model.ir"):
            self.assert_writes(f"run {model}", "outputs")
            self.assert_writes(f"train {model} {TRAINING} --steps 5", "adamw")

    def test_a_recipe_trains(self):
        self.assert_writes(
            "train model.pbtxt --recipe recipe.json --batch 4 --cluster cpu:2 --steps 5", "recipe"
        )

    def test_a_cluster_file_describes_the_same_machine(self):
        self.succeed("allot cluster cluster.json -o again.json")
        self.assertEqual(json.loads(self.read("again.json")), json.loads(self.read("cluster.json")))
        self.assert_writes("run model.pbtxt --cluster cluster.json --backend cpu", "outputs")
