"""The user's own loop, with Allot as the compiler, against the same loop without."""

import copy
import json
import math
import random
import weakref
from unittest import mock

import allot
import torch
from allot import _plans
from allot._torch import lower, segments, sessions
from harness import CLUSTER, Test, close, mlp, rows, sgd, torch_step
from torch import nn
from torch.nn import functional as fn
from torch.utils.checkpoint import checkpoint


def compiled(target, **options):
    settings = {"backend": allot.backend, "options": CLUSTER | options}
    if isinstance(target, nn.Module):
        target.compile(**settings)
        return target
    return torch.compile(target, **settings)


def gradients(model):
    return {name: each.grad for name, each in model.named_parameters()}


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


class Backend(Test):
    def setUp(self):
        super().setUp()
        torch.compiler.reset()

    def same(self, loop, *, graphs=None, is_whole=True):
        """`loop` takes the function that compiles."""
        results = []
        for speed in (lambda target: target), compiled:
            torch.manual_seed(0)
            random.seed(0)
            results.append(loop(speed))
        close(results[1], results[0])
        count = len(json.loads(allot.explain("json")))
        self.assertEqual(count, graphs or max(count, 1))
        if is_whole:
            self.on_allot_alone(allot.explain())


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


class Memory(Backend):
    def test_every_change_of_a_weight_is_seen_and_nothing_else_is_sent(self):
        model, x = mlp(), rows()[0]
        run, view = compiled(lambda x: model(x)), model[0].bias.detach()
        array = model[2].bias.detach().numpy()
        changes = {
            "2.bias": lambda: array.fill(2),
            "0.bias": lambda: view.add_(1),
            "0.weight": lambda: model[0].weight.data.mul_(2),
            "2.weight": lambda: setattr(model[2].weight, "data", torch.ones(3, 5)),
        }
        run(x)
        for name, change in changes.items():
            change()
            with mock.patch.object(sessions, "in_plan_form", wraps=sessions.in_plan_form) as sent:
                close(run(x), model(x))
            # NumPy could change its array at any time.
            expected = {id(model.get_parameter(each)) for each in (name, "2.bias")}
            self.assertEqual({id(call.args[0]) for call in sent.call_args_list}, expected)

    def test_a_weight_that_changes_before_the_backward_pass_is_refused(self):
        model = compiled(mlp())
        loss = model(rows()[0]).sum()
        with torch.no_grad():
            model[2].weight.add_(1)
        self.assertIn("'2.weight': it is needed for gradient computation", self.refusal(loss.backward))

    def test_outputs_that_share_memory_still_do_and_inputs_change(self):
        def loop(speed):
            def function(x, total):
                total += x.detach().sum(0)
                y = x.relu_() @ weight
                return y, y[:, 1:].t(), total[1:], y.t().sin()

            weight, leaf, total = (
                nn.Parameter(torch.randn(4, 3)),
                torch.randn(5, 4, requires_grad=True),
                torch.zeros(4),
            )
            y, part, rest, turned = speed(function)(x := leaf * 2, total)
            part.mul_(2)
            rest.add_(1)
            (y.square().sum() + x.sum()).backward()
            return y, total, leaf.grad, weight.grad, turned.stride()

        self.same(loop)

    def test_inputs_in_one_memory_that_change(self):
        def loop(speed):
            x = torch.randn(4, 3)
            return speed(lambda a, b: a.add_(1) * b)(x[:, :2], x[:, 1:]), x

        torch.manual_seed(0)
        expected = loop(lambda each: each)
        torch.manual_seed(0)
        close(loop(compiled), expected)
        self.assertIn("shares memory with another of its inputs", allot.explain())

    def test_a_batch_that_must_equal_a_weights_size(self):
        def loop(speed):
            column = nn.Parameter(torch.randn(6))
            return speed(lambda x: x.select_scatter(column, 1, 2))(rows()[0])

        self.same(loop)

    def test_an_output_is_freed_with_its_last_reference(self):
        y = compiled(mlp())(rows()[0])
        storage = weakref.ref(y.untyped_storage())
        del y
        self.assertIsNone(storage())

    def test_the_memory_of_a_gradient_is_used_again_only_when_nothing_holds_it(self):
        model, x = compiled(nn.Linear(256, 256)), torch.ones(2, 256)

        def gradient(scale):
            model.zero_grad()
            (model(x).sum() * scale).backward()
            return model.weight.grad

        address = gradient(1).data_ptr()
        self.assertEqual((gradient(1).data_ptr(), model.weight.grad._base), (address, None))
        for hold, read in (
            (lambda y: y[1:], lambda held: held),
            (torch.Tensor.numpy, torch.from_numpy),
            (torch.Tensor.untyped_storage, lambda held: torch.empty(0).set_(held)),
        ):
            held = hold(gradient(1))
            self.assertEqual((gradient(2).unique().item(), read(held).unique().item()), (4, 2))
        gradient(1).untyped_storage().resize_(0)
        self.assertEqual(gradient(3).unique().item(), 6)

    def test_plans_for_many_shapes_are_bounded(self):
        run = compiled(lambda x: x.median(1).values)
        with mock.patch.object(segments, "MOST_SHAPES", 4), mock.patch.object(sessions, "_IDLE_BYTES", 0):
            for width in (*range(3, 10), 3, 4):
                close(run(x := torch.randn(2, width)), x.median(1).values)
        self.assertEqual(self.compiles.call_count, 5)
        self.assertIn("has met more than 4 shapes", allot.explain())
        (scope,) = allot._backend._scopes.values()
        self.assertEqual(sum(each._loaded is not None for each in scope.executables.values()), 3)


class BetweenGraphs(Backend):
    def test_pytorch_runs_what_allot_cannot_and_explain_names_the_line(self):
        def loop(speed):
            def function(x):
                hidden = torch.fft.rfft(first(x)).abs()
                with torch.no_grad():
                    scale = hidden.lgamma().mean()
                chosen = hidden[x[:, 0] > 0]
                return second(chosen * scale).sum()

            first, second, run = mlp(4, 6), mlp(), speed(function)
            for _ in range(3):
                run(rows(12)[0]).backward()
            return gradients(first), gradients(second)

        self.same(loop, is_whole=False)
        explanation = allot.explain()
        self.assertRegex(
            explanation, r"test_backend.py: line \d+: fft_rfft needs .*\n +hidden = torch.fft.rfft"
        )
        self.assertRegex(explanation, r"line \d+: lgamma needs")
        self.assertRegex(explanation, r"line \d+: Python runs here.*\n +chosen = hidden")
        self.assertIn("&lt;", allot.explain("html"))

    def test_a_queue_that_is_written_at_a_pointer(self):
        def loop(speed):
            def enqueue(x):
                y = model(x) @ ring.clone().t()
                start = int(pointer)
                ring[start : start + x.shape[0]] = y.detach()[:, :3]
                pointer[0] = (start + x.shape[0]) % 4
                return y.sum()

            model, ring, pointer, run = mlp(), torch.randn(4, 3), torch.zeros(1).long(), speed(enqueue)
            for _ in range(3):
                run(rows(2)[0]).backward()
            return gradients(model), ring, pointer

        self.same(loop, is_whole=False)

    def test_counts_stay_in_the_graph_until_one_passes_minlength(self):
        def function(x, labels):
            scores, counts = model(x), labels.bincount(minlength=3)
            load = torch.bincount(scores.argmax(1), x[:, 0], 3)
            return (scores * load / counts[labels, None]).sum(), counts

        model, (x, labels) = mlp(), rows()
        run = compiled(function)
        close(run(x, labels), function(x, labels))
        self.on_allot_alone(allot.explain())
        for each in labels + 2, labels:
            close(run(x, each), function(x, each))
        self.assertIn("bincount has a value of minlength or more", allot.explain())

    def test_python_may_look_at_counts(self):
        def loop(speed):
            def function(labels):
                counts = torch.bincount(labels, minlength=3)
                return [each * 2 for each in counts], counts.tolist(), counts + (len(counts) > 3)

            return [speed(function)(torch.tensor(labels)) for labels in ([0, 1, 1], [4, 1, 1])]

        for each, expected in zip(loop(compiled), loop(lambda function: function), strict=True):
            close(each, expected)

    def test_what_pytorch_cannot_trace_with_a_symbolic_batch(self):
        def loop(speed):
            model = mlp()
            run = speed(lambda x: model(x).quantile(0.3, 1) * torch.combinations(x[:, 0]).sum())
            return [run(rows(count)[0]) for count in (4, 6)]

        self.same(loop, is_whole=False)

    def test_a_batch_with_no_rows(self):
        def loop(speed):
            model = speed(mlp())
            for count in (3, 0):
                model(rows(count)[0]).sum().backward()
            return gradients(model)

        self.same(loop)

    def test_a_backward_pass_that_is_not_linear_and_sparse_gradients(self):
        class Clip(torch.autograd.Function):
            @staticmethod
            def forward(_, x):
                return x.clone()

            @staticmethod
            def backward(_, gradient):
                return gradient.clamp(-0.1, 0.1)

        def loop(speed):
            table, head = nn.Embedding(5, 4, sparse=True), mlp()
            speed(lambda words: head(Clip.apply(table(words))).sum())(torch.tensor([1, 1, 3])).backward()
            return table.weight.grad.coalesce(), gradients(head)

        self.same(loop, is_whole=False)
        self.assertIn("not plainly linear", allot.explain())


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


class Sessions(Test):
    def test_a_backward_run_reads_the_forward_run_that_it_is_given(self):
        lines = [
            "graph @forward() {",
            '%x = input {name = "x", requires_grad = 1} : f32[B]',
            "%y = mul %x, %x",
        ]
        text = "\n".join([*lines, 'return %y as "y"', "}"])
        session = allot.load(allot._plans.compile_text(text, ["--cluster=cpu:1"]))
        first, _second = (session.start("forward", {"x": torch.full((3,), each)}) for each in (2.0, 5.0))
        first.result()
        gradient = session.run("backward", {"grad.y": torch.ones(3)}, forward=first)["grad.x"]
        self.assertEqual(gradient.tolist(), [4, 4, 4])
