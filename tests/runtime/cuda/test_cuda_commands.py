"""What a failure of a GPU leaves behind, on the CUDA double."""

from harness import CommandTest, on_double

TRAIN = "allot train m.onnx --data d.st --loss cross-entropy --batch 8 --cluster cuda --strategy ddp -o w.st"


class AFailingRank(CommandTest):
    def test_leaves_the_saved_weights_intact(self):
        self.succeed(f"{TRAIN} --steps 2", env=on_double(4))
        resume = f"{TRAIN} --steps 50 --weights w.st"
        failing = on_double(4, ALLOT_DOUBLE_FAULTS="fail-launch=2:2")
        self.refuse(resume, "device 2: step ", "cudaGraphLaunch failed", env=failing)
        self.succeed(resume, env=on_double(4))
