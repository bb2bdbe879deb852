"""./dev's set-up, in a scratch checkout where every installer, download and build tool is a mock."""

import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SHELL_TOOLS = "bash cat chmod cp dirname env ls mkdir mv nproc realpath rm sed touch tr uname"

# Called as: create --yes --prefix PREFIX ...
INSTALLER = """#!/usr/bin/env bash
echo "${0##*/} $*" >>"$CALLS"
mkdir -p "$4/conda-meta" "$4/bin"
[ -z "${INSTALL_FAILS:-}" ] || exit 1
cp "$MOCKS/cmake" "$MOCKS/ninja" "$MOCKS/python" "$4/bin"
touch "$4/conda-meta/${*: -1}"
"""
MOCKS = {
    "installer": INSTALLER,
    "downloader": """#!/usr/bin/env bash
echo "${0##*/} ${*: -1}" >>"$CALLS"
cat "$MOCKS/installer" >"${*: -2:1}"
[ -z "${DOWNLOAD_FAILS:-}" ]
""",
    "cmake": """#!/usr/bin/env bash
cuda=${MACHINE_CUDA:-} chosen=
if [[ ${*: -1} == -DCUDAToolkit_ROOT=* ]]; then cuda=${*: -1} && cuda=${cuda##*-} chosen=" with ${*: -1}"; fi
echo "cmake$chosen" >>"$CALLS"
while [ "$1" != -B ]; do shift; done
mkdir -p "$2" && touch "$2/build.ninja" && printf %s "$cuda" >"$2/cuda-version"
""",
    "nvidia-smi": """#!/usr/bin/env bash
echo "$GPUS"
[[ $GPUS != *failed* ]]
""",
    "ctest": """#!/usr/bin/env bash
echo "ctest with $ALLOT_TEST_PYTHON" >>"$CALLS"
""",
    "python": "#!/usr/bin/env bash\n",
    "ninja": """#!/usr/bin/env bash
echo "ninja ${*: -1}" >>"$CALLS"
""",
}


class SetUp(unittest.TestCase):
    def setUp(self):
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()
        self.checkout, self.bin, self.mocks = (self.scratch / name for name in ("a checkout", "bin", "mocks"))
        self.env = self.checkout / ".env"
        for folder in (self.checkout, self.bin, self.mocks):
            folder.mkdir()
        shutil.copy(ROOT / "dev", self.checkout)
        shutil.copytree(ROOT / "cmake/environments", self.checkout / "cmake/environments")
        for name in SHELL_TOOLS.split():
            (self.bin / name).symlink_to(shutil.which(name))
        for name, text in MOCKS.items():
            (self.mocks / name).write_text(text)
            (self.mocks / name).chmod(0o755)

    def provide(self, mock, *names):
        for name in names:
            shutil.copy(self.mocks / mock, self.bin / name)

    def dev(self, *words, status=0, **variables):
        """Returns the calls that the mocks saw."""
        calls = self.scratch / "calls"
        calls.write_text("")
        environment = {"PATH": self.bin, "CALLS": calls, "MOCKS": self.mocks, **variables}
        self.done = subprocess.run(
            [self.checkout / "dev", *words], env=environment, cwd=self.scratch, capture_output=True, text=True
        )
        self.assertEqual(self.done.returncode, status, self.done.stderr)
        return calls.read_text().splitlines()

    def add_package(self):
        with (self.checkout / "cmake/environments/toolchain.yml").open("a") as file:
            file.write("  - graphviz=12  # a comment\n")

    def test_installs_once_from_conda_forge_with_the_first_installer_found(self):
        for name in ("conda", "mamba", "micromamba"):
            self.provide("installer", name)
            shutil.rmtree(self.env, ignore_errors=True)
            install = self.dev("build")[0]
            self.assertIn(f"{name} create --yes --prefix {self.env} --override-channels ", install)
            self.assertIn(" --channel conda-forge gxx_linux-64=14 cmake", install)
            self.assertEqual(self.dev("build", "allot"), ["ninja allot"])

    def test_fetches_micromamba_once_when_there_is_no_installer(self):
        url = "https://github.com/mamba-org/micromamba-releases/releases/latest/download/micromamba-linux-64"
        for name in ("wget", "curl"):
            self.provide("downloader", name)
            shutil.rmtree(self.checkout / ".micromamba", ignore_errors=True)
            self.add_package()
            download, install, *_ = self.dev("build")
            self.assertEqual(download, f"{name} {url}")
            self.assertRegex(install, "^micromamba create")
        self.add_package()
        self.assertRegex(self.dev("build")[0], "^micromamba create")

    def test_a_failed_download_leaves_nothing(self):
        self.provide("downloader", "curl")
        self.dev("build", status=1, DOWNLOAD_FAILS="1")
        self.assertIn("fix: install micromamba, mamba or conda", self.done.stderr)
        self.assertEqual(list((self.checkout / ".micromamba").iterdir()), [])

    def test_new_packages_redo_the_environment_and_the_build(self):
        self.provide("installer", "micromamba")
        self.dev("build")
        self.add_package()
        install, *rest = self.dev("build", "allot")
        self.assertRegex(install, " graphviz=12$")
        self.assertEqual(rest, ["ninja clean", "cmake", "ninja allot"])
        self.assertFalse((self.checkout / ".env.old").exists())

    def test_a_failed_install_keeps_the_old_environment(self):
        self.provide("installer", "micromamba")
        self.dev("build")
        self.add_package()
        self.dev("build", status=1, INSTALL_FAILS="1")
        self.assertIn("micromamba could not install", self.done.stderr)
        self.assertTrue((self.env / "bin/ninja").exists())

    def test_a_linked_environment_is_used_as_it_is(self):
        self.provide("installer", "micromamba")
        elsewhere = self.scratch / "elsewhere"
        self.dev("build", ALLOT_ENV=elsewhere)
        self.assertFalse(self.env.exists())
        self.env.symlink_to(elsewhere)
        self.add_package()
        self.assertEqual(self.dev("build", "allot"), ["ninja allot"])
        shutil.rmtree(elsewhere)
        self.dev("build", status=1)
        self.assertIn("links to nothing", self.done.stderr)

    def test_the_tests_get_pytorch_and_a_browser_beside_the_environment(self):
        self.provide("installer", "micromamba")
        self.provide("ctest", "ctest")
        elsewhere = self.scratch / "elsewhere"
        self.assertNotIn("pytorch", " ".join(self.dev("build", ALLOT_ENV=elsewhere)))
        install, browser, *rest = self.dev("test", "-R", "python", ALLOT_ENV=elsewhere)
        self.assertIn(f" --prefix {elsewhere}.python ", install)
        self.assertIn(" pytorch-cpu=", install)
        self.assertRegex(browser, f" --prefix {elsewhere}.browser .* firefox ")
        self.assertEqual(rest[-1], f"ctest with {elsewhere}.python/bin/python")
        self.assertEqual(self.dev("test", "-R", "python", ALLOT_ENV=elsewhere), rest)

    def test_never_removes_what_it_did_not_make(self):
        self.provide("installer", "micromamba")
        self.env.write_text("COLOUR=blue")
        self.assertEqual(self.dev("build", status=1), [])
        self.assertEqual(self.env.read_text(), "COLOUR=blue")

        theirs = self.scratch / "theirs"
        (theirs / "conda-meta").mkdir(parents=True)
        self.assertEqual(self.dev("build", status=1, ALLOT_ENV=theirs), [])
        self.assertIn("was not made by ./dev", self.done.stderr)
        self.assertTrue((theirs / "conda-meta").exists())

    def test_recovers_from_an_interrupted_install(self):
        self.provide("installer", "micromamba")
        (self.env / "conda-meta/half").mkdir(parents=True)
        (self.checkout / ".env.partial").touch()
        self.dev("build")
        self.assertFalse((self.env / "conda-meta/half").exists())
        self.assertFalse((self.checkout / ".env.partial").exists())

    def test_installs_cuda_only_for_a_driver_without_a_toolkit_that_suits_it(self):
        self.provide("installer", "micromamba")
        self.provide("nvidia-smi", "nvidia-smi")
        for gpus, machine, wanted in (
            ("580.65.06, 9.0", "", "13.0"),
            ("575.57.08, 9.0", "", "12.9"),
            ("575.57.08, 9.0", "13.0", "12.9"),
            ("590.44, 12.0\n590.44, 7.0", "", "12.9"),
            ("590.44, 10.0\n590.44, 7.5", "", "13.0"),
            ("580.65.06, 9.0", "12.9", None),
            ("580.65.06, 9.0", "13.1", None),
            ("NVIDIA-SMI has failed", "", None),
            ("470.82.01", "", None),
        ):
            with self.subTest(gpus=gpus, machine=machine):
                for folder in (self.checkout / "build", *self.checkout.glob(".env.cuda-*")):
                    shutil.rmtree(folder, ignore_errors=True)
                calls = self.dev("build", "allot", GPUS=gpus, MACHINE_CUDA=machine)
                prefix = f"{self.env}.cuda-{wanted}"
                if wanted:
                    self.assertRegex(calls[-3], f"--prefix {prefix} .* libcudnn-dev.* cuda-version={wanted}$")
                self.assertEqual(calls[-2], f"cmake with -DCUDAToolkit_ROOT={prefix}" if wanted else "cmake")
                self.assertEqual(self.dev("build", "allot", GPUS=gpus, MACHINE_CUDA=machine), ["ninja allot"])
        self.assertIn("driver 470.82.01 is too old", self.done.stderr)

    def test_a_failed_cuda_install_can_be_tried_again_or_declined(self):
        self.provide("installer", "micromamba")
        self.dev("build")
        self.provide("nvidia-smi", "nvidia-smi")
        self.dev("build", status=1, GPUS="580.1, 9.0", INSTALL_FAILS="1")
        self.assertRegex(self.done.stderr, "packages of cmake/environments/cuda.yml\n.*ALLOT_INSTALL_CUDA=no")
        self.assertEqual(
            self.dev("build", "a", GPUS="580.1, 9.0", ALLOT_INSTALL_CUDA="no"), ["cmake", "ninja a"]
        )
        self.assertRegex(self.dev("build", GPUS="580.1, 9.0")[-3], "cuda-version=13.0$")

    def test_double_builds_and_runs_the_command_as_the_caller_would(self):
        self.provide("installer", "micromamba")
        self.dev("double", "4", "true", status=1)
        self.assertIn("the double needs CUDA's headers", self.done.stderr)

        shutil.rmtree(self.checkout / "build")
        (self.checkout / "tests/cuda_double").mkdir(parents=True)
        shutil.copy(ROOT / "tests/cuda_double/run", self.checkout / "tests/cuda_double")
        (self.checkout / "build/cuda-double").mkdir(parents=True)
        (self.checkout / "build/cuda-double/libnvidia-ml.so.1").touch()
        command = ["bash", "-c", 'echo "$ALLOT_DOUBLE_GPUS $PWD $PATH $0"; exit 3', "a b"]
        calls = self.dev("double", "4", *command, status=3, MACHINE_CUDA="13.0")
        self.assertEqual(calls, ["cmake", "ninja cuda_double"])
        self.assertEqual(self.done.stdout, f"4 {self.scratch} {self.bin} a b\n")

    def test_bad_usage_exits_with_2_before_any_set_up(self):
        self.provide("installer", "micromamba")
        for words in (
            [],
            ["frobnicate"],
            ["install"],
            ["double", "4"],
            ["double", "9", "true"],
            ["gpu-bundle", "x"],
        ):
            self.assertEqual(self.dev(*words, status=2), [])
            self.assertIn("usage: ./dev", self.done.stderr)
