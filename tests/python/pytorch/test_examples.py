"""The examples for other frameworks run on Allot, and end with the loss that PyTorch alone gives."""

import os
import subprocess
import sys
import tempfile
import tomllib
import unittest
from pathlib import Path

import allot
from harness import Test

ROOT = Path(__file__).resolve().parents[3]
BUILD = Path(allot.__file__).parents[2]


class Examples(Test):
    def run_script(self, name, launcher, **variables):
        """With the package's entry points, as an installation would have them."""
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
        (folder / "allot-0.dist-info").mkdir()
        (folder / "allot-0.dist-info/METADATA").write_text("Name: allot\nVersion: 0\n")
        (folder / "allot-0.dist-info/entry_points.txt").write_text(
            "".join(
                f"[{group}]\n{key} = {to}\n" for group, each in groups.items() for key, to in each.items()
            )
        )
        path = os.pathsep.join([str(folder), os.environ["PYTHONPATH"]])
        done = subprocess.run(
            [sys.executable, "-B", *launcher, ROOT / "examples" / name],
            env=os.environ
            | {"PYTHONPATH": path, "HF_HUB_OFFLINE": "1", "GLOO_SOCKET_IFNAME": "lo", **variables},
            cwd=folder,
            capture_output=True,
            text=True,
        )
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout, float(done.stdout.split()[-1])

    def check(self, name, *launcher):
        printed, loss = self.run_script(name, launcher)
        self.assertIn("Predicted", printed)
        self.assertNotIn("PyTorch runs", printed)
        printed, expected = self.run_script(name, launcher, TORCH_COMPILE_DISABLE="1")
        self.assertIn("Allot has compiled no graph", printed)
        self.assertAlmostEqual(loss, expected, delta=2e-4)

    def test_accelerate(self):
        self.check("with_accelerate.py")

    def test_lightning(self):
        self.check("with_lightning.py")

    def test_hugging_face(self):
        self.check("with_hugging_face.py")

    def test_torchrun(self):
        self.check("with_torchrun.py", *TORCHRUN)

    def test_a_trainer_keeps_the_ranks_equal(self):
        self.run_script(Path(__file__).with_name("ranks.py"), TORCHRUN)

    @unittest.skipUnless((BUILD / "lib/liballot-cuda.so").exists(), "built without CUDA")
    def test_tensors_on_a_gpu_of_the_double(self):
        double = {"LD_LIBRARY_PATH": str(BUILD / "cuda-double"), "ALLOT_DOUBLE_GPUS": "2"}
        _, devices = self.run_script(Path(__file__).with_name("gpu_tensors.py"), [], **double)
        self.assertEqual(devices, 2)


TORCHRUN = [
    "-m",
    "torch.distributed.run",
    "--nproc-per-node=2",
    "--rdzv-backend=c10d",
    "--rdzv-endpoint=127.0.0.1:0",
    "--local-addr=127.0.0.1",
]
