"""A rank that is killed, stopped or cut off ends all the others, with a message that names it."""

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path

from harness import needs_double, on_double
from launching import TRAIN, RanksTest, errors_in, mpirun

DEADLINE = 4
ENDLESS = f"{TRAIN} --strategy ddp --epochs 100000000 --log log --deadline {DEADLINE}"


def ranks_under(launcher):
    """The process of each rank."""
    found = {}
    for children in Path(f"/proc/{launcher.pid}/task").glob("*/children"):
        for process in children.read_text().split():
            for variable in Path(f"/proc/{process}/environ").read_bytes().split(b"\0"):
                if variable.startswith(b"PMIX_RANK="):
                    found[int(variable.removeprefix(b"PMIX_RANK="))] = int(process)
    return found


def is_alive(process):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


class LosingTest(RanksTest):
    def start_training(self, words, **options):
        """Returns once steps are being taken."""
        launcher = subprocess.Popen(
            words, cwd=self.folder, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **options
        )
        self.enterContext(launcher)
        self.addCleanup(launcher.terminate)
        while not (self.folder / "log").exists():
            self.assertIsNone(launcher.poll())
            time.sleep(0.05)
        return launcher

    def lose(self, count, victim, how, launcher_flags=(), **options):
        """Gives what the job printed."""
        words = mpirun((count, ENDLESS))
        launcher = self.start_training([*words[:3], *launcher_flags, *words[3:]], **options)
        ranks = ranks_under(launcher)
        self.assertEqual(len(ranks), count)
        os.kill(ranks[victim], how)
        # A loaded machine stretches the ticks by which the deadline is counted.
        _, messages = launcher.communicate(timeout=10 * DEADLINE)
        self.assertEqual([rank for rank, process in ranks.items() if is_alive(process)], [])
        return launcher.returncode, messages


class LostRanks(LosingTest):
    def assert_names(self, outcome, rank):
        status, messages = outcome
        self.assertNotEqual(status, 0)
        self.assertEqual(len(errors_in(messages)), 1, messages)
        self.assertRegex(messages, rf"error: rank {rank} \(.+\) has not answered for 3\.\d s, so all ranks")

    def test_a_stopped_rank(self):
        self.assert_names(self.lose(3, 2, signal.SIGSTOP), 2)

    def test_a_stopped_first_rank(self):
        self.assert_names(self.lose(3, 0, signal.SIGSTOP), 0)

    @needs_double
    def test_a_stopped_rank_on_gpus(self):
        self.assert_names(self.lose(2, 1, signal.SIGSTOP, env=on_double(2, TMPDIR=self.folder)), 1)

    def test_a_killed_rank(self):
        status, messages = self.lose(3, 1, signal.SIGKILL)
        self.assertNotEqual(status, 0)
        self.assertRegex(" ".join(messages.split()), "rank 1 .* signal 9")

    def test_a_killed_rank_under_a_launcher_that_lets_the_others_live(self):
        _, messages = self.lose(3, 1, signal.SIGKILL, ("--runtime-options", "recoverable"))
        self.assertRegex(messages, r"error: rank 1 \(.+\) (has not answered|cannot be reached)")

    @needs_double
    def test_a_gpu_that_hangs_in_a_rank_that_lives(self):
        environment = on_double(2, TMPDIR=self.folder, ALLOT_DOUBLE_FAULTS="dead-rank=1:20")
        done = self.launch(mpirun((2, ENDLESS)), env=environment)
        self.assert_one_error(
            done, r"rank . \(.+\): .*no device made progress before the deadline.* is at step"
        )
