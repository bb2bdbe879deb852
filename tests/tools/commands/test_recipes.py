"""Recipes, and the flags that stand for them."""

import json
import math

from formats import Tensor
from harness import LABELS, ROOT, ROWS, WEIGHTS, CommandTest, X

SAVED = (ROOT / "tests/tools/commands/recipe-version1.json").read_text()
FLAGS = "--loss cross-entropy --lr 0.25 --lr-for head=0.125 --momentum 0.5 --nesterov --clip-norm 0.5"
TRAIN = "allot train --data d.st --steps 3"


def objective(**settings):
    return {"version": 1, "objectives": [{"groups": [{"name": "g"}], **settings}]}


def group(**settings):
    return objective(groups=[{"name": "g", **settings}])


class RecipeTest(CommandTest):
    def test_the_saved_recipe_of_version_1_trains_as_its_flags_do(self):
        self.write("r.json", b"\xef\xbb\xbf" + SAVED.replace("\n", "\r\n").encode())
        self.succeed(f"{TRAIN} m.onnx --batch 4 --recipe r.json -o a.st")
        self.succeed(f"{TRAIN} m.onnx --batch 4 {FLAGS} -o b.st")
        self.assertEqual(self.load("a.st"), self.load("b.st"))

    def test_parameters_that_a_recipe_leaves_out_are_pointed_out_and_stay(self):
        recipe = group(parameters=["head.weight", "head.bias", "body.bias"])
        recipe["objectives"][0]["loss"] = "cross-entropy"
        self.write("r.json", json.dumps(recipe).encode())
        command = f"{TRAIN} m.onnx --recipe r.json -o w.st"
        self.assertIn("r.json does not train 'body.weight'", self.succeed(command).stderr)
        self.assertEqual(self.load("w.st")["body.weight"], WEIGHTS["body.weight"])
        self.assertNotIn("warning", self.succeed(f"{command} --freeze body.weight").stderr)

    def test_a_recipe_that_skips_bad_steps_trains_on_past_them(self):
        recipe = objective(loss="cross-entropy", skip_non_finite=True)
        recipe["objectives"][0]["groups"][0]["parameters"] = list(WEIGHTS)
        self.write("r.json", json.dumps(recipe).encode())
        command = "allot train m.onnx --recipe r.json --batch 4 --no-shuffle --data"
        bad = Tensor([ROWS, 4], [math.nan, *X.values[1:]])
        self.save("bad.st", x=bad, target=LABELS)
        self.assertIn(
            "1 step had a loss that was not finite", self.succeed(f"{command} bad.st -o a.st").stdout
        )
        self.save(
            "rest.st",
            x=Tensor([ROWS - 4, 4], X.values[16:]),
            target=Tensor([ROWS - 4], LABELS.values[4:], "I64"),
        )
        self.succeed(f"{command} rest.st -o b.st")
        self.assertEqual(self.load("a.st"), self.load("b.st"))
        self.save("bad.st", x=Tensor([ROWS, 4], [math.nan] * 4 * ROWS), target=LABELS)
        self.assertIn("no step of this epoch had a finite loss", self.attempt(f"{command} bad.st").stderr)

    def test_a_group_with_no_parameters_trains_nothing_and_leaves_the_others_alone(self):
        recipe = json.loads(SAVED)
        recipe["objectives"][0]["groups"].insert(0, {"name": "unused", "optimizer": "adam", "lr": 1})
        self.write("r.json", json.dumps(recipe).encode())
        self.succeed(f"{TRAIN} m.onnx --batch 4 --recipe r.json -o a.st")
        self.succeed(f"{TRAIN} m.onnx --batch 4 {FLAGS} -o b.st")
        self.assertEqual(self.load("a.st"), self.load("b.st"))

    def test_rates_and_the_clipping_norm_of_a_plan_change_with_no_recompile(self):
        self.succeed(f"allot compile m.onnx --batch 4 {FLAGS} -o p.allot")
        changes = "--lr 0.5 --lr-for head=1 --clip-norm 0.25"
        self.succeed(f"{TRAIN} p.allot -o first.st")
        self.succeed(f"{TRAIN} p.allot {changes} -o a.st")
        self.succeed(f"{TRAIN} m.onnx --batch 4 {FLAGS} {changes} -o b.st")
        self.assertEqual(self.load("a.st"), self.load("b.st"))
        self.assertNotEqual(self.load("a.st"), self.load("first.st"))

    def test_a_plan_takes_weights_when_it_is_compiled(self):
        self.succeed(f"{TRAIN} m.onnx {FLAGS} -o w.st")
        self.succeed("allot compile m.onnx --weights w.st -o p.allot")
        self.succeed("allot run p.allot --data d.st -o a.st")
        self.succeed("allot run m.onnx --weights w.st --batch 32 --data d.st -o b.st")
        self.assertEqual(self.load("a.st"), self.load("b.st"))

    def test_a_plan_refuses_controls_that_it_lacks(self):
        self.write("r.json", SAVED.encode())
        self.succeed("allot compile m.onnx --loss cross-entropy -o p.allot")
        self.succeed("allot compile m.onnx --recipe r.json -o groups.allot")
        for flag in ("--clip-norm 1", "--accumulate 2", "--lr-for head=1"):
            self.refuse(f"{TRAIN} p.allot {flag}", "p.allot was compiled without it", status=2)
        self.refuse(f"{TRAIN} groups.allot --lr 1", "in a group with its own rate", status=2)

    def test_flags_that_do_not_fit_are_refused(self):
        self.write("r.json", SAVED.encode())
        for flags, phrase in {
            "--recipe r.json --lr 1": "--lr: the recipe r.json settles this",
            "--loss mse --label-smoothing 0.1": "only cross-entropy has this setting",
            "--loss mse --nesterov": "there is no momentum",
            "--loss mse --betas 0.5,0.9": "only adam or adamw has this setting",
            "--betas 0.5": "two numbers below 1",
            "--label-smoothing 2": "from 0 to 1",
            "--class-weights 1,,2": "--class-weights: cannot use ''",
            "--lr-for head": "GLOB=X",
        }.items():
            self.refuse(f"allot explain m.onnx {flags}", phrase, status=2)

    def test_faults_in_a_recipe_are_named(self):
        twice = [{"name": name, "parameters": ["head.bias"]} for name in "ab"]
        for recipe, phrase in [
            ("{", "r.json: this is not JSON: [1:1"),
            ("[" * 100_000, "nests far deeper"),
            ([], "r.json: is not an object"),
            ({}, "does not state its version"),
            ({"version": 2}, "reads recipes up to version 1"),
            ({"version": 1}, "r.json: objectives: this is missing"),
            ({**objective(), "accumulate": 1.5}, "accumulate: this value cannot be used"),
            (objective(name="a#1"), "objectives[0]: name: 'a#1' is taken, or holds a '#'"),
            (objective(loss="hinge"), "objectives[0]: loss hinge: there is no such loss"),
            (objective(keep_outputs=1), "give true or false"),
            (objective(groups=twice), "groups[1]: parameters: the objective already trains 'head.bias'"),
            (objective(groups=[{}]), "groups[0]: name: this is missing or taken"),
            (group(learning_rate=1), "groups[0]: learning_rate: there is no such setting"),
            (group(lr="1"), "a number that is 0 or more"),
            (group(betas=[0.9, 1]), "from 0 to below 1"),
            (group(betas=[0.9]), "give two numbers"),
            (group(parameters=[1]), "give a string"),
            (group(nesterov=True), "it needs a momentum"),
            (group(optimizer="adam", momentum=0.5), "momentum: only sgd or rmsprop has this setting"),
            (group(eps=0.5), "eps: only adam, adamw or rmsprop has this setting"),
            ('{"a": {"a": "\\":", "l\\u0072": 1, "lr": 2}}', "r.json: an object has the key 'lr' twice"),
        ]:
            self.write("r.json", (recipe if isinstance(recipe, str) else json.dumps(recipe)).encode())
            self.refuse("allot explain m.onnx --recipe r.json", phrase)
