"""The GPU bundle, packed, unpacked elsewhere, and rehearsed with Allot on the double."""

import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import unittest
from pathlib import Path

from harness import BUILD, ROOT, needs_double, on_double

PYTHON = os.environ.get("ALLOT_TEST_PYTHON", sys.executable)


class Bundle(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.scratch = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        archive = cls.scratch / "bundle.tar.xz"
        subprocess.run(
            [sys.executable, ROOT / "tools/benchmarks/bundle/pack.py", BUILD, archive, "0"], check=True
        )
        with tarfile.open(archive) as tar:
            tar.extractall(cls.scratch / "another place", filter="data")
        cls.folder = cls.scratch / "another place/allot-gpu-bundle"
        (cls.scratch / "site/nvidia/cu13").mkdir(parents=True)
        (cls.scratch / "site/nvidia/cu13/lib").symlink_to(BUILD / "cuda-double")

    def run_python(self, *words, env, status=0):
        done = subprocess.run(
            [PYTHON, "-B", *words], cwd=self.folder, env=env, capture_output=True, text=True, timeout=900
        )
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        return done.stdout

    def from_pip(self, **variables):
        """The double's libraries are found as those of PyTorch's wheels would be."""
        return on_double(1, LD_LIBRARY_PATH="", PYTHONPATH=self.scratch / "site", **variables)

    @needs_double
    def test_a_rehearsal_checks_times_and_saves(self):
        output = self.run_python("check.py", "--rehearse", "--models", "gpt2", env=self.from_pip())
        for subject in (
            "bf16, gradients",
            "bf16, 3 of the timed steps",
            "fp32, gradients",
            "tf32, gradients",
        ):
            self.assertRegex(output, rf"ok +gpt2 at 2 x 16, {subject}: loss ")
        self.assertRegex(output, r"gpt2: attention backward .*: cuDNN engine")
        self.assertRegex(output, r"gpt2: CUDA graphs: \d+ x captured\n")
        self.assertIn("These are NOT GPU timings", output)
        self.assertRegex(output, r"\n +gpt2 +2 x 16( +[\d.]+){6} ")

        results = self.folder / "results"
        self.assertEqual((results / "report.txt").read_text(), output)
        self.assertIn("profile", json.loads((results / "results.json").read_text())["gpt2"]["allot"])
        self.assertEqual(json.loads((results / "cudnn-device.json").read_text())["deviceVer"], 900)
        self.assertEqual(json.loads((results / "cluster.json").read_text())["backend"], "cuda")

    @needs_double
    def test_the_second_command_runs_the_package_and_nccl(self):
        output = self.run_python(
            "check_python.py", "--rehearse", env=self.from_pip(ALLOT_DOUBLE_FAULTS="nccl-2.30")
        )
        self.assertEqual(
            len(re.findall(r"ok +allot\.(backend|parallelize) on cpu tensors", output)), 4, output
        )
        self.assertIn("collectives: NCCL\n", output)

    def test_a_comparison_fails_on_one_wrong_tensor_or_loss(self):
        script = """import torch
from compare import Outcome, judge
def outcome(loss, second):
    return Outcome([loss], {"a": torch.ones(1000), "b": torch.full((2,), second)})
for loss, second in ((1, 1.03), (1, 1.05), (1, float("nan")), (1.01, 1.0)):
    judge("", outcome(loss, second), outcome(1, 1.01), outcome(1, 1.0), 0.01)
"""
        output = self.run_python("-c", script, env=os.environ)
        self.assertEqual([line.split()[0] for line in output.splitlines()], ["ok", "WRONG", "WRONG", "WRONG"])

    def test_the_image_models_have_the_examples_weights(self):
        script = """import cnns, subprocess, torch
from parts import ALLOT, environment
for name in ("alexnet", "resnet50"):
    with torch.device("meta"):
        weights = dict(getattr(cnns, name)().named_parameters())
    text = subprocess.check_output([ALLOT, "inspect", f"models/{name}.pbtxt"], env=environment(), text=True)
    print(text.startswith(f"{sum(map(torch.numel, weights.values())):,} "), set(weights) - set(text.split()))
"""
        self.assertEqual(self.run_python("-c", script, env=os.environ), 2 * "True set()\n")

    def test_it_loads_its_own_libraries_and_times_nothing_without_a_gpu(self):
        log = self.scratch / "loader"
        environment = {
            "HOME": self.scratch,
            "LD_DEBUG": "libs",
            "LD_DEBUG_OUTPUT": log,
            "CUDA_VISIBLE_DEVICES": "",
        }
        output = self.run_python("check_python.py", "--seconds=0", env={}, status=1)
        self.assertIn("allot.backend: no time was left", output)
        output = self.run_python("check.py", env=environment, status=1)
        self.assertRegex(output, r"Problems:\n  finding the GPU: ended with status 1\n\Z")
        script = "from parts import *; subprocess.run([ALLOT, 'selftest', '--quick'], env=environment())"
        self.run_python("-c", script, env=environment)

        logs = [path.read_text() for path in self.scratch.glob("loader.*")]
        loaded = re.findall(r"calling init: (.+)", "".join(text for text in logs if "liballot-cpu" in text))
        self.assertTrue(loaded)
        self.assertEqual(
            [path for path in loaded if not path.startswith((str(self.folder), "/lib", "/usr/lib"))], []
        )

    @needs_double
    def test_it_refuses_to_time_the_double(self):
        output = self.run_python("check.py", env=self.from_pip(), status=1)
        self.assertIn("the Allot CUDA double is no GPU", output)

    def test_a_part_that_overruns_is_stopped_and_the_next_runs(self):
        script = """import argparse, pathlib, sys
from parts import Parts
parts = Parts(argparse.Namespace(seconds=60, out=pathlib.Path("overrun")))
parts.run("slow", [sys.executable, "-c", "import time; time.sleep(100)"], 0.1)
parts.measure("silent", [sys.executable, "-c", ""], 30)
parts.run("noisy", [sys.executable, "-c", "import sys; sys.exit('first' + 9 * '\\\\nmore')"], 30)
sys.exit(parts.finish())
"""
        output = self.run_python("-c", script, env=os.environ, status=1)
        self.assertRegex(
            output, r"Problems:\n  slow: stopped after .*\n  silent: it printed no result\n  noisy: "
        )
        self.assertNotIn("first", output)
        self.assertIn("\nfirst\n", (self.folder / "overrun/log.txt").read_text())
