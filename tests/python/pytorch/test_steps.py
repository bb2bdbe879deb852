"""A trainer's step does what the same Python does in the user's own loop."""

import copy
import functools
import math
import random
import types
from unittest import mock

import allot
import numpy
import torch
from harness import CLUSTER, Pair, Test, close, mlp, rows, sgd, torch_step
from torch import nn, optim
from torch.nn import functional as fn


class Plain:
    def __init__(self, model, loss, optimizer):
        self.step = lambda *args: torch_step(optimizer, loss(model(*args[:-1]), args[-1]))


class Steps(Test):
    def same(self, script, obstacle=None):
        """`script` takes the maker of a trainer. `obstacle` is why the update is not in the last plan."""
        trainers, results = [], []

        def on_allot(model, loss, optimizer):
            trainers.append(allot.parallelize(model, loss=loss, optimizer=optimizer, **CLUSTER))
            return trainers[-1]

        for make in Plain, on_allot:
            torch.manual_seed(0)
            random.seed(0)
            results.append(script(make))
        close(results[1], results[0])
        explanation = trainers[0].explain()
        if obstacle:
            self.assertRegex(explanation, f"the update, since .*{obstacle}")
        else:
            self.on_allot_alone(explanation)


class Python(Steps):
    def test_numbers_and_tensors_from_anywhere_are_followed_without_a_plan_for_each(self):
        def script(make):
            def loss(scores, labels):
                seen.add_(1)
                scaled = scores * settings.heat[0] * random.uniform(0, 1) / model.gain
                return fn.cross_entropy(scaled, labels) + weight * bonus * scores.square().mean()

            model, settings, seen = mlp(), types.SimpleNamespace(), torch.zeros(())
            trainer = make(model, loss, sgd(model))
            for step in range(6):
                weight, bonus = step / 10, torch.tensor(step / 3)
                settings.heat, model.gain = [1.0 + step], numpy.float32(2 + step)
                trainer.step(*rows())
            return model.state_dict(), seen

        self.same(script)
        self.assertEqual(self.compiles.call_count, 2)

    def test_state_in_python_hooks_and_batch_objects(self):
        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.net, self.state, self.calls = mlp(), {"last": torch.zeros(3)}, 0

            def forward(self, batch):
                self.calls += 1
                y = self.net(batch.x) * min(self.calls, 2) - self.state["last"]
                self.state["last"] = y.detach().mean(0)
                return y

        def script(make):
            model, batch, seen = Model(), type("Batch", (), {})(), []
            model.net[1].register_forward_hook(lambda _module, _inputs, y: seen.append(y.detach()))
            trainer = make(model, fn.cross_entropy, sgd(model))
            for step in range(3):
                (batch.x, labels), batch.name = rows(), f"{step}.jpg"
                trainer.step(batch, labels)
            return model.state_dict(), model.state, model.calls, seen

        self.same(script)

    def test_rates_of_dropout_and_decay_change_without_a_plan_for_each(self):
        model = nn.Sequential(nn.Linear(4, 2000), nn.Dropout(0.1))
        optimizer = optim.AdamW(model.parameters())
        trainer = allot.parallelize(model, loss=lambda y: y.sum(), optimizer=optimizer, **CLUSTER)
        for rate in (0.1, 0.2, 0.3, 0.0, 0.6, 1.0):
            model[1].p, optimizer.param_groups[0]["weight_decay"] = rate, 0.1 + rate
            expected = model[0](x := rows()[0])
            y = trainer.step(x, return_outputs=True)[1]
            self.assertAlmostEqual((y == 0).float().mean().item(), rate, delta=0.02)
            close(y * (1 - rate), expected * (y != 0))
        self.assertEqual(self.compiles.call_count, 2)

    def test_a_list_of_parameters_is_unpacked(self):
        def script(make):
            model = mlp()
            model[0].extras = nn.ParameterList([torch.ones(3), torch.ones(3)])
            trainer = make(model, lambda y, _: torch.addcmul(y, *model[0].extras).square().sum(), sgd(model))
            return trainer.step(*rows()), model.state_dict()

        self.same(script)

    def test_pytorch_runs_a_function_that_dynamo_fails_on(self):
        pair = Pair(mlp())
        failing = mock.patch(
            "torch._dynamo.variables.TorchInGraphFunctionVariable.call_function", side_effect=KeyError
        )
        with failing, self.assertLogs("torch._dynamo.convert_frame"):
            pair.step(*rows())
        pair.check()
        self.assertIn("a function that Dynamo fails on", pair.trainer.explain())

    def test_evaluation_goes_through_a_layers_own_train(self):
        class Merging(nn.Linear):
            def train(self, mode=True):
                self.bias.data += self.training - mode
                return super().train(mode)

        pair, (x, y) = Pair(nn.Sequential(Merging(4, 3))), rows()
        for _ in range(2):
            pair.step(x, y)
            close(pair.trainer.predict(x), pair.twin.eval()(x))
            pair.twin.train()
        pair.check()

    def test_dropout_follows_pytorchs_generator(self):
        def losses(count):
            model = nn.Sequential(nn.Dropout(), nn.Linear(40, 1))
            nn.init.ones_(model[1].weight), nn.init.zeros_(model[1].bias)
            trainer = allot.parallelize(
                model, loss=lambda y: y.square().sum(), optimizer=optim.SGD(model.parameters(), 0)
            )
            torch.set_rng_state(states[-1])
            found = []
            for _ in range(count):
                states.append(torch.get_rng_state())
                found.append(trainer.step(torch.ones(6, 40)).item())
            return found

        states = [torch.get_rng_state()]
        unbroken = losses(3)
        self.assertEqual((len(set(unbroken)), losses(1)), (3, unbroken[2:]))


class AsTheOwnLoop(Steps):
    def check(self, obstacle, prepare=None, loss=fn.cross_entropy, optimizer=sgd):
        def script(make):
            model = mlp()
            own = optimizer(model)
            prepare and prepare(model, own)
            trainer = make(model, loss, own)
            return [trainer.step(*rows(12)) for _ in range(3)], model.state_dict(), own.state_dict()["state"]

        with self.subTest(obstacle):
            self.same(script, obstacle)

    def test_optimizers_and_hooks(self):
        def clamp(model, optimizer):
            optimizer.register_step_post_hook(
                lambda *_: model[0].bias.data.clamp_(-0.1, 0.1) is None and None
            )

        def share(model, _):
            model[2].bias.data = model[0].bias.data[:3]

        self.check("this is RMSprop", optimizer=lambda model: optim.RMSprop(model.parameters()))
        self.check("the optimizer has a hook", clamp)
        self.check("'0.bias' has a hook", lambda model, _: model[0].bias.register_hook(torch.neg))
        self.check("is not the optimizer's", optimizer=lambda model: sgd(model[2]))
        self.check("share memory", share)

    def test_losses_that_need_pytorch(self):
        self.check("another graph|not computed", loss=lambda y, _: y.sum() * random.random() * y.max().item())
        self.check(
            "another graph|not computed",
            loss=lambda y, labels: fn.cross_entropy(y[labels > 0], labels[labels > 0]),
        )
        self.check("not computed", loss=lambda y, _: torch.fft.rfft(y).abs().sum())

    def test_an_input_from_another_module(self):
        def script(make):
            first, second = mlp(4, 4), mlp()
            trainer = make(second, fn.cross_entropy, sgd(nn.ModuleList([first, second])))
            for x, labels in (rows(), rows()):
                trainer.step(first(x), labels)
            return first.state_dict(), second.state_dict()

        self.same(script, "comes from another graph")

    def test_settings_that_keep_changing(self):
        def script(make):
            optimizer = optim.Adam((model := mlp()).parameters())
            trainer = make(model, fn.cross_entropy, optimizer)
            for step in range(5):
                optimizer.param_groups[0]["eps"] = 0.1**step
                trainer.step(*rows())
            return model.state_dict()

        self.same(script, "keep changing")

    def test_an_optimizer_with_a_closure(self):
        pair, (x, y) = (
            Pair(mlp(), optimizer=lambda model: optim.LBFGS(model.parameters(), max_iter=3)),
            rows(),
        )

        def closure():
            pair.twin_optimizer.zero_grad()
            (loss := fn.cross_entropy(pair.twin(x), y)).backward()
            return loss

        close(pair.trainer.step(x, y), pair.twin_optimizer.step(closure))
        close(pair.model.state_dict(), pair.twin.state_dict())

    def test_the_user_applies_what_has_accumulated(self):
        pair = Pair(mlp(), accumulate=2)
        for count in (1, 2):
            pair.twin_optimizer.zero_grad()
            for x, y in (rows() for _ in range(count)):
                pair.trainer.step(x, y)
                pair.trainer.step(x * math.nan, y)
                (fn.cross_entropy(pair.twin(x), y) / 2).backward()
            for _, optimizer in pair.both():
                optimizer.step()
        pair.check()


class Packed(Steps):
    def test_sequences_are_packed_and_padded_again_by_pytorch(self):
        class Tagger(nn.Module):
            def __init__(self):
                super().__init__()
                self.embed, self.lstm, self.head = nn.Linear(2, 4), nn.LSTM(4, 4), nn.Linear(4, 3)

            def forward(self, x, lengths):
                packed = nn.utils.rnn.pack_padded_sequence(self.embed(x), lengths, True, False)
                steps, (hidden, _) = self.lstm(packed)
                return self.head(nn.utils.rnn.pad_packed_sequence(steps)[0].sum(0) + hidden[-1])

        def script(make):
            model = Tagger()
            trainer = make(model, fn.cross_entropy, sgd(model))
            for _ in range(2):
                trainer.step(torch.randn(6, 5, 2), torch.randint(1, 6, (6,)), torch.randint(3, (6,)))
            return model.state_dict()

        self.same(script, "another graph")


class Updates(Steps):
    def test_a_weight_whose_gradient_is_zero_by_the_shape_of_the_model_still_decays(self):
        class Unused(nn.Module):
            def __init__(self, join):
                super().__init__()
                self.body, self.side, self.join = mlp(), mlp(), join

            def forward(self, x):
                return self.join(self.body(x), self.side(x))

        def script(join, make):
            model = Unused(join)
            trainer = make(model, fn.cross_entropy, optim.AdamW(model.parameters(), 0.05, weight_decay=0.5))
            return [trainer.step(*rows()) for _ in range(2)], model.state_dict()

        for join, obstacle in (
            (lambda x, y: x + y[:, :0].sum(), "empty tensor"),
            (lambda x, y: torch.cat([x, y[:, :0]], 1), "empty tensor"),
            (lambda x, y: torch.addmm(y, x, torch.eye(3), beta=0), None),
        ):
            self.same(functools.partial(script, join), obstacle)

    def test_a_layer_that_grows_between_steps(self):
        def script(make):
            model = nn.Linear(4, 3, bias=False)
            trainer = make(model, fn.cross_entropy, optimizer := optim.SGD(model.parameters(), 0.1, 0.9))
            trainer.step(*rows())
            model.weight.data = fn.pad(model.weight.data, (0, 0, 0, 1))
            state = optimizer.state[model.weight]
            state["momentum_buffer"] = fn.pad(state["momentum_buffer"], (0, 0, 0, 1))
            trainer.step(*rows())
            return model.state_dict()

        self.same(script)

    def test_each_head_counts_its_own_updates_and_decay_follows_its_group(self):
        class Heads(nn.Module):
            def __init__(self):
                super().__init__()
                self.body, self.heads = mlp(4, 4), nn.ModuleDict({"a": mlp(), "b": mlp()})

            def forward(self, x, task):
                return self.heads[task](self.body(x))

        def script(make):
            model = Heads()
            groups = [
                {"params": model.body.parameters(), "decoupled_weight_decay": False},
                {"params": model.heads.parameters()},
            ]
            optimizer = optim.AdamW(groups, 0.05, weight_decay=0.1)
            trainer = make(model, fn.cross_entropy, optimizer)
            for task in "aabab":
                x, labels = rows()
                optimizer.param_groups[1]["weight_decay"] *= 2
                trainer.step(x, task, labels)
            return model.state_dict(), optimizer.state_dict()["state"]

        self.same(script)

    def test_a_step_that_fails_changes_nothing(self):
        def loss(y, labels):
            return fn.cross_entropy(y, labels.abs()) + (y[0, 0] * (labels[0] != -1)).abs().sqrt()

        for kind in optim.Adam, optim.RMSprop:
            model = nn.Sequential(nn.BatchNorm1d(4, affine=False), mlp())
            pair = Pair(model, loss, lambda model, kind=kind: kind(model.parameters()), clip_norm=100)
            for _ in range(2):
                x, y = rows()
                self.assertTrue(pair.trainer.step(x * math.inf, y).isnan())
                self.assertTrue(pair.trainer.step(x, y * 0 - 1).isfinite())
                self.assertTrue(pair.trainer.gradient_norm.isnan())
                message = self.refusal(pair.trainer.step, x, y + 3)
                self.assertRegex(message, r"label \d is outside 0 to 2")
                self.assertNotIn("changed", message)
                pair.step(x, y)
                close(
                    pair.trainer.gradient_norm,
                    nn.utils.get_total_norm([each.grad for each in pair.twin.parameters()]),
                )
            pair.check()

    def test_distributions_still_check_their_arguments(self):
        torch.distributions.Distribution.set_default_validate_args(True)
        pair = Pair(
            mlp(), lambda y, labels: -torch.distributions.Categorical(probs=y).log_prob(labels).mean()
        )
        with self.assertRaisesRegex(ValueError, "Simplex"):
            pair.trainer.step(*rows())

    def test_old_views_of_weights_and_of_optimizer_state_stay_current(self):
        pair = Pair(mlp(), optimizer=lambda model: optim.Adam(model.parameters()))
        weights = [model.state_dict() for model, _ in pair.both()]
        scripted = torch.jit.script(pair.model)
        holders = [
            lambda model, optimizer: optimizer.state[model[0].bias]["exp_avg"][1:],
            lambda model, optimizer: optimizer.state[model[0].bias]["step"],
            lambda model, optimizer: optimizer.state[model[0].bias],
            lambda _, optimizer: optimizer.state_dict()["state"],
        ]
        for hold in holders:
            pair.step(*rows())
            held = [hold(*each) for each in pair.both()]
            pair.step(*rows())
            close(*held)
            del held
        close(*weights)
        close(scripted(x := rows()[0]), pair.twin(x))
        pair.step(*rows())
        close(copy.deepcopy(pair.optimizer).state_dict()["state"], pair.twin_optimizer.state_dict()["state"])

    def test_a_forked_worker_sees_current_weights(self):
        pair, x = Pair(mlp()), rows()[0]
        pair.step(*rows())
        loader = torch.utils.data.DataLoader([0], num_workers=1, collate_fn=lambda _: pair.model(x).detach())
        close(next(iter(loader)), pair.twin(x))
