import re
import subprocess

from harness import BUILD, CommandTest


class Install(CommandTest):
    def test_a_moved_installation_trains_with_only_its_own_and_the_systems_libraries(self):
        subprocess.run(
            ["cmake", "--install", BUILD, "--prefix", self.folder / "first"], check=True, capture_output=True
        )
        prefix = (self.folder / "first").rename(self.folder / "moved")
        train = [prefix / "bin/allot", "train", "m.onnx", "--data", "d.st", "--loss", "cross-entropy"]
        for command in (train, [prefix / "bin/allot-opt", "m.onnx"]):
            environment = {"LD_DEBUG": "libs", "HOME": self.folder}
            done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)
            self.assertEqual(done.returncode, 0, done.stderr[-500:])
            loaded = re.findall(r"calling init: (.+)", done.stderr)
            self.assertTrue(loaded)
            self.assertEqual(
                [path for path in loaded if not path.startswith((str(prefix), "/lib", "/usr/lib"))], []
            )
