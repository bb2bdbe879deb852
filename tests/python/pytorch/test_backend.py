"""The user's own loop, with Allot as the compiler, against the same loop without."""

import copy
import json
import math
import random
from unittest import mock

import allot
import torch
from allot import _plans
from allot._torch import lower
from harness import CLUSTER, close, mlp, rows, sgd, torch_step
from own_loop import Backend, compiled, gradients
from torch import nn
from torch.nn import functional as fn
from torch.utils.checkpoint import checkpoint


class Wave(torch.autograd.Function):
    """Its backward pass reads its input and its result, and is not its derivative."""

    @staticmethod
    def forward(context, x, scale):
        context.scale = scale
        context.save_for_backward(x, y := x.sin())
        return y

    @staticmethod
    def backward(context, gradient):
        x, y = context.saved_tensors
        return gradient * (x * y + context.scale), None


class Loops(Backend):
    def test_any_optimizer_with_clipping_and_batches_of_every_size(self):
        def loop(speed):
            model = speed(nn.Sequential(nn.Linear(4, 5, bias=False), nn.BatchNorm1d(5), nn.Tanh(), mlp(5)))
            optimizer = torch.optim.RMSprop(model.parameters())
            for count in (6, 6, 3, 9):
                x, y = rows(count)
                optimizer.zero_grad()
                fn.cross_entropy(model(x), y).backward()
                nn.utils.clip_grad_norm_(model.parameters(), 0.1)
                optimizer.step()
            with torch.no_grad():
                return model.state_dict(), gradients(model), model.eval()(rows(1)[0])

        self.same(loop, graphs=3)

    def test_several_forward_passes_and_a_graph_that_is_used_twice(self):
        def loop(speed):
            model = speed(nn.Sequential(nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4)), mlp()))
            x = torch.randn(2, 5, 4, requires_grad=True)
            first, second = model(x[0] * 1), model(x[1] * 1)
            first.sum().backward(retain_graph=True)
            (first * second).sum().backward()
            with self.assertRaisesRegex(RuntimeError, "backward through the graph a second time"):
                second.sum().backward()
            return gradients(model), x.grad, model.state_dict()

        self.same(loop)

    def test_modules_that_share_a_graph_keep_their_own_weights(self):
        def loop(speed):
            first, second, apply = mlp(4, 4), mlp(4, 4), speed(lambda model, x: model(x))
            x = torch.randn(5, 4, requires_grad=True)
            apply(second, apply(first, x * 1)).square().sum().backward()
            return gradients(first), gradients(second), x.grad

        self.same(loop, graphs=1)

    def test_an_output_that_the_loss_ignores_gives_no_gradients(self):
        def loop(speed):
            heads = nn.ModuleList([mlp(), mlp()])
            speed(lambda x: [head(x) for head in heads])(rows()[0])[0].sum().backward()
            return gradients(heads)

        self.same(loop)

    def test_changing_python_is_followed_and_numbers_are_inputs(self):
        def loop(speed):
            model, settings, losses = mlp(), {"weight": 0.0}, []
            step = speed(
                lambda x, count: model(x).square().mean() * settings["weight"] * random.uniform(0, 1) / count
            )
            for count in range(2, 9):
                settings["weight"] = count / 10
                losses.append(torch_step(sgd(model), step(rows()[0], count)))
            return losses, model.state_dict()

        self.same(loop, graphs=2)

    def test_hooks_that_are_added_later_and_layers_that_thaw(self):
        def loop(speed):
            model, seen = speed(mlp()), []
            for step in range(4):
                model[0].requires_grad_(step > 0)
                if step == 2:
                    model[1].register_forward_hook(lambda _module, _inputs, y: seen.append(y.detach()))
                    model[2].bias.register_hook(lambda gradient: gradient * 3)
                torch_step(sgd(model), model(rows()[0]).square().mean())
            return seen, model.state_dict()

        self.same(loop)

    def test_a_hook_on_all_modules_that_comes_and_goes(self):
        def loop(speed):
            model, x = mlp(), rows()[0]
            function = speed(lambda x: model(x))
            results = [function(x)]
            with nn.modules.module.register_module_forward_hook(lambda _module, _inputs, y: y / 2):
                results.append(function(x))
            return *results, function(x)

        self.same(loop)

    def test_a_class_whose_forward_is_replaced(self):
        def loop(speed):
            class Scale(nn.Module):
                def forward(self, x):
                    return x

            model, x = speed(nn.Sequential(mlp(), Scale())), rows()[0]
            before = model(x)
            Scale.forward = lambda _, x: x.sin()
            return before, model(x)

        self.same(loop)

    def test_a_gradient_penalty(self):
        def loop(speed):
            layers = [
                nn.Conv2d(2, 4, 3, 2, 1),
                nn.GroupNorm(2, 4),
                nn.Tanh(),
                nn.MaxPool2d(2),
                nn.Upsample(scale_factor=2),
            ]
            model = nn.Sequential(*layers, nn.ConvTranspose2d(4, 1, 2), nn.Flatten(), nn.Linear(25, 3))
            score = speed(
                lambda x: fn.binary_cross_entropy(model(x).softmax(1).sort().values[:, 1:], torch.ones(3, 2))
            )
            x = torch.randn(3, 2, 8, 8, requires_grad=True)
            (slope,) = torch.autograd.grad(score(x), x, create_graph=True)
            (slope * 100).square().sum().backward()
            return gradients(model), x.grad

        self.same(loop, is_whole=False)
        self.assertIn("a backward pass with create_graph=True", allot.explain())

    def test_a_gradient_penalty_through_autograd_functions(self):
        class Squash(Wave):
            @staticmethod
            def backward(context, gradient):
                return (gradient * context.saved_tensors[1]).tanh(), None

        def loop(speed):
            first, second = mlp(4, 4), mlp()
            score = speed(lambda x: second(Wave.apply(Squash.apply(first(x), 0.0), 2.0)).square().sum())
            x = torch.randn(5, 4, requires_grad=True)
            torch.autograd.grad(score(x), x, create_graph=True)[0].square().sum().mul(1e4).backward()
            return gradients(first), gradients(second), x.grad

        self.same(loop, graphs=2, is_whole=False)

    def test_results_that_are_constant_pass_gradients_of_zero(self):
        def loop(speed):
            def function(a, b, c, d):
                return (
                    fn.pdist(a, 0).sum()
                    + torch.fill(b, 1).sum()
                    + (c * 2).zero_().sum()
                    + torch.ones_like(d).sum()
                )

            leaves = [torch.randn(3, 2, requires_grad=True) for _ in range(4)]
            speed(function)(*leaves).backward()
            return [x.grad for x in leaves]

        self.same(loop)

    def test_the_tf32_settings_are_followed_at_each_call(self):
        """No GPU is needed to compile for one."""
        model, x = compiled(nn.Conv1d(2, 2, 1)), torch.ones(3, 2, 4)

        def reach_a_gpu(lowering, _device):
            lowering._lowered.gpu = torch.device("cuda:0")
            return True

        with (
            mock.patch.object(lower._Lowering, "_reaches", reach_a_gpu),
            mock.patch.object(_plans, "compile_text", side_effect=allot.Error("\n  fix: ")) as compiles,
        ):
            for allows, precision in (True, "tf32"), (False, "fp32"), (True, "tf32"):
                with torch.backends.cudnn.flags(allow_tf32=allows):
                    self.refusal(model, x)
                self.assertIn(f"--precision={precision}", compiles.call_args.args[1])

    def test_a_gradient_penalty_sees_the_dropout_of_its_forward_pass(self):
        x = torch.ones(6, 50, requires_grad=True)
        y = compiled(lambda x: fn.dropout(x, 0.5) * torch.rand_like(x))(x)
        close(torch.autograd.grad(y.sum(), x, create_graph=True)[0], y)

    def test_a_rate_of_dropout_that_changes_is_an_input(self):
        model, x = compiled(nn.Sequential(nn.Dropout())), torch.ones(4, 5000)
        for model[0].p in (0.1, 0.2, 0.5, 0.9):
            kept = model(x) * (1 - model[0].p)
            close(kept.unique(), torch.tensor([0.0, 1]))
            self.assertAlmostEqual(kept.mean().item(), 1 - model[0].p, delta=0.02)
        self.assertEqual(self.compiles.call_count, 2)

    def test_a_checkpoint_saves_memory(self):
        def peak_bytes(call):
            def loop(speed):
                blocks = nn.ModuleList(
                    nn.Sequential(nn.Linear(4, 256), nn.Tanh(), mlp(256, 4)) for _ in range(6)
                )

                def function(x):
                    for block in blocks:
                        x = x + call(block, x)
                    return x.square().mean()

                speed(function)(torch.randn(4096, 4)).backward()
                return gradients(blocks)

            torch.compiler.reset()
            self.same(loop, graphs=1)
            return json.loads(allot.explain("json"))[0]["devices"][0]["peak_bytes"]

        saving = peak_bytes(lambda block, x: checkpoint(block, x, use_reentrant=False))
        self.assertLess(saving, 0.6 * peak_bytes(lambda block, x: block(x)))

    def test_a_checkpoint_moves_running_statistics_twice_as_in_pytorch(self):
        def loop(speed):
            block = nn.Sequential(nn.Linear(4, 4, bias=False), nn.BatchNorm1d(4), nn.Tanh())
            function = speed(lambda x: checkpoint(block, x, use_reentrant=False))
            function(rows()[0]).square().sum().backward()
            with torch.no_grad():
                function(rows()[0])
            return gradients(block), block.state_dict()

        self.same(loop)

    def test_the_options_for_memory_reach_the_compiler(self):
        options = {"shard": "none", "recompute": "full", "micro_batch": 3}
        compiled(mlp(), **options)(rows()[0])
        allot.parallelize(mlp(), rows()[0], **CLUSTER | options)
        for call in self.compiles.call_args_list:
            self.assertLess({"--shard=none", "--recompute=full", "--micro-batch=3"}, set(call.args[1]))
        self.assertEqual(self.compiles.call_count, 2)

    def test_random_values_follow_the_generator(self):
        model, x = compiled(nn.Sequential(nn.Linear(4, 50), nn.Dropout())), rows()[0]
        model(x)
        state = torch.get_rng_state()
        first, second = model(x), model(x)
        torch.set_rng_state(state)
        close(model(x), first)
        self.assertFalse(torch.equal(first, second))
        first.sum().backward()
        close(model[0].bias.grad, 2.0 * (first != 0).sum(0))

    def test_autocast_and_a_model_in_bfloat16(self):
        for is_stored in (False, True):
            torch.compiler.reset()
            model, x = mlp(), rows()[0]
            model, x = (model.bfloat16(), x.bfloat16()) if is_stored else (model, x)
            twin = copy.deepcopy(model)
            with torch.autocast("cpu", enabled=not is_stored):
                results = compiled(model)(x), twin(x)
            for y in results:
                y.float().square().mean().backward()
            torch.testing.assert_close(
                (results[0], gradients(model)), (results[1], gradients(twin)), rtol=0, atol=2**-6
            )
            self.assertIn("--precision=bf16", self.compiles.call_args.args[1])

    def test_a_cast_to_16_bits_rounds_values_and_gradients(self):
        edges = [
            0,
            2**-25,
            3 * 2**-25,
            1e-39,
            1 + 2**-8,
            1 + 3 * 2**-11,
            65519,
            65520,
            3.4e38,
            math.inf,
            math.nan,
        ]
        given = torch.cat([torch.tensor(edges), torch.randn(201) * torch.logspace(-9, 5, 201)])
        given = torch.stack([given, -given])

        def results(function):
            outputs = function(*(leaves := [given.clone().requires_grad_() for _ in range(2)]))
            return outputs, torch.autograd.grad(outputs, leaves, [given.flip(1)] * 2)

        def cast(a, b):
            return a.half().float(), b.bfloat16().float()

        torch.testing.assert_close(results(compiled(cast)), results(cast), rtol=0, atol=0, equal_nan=True)
        self.on_allot_alone(allot.explain())

    def test_networks_under_one_function_share_one_broadcast(self):
        first, second = mlp(4, 4), mlp()
        compiled(lambda x: second(first(x)).sum(), strategy="auto", pins={"*": "broadcast"})(
            rows()[0]
        ).backward()
        (report,) = json.loads(allot.explain("json"))
        self.assertEqual(report["collectives"]["broadcast"], 1)
        self.assertLessEqual({"first", "second"}, set(report["segments"][0]["modules"]))


class Refusals(Backend):
    def test_options(self):
        self.assertIn(
            "'clutser': Allot's backend has no such", self.refusal(compiled(mlp(), clutser=1), rows()[0])
        )
        self.assertIn("use torch.autocast", self.refusal(compiled(mlp(), precision="bf16"), rows()[0]))
        self.assertIn("there is no such format", self.refusal(allot.explain, "pdf"))

    def test_what_pytorch_checks(self):
        cases = {
            "index 9 is outside 0 to 3": lambda x: x.gather(1, x.long() + 7),
            "there are 12 indices outside the batch": lambda x: x.gather(0, x.long() + 7),
            "there are 3 labels outside the batch": lambda x: fn.cross_entropy(x @ x.T, x[:, 0].long() + 7),
            "has 12 inputs or targets outside 0 to 1": lambda x: fn.binary_cross_entropy(x, x / 4),
            "bernoulli has 12 chances": torch.bernoulli,
            "multinomial has 3 rows": lambda x: torch.multinomial(x * math.nan, 1),
            "failed assertion: too large": lambda x: (torch._assert_async((x < 1).all(), "too large"), x + 1),
            "do not add up to output_size": lambda x: x.repeat_interleave(x[0].long(), 1, output_size=3),
        }
        for expected, function in cases.items():
            with self.subTest(expected):
                self.assertIn(expected, self.refusal(compiled(function), torch.full((3, 4), 2.0)))

    def test_second_order_through_an_autograd_function_that_cannot_be_repeated(self):
        class Noisy(torch.autograd.Function):
            @staticmethod
            def forward(_, x):
                return x + torch.rand_like(x)

            @staticmethod
            def backward(_, gradient):
                return gradient * 2

        class Once(Wave):
            backward = staticmethod(torch.autograd.function.once_differentiable(Wave.backward))

        x = torch.ones(3, requires_grad=True)
        y = compiled(lambda x: Noisy.apply(x).sum())(x)
        self.assertIn("draws random values", self.refusal(torch.autograd.grad, y, x, create_graph=True))
        y = compiled(lambda x: Once.apply(x, 2.0).square().sum())(x)
        with self.assertRaisesRegex(RuntimeError, "marked with @once_differentiable"):
            torch.autograd.grad(y, x, create_graph=True)[0].sum().backward()

    def test_a_precision_that_is_no_narrower(self):
        node = "%y = reduce_precision %x {exponent_bits = 9, mantissa_bits = 7}"
        text = "\n".join(["graph @infer(%x: f32[B]) {", node, "return %y", "}"])
        self.assertIn("it rounds f32 to 2 to 8 exponent bits", self.refusal(allot._plans.compile_text, text))
