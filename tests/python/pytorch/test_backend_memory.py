"""What the backend shares with PyTorch's tensors, and what it keeps on the devices."""

import weakref
from unittest import mock

import allot
import torch
from allot._torch import segments, sessions
from harness import Test, close, mlp, rows
from own_loop import Backend, compiled
from torch import nn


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
