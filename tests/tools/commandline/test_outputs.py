"""An output destroys nothing, is named for what it holds, and fails with a message."""

import json
import os
import resource
import subprocess

import numpy as np
from formats import field, node, onnx, port
from harness import WEIGHTS, CommandTest, noise

TRAIN = "allot train m.onnx --data d.st --loss cross-entropy"
RUN = "allot run m.onnx --data d.st"
EXPORT = "allot export m.onnx --weights w.st"
COMPILE = "allot compile m.onnx"


class Outputs(CommandTest):
    def setUp(self):
        super().setUp()
        self.save("w.st", WEIGHTS)

    def test_none_replaces_an_input(self):
        self.save("saved/model.safetensors", WEIGHTS)
        self.save("parts/a", WEIGHTS)
        index = {"weight_map": dict.fromkeys(WEIGHTS, "a")}
        self.write("parts/model.safetensors.index.json", json.dumps(index).encode())
        self.write("v.st", self.read("d.st"))
        self.write("side", noise(4, 3).pack())
        location = field(13, field(1, "location") + field(2, "side")) + field(14, 1)
        external = field(7, field(5, field(1, 4, 3) + field(2, 1) + field(8, "w") + location))
        ports = [port("x", ["batch", 4])], [port("y", ["batch", 3])]
        self.write("e.onnx", onnx([node("fc", "MatMul", ["x", "w"], "y")], *ports) + external)
        self.succeed("allot cluster cpu:2 -o machine")
        (self.folder / "link").symlink_to("d.st")
        (self.folder / "second").hardlink_to(self.folder / "d.st")
        for command in (
            "allot compile net=m.onnx -o ./m.onnx",
            f"{COMPILE} --cluster machine -o machine",
            "allot run e.onnx --data d.st -o side",
            f"{RUN} -o d.st",
            f"{RUN} -o link",
            f"{RUN} -o second",
            f"{RUN} --weights w.st -o w.st",
            f"{RUN} --weights parts -o parts/a",
            f"{TRAIN} --weights saved -o saved/model.safetensors",
            f"{TRAIN} --weights w.st --partial-weights -o w.st",
            f"{TRAIN} --weights w.st --log w.st",
            f"{TRAIN} --validate v.st -o v.st",
            f"{TRAIN} -o out --log ./out",
        ):
            self.refuse(command, "writing here would replace", status=2)

    def test_a_suffix_is_true_or_refused(self):
        self.succeed(f"{RUN} -o out.st")
        self.succeed(f"{RUN} -o out.npz")
        self.assertEqual(np.load(self.folder / "out.npz")["y"].tolist(), self.load("out.st")["y"].rows())
        for command in (
            f"{RUN} -o out.pt",
            f"{TRAIN} -o out.npz",
            f"{TRAIN} -o out --checkpoint c.pt",
            f"{TRAIN} -o out --log log.csv",
            f"{COMPILE} -o out.onnx",
            f"{EXPORT} -o out.safetensors",
            "allot explain m.onnx --html out.json",
        ):
            self.refuse(command, "." + command.rpartition(".")[2])

    def test_links_and_modes_are_kept(self):
        self.write("store/old", b"an earlier result")
        (self.folder / "store/old").chmod(0o640)
        (self.folder / "store/first").symlink_to("old")
        (self.folder / "out").symlink_to("store/first")
        (self.folder / "dangling").symlink_to("store/new")
        for command in (TRAIN, RUN, EXPORT):
            for name in ("plain", "out", "dangling"):
                self.succeed(f"{command} -o {name}")
            self.assertEqual({self.read("store/old"), self.read("store/new")}, {self.read("plain")})
            self.assertEqual((self.folder / "store/old").stat().st_mode & 0o777, 0o640)
        self.assertTrue(all((self.folder / name).is_symlink() for name in ("out", "store/first", "dangling")))

    def test_standard_output_may_be_a_file(self):
        self.succeed(f"{RUN} -o plain")
        with (self.folder / "redirected").open("w") as file:
            self.succeed(f"{RUN} -o /dev/stdout", stdout=file)
        self.assertEqual(self.read("redirected"), self.read("plain"))

    def test_a_limit_on_file_sizes_gives_a_message_and_leaves_nothing(self):
        before = self.files()
        for command in (TRAIN, RUN, EXPORT, COMPILE):
            done = self.attempt(
                f"{command} -o out", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99))
            )
            self.assertEqual(done.returncode, 1)
            self.assertIn("error: out: cannot write: File too large", done.stderr)
            self.assertEqual(self.files(), before)

    def test_a_reader_that_has_left_is_no_failure(self):
        reader, writer = os.pipe()
        os.close(reader)
        self.addCleanup(os.close, writer)
        self.assertEqual(self.succeed("allot explain m.onnx", stdout=writer).stderr, "")
        self.assertEqual(self.attempt("allot explain absent", stderr=writer).returncode, 1)

    def test_weights_that_are_cut_short_in_use_give_a_message(self):
        large = {"w": noise(4, 1 << 14)}
        ports = [port("x", ["batch", 4])], [port("y", ["batch", 1 << 14])]
        self.write("m.onnx", onnx([node("fc", "MatMul", ["x", "w"], "y")], *ports, large))
        self.save("w.st", large)
        os.mkfifo(self.folder / "pipe")
        process = self.launch("allot run m.onnx --weights w.st --data pipe -o out", stderr=subprocess.PIPE)
        # The weights are opened before the data.
        with (self.folder / "pipe").open("wb") as pipe:
            self.write("w.st", b"")
            pipe.write(self.read("d.st"))
        self.assertRegex(process.communicate()[1], r"\Aerror: .*w.st: the file was changed .*\n  fix: ")
        self.assertEqual(process.returncode, 1)
