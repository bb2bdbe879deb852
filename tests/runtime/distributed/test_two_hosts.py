"""Ranks in two network namespaces, which reach each other only over TCP on one link."""

import json
import subprocess
import sys
import unittest

from harness import ROOT
from launching import ALLOT, MPIRUN, TRAIN
from test_lost_ranks import ENDLESS, LosingTest
from two_hosts import LINK, SetupError, tool, two_hosts


def setUpModule():
    try:
        with two_hosts(1000):
            pass
    except SetupError as error:
        raise unittest.SkipTest(str(error)) from error


class TwoHosts(LosingTest):
    def test_train_as_one_device_does(self):
        self.succeed(f"allot {TRAIN} --epochs 2 -o one.st")
        train = f"{TRAIN} --epochs 2 --cluster cpu:4 --pin head=model-parallel -o w.st"
        with two_hosts(1000) as network:
            done = self.launch(network.mpirun(MPIRUN, ALLOT, *train.split()))
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assert_same_tensors("w.st", self.load("one.st"))

    def test_a_host_that_is_cut_off_is_named(self):
        with two_hosts(1000) as network:
            launcher = self.start_training(network.mpirun(MPIRUN, ALLOT, *ENDLESS.split()))
            lost = network.hosts[1]
            tool("ip", "-n", lost.name, "link", "set", LINK, "down")
            message = next(line for line in launcher.stderr if line.startswith("error: "))
        self.assertIn(f"rank 1 ({lost.name}) has not answered", message)

    def test_the_benchmark_sees_its_traffic_and_leaves_nothing(self):
        script = ROOT / "tools/benchmarks/slow_link.py"
        words = [sys.executable, "-B", script, "--allot", ALLOT, "--mpirun", MPIRUN, "--rehearse", "--json"]
        with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as benchmark:
            result = json.loads(benchmark.communicate(timeout=600)[0])
        self.assertEqual(benchmark.returncode, 0)
        self.assertGreater(min(result["allot"]["sent_bytes"]), result["allot"]["least_bytes"])
        self.assertNotIn(f"allot{benchmark.pid}", tool("ip", "netns", "list"))

    def test_the_pipeline_benchmark_times_both_plans(self):
        script = ROOT / "tools/benchmarks/pipeline_link.py"
        words = [sys.executable, "-B", script, "--allot", ALLOT, "--mpirun", MPIRUN, "--rehearse", "--json"]
        done = self.launch([*words, "--megabits", "1000", "--length", "8"])
        self.assertEqual(done.returncode, 0, done.stderr)
        sent = {name: sum(plan["sent_bytes"]) for name, plan in json.loads(done.stdout)["1000"].items()}
        self.assertLess(sent["pipeline"], sent["fsdp"])
