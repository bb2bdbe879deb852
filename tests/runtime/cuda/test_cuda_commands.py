"""The commands, with a plan for GPUs, on the CUDA double."""

import os
from unittest import mock

from harness import CommandTest

TRAIN = "allot train m.onnx --data d.st --loss cross-entropy --lr 0.1 --batch 8 --no-shuffle"
ON_GPUS = f"{TRAIN} --cluster 4xv100:nvlink --strategy ddp"


class OnTheDouble(CommandTest):
    def test_training_equals_the_cpus(self):
        self.succeed(f"{TRAIN} --cluster cpu --steps 5 -o cpu.st")
        self.succeed(f"{ON_GPUS} --steps 5 -o gpu.st")
        on_gpus = self.load("gpu.st")
        for name, expected in self.load("cpu.st").items():
            self.assert_close(on_gpus[name].values, expected.values)

    def test_a_rank_that_fails_leaves_the_saved_weights_intact(self):
        self.succeed(f"{ON_GPUS} --steps 2 -o w.st")
        resume = f"{ON_GPUS} --steps 50 --weights w.st -o w.st"
        with mock.patch.dict(os.environ, ALLOT_DOUBLE_FAULTS="fail-launch=2:2"):
            self.refuse(resume, "device 2: step ", "cudaGraphLaunch failed")
        self.succeed(resume)

    def test_no_driver_is_an_error_and_not_a_run_on_the_cpu(self):
        with mock.patch.dict(os.environ, ALLOT_DOUBLE_FAULTS="no-driver"):
            self.refuse(f"{ON_GPUS} -o w.st", "this machine has no NVIDIA driver")
