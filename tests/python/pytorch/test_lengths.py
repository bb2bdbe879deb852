"""Sequence lengths and image sizes that change are run-time values of a few plans."""

import itertools
import re
import tempfile
from pathlib import Path

import allot
import torch
from allot._torch.extents import BATCH, size_at, symbol
from harness import Pair, Test, close
from own_loop import Backend, compiled, gradients
from torch import nn
from torch.nn import functional as fn


class Language(nn.Module):
    """It has positions for 77 tokens."""

    def __init__(self):
        super().__init__()
        self.words, self.positions = nn.Embedding(9, 8), nn.Parameter(torch.randn(77, 8))
        self.mix, self.head = nn.Linear(8, 24), nn.Linear(8, 9)

    def forward(self, tokens):
        rows, length = tokens.shape
        hidden = self.words(tokens) + self.positions[:length]
        heads = (x.view(rows, length, 2, 4).transpose(1, 2) for x in self.mix(hidden).chunk(3, -1))
        mixed = fn.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2)
        return self.head(hidden + mixed)


def next_token(scores, tokens):
    return fn.cross_entropy(scores[:, :-1].flatten(0, 1), tokens[:, 1:].flatten())


def declared(test):
    """The ranges of the lengths in each module that was compiled."""
    return [re.findall(r"^length \w+: (.*)", call.args[0], re.M) for call in test.compiles.call_args_list]


class Sequences(Backend):
    def test_a_length_is_fixed_until_it_changes_and_its_bound_doubles_up_to_the_models(self):
        def loop(speed):
            model = Language()
            step, losses = speed(lambda tokens: next_token(model(tokens), tokens)), []
            for shape in (
                (4, 9),
                (4, 9),
                (4, 20),
                (3, 4),
                (4, 32),
                (2, 40),
                (4, 64),
                (4, 65),
                (4, 77),
                (4, 5),
            ):
                losses.append(step(torch.randint(9, shape)))
                losses[-1].backward()
            return losses, gradients(model)

        self.same(loop)
        self.assertEqual(declared(self), [[], ["2..32"], ["2..64"], ["2..77"]])
        (scope,) = allot._backend._scopes.values()
        self.assertEqual(sum(each._loaded is not None for each in scope.executables.values()), 1)

    def test_forward_passes_of_several_lengths_before_one_backward_pass_and_a_single_row(self):
        def loop(speed):
            model = speed(Language())
            sum(model(torch.randint(9, (1, length))).square().mean() for length in (5, 7, 11, 6)).backward()
            return gradients(model)

        self.same(loop, graphs=2)

    def test_sizes_that_keep_their_distance_are_one_length_until_they_part(self):
        def loop(speed):
            def function(past, mask, other):
                joined = torch.cat([past, past[:, -1:]], 1) * mask
                return (
                    joined.cumsum(1).flip(1),
                    joined[..., None] * other[:, None],
                    joined[:, ::2] / mask.shape[1],
                )

            run, sizes = speed(function), ((5, 7), (8, 10), (12, 14), (140, 9), (9, 20), (130, 3))
            return [
                run(torch.rand(2, past), torch.rand(2, past + 1), torch.rand(2, other))
                for past, other in sizes
            ]

        self.same(loop)
        self.assertEqual([len(each) for each in declared(self)], [0, 1, 2])

    def test_what_needs_a_plain_number_gets_a_plan_for_each_length(self):
        def loop(speed):
            model = speed(nn.GRU(3, 4, batch_first=True))
            return [model(torch.randn(2, length, 3)) for length in (3, 4, 5, 3, 4, 5)]

        self.same(loop, graphs=3)
        self.assertFalse(any(declared(self)))

    def test_an_axis_that_shrinks_as_the_length_grows_is_specialised(self):
        def loop(speed):
            run = speed(lambda x: torch.cat([x, x.new_ones(len(x), 20 - x.shape[1])], 1).cumsum(1))
            return [run(torch.randn(2, length)) for length in (3, 4, 5, 6)]

        self.same(loop)

    def test_a_bound_that_does_not_fit_shrinks_to_the_length(self):
        run = compiled(
            lambda x: (x @ x.mT).sin() @ x, cluster="cpu:1", strategy="auto", memory="48MiB", micro_batch=2
        )
        for length in (8, 1100, 700):
            close(run(x := torch.rand(2, length, 3) / 8), (x @ x.mT).sin() @ x)
        self.assertEqual(declared(self), [[], ["2..2048"], ["2..1100"]])

    def test_an_index_past_a_length(self):
        run = compiled(lambda x, at: x.gather(1, at))
        for length in (5, 6):
            run(torch.ones(2, length), at := torch.full((2, 1), 4))
        self.assertIn("there are 2 indices outside their axis", self.refusal(run, torch.ones(2, 4), at))


class Images(Backend):
    def check(self, make, sizes):
        def loop(speed):
            model, results = speed(make()), []
            for size in sizes:
                results.append(model(torch.randn(3, 2, *size)))
                results[-1].square().mean().backward()
            return results, gradients(model), model.state_dict()

        self.same(loop, graphs=2)

    def test_windows(self):
        def make():
            return nn.Sequential(
                nn.ReflectionPad2d(1),
                nn.Conv2d(2, 3, 3, 2, 1, bias=False),
                nn.BatchNorm2d(3),
                nn.MaxPool2d(3, 2, 1),
                nn.Upsample(scale_factor=2, mode="bilinear"),
                nn.AvgPool2d(3, 2, 1, count_include_pad=False),
                nn.ConvTranspose2d(3, 2, 3, 2),
                nn.AdaptiveAvgPool2d(4),
            )

        self.check(make, [(20, 24), (23, 30), (32, 17), (18, 19)])

    def test_halvings_that_must_come_out_even(self):
        class Net(nn.Conv2d):
            def forward(self, x):
                return torch.cat([x, fn.interpolate(super().forward(fn.max_pool2d(x, 2)), scale_factor=4)], 1)

        self.check(lambda: Net(2, 2, 3, 2, 1), [(12, 8), (16, 20), (28, 12), (8, 32)])


class Trainers(Test):
    def test_the_update_is_in_the_plan_and_a_saved_plan_takes_the_lengths_that_were_seen(self):
        pair = Pair(Language(), next_token, lambda model: torch.optim.SGD(model.parameters(), 0.1, 0.9))
        for length in (6, 12, 9, 31, 12):
            pair.step(tokens := torch.randint(9, (3, length)), tokens.clone())
        pair.check()
        self.on_allot_alone(pair.trainer.explain())
        self.assertEqual(declared(self), [[], ["2..32"]])
        pair.trainer.save(path := Path(self.enterContext(tempfile.TemporaryDirectory()), "plan"))
        tokens = torch.randint(9, (3, 9))
        close(torch.from_numpy(allot.load(path)(tokens)["output"]), pair.twin(tokens))


class Extents(Test):
    def test_equal_sizes_have_one_form_and_their_text_has_their_value(self):
        length = symbol(1)
        self.assertEqual(((length - 1) // 2 + 1 - 1) // 2 + 1, (length + 3) // 4)
        self.assertEqual((BATCH * 6 * (length + 2)) // (BATCH * 4), (length * 3) // 2 + 3)
        self.assertEqual(length * 2 // 2 - length, 0)
        for scale, offset, divisor in itertools.product((-3, 1, 4), (-5, 0, 7), (2, 6)):
            size = ((length * scale + offset) // divisor + 1) // 3 * BATCH
            for value in range(2, 30):
                expected = ((value * scale + offset) // divisor + 1) // 3 * 5
                self.assertEqual(size_at(size, (5, value)), expected)
                self.assertEqual(eval(str(size).replace("/", "//"), {"B": 5, "s0": value}), expected)
