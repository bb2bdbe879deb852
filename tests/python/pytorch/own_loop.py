"""Runs a user's loop with Allot as the compiler and without, and compares them."""

import json
import random

import allot
import torch
from harness import CLUSTER, Test, close
from torch import nn


def compiled(target, **options):
    settings = {"backend": allot.backend, "options": CLUSTER | options}
    if isinstance(target, nn.Module):
        target.compile(**settings)
        return target
    return torch.compile(target, **settings)


def gradients(model):
    return {name: each.grad for name, each in model.named_parameters()}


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
