import json
import re
import subprocess

from formats import unpack_tensors
from harness import BUILD, ROOT, CommandTest, needs_double, on_double

EXAMPLES = ROOT / "examples"


class Demo(CommandTest):
    def test_learns_the_digits_on_two_devices(self):
        command = [EXAMPLES / "digits.sh", BUILD / "bin/allot", self.folder]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertRegex(done.stdout, r"features.* data-parallel +0-1 ")
        self.assertRegex(done.stderr, r"epoch +1/")
        self.assertTrue(
            any(json.loads(self.succeed("allot explain digits.allot --json").stdout)["collectives"].values())
        )

        self.write("held-out", (EXAMPLES / "digits-held-out.safetensors").read_bytes())
        self.succeed("allot run digits.allot --weights digits-weights.safetensors --data held-out -o out")
        pairs = zip(self.load("out")["logits"].rows(), self.load("held-out")["target"].values, strict=True)
        correct = sum(row.index(max(row)) == label for row, label in pairs)
        self.assertGreater(correct / 359, 0.97)
        self.assertRegex(done.stdout, rf"Validation accuracy: .*% \({correct} of 359\)")

    @needs_double
    def test_starts_to_learn_on_whatever_gpus_there_are(self):
        command = [EXAMPLES / "digits.sh", BUILD / "bin/allot", self.folder, "--steps", "23"]
        for gpus, placement in ((1, ""), (4, r"(.*\n)+.*features.* data-parallel +0-3 ")):
            done = subprocess.run(command, env=on_double(gpus), capture_output=True, text=True, timeout=600)
            self.assertEqual(done.returncode, 0, done.stderr)
            self.assertRegex(done.stdout, "Cluster cuda," + placement)
            self.assertGreater(int(re.search(r"\((\d+) of 359\)", done.stdout)[1]), 359 / 2)

    def test_no_held_out_image_is_trained_on(self):
        train, held_out = (
            unpack_tensors((EXAMPLES / f"digits-{name}.safetensors").read_bytes())["image"].rows()
            for name in ("train", "held-out")
        )
        self.assertEqual((len(train), len(held_out)), (1438, 359))
        self.assertFalse(set(map(tuple, train)) & set(map(tuple, held_out)))
