"""`save_model` loses nothing of a module, or refuses it."""

import copy
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import allot
import torch
from harness import Test, close, mlp, rows, sgd, torch_step
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional as fn


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.fixed = nn.Embedding(7, 4, padding_idx=2), nn.Linear(4, 4).requires_grad_(False)
        self.norm, self.kept_norm, self.head = nn.BatchNorm1d(4), nn.BatchNorm1d(4).eval(), nn.Linear(4, 7)
        self.head.weight = self.words.weight
        self.register_buffer("gain", torch.rand(4))
        self.register_buffer("centre", torch.zeros(4))

    def forward(self, tokens):
        hidden = self.kept_norm(self.norm(self.fixed(self.words(tokens).view(tokens.size(0), -1, 4).sum(1))))
        if self.training:
            self.centre = 0.5 * self.centre + hidden.detach().square().mean(0)
        return self.head(
            hidden * self.gain * hidden.detach() - self.centre + fn.dropout(hidden, 1.0, self.training)
        )


class Applies(nn.Linear):
    def __init__(self, function):
        super().__init__(4, 3)
        self.function, self.calls = function, 0

    def forward(self, x):
        return self.function(self, super().forward(x))


class SaveModel(Test):
    def setUp(self):
        super().setUp()
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def command(self, line):
        done = subprocess.run(
            [sys.executable, "-m", "allot", *line.split()], cwd=self.folder, capture_output=True, text=True
        )
        self.assertEqual(done.returncode, 0, done.stderr)

    def session(self, model, example):
        allot.save_model(model, example, self.folder)
        return allot.load(allot.compile(self.folder, "--cluster", "cpu:2", "--batch", 16))

    def test_the_commands_train_and_run_it_as_pytorch_does(self):
        model, tokens, labels = Tagger(), torch.randint(7, (6, 3)), torch.randint(7, (6,))
        before, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
        allot.save_model(model, tokens[:1], self.folder / "new" / "model")
        close((model.state_dict(), torch.get_rng_state()), (before, state))
        self.assertEqual((model.training, model.kept_norm.training), (True, False))

        save_file({"tokens": tokens, "target": labels}, self.folder / "data.safetensors")
        common = "new/model --data data.safetensors --cluster cpu:2"
        self.command(
            f"train {common} --loss cross-entropy --lr 0.1 --steps 3 --batch 6 -o weights.safetensors"
        )
        self.command(f"run {common} --weights weights.safetensors -o results.safetensors")
        for _ in range(3):
            torch_step(sgd(model), fn.cross_entropy(model(tokens), labels))
        trained = load_file(self.folder / "weights.safetensors")
        expected = dict([*model.named_parameters(), *model.named_buffers()])
        close({name: trained[name] for name in expected}, expected)
        close(load_file(self.folder / "results.safetensors")["output"], model.eval()(tokens))

    def test_keywords_outputs_and_weights_of_16_bits(self):
        class Model(nn.Linear):
            def forward(self, x, *, shift, unused):
                return {"scores": super().forward(x.bfloat16()) + shift, "rows": [x]}

        model, x = Model(4, 3).bfloat16(), rows()[0]
        session = self.session(model, {"x": x, "shift": torch.ones(3), "unused": x})
        results = session(x=x[:1].numpy(), shift=torch.zeros(3), unused=x[:1].numpy())
        self.assertEqual(list(results), ["scores", "rows.0"])
        close(torch.from_numpy(results["scores"]), fn.linear(x[:1], model.weight.float(), model.bias.float()))

    def test_a_batch_that_python_treats_otherwise_is_refused(self):
        cases = [
            (lambda _, x: x - x.mean(0) if len(x) > 1 else x, (2, 16), (1,)),
            (lambda _, x: x * (2 if x.shape[0] == 1 else 3), (2, 16), (1,)),
            (lambda _, x: x.sin() if 3 < x.shape[0] < 9 else x, (4, 8), (3, 9)),
        ]
        for function, taken, refused in cases:
            session = self.session(model := Applies(function), rows()[0])
            for x in (rows(count)[0] for count in taken):
                close(torch.from_numpy(session(x)["output"]), model(x))
            for count in refused:
                self.assertIn(f"the number of rows {count} is outside", self.refusal(session, rows(count)[0]))

    def test_what_a_file_cannot_hold(self):
        def count(model, x):
            model.calls += 1
            return x * model.calls

        cases = {
            "it changes Python values that it also reads": count,
            "differs from call to call": lambda _, x: x * random.uniform(0, 1),
            "tracing failed: Data-dependent branching": lambda _, x: x if x.sum() > 0 else -x,
            "lgamma needs": lambda _, x: x.lgamma(),
            "gives a shape that depends on the data": lambda _, x: x.repeat_interleave(
                x[:, 0].long().abs(), 0
            ),
            "both the model and training change it": lambda model, x: x + model.bias.data.mul_(2),
            "it does not return tensors": lambda model, x: x.sum().item(),
        }
        for expected, function in cases.items():
            with self.subTest(expected):
                model = Applies(function)
                before = copy.deepcopy(model.state_dict())
                self.assertIn(
                    expected, self.refusal(allot.save_model, model, rows()[0], self.folder / "model")
                )
                close((model.calls, model.state_dict()), (0, before))
        self.assertEqual(list(self.folder.iterdir()), [])

    def test_a_model_on_the_meta_device_is_planned_and_never_trained(self):
        with torch.device("meta"):
            model = nn.Sequential(Tagger(), nn.Linear(7, 2**20), nn.Linear(2**20, 2**12))
        example = torch.randint(7, (4, 3)), torch.zeros(4).long()
        options = {"cluster": "8xa100:pcie4", "strategy": "auto"}
        trainer = allot.parallelize(model, example, loss=fn.cross_entropy, optimizer=sgd(model), **options)
        self.assertGreater(json.loads(trainer.explain("json"))["step_ms"], 1)
        self.assertIn("the model is on the meta device", self.refusal(trainer.step, *example))
        self.assertIn("the model is on the meta device", self.refusal(trainer.save, self.folder / "plan"))

        torch.compiler.reset()
        scores = torch.compile(model, backend=allot.backend, options=options)(example[0].to("meta"))
        self.assertEqual((scores.shape, scores.is_meta), ((4, 2**12), True))
        self.assertEqual(len(json.loads(allot.explain("json"))), 1)

        allot.save_model(model, example[0], self.folder / "large")
        self.assertEqual([each.name for each in (self.folder / "large").iterdir()], ["model.ir"])
        self.command("explain large --cluster 8xa100:pcie4 --loss cross-entropy --batch 8")
        allot.save_model(mlp(), rows()[0], self.folder)
        self.assertIn("it holds weights", self.refusal(allot.save_model, model, example[0], self.folder))

    def test_bad_arguments(self):
        shared, x = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)), rows()[0]
        shared[1].weight.data = shared[0].weight.data
        (self.folder / "file").touch()
        cases = {
            "'0.weight' and '1.weight': they are two tensors in one memory": (shared, x, self.folder),
            "file: cannot write the model": (mlp(), x, self.folder / "file"),
            "model: it is a function": (fn.relu, x, self.folder),
            "input 'input': is torch.complex64": (nn.Flatten(0), x.cfloat(), self.folder),
            "it computes nothing": (nn.Identity(), x, self.folder),
        }
        for expected, arguments in cases.items():
            with self.subTest(expected):
                self.assertIn(expected, self.refusal(allot.save_model, *arguments))
