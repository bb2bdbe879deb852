"""Finding and checking this machine's devices, with the CUDA double as its GPUs."""

import ctypes.util
import json
import re
import shutil
import unittest

from harness import BUILD, ROOT, CommandTest, needs_double, on_double

TRAIN = "allot train m.onnx --data d.st --loss cross-entropy --lr 0.1 --batch 8"
EXPLAIN = "allot explain m.onnx --json"


class WithoutGpus(CommandTest):
    @unittest.skipIf(ctypes.util.find_library("nvidia-ml"), "this machine has an NVIDIA driver")
    def test_no_driver_is_found_without_loading_cuda(self):
        self.refuse(f"{TRAIN} -o out --cluster cuda", "--cluster cuda: this machine has no NVIDIA driver")
        self.refuse(f"{TRAIN} -o out --backend cuda", "this machine has no NVIDIA driver")
        self.refuse("allot selftest --cluster cuda:0", "this machine has no NVIDIA driver")
        done = self.succeed("allot explain m.onnx", env={"LD_DEBUG": "files"})
        self.assertIn("Cluster cpu,", done.stdout)
        self.assertNotIn("liballot-cuda", done.stderr)

    def test_bad_clusters(self):
        for spec in ("cuda:", "cuda:a", "cuda:0,,1", "cuda:-1"):
            self.refuse(f"{EXPLAIN} --cluster {spec}", "is not the number of a GPU", status=2)
        self.refuse(f"{EXPLAIN} --cluster cuda:0{',0' * 256}", "too many devices", status=2)
        self.refuse("allot selftest --cluster 2xt4:pcie3", "a described machine cannot be tested", status=2)

    def test_selftest(self):
        lines = self.succeed("allot selftest --quick").stdout.splitlines()
        self.assertRegex(lines[0], "^Checking CPU")
        self.assertRegex(lines[1], "^ok +each op.*: 5 of 5 passed")
        self.assertRegex(lines[2], "^ok +placements on devices that share one: 2 of 2 passed")


@needs_double
class OnTheDouble(CommandTest):
    def device_count(self, flags, **variables):
        done = self.succeed(f"{EXPLAIN} --strategy ddp {flags}", env=on_double(4, **variables))
        return len(json.loads(done.stdout)["devices"])

    def test_which_gpus_a_cluster_has(self):
        self.assertEqual(self.device_count(""), 4)
        self.assertEqual(self.device_count("--cluster CUDA", CUDA_VISIBLE_DEVICES="3,1"), 2)
        self.assertEqual(self.device_count("--cluster cuda:0,0,0"), 3)

    def test_training_meets_the_cpus_and_touches_only_the_chosen_gpus(self):
        self.succeed(f"{TRAIN} -o expected")
        for flags, touched in (
            ("--cluster cuda:2,3", ["2", "3"]),
            ("--cluster cuda:1,1,1", ["1"]),
            ("--cluster cpu:2 --backend cuda", ["0", "1"]),
            ("--cluster cuda --backend cpu", []),
        ):
            with self.subTest(flags):
                self.succeed(
                    f"{TRAIN} -o out --strategy ddp {flags}", env=on_double(4, ALLOT_DOUBLE_REPORT="report")
                )
                self.assertEqual(
                    re.findall(r"^gpu (\d)", self.read("report").decode(), re.MULTILINE), touched
                )
                for name, tensor in self.load("expected").items():
                    self.assert_close(self.load("out")[name].values, tensor.values)

    def test_cuda_that_cannot_work_is_an_error_if_asked_for_and_else_a_warning(self):
        self.refuse(f"{TRAIN} -o out --cluster cuda:1,2", "there is no GPU 2", env=on_double(2))
        for variables, phrase in (
            ({"ALLOT_DOUBLE_FAULTS": "no-driver"}, "no NVIDIA driver"),
            ({"ALLOT_DOUBLE_FAULTS": "old-driver"}, "driver is too old"),
            ({"CUDA_VISIBLE_DEVICES": "7"}, "no GPU is visible"),
        ):
            self.refuse(f"{TRAIN} -o out --cluster cuda", phrase, env=on_double(2, **variables))
            done = self.succeed("allot explain m.onnx", env=on_double(2, **variables))
            self.assertIn("Cluster cpu,", done.stdout)
            self.assertRegex(done.stderr, rf"\Awarning: using the CPU, .*{phrase}.*\n  fix: .*\n\Z")
        self.assertEqual(self.succeed(EXPLAIN, env=on_double(2, CUDA_VISIBLE_DEVICES="")).stderr, "")

    def test_a_build_without_cuda_says_so(self):
        alone = shutil.copy(BUILD / "bin/allot", self.folder)
        self.refuse(
            f"{alone} explain m.onnx --cluster cuda", "cannot find liballot-cuda.so", env=on_double(1)
        )

    def test_a_plan_must_fit_beside_the_reserve(self):
        command = f"allot explain {ROOT}/examples/digits.pbtxt --loss cross-entropy --batch 256"
        self.succeed(command, env=on_double(1))
        self.refuse(command, "1.00 MiB", env=on_double(1, ALLOT_DOUBLE_MEMORY_MIB="2"))

    def test_bench_names_the_hardware(self):
        done = self.succeed("allot bench m.onnx --steps 1 --strategy ddp --json", env=on_double(2))
        self.assertEqual(json.loads(done.stdout)["hardware"], "2 x Allot CUDA double")

    def test_selftest_passes_and_names_what_fails(self):
        lines = self.succeed("allot selftest --quick", env=on_double(3)).stdout.splitlines()
        self.assertRegex(lines[0], "^Checking 3 x Allot CUDA double")
        self.assertEqual([line.split()[0] for line in lines[1:]], ["ok"] * 4)

        done = self.attempt("allot selftest --quick", env=on_double(3, ALLOT_DOUBLE_FAULTS="init-fails=2"))
        self.assertEqual(done.returncode, 1, done.stderr)
        self.assertIn("FAILED graph 0 on cuda:0,1,2, strategy random:0: ", done.stdout)
        self.assertRegex(done.stdout, "FAILED placements on 3 devices.*: 1 of 2 passed.*\nok ")
        self.assertIn("error: selftest: 1 check failed", done.stderr)
