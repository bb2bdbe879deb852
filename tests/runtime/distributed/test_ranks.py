"""The commands under mpirun."""

import json
import os
import shutil

from formats import Tensor
from harness import LABELS, ROOT, ROWS, X, needs_double, noise, on_double
from launching import ALLOT, TRAIN, RanksTest, mpirun

DIGITS = (
    f"train {ROOT}/examples/digits.pbtxt --data {ROOT}/examples/digits-train.safetensors "
    "--loss cross-entropy --batch 7 --steps 4 --lr 0.01 --momentum 0.9"
)
HYBRID = "--pin features=data-parallel --pin classifier=model-parallel"


class Results(RanksTest):
    def test_ranks_train_a_convolutional_network_as_one_device_does(self):
        self.succeed(f"allot {DIGITS} --cluster cpu -o one.st")
        for count, flags in ((2, f"--cluster cpu:4 {HYBRID}"), (3, "--strategy ddp")):
            self.together(count, f"{DIGITS} {flags} -o w.st")
            self.assert_same_tensors("w.st", self.load("one.st"))

    @needs_double
    def test_ranks_on_gpus_train_as_one_device_does(self):
        self.succeed(f"allot {TRAIN} --epochs 2 -o one.st")
        for count, gpus, flags in ((2, 4, "--pin head=model-parallel"), (3, 3, "--strategy ddp")):
            self.together(
                count, f"{TRAIN} --epochs 2 {flags} -o w.st", env=on_double(gpus, TMPDIR=self.folder)
            )
            self.assert_same_tensors("w.st", self.load("one.st"))
        self.assertEqual(list(self.folder.glob("allot-double-nccl-*")), [])

    def test_ranks_run_a_pipeline_as_one_device_does(self):
        train = "train deep.pbtxt --data d.st --loss cross-entropy --batch 7 --epochs 2 --momentum 0.9"
        hidden = "layer { linear { out: 5 } }\nlayer { relu {} }\nlayer { dropout { p: 0.2 } }\n"
        ends = 'version: 1\ninput { name: "x" shape: [4] }\n', "layer { linear { out: 3 } }\n"
        self.write("deep.pbtxt", (3 * hidden).join(ends).encode())
        self.succeed(f"allot {train} --cluster cpu -o one.st")
        for count, flags in (
            (2, "--cluster cpu:4 --strategy data=2,pipeline=2 --micro-batch 1"),
            (3, "--strategy pipeline=3 --micro-batch 2"),
        ):
            self.together(count, f"{train} {flags} -o w.st")
            self.assert_same_tensors("w.st", self.load("one.st"))

    @needs_double
    def test_ranks_on_gpus_run_a_pipeline(self):
        self.succeed(f"allot {TRAIN} -o one.st")
        pipeline = "--strategy data=2,pipeline=2 --micro-batch 1"
        self.together(2, f"{TRAIN} {pipeline} -o w.st", env=on_double(4, TMPDIR=self.folder))
        self.assert_same_tensors("w.st", self.load("one.st"))

    def test_ranks_join_the_outputs_of_micro_batches(self):
        self.succeed("allot run m.onnx --data d.st -o one.st")
        self.together(2, "run m.onnx --data d.st --batch 7 --strategy pipeline=2 --micro-batch 2 -o y.st")
        self.assert_same_tensors("y.st", self.load("one.st"))

    def test_ranks_send_bf16_as_the_devices_of_one_process_do(self):
        train = f"{TRAIN} --epochs 2 --cluster cpu:3 --strategy ddp --precision bf16"
        self.succeed(f"allot {train} -o one.st")
        self.together(3, f"{train} -o w.st")
        self.assert_same_tensors("w.st", self.load("one.st"))

    def test_ranks_print_and_log_once(self):
        train = f"{TRAIN} --epochs 2 --validate d.st --log log -o w.st"
        alone = self.succeed(f"allot {train}")
        expected = self.log()
        done = self.together(3, f"{train} --strategy dataparallel")
        self.assertEqual(len(done.stdout.splitlines()), len(alone.stdout.splitlines()))
        self.assertEqual(done.stderr.count("Wrote w.st"), 1)
        for key in ("loss", "validation_loss"):
            self.assert_close(*([row[key] for row in log if key in row] for log in (self.log(), expected)))

    def test_a_plan_runs_on_any_number_of_ranks(self):
        self.succeed("allot compile m.onnx --cluster cpu:2 --strategy ddp --batch 4 -o p.allot")
        self.succeed("allot run p.allot --data d.st -o one.st")
        self.together(3, "run p.allot --data d.st -o y.st")
        self.assertEqual(self.load("y.st"), self.load("one.st"))

    def test_bench_times_a_device_in_each_rank(self):
        done = self.together(2, "bench m.onnx --loss cross-entropy --strategy ddp --steps 3 --json")
        self.assertGreater(json.loads(done.stdout)["step_ms"], 0)

    @needs_double
    def test_gpus_are_numbered_through_the_job(self):
        def apart(arguments):
            first, second = (["env", f"CUDA_VISIBLE_DEVICES={gpus}", ALLOT] for gpus in ("2", "1,0"))
            words = [*mpirun(), "1", *first, *arguments.split(), ":", "-n", "1", *second, *arguments.split()]
            done = self.launch(words, env=on_double(4, TMPDIR=self.folder))
            self.assertEqual(done.returncode, 0, done.stderr)
            return done.stdout

        self.assertEqual(len(json.loads(apart("cluster --json"))["devices"]), 3)
        self.succeed(f"allot {TRAIN} -o one.st")
        apart(f"{TRAIN} --strategy ddp -o w.st")
        self.assert_same_tensors("w.st", self.load("one.st"))


class Errors(RanksTest):
    def test_a_fault_of_all_ranks_is_printed_once(self):
        self.assert_one_error(self.launch(mpirun((3, f"{TRAIN} --steps 0"))), "--steps", status=2)

    def test_a_fault_of_one_rank_names_it(self):
        done = self.launch(mpirun((2, TRAIN), (1, TRAIN.replace("d.st", "missing.st"))))
        self.assert_one_error(done, r"rank 2 \(.+\): missing.st")

    def test_a_bad_label_stops_all_ranks_and_writes_nothing(self):
        self.save("d.st", x=X, target=Tensor([ROWS], [*LABELS.values[:7], 9, 0, 0, 0], "I64"))
        done = self.launch(mpirun((2, f"{TRAIN} --strategy ddp --no-shuffle -o w.st")))
        self.assert_one_error(done, ".*label 9 is outside 0 to 2")
        self.assertFalse((self.folder / "w.st").exists())

    def test_ranks_with_different_data_do_not_start(self):
        self.save("short.st", x=noise(3, 4), target=Tensor([3], [0, 1, 2], "I64"))
        for command in (TRAIN, "run m.onnx --data d.st --batch 2 -o y.st"):
            done = self.launch(mpirun((1, command), (1, command.replace("d.st", "short.st"))))
            self.assert_one_error(done, "the ranks differ in .*11.*rank 1 .*3")

    def test_ranks_with_different_plans_do_not_start(self):
        done = self.launch(mpirun((1, f"{TRAIN} --strategy ddp"), (1, f"{TRAIN} --strategy single")))
        self.assert_one_error(done, "the ranks differ in their plans: rank 0 .* rank 1 ")

    @needs_double
    def test_gpus_that_the_ranks_cannot_give(self):
        self.succeed("allot compile m.onnx --cluster 4xt4:pcie3 --strategy ddp -o p.allot")
        for arguments, pattern in (
            ("bench p.allot", "backend 'cuda': the plan needs GPU 2, .* see 2"),
            ("bench m.onnx --cluster cuda:1,2", "--cluster cuda:1,2: there is no GPU 2"),
            ("bench m.onnx --cluster cuda:0,1,1 --strategy ddp", "backend 'cuda': devices share a GPU"),
        ):
            self.assert_one_error(self.launch(mpirun((2, arguments)), env=on_double(2)), pattern)


class Launching(RanksTest):
    def test_mpi_is_loaded_only_for_a_job(self):
        for variables in (
            {},
            {"OMPI_COMM_WORLD_SIZE": "1"},
            {"OMPI_COMM_WORLD_SIZE": "2", "ALLOT_MPI": "off"},
        ):
            done = self.succeed(f"allot {TRAIN}", env={**os.environ, "LD_DEBUG": "files", **variables})
            self.assertIn("liballot-cpu.so", done.stderr)
            self.assertNotIn("libmpi", done.stderr)

    def test_tasks_join_by_the_variables_that_slurm_sets(self):
        task = ["env", "-u", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS=2", ALLOT, "cluster", "--json"]
        self.assertEqual(len(json.loads(self.launch([*mpirun(), "2", *task]).stdout)["devices"]), 2)

    def test_tasks_without_pmix_get_a_warning(self):
        done = self.succeed(f"allot {TRAIN}", env={**os.environ, "SLURM_STEP_NUM_TASKS": "4"})
        self.assertIn("4 processes were started without PMIx", done.stderr)

    def test_a_plug_in_that_is_missing_or_damaged(self):
        shutil.copy(ALLOT, self.folder)
        command = [self.folder / "allot", *TRAIN.split()]
        environment = {**os.environ, "OMPI_COMM_WORLD_SIZE": "2"}
        self.assert_one_error(self.launch(command, env=environment), "MPI: cannot find liballot-mpi.so")
        self.write("liballot-mpi.so", b"no library")
        self.assert_one_error(self.launch(command, env=environment), ".*liballot-mpi.so: cannot load MPI")

    def test_a_launcher_of_another_mpi(self):
        words = [*mpirun(), "1", "env", "OMPI_COMM_WORLD_SIZE=2", ALLOT, *TRAIN.split()]
        self.assert_one_error(self.launch(words), "2 ranks were started, but MPI joined 1")
