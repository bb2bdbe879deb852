"""Each rule, and some decompositions, against PyTorch: values and gradients, on two devices.

A table's cases share one plan. Each has a parameter of its own, so a wrong gradient names its case.
"""

import copy
import math

import allot
import torch
from harness import CLUSTER, Test, close, torch_step
from op_cases import (
    ATTENTION,
    ELEMENTWISE,
    FIXED_BATCH,
    IMAGES,
    LAYERS,
    MUTATION,
    REDUCTIONS,
    SEQUENCES,
    SHAPES,
)
from torch import nn
from torch.nn import functional as fn
from torch.nn.attention import SDPBackend, sdpa_kernel


class Table(nn.Module):
    def __init__(self, cases, shape):
        super().__init__()
        self.cases = cases
        self.layers = nn.ModuleList(case for case in cases.values() if isinstance(case, nn.Module))
        self.offsets = nn.ParameterDict({f"of_{name}": torch.randn(shape) / 10 for name in cases})

    def forward(self, x):
        return {name: case(x + self.offsets[f"of_{name}"]) for name, case in self.cases.items()}


def total(outputs):
    """Gives each element another weight."""
    terms = []
    for x in torch.utils._pytree.tree_leaves(outputs):
        if x.requires_grad:
            terms.append((x.flatten() * torch.arange(1, x.numel() + 1).cos()).sum())
    return torch.stack(terms).sum()


class Ops(Test):
    def check(self, cases, shape, plans=1):
        model = Table(cases, shape)
        twin = copy.deepcopy(model)
        optimizer, twin_optimizer = (
            torch.optim.SGD(each.parameters(), lr=0, momentum=1e-9) for each in (model, twin)
        )
        trainer = allot.parallelize(model, loss=total, optimizer=optimizer, **CLUSTER)
        for batch in (5, 3):
            x = torch.randn(batch, *shape)
            _, outputs = trainer.step(x, return_outputs=True)
            torch_step(twin_optimizer, total(expected := twin(x)))
            for name in cases:
                with self.subTest(name, batch=batch):
                    close(outputs[name], expected[name])
            for (name, parameter), other in zip(model.named_parameters(), twin.parameters(), strict=True):
                with self.subTest(name, batch=batch):
                    close(optimizer.state[parameter].get("momentum_buffer"), other.grad)
        close(model.state_dict(), twin.state_dict())
        self.on_allot_alone(trainer.explain())
        self.assertEqual(self.compiles.call_count, plans)

    def test_elementwise(self):
        self.check(ELEMENTWISE, (6,))

    def test_shapes(self):
        self.check(SHAPES, (6,))

    def test_reductions(self):
        self.check(REDUCTIONS | ATTENTION, (6,))

    def test_those_that_fix_the_batch(self):
        self.check(FIXED_BATCH, (6,), plans=2)
        torch.compile(FIXED_BATCH["soft_targets"], backend=allot.backend, options=CLUSTER)(torch.randn(5, 6))
        self.assertIn("f32[B,6]", self.compiles.call_args.args[0])

    def test_a_graph_that_the_compiler_takes_only_at_a_fixed_batch(self):
        def filtered(x, filters):
            return fn.conv1d(x, filters, groups=2)

        compiled = torch.compile(filtered, backend=allot.backend, options=CLUSTER)
        for rows in (2, 4, 2):
            x, filters = torch.randn(rows, 2, 5), torch.randn(rows, 1, 3)
            close(compiled(x, filters), filtered(x, filters))
        self.on_allot_alone(allot.explain())

    def test_mutation(self):
        self.check(MUTATION, (6,))

    def test_images(self):
        self.check(IMAGES | {name: make() for name, make in LAYERS.items()}, (4, 5, 6))

    def test_sequences(self):
        self.check({name: make() for name, make in SEQUENCES.items()}, (3, 4))


class SecondOrder(Test):
    """With `create_graph`, PyTorch computes the lowered graph again, by its own op for each function."""

    def check(self, cases, shape):
        model = Table(cases, shape)
        twin, x = copy.deepcopy(model), torch.randn(5, *shape, requires_grad=True)
        for each in (torch.compile(model, backend=allot.backend, options=CLUSTER), twin):
            with sdpa_kernel(SDPBackend.MATH):
                (slope,) = torch.autograd.grad(total(each(x)), x, create_graph=True)
            (slope.square().mean() / 10).backward()
        for (name, parameter), other in zip(model.named_parameters(), twin.parameters(), strict=True):
            with self.subTest(name):
                close(*(torch.zeros_like(x) if x.grad is None else x.grad for x in (parameter, other)))

    def test_losses_and_scatters(self):
        names = "weighted_binary scatter scatter_reduce cross_entropy contrastive binary grouped"
        cases = ELEMENTWISE | SHAPES | REDUCTIONS | ATTENTION
        self.check({name: cases[name] for name in names.split()}, (6,))

    def test_layers(self):
        self.check({name: make() for name, make in LAYERS.items()}, (4, 5, 6))

    def test_sequences(self):
        self.check({name: SEQUENCES[name]() for name in ("lstm", "gru", "rnn", "cell")}, (3, 4))


class Draws(nn.Module):
    def forward(self, x):
        return {
            "uniform": torch.empty_like(x).uniform_(2, 4),
            "normal": torch.randn_like(x) * 2 + torch.normal(x + 1, 1e-3),
            "bernoulli": torch.bernoulli(x + 0.25),
            "integers": torch.randint(3, 7, x.shape).float(),
            "exponential": torch.empty_like(x).exponential_(2),
            "dropout": fn.dropout(x + 1, 0.2, training=True),
            "classes": torch.multinomial(x[:, :2] + torch.tensor([1.0, 3]), x.shape[1], True).float(),
            "channels": fn.dropout1d(x[:, :, None].expand(-1, -1, 2) + 1, 0.5, training=True),
            "order": torch.randperm(x.shape[0]),
        }


class Random(Test):
    def test_draws_have_their_distributions_under_any_placement(self):
        x = torch.zeros(50, 400)
        trainers = [allot.parallelize(Draws(), x, **options) for options in (CLUSTER, {"cluster": "cpu:1"})]
        draws, alone = (torch.manual_seed(1) and trainer.predict(x) for trainer in trainers)
        close(draws, alone)
        moments = {
            "uniform": (3, 1 / 3), "normal": (1, 4), "bernoulli": (0.25, 3 / 16), "integers": (4.5, 1.25),
            "exponential": (0.5, 0.25), "dropout": (1, 0.25), "classes": (0.75, 3 / 16), "channels": (1, 1),
        }  # fmt: skip
        for name, (mean, variance) in moments.items():
            with self.subTest(name):
                self.assertAlmostEqual(
                    draws[name].mean().item(), mean, delta=5 * math.sqrt(variance / x.numel())
                )
                self.assertAlmostEqual(draws[name].var().item(), variance, delta=variance / 10)
        close(draws["channels"][..., 0], draws["channels"][..., 1])
        close(draws["order"].sort().values, torch.arange(50))
        self.assertFalse(torch.equal(trainers[0].predict(x)["uniform"], draws["uniform"]))
