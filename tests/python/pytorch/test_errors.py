"""Each refusal names its place and a remedy, and loses nothing."""

import allot
import torch
from harness import Pair, Test, mlp, rows, sgd
from torch import nn
from torch.nn import functional as fn


class Applies(nn.Linear):
    def __init__(self, function):
        super().__init__(4, 3)
        self.function = function

    def forward(self, x):
        return self.function(self, super().forward(x))


class Models(Test):
    def test_what_allot_cannot_lower_runs_in_pytorch_and_is_named(self):
        def assign_through_mask(_, x):
            x[x[:, 0] > 0, 1:] = x.detach().mean(0)[1:]
            return x.diagonal().mul_(2).sum() + x.sum()

        cases = {
            "det needs aten._linalg_det, which is not supported": lambda _, x: torch.det(x.T @ x),
            "as_strided is supported only on a whole contiguous": lambda _, x: x[:, 1:].as_strided(
                (2,), (1,)
            ),
            "cannot read bits as another type": lambda _, x: x * x.detach().view(torch.int32).sign(),
            "scale_grad_by_freq": lambda model, x: (
                x.sum() + fn.embedding(x.argmax(1), model.weight, scale_grad_by_freq=True)
            ),
            "softmax is not supported for torch.float64": lambda _, x: x.double().softmax(1)[0, 0].float(),
            "cannot write through this kind of view": assign_through_mask,
        }
        for expected, function in cases.items():
            with self.subTest(expected):
                pair = Pair(Applies(function), lambda y, _: y.sum(), cluster="cpu:1")
                pair.step(*rows())
                pair.check()
                self.assertRegex(pair.trainer.explain(), rf"test_errors.py: line \d+: .*{expected}")

    def test_what_is_no_step(self):
        cases = {
            "a loss is one float, and this is torch.float32 with 2 axes": lambda _, x: x,
            "the result holds no loss": lambda _, x: {"logits": x},
            "test_errors.py: line": lambda _, x: x @ x,
        }
        for expected, function in cases.items():
            with self.subTest(expected):
                trainer = allot.parallelize(model := Applies(function), optimizer=sgd(model), cluster="cpu:1")
                self.assertIn(expected, self.refusal(trainer.step, rows()[0]))

    def test_a_plan_file_holds_only_the_updates_that_a_plan_can_make(self):
        pair = Pair(mlp(), optimizer=lambda model: torch.optim.RMSprop(model.parameters()), example=rows())
        self.assertIn("a plan cannot hold this update, since", self.refusal(pair.trainer.save, "unused"))


class Calls(Test):
    def test_a_misspelt_setting(self):
        with self.assertRaisesRegex(TypeError, "unexpected keyword argument 'clusters'"):
            allot.parallelize(nn.Linear(2, 2), clusters="cpu")

    def test_bad_settings(self):
        model = mlp()
        pair = (fn.relu, sgd(model))
        cases = {
            "accumulate=0: it is not a count": {"accumulate": 0},
            "clip_norm=-1: it is not a norm": {"clip_norm": -1},
            "they come with a loss": {"objectives": {"a": pair}, "loss": fn.mse_loss},
            "objectives: there are none": {"objectives": {}},
            "objective 'a#b': this is not a name": {"objectives": {"a#b": pair}},
            "it is not a function and an optimizer": {"objectives": {"a": fn.relu}},
            "two of them share an optimizer": {"objectives": {"a": pair, "b": pair}},
            "--pin": {"example_inputs": rows()[0], "pins": {"absent": "device:0"}, "cluster": "cpu:1"},
        }
        for expected, options in cases.items():
            with self.subTest(expected):
                self.assertIn(expected, self.refusal(allot.parallelize, model, **options))
        self.assertIn("model: it is a function", self.refusal(allot.parallelize, fn.relu))
        self.assertIn("there is no optimizer", self.refusal(allot.parallelize(model).step, *rows()))
        self.assertIn("there is no plan yet", self.refusal(allot.parallelize(model).explain))
        self.assertIn("no inputs have been seen", self.refusal(allot.parallelize(model).save, "unused"))
        several = allot.parallelize(model, objectives={"a": pair})
        self.assertIn("names no objective\n  fix: start with one of: 'a'", self.refusal(several.step, "b"))
        self.assertIn("there is no submodule 'b'", self.refusal(several.predict, "b"))

    def test_a_bad_step_changes_nothing(self):
        pair, (x, y) = Pair(mlp(), optimizer=lambda model: torch.optim.Adam(model.parameters())), rows()
        pair.step(x, y)
        cases = {
            "label 7 is outside 0 to 2": (x, y * 0 + 7),
            "fix: give the model's inputs and then the loss's: (input, target)": (x,),
            "tracing failed": (x[:, :3], y),
        }
        for expected, batch in cases.items():
            with self.subTest(expected):
                self.assertIn(expected, self.refusal(pair.trainer.step, *batch))
        pair.model.requires_grad_(False)
        self.assertIn("none of its parameters requires a gradient", self.refusal(pair.trainer.step, x, y))
        pair.model.requires_grad_(True)
        pair.step(x, y)
        pair.check()

    def test_a_plan_that_does_not_fit_leaves_the_old_one(self):
        pair = Pair(mlp(), memory="2MiB", recompute="none", micro_batch=200_000)
        pair.step(*rows())
        self.refusal(pair.trainer.step, *rows(200_000))
        pair.step(*rows())
        pair.check()

    def test_an_index_out_of_range(self):
        trainer = allot.parallelize(nn.Embedding(3, 2), cluster="cpu:1")
        self.assertIn("index 3 is outside 0 to 2", self.refusal(trainer.predict, torch.tensor([0, 3])))
