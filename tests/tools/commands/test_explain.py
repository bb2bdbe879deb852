"""explain as text and as JSON, and its --why."""

import json
import re

from harness import ROOT, CommandTest

SOURCE = "m.onnx --loss cross-entropy --cluster cpu:2 --batch 8"
PINS = "--pin body=data-parallel --pin head=device:1"
SLOW_LINKS = "--loss cross-entropy --cluster 4xrtx2080ti:pcie3-nop2p"
ALEXNET = f"{ROOT}/examples/alexnet.pbtxt {SLOW_LINKS} --batch 256"
DIGITS = f"{ROOT}/examples/digits.pbtxt"


class ExplainTest(CommandTest):
    def explain(self, flags):
        return json.loads(self.succeed(f"allot explain {flags} --json").stdout)

    def prose(self, flags):
        """The text, with its wrapped lines and its columns joined by single spaces."""
        return " ".join(self.succeed(f"allot explain {flags}").stdout.split())


class Report(ExplainTest):
    def test_leads_with_the_verdict_and_labels_predictions(self):
        text = self.succeed(f"allot explain {SOURCE} {PINS} --freeze head.bias").stdout
        self.assertRegex(
            text, r"\APredicted: \S+ .?s .*for a training step on 2 of 2 devices, .* the best baseline\.\n"
        )
        self.assertIn("Cluster cpu:2, batch 8, fp32, strategy auto.", text)
        self.assertRegex(text, r"\n  body.* data-parallel.* +0-1 +100 B\n")
        self.assertRegex(text, r"head.* device +1 +72 B\n")
        self.assertRegex(
            text, r"Time \(predicted\)\n.*\n  this plan .*\n  single .*\n  ddp .*\n  dataparallel "
        )
        self.assertRegex(text, r"Collectives in each step\n.*1 all_reduce")
        self.assertRegex(text, r"Memory of each device \(predicted\)\n.*\n  0.*iB +\d+% .*B\n")
        self.assertRegex(text, r"Programs .*\n  train \S+ .?s, .*infer \S+ .?s")
        self.assertRegex(text, r"Untrained parameters .*\n  head.bias\n")

    def test_a_plan_gives_the_report_of_its_model(self):
        flags = f"{SOURCE} {PINS} --precision tf32 --batch-norm per-device --memory 1GiB --no-merge"
        self.assertIn("Wrote m.plan. Predicted: ", self.succeed(f"allot compile {flags} -o m.plan").stderr)
        reports = [self.explain(source) for source in (flags, "m.plan")]
        for report in reports:
            self.assertGreaterEqual(report["search"].pop("seconds"), 0)
        self.assertEqual(*reports)
        self.assertEqual(list(reports[0]["baselines"]), ["single", "ddp", "dataparallel", "fsdp"])
        done = self.succeed("allot explain m.plan --batch 2")
        self.assertEqual(done.stdout, self.succeed(f"allot explain {flags}").stdout)
        self.assertIn("batch 8, tf32, strategy", done.stdout)
        self.assertIn("1.00 GiB", done.stdout)
        self.assertIn("predictions are for the plan's own batch of 8", done.stderr)

    def test_a_plan_with_no_work_has_a_report(self):
        (self.folder / "none.ir").write_text(
            "graph @infer() {\n %y = iota {axis = 0} : i64[7]\n return %y\n}"
        )
        self.assertEqual(self.explain("none.ir --cluster cpu:2")["rows_per_second"], 0)

    def test_defaults_to_inference_on_one_cpu_device(self):
        text = self.succeed("allot explain m.onnx").stdout
        self.assertIn("for an inference step on 1 of 1 device.\n", text)
        self.assertIn("Collectives in each step\n  none\n", text)
        self.assertNotIn("ddp", text)

    def test_gives_the_degrees_and_the_stages_of_a_pipeline(self):
        flags = f"{SOURCE} --strategy pipeline=2 --micro-batch 2"
        self.assertRegex(
            self.prose(flags),
            r"That is [\d,]+ rows/s, and \S+% of peak FLOP/s. Degrees Data 1, tensor 1, pipeline 2. "
            r"Each replica takes 4 micro-batches of 2 rows. As flags: --strategy data=1,tensor=1,pipeline=2 "
            r"--micro-batch 2 Traffic .* send 320 B over shared memory. Stages .* body 1 1 .* head Time",
        )
        report = self.explain(flags)
        self.assertEqual([stage["devices"] for stage in report["stages"]], [[0], [1]])
        self.assertEqual(report["degrees"]["micro_batches"], 4)

    def test_gives_no_ratio_against_what_does_not_fit(self):
        flags = f"{ROOT}/examples/alexnet.pbtxt --loss cross-entropy --optimizer adam --precision bf16"
        text = self.prose(f"{flags} --cluster 2xh100-sxm:nvswitch --batch 2 --memory 700MiB")
        self.assertRegex(text, r" ddp \S+ .s \S+ .iB does not fit")
        for absent in ("Against ddp", "BatchNorm", "not known to be faster"):
            self.assertNotIn(absent, text)

    def test_says_where_ddp_loses_its_time(self):
        report = self.explain(ALEXNET)
        ddp = report["baselines"]["ddp"]
        self.assertGreater(ddp["step_ms"] - ddp["compute_ms"], report["step_ms"] - report["compute_ms"])
        self.assertRegex(self.prose(ALEXNET), r"Of 233.1 MiB of parameters, 2\d\d.\d MiB stay where")

    def test_what_merging_saves_is_what_no_merge_gives(self):
        flags = f"{DIGITS} {SLOW_LINKS} --pin features=broadcast --pin classifier=broadcast"
        joined, apart = self.explain(flags), self.explain(f"{flags} --no-merge")
        self.assertEqual(joined["variants"]["unmerged"]["step_ms"], apart["step_ms"])
        self.assertEqual(apart["variants"]["merged"]["step_ms"], joined["step_ms"])
        self.assertRegex(self.prose(flags), r"regions saves \S+ .s of .*broadcasts from 2 to 1")
        self.assertIn("regions would save", self.prose(f"{flags} --no-merge"))

    def test_says_when_and_why_fewer_devices_win(self):
        flags = f"{DIGITS} {SLOW_LINKS}"
        even = self.explain(f"{flags} --batch 16")["break_even"]

        def used_at(batch):
            return sum(d["peak_bytes"] > 0 for d in self.explain(f"{flags} --batch {batch}")["devices"])

        self.assertEqual((used_at(even["batch"] // 2), used_at(even["batch"])), (1, even["devices"]))
        self.assertRegex(
            self.prose(f"{flags} --batch 16"),
            rf"Fewer devices win On all 4, ddp would .* from a batch of about {even['batch']:,},",
        )
        self.assertIn("One device would be faster", self.prose(f"{flags} --batch 16 --strategy ddp"))

    def test_estimates_when_more_devices_would_pay_where_it_does_not_search(self):
        flags = f"{DIGITS} {SLOW_LINKS} --batch 4096 --strategy single"
        report = self.explain(flags)
        self.assertNotIn("break_even", report)
        self.assertLess(report["baselines"]["ddp"]["step_ms"], report["step_ms"])
        self.assertNotIn("Fewer devices win", self.prose(flags))
        level = re.search(
            r"draw level at a batch of about ([\d,]+)", self.prose(f"{ALEXNET} --strategy single")
        )
        self.assertTrue(256 < int(level[1].replace(",", "")) < 1024)

    def test_estimates_other_precisions_and_real_ddp(self):
        flags = f"{DIGITS} --loss cross-entropy --cluster 2xa100-80gb:nvswitch --batch 65536 --strategy ddp"
        report = self.explain(flags)
        times = {name: variant["step_ms"] for name, variant in report["variants"].items()}
        self.assertEqual(times["ddp-per-device"], self.explain(f"{flags} --batch-norm per-device")["step_ms"])
        self.assertLess(times["tf32"], report["step_ms"])
        self.assertLess(times["bf16"], times["tf32"])
        self.assertRegex(self.prose(flags), "per-device BatchNorm .* in tf32 .* in bf16 .* --precision bf16")
        compiled = self.explain(f"{flags} --precision bf16")
        self.assertLess(compiled["step_ms"], times["tf32"])
        self.assertLess(compiled["devices"][0]["peak_bytes"], report["devices"][0]["peak_bytes"])
        self.assertNotIn("bf16", compiled["variants"])
        self.assertNotIn("tf32", self.explain(f"{DIGITS} --cluster 1xp100")["variants"])

    def test_labels_what_no_measurement_backs(self):
        flags = f"{DIGITS} --cluster 1xl40s"
        reasons = self.explain(flags)["extrapolated"]
        self.assertTrue(reasons)
        self.assertRegex(self.prose(flags), rf"\APredicted: \S+ .s \(extrapolated\).*{re.escape(reasons[0])}")

    def test_covers_every_objective(self):
        def objective(name):
            return f"""graph @"train:{name}"(%x: f32[B,4]) {{
              %w = read {{name = "{name}.weight"}}
              %y = matmul %x, %w
              %loss = reduce %y {{kind = "sum", axes = [0,1]}}
              return %loss
            }}\n"""

        variables = "".join(f"parameter @{name}.weight: f32[4,4]\n" for name in "dg")
        self.write("m.ir", (variables + objective("d") + objective("g")).encode())
        objectives = [
            {"name": n, "loss": "output:output0", "groups": [{"name": n, "parameters": [f"{n}.weight"]}]}
            for n in "dg"
        ]
        self.write("recipe.json", json.dumps({"version": 1, "objectives": objectives}).encode())
        report = self.explain("m.ir --recipe recipe.json --cluster cpu:2 --html page.html")
        self.assertEqual([program["name"] for program in report["programs"]], ["train:d", "train:g"])
        listed = [name for segment in report["segments"] for name in segment["parameters"]]
        self.assertEqual(listed, ["d.weight", "g.weight"])
        self.assertIn(b'"name":"train:g"', self.read("page.html"))

    def test_a_plan_for_throughput_is_reported_and_timed_on_all_its_rows(self):
        flags = f"{DIGITS} --cluster 4xv100:pcie3 --objective throughput --batch 16"
        done = self.succeed(f"allot explain {flags} --json")
        timed = json.loads(self.succeed(f"allot bench {flags} --backend cpu --steps 1 --json").stdout)
        self.assertEqual((done.stderr, timed["batch"]), ("", json.loads(done.stdout)["batch"]))


class Why(ExplainTest):
    def test_each_alternative_is_what_its_pin_gives(self):
        why = self.explain(f"{ALEXNET} --why classifier.1")
        by_pin = {other["placement"]: other for other in why["alternatives"]}
        self.assertEqual(set(by_pin), {"device:0", "data-parallel", "broadcast", "model-parallel"})
        times = [other["step_ms"] for other in why["alternatives"]]
        self.assertEqual(times, sorted(times))
        self.assertGreater(by_pin["data-parallel"]["step_ms"], 1.3 * why["step_ms"])
        pinned = self.explain(f"{ALEXNET} --pin classifier.1=broadcast")
        self.assertEqual(by_pin["broadcast"]["step_ms"], pinned["step_ms"])

    def test_takes_a_module_a_parameter_or_a_glob(self):
        for name in ("head", "head.weight", "h*"):
            text = self.succeed(f"allot explain {SOURCE} {PINS} --why {name}").stdout
            self.assertTrue(text.startswith(f"{name} runs on device 1.\nPredicted: "), text)
            self.assertIn(f"With --pin '{name}=P'", text)
            self.assertRegex(text, r"\n  data-parallel +\S+ .s +\S+ +\S+ .s ")
            self.assertRegex(text, r"\n  compute +\d+ +\S+ .s\n")
        self.assertIn("partly data-parallel on devices 0-1, and", self.prose(f"{SOURCE} {PINS} --why *"))

    def test_a_plan_says_what_it_can_without_its_model(self):
        self.succeed(f"allot compile {SOURCE} {PINS} -o m.plan")
        done = self.succeed("allot explain m.plan --why body")
        self.assertRegex(done.stdout, r"\n  all_reduce +1 +\S+ .s +100 B\n")
        self.assertIn("needs the model files", done.stderr)

    def test_refuses_a_name_that_matches_nothing(self):
        self.refuse(f"allot explain {SOURCE} --why tail", "m.onnx: --why tail: no module", "body, act, head")
        self.refuse(f"allot explain {SOURCE} --why [a", "--why [a: ", "as in a shell")
