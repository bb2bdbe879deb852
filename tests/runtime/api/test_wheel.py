"""The Python package, installed into a new environment."""

import os
import shutil
import subprocess
import sys
import tempfile
import unittest
import zipfile
from pathlib import Path

from harness import BUILD, ROOT

# It has PyTorch and ONNX; see docs/development.md.
PYTHON = os.environ.get("ALLOT_TEST_PYTHON")
TOOLS = Path(sys.prefix) / "bin"
SYSTEM_CXX_LIBRARY = Path("/usr/lib/x86_64-linux-gnu/libstdc++.so.6")
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


@unittest.skipUnless(BUILD.resolve() == (ROOT / "build").resolve(), "a wheel is packed from build/")
class Wheel(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        shutil.copytree(ROOT / "examples", cls.folder / "examples")
        cls.succeed(ROOT / "dev", "wheel", ".")
        (cls.wheel,) = cls.folder.glob("*.whl")
        # The same files under a tag that any Linux accepts.
        (cls.plain,) = BUILD.glob("wheel/*.whl")
        cls.succeed(PYTHON or sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", "new")
        cls.python = cls.folder / "new/bin/python"
        cls.succeed(
            cls.python, "-m", "pip", "install", "--no-index", "--no-deps", "--no-cache-dir", cls.plain
        )

    @classmethod
    def succeed(cls, *command):
        done = subprocess.run(command, cwd=cls.folder, env=ENVIRONMENT, capture_output=True, text=True)
        if done.returncode != 0:
            raise AssertionError(f"{command}: {done.stdout}{done.stderr}")
        return done.stdout

    def train_demo(self, before="", after="", epochs=2):
        script = f"""
{before}
import allot, runpy, sys
{after}
sys.argv = ["digits.py", "{epochs}"]
runpy.run_path("examples/digits.py", run_name="__main__")
assert allot.__file__.startswith(sys.prefix) and {str(BUILD)!r} not in open("/proc/self/maps").read()
"""
        return float(self.succeed(self.python, "-c", script).split()[-1].removesuffix("%"))

    def test_it_trains_the_demo(self):
        self.assertGreater(self.train_demo(epochs=20), 97)

    @unittest.skipUnless(PYTHON, "ALLOT_TEST_PYTHON is not set, as ./dev test sets it")
    def test_it_shares_a_process_with_pytorch_and_onnx_in_either_order(self):
        others = (
            "import onnx, torch; torch.nn.Conv2d(3, 8, 3)(torch.ones(4, 3, 32, 32)).sum().backward();"
            "onnx.checker.check_model(onnx.helper.make_model(onnx.helper.make_graph([], 'g', [], [])))"
        )
        self.assertGreater(self.train_demo(before=others), 90)
        loads = "allot.load(allot.compile('examples/digits.pbtxt'));"
        self.assertGreater(self.train_demo(after=loads + others), 90)

    @unittest.skipUnless(PYTHON, "ALLOT_TEST_PYTHON is not set, as ./dev test sets it")
    def test_torch_compile_finds_the_backend_by_its_name(self):
        script = """
import sys, torch
model = torch.nn.Linear(4, 2)
model.compile(backend="allot")
model(torch.ones(3, 4)).sum().backward()
allot = sys.modules["allot"]
assert allot.__file__.startswith(sys.prefix) and "Predicted" in allot.explain()
print(model.bias.grad.tolist())
"""
        self.assertEqual(self.succeed(self.python, "-c", script), "[3.0, 3.0]\n")

    @unittest.skipUnless(SYSTEM_CXX_LIBRARY.exists(), "the system has no libstdc++ where Debian keeps it")
    def test_it_shares_a_process_with_the_systems_cxx_library(self):
        # As it does after `import torch`, where PyTorch came from PyPI. A conda Python has loaded none yet.
        loads = f"import ctypes; ctypes.CDLL('{SYSTEM_CXX_LIBRARY}', ctypes.RTLD_GLOBAL)"
        self.assertGreater(self.train_demo(before=loads), 90)

    def test_auditwheel_tags_it_and_finds_no_library_missing(self):
        self.assertRegex(self.wheel.name, r"^allot-[\d.]+-cp312-abi3-manylinux_2_\d+_x86_64\.whl$")

        def contents(path):
            with zipfile.ZipFile(path) as archive:
                files = (entry for entry in archive.infolist() if not entry.is_dir())
                return {file.filename: file.CRC for file in files if ".dist-info/" not in file.filename}

        self.assertEqual(contents(self.wheel), contents(self.plain))

    def test_it_holds_the_licences_of_what_it_bundles(self):
        with zipfile.ZipFile(self.wheel) as archive:
            names = "\n".join(archive.namelist())
        for package in (
            "onednn",
            "libprotobuf",
            "libabseil",
            "libjpeg-turbo",
            "openssl",
            "libgomp",
            "llvmdev",
        ):
            self.assertRegex(names, rf"dist-info/licenses/third-party/{package}/.*(LICENSE|COPYING)")

    def test_under_mpirun_it_trains_or_says_what_to_install(self):
        train = [
            "new/bin/allot",
            "train",
            "examples/digits.pbtxt",
            "--data",
            "examples/digits-train.safetensors",
        ]
        train += ["--loss", "cross-entropy", "--steps", "3", "--strategy", "ddp", "-o", "w.safetensors"]
        launch = [TOOLS / "mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-np", "2"]
        self.succeed(*launch, *train, "--log", "log")
        self.assertEqual(len((self.folder / "log").read_text().splitlines()), 3)

        (plug_in,) = self.folder.glob("new/lib/*/site-packages/allot/lib/liballot-mpi.so")
        self.succeed(TOOLS / "patchelf", "--add-needed", "libmpi-absent.so", plug_in)
        with self.assertRaisesRegex(AssertionError, "cannot load MPI.*\n  fix: install Open MPI"):
            self.succeed(*launch, *train)

    def test_it_is_typed_holds_each_library_once_and_brings_the_command(self):
        with zipfile.ZipFile(self.wheel) as archive:
            sources = {str(path.relative_to(ROOT / "python")) for path in ROOT.glob("python/allot/**/*.py")}
            self.assertLessEqual({"allot/py.typed", "allot/_native.pyi", *sources}, set(archive.namelist()))
            large = [entry.CRC for entry in archive.infolist() if entry.file_size > 5e6]
        self.assertEqual(len(large), len(set(large)))
        self.assertIn("classifier", self.succeed("new/bin/allot", "inspect", "examples/digits.pbtxt"))
