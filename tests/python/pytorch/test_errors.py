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
        self.register_buffer("seen", torch.zeros(1))

    def forward(self, x):
        return self.function(self, super().forward(x))


def line(function, offset=0):
    return f"{__file__}: line {function.__code__.co_firstlineno + offset}: "


class Models(Test):
    def refusal_of(self, function):
        model = Applies(function)
        return self.refusal(allot.parallelize, model, rows()[0], optimizer=sgd(model), cluster="cpu:1")

    def test_control_flow_on_data_is_refused_with_its_line(self):
        def branch(_, x):
            if x.sum() > 0:
                x = -x
            return x.sum()

        def leave(_, x):
            return x.sum() * x.detach().numpy().max()

        for function in (branch, leave):
            self.assertIn(
                line(function, 1) + "what Python does here depends on a tensor's values",
                self.refusal_of(function),
            )

    def test_all_unsupported_ops_are_listed_with_their_lines(self):
        def function(_, x):
            a = torch.linalg.det(x.T @ x)
            b = x[x > 0].square().mean()
            c = x.half().float().sum()
            d = x.clone().lgamma_().sum()
            e = x.roll(1, 1).as_strided((2,), (1,))[::2].sum() + x[:, 1:].as_strided((2,), (1,)).sum()
            torch.linalg.inv(x.T @ x)
            return a + b + c + d + e

        message = self.refusal_of(function)
        self.assertIn(
            line(function, 1) + "aten.linalg_det needs aten._linalg_det, which is not supported", message
        )
        self.assertIn(line(function, 2) + "aten.index gives a shape that depends on the data", message)
        self.assertIn("      b = x[x > 0].square().mean()\n", message)
        self.assertIn(line(function, 3) + "aten.to is not supported for torch.float16", message)
        self.assertIn(line(function, 4) + "aten.lgamma_ ", message)
        self.assertIn(line(function, 5) + "aten.as_strided is supported only on a contiguous tensor", message)
        self.assertEqual(message.count(__file__), 5)

    def test_unsupported_forms_of_supported_ops(self):
        halves = torch.ones(3).half()

        def function(model, x):
            y, index = x.clone(), x.argmax(1)
            y[x[:, 0] > 0, index] = 1
            terms = [
                y,
                x.view(torch.int32),
                fn.embedding(index, model.weight, scale_grad_by_freq=True),
                torch.ops.aten.cross_entropy_loss(x, x),
                fn.interpolate(x[None, None].byte(), scale_factor=2, mode="bilinear"),
                x.double().softmax(1),
                x * halves,
            ]
            return sum(term.sum() for term in terms)

        message = self.refusal_of(function)
        for expected in (
            "can assign through a mask only one value for all",
            "cannot read bits as another type",
            "is not supported with scale_grad_by_freq",
            "takes probabilities only through torch.nn.functional",
            "is not supported for torch.uint8",
            "aten.softmax is not supported for torch.float64",
            "is torch.float16, which is not supported",
        ):
            self.assertIn(expected, message)

    def test_what_a_step_cannot_do(self):
        class Clip(torch.autograd.Function):
            forward = staticmethod(lambda _, x: x.clone())
            backward = staticmethod(lambda _, gradient: gradient.clamp(-1, 1))

        class Dirty(torch.autograd.Function):
            forward = staticmethod(lambda context, x: context.mark_dirty(x))

        cases = {
            "not plainly linear in the gradient": lambda _, x: Clip.apply(x).sum(),
            "changes its input in place": lambda _, x: Dirty.apply(x),
            "torch.autograd.grad cannot be part of a step": lambda _, x: torch.autograd.grad(
                x.sum(), x, create_graph=True
            ),
            "register_hook() cannot be part of a step": lambda _, x: x.register_hook(print),
            "the buffer 'seen' is replaced": lambda model, x: setattr(model, "seen", x) or x.sum(),
            "parameter 'bias': both the model and the optimizer": lambda model, x: (
                x.sum() + model.bias.data.mul_(2).sum()
            ),
            "a loss is one float, and this is torch.float32 with 2 axes": lambda _, x: x,
            "the result holds no loss": lambda _, x: {"logits": x},
            "tracing failed with RuntimeError": lambda _, x: x @ x,
            "takes its index from the data": lambda _, x: x.select(1, x.argmax().item()).sum(),
            "cannot write through this kind of view": lambda _, x: x.clone().diagonal().mul_(2).sum(),
        }
        for expected, function in cases.items():
            with self.subTest(expected):
                self.assertIn(expected, self.refusal_of(function))

    def test_parameters_that_share_memory(self):
        model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
        model[1].weight.data = model[0].weight.data
        message = self.refusal(allot.parallelize, model, rows(), loss=fn.cross_entropy, optimizer=sgd(model))
        self.assertIn("'0.weight' and '1.weight': they are two tensors in one memory", message)

    def test_hooks_on_gradients(self):
        for expected, hook in {
            "a module has a backward hook": lambda model: model[2].register_full_backward_hook(print),
            "a parameter has a hook on its gradient": lambda model: model[0].bias.register_hook(print),
        }.items():
            hook(model := mlp())
            self.assertIn(
                expected,
                self.refusal(allot.parallelize, model, rows(), loss=fn.cross_entropy, optimizer=sgd(model)),
            )


class Calls(Test):
    def test_bad_settings(self):
        model = mlp()
        pair = (fn.relu, sgd(model))
        cases = {
            "RMSprop is not supported": {"optimizer": torch.optim.RMSprop(model.parameters())},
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
        several = allot.parallelize(model, objectives={"a": pair})
        self.assertIn("names no objective\n  fix: start with one of: 'a'", self.refusal(several.step, "b"))
        self.assertIn("there is no submodule 'b'", self.refusal(several.predict, "b"))

    def test_a_bad_step_changes_nothing(self):
        pair, (x, y) = Pair(mlp(), optimizer=lambda model: torch.optim.Adam(model.parameters())), rows()
        pair.step(x, y)
        cases = {
            "label 7 is outside 0 to 2": (x, y * 0 + 7),
            "fix: give the model's inputs and then the loss's: (input, target)": (x,),
            "input 'input': is torch.float16": (x.half(), y),
            "the batch is empty": (x[:0], y[:0]),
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
        pair = Pair(mlp(), memory="2MiB")
        pair.step(*rows())
        self.refusal(pair.trainer.step, *rows(200_000))
        pair.step(*rows())
        pair.check()

    def test_an_index_out_of_range(self):
        trainer = allot.parallelize(nn.Embedding(3, 2), cluster="cpu:1")
        self.assertIn("index 3 is outside 0 to 2", self.refusal(trainer.predict, torch.tensor([0, 3])))

    def test_many_compiles_bring_a_warning(self):
        trainer = allot.parallelize(nn.ReLU(), cluster="cpu:1")
        with self.assertWarnsRegex(UserWarning, "compiled this model 8 times"):
            for width in range(3, 11):
                trainer.predict(torch.ones(1, width))
