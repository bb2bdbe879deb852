"""explain --html, and what its scripts draw."""

import json
from html.parser import HTMLParser

from browser import drawn
from formats import node
from harness import ROOT, CommandTest, model, noise

SOURCE = "m.onnx --loss cross-entropy --cluster 2xv100:pcie3 --batch 8"
PINS = "--pin body=data-parallel --pin head=device:1"
HOSTILE = [
    "</script><img src=x onerror=alert(1)><!--",
    "</pre></noscript>\"'&amp;%FIELD%",
    "__proto__",
    "a\x1b[2J\nb",
]


class Page(HTMLParser):
    """The elements in order, as (tag, attributes, the pieces of text up to the next element)."""

    def __init__(self, text):
        super().__init__()
        self.elements = []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs), []))

    def handle_data(self, data):
        if self.elements:
            self.elements[-1][2].append(data)

    def markup(self):
        return [(tag, attributes) for tag, attributes, _ in self.elements]

    def texts(self, tag):
        return ["".join(text).strip() for name, _, text in self.elements if name == tag]

    def data(self):
        return json.loads(self.texts("script")[0])


class PageTest(CommandTest):
    def page(self, flags):
        self.succeed(f"allot explain {flags} --html page.html")
        return Page(self.read("page.html").decode())

    def write_hostile_model(self):
        values = ["x", "a", "b", "c", "y"]
        nodes = [
            node(f"n{at}", "Gemm", [values[at], f"{name}.weight"], values[at + 1])
            for at, name in enumerate(HOSTILE)
        ]
        weights = {f"{name}.weight": noise(3 if at else 4, 3, seed=at) for at, name in enumerate(HOSTILE)}
        self.write("<b>&.onnx", model(nodes, weights))
        return SOURCE.replace("m.onnx", "<b>&.onnx")


class Data(PageTest):
    def test_the_graph_has_the_models_layers_and_their_transfers(self):
        layers = {layer["name"]: layer for layer in self.page(f"{SOURCE} {PINS}").data()["layers"]}
        names = list(layers)
        self.assertCountEqual(names[:2], ["x", "target"])
        self.assertEqual(names[2:], ["body", "act", "head", "(loss)"])
        body, head = layers["body"], layers["head"]
        self.assertEqual(
            (body["placement"], body["op"], body["result"], body["parameterBytes"]),
            ("data-parallel", "matmul", "f32[B,5]", 100),
        )
        self.assertEqual((head["placement"], head["devices"]), ("device", [1]))
        edges = [(names[o["layer"]], o["transfer"]) for name in names[2:5] for o in layers[name]["operands"]]
        self.assertEqual([source for source, _ in edges], ["x", "body", "act"])
        self.assertEqual([transfer for _, transfer in edges if transfer], ["gather"])

    def test_the_timeline_and_the_memory_agree_with_the_report(self):
        flags = f"{ROOT}/examples/resnet18.pbtxt --loss cross-entropy --optimizer adam --cluster 2xv100:pcie3"
        flags += " --batch 64 --strategy ddp"
        train = self.page(flags).data()["programs"][0]
        report = json.loads(self.succeed(f"allot explain {flags} --json").stdout)
        self.assertAlmostEqual(train["ms"], report["step_ms"])
        for device, reported in zip(train["devices"], report["devices"], strict=True):
            track, curve = train["tracks"][device["track"]], train["curves"][device["curve"]]
            ends = [begin + length for begin, length in zip(track[1::3], track[2::3], strict=True)]
            self.assertAlmostEqual(max(ends) / 1e6 / train["ms"], 1, delta=0.02)
            self.assertAlmostEqual(curve["state"] / curve["weights"], 2, delta=0.02)
            fullest = curve["weights"] + curve["state"] + max(curve["live"][1::2])
            self.assertTrue(0.6 < fullest / reported["peak_bytes"] <= 1, (fullest, reported))
            self.assertLess(curve["live"][1], 0.1 * max(curve["live"][1::2]))

    def test_a_pipeline_has_each_stages_passes_in_the_order_of_its_schedule(self):
        flags = SOURCE.replace("2xv100:pcie3", "cpu:2") + " --strategy pipeline=2 --micro-batch 2"
        stages = self.page(flags).data()["programs"][0]["stages"]
        orders = [" ".join("FB"[visit[0]] + str(visit[1]) for visit in visits) for visits in stages]
        self.assertEqual(orders, ["F0 F1 B0 F2 B1 F3 B2 B3", "F0 B0 F1 B1 F2 B2 F3 B3"])

    def test_a_plan_gives_the_page_of_its_model(self):
        self.succeed(f"allot compile {SOURCE} {PINS} -o m.plan")
        printed = self.succeed("allot explain m.plan --html -").stdout
        self.assertEqual(Page(printed).data(), self.page(f"{SOURCE} {PINS}").data())

    def test_names_stay_text_and_nothing_is_fetched(self):
        source = self.write_hostile_model()
        page = self.page(source)
        self.assertEqual(page.markup(), self.page(SOURCE).markup())
        self.assertEqual(page.texts("title"), ["<b>&.onnx · Allot"])
        names = [layer["name"] for layer in page.data()["layers"]]
        self.assertEqual(names[2:6], [*HOSTILE[:3], r"a\x1B[2J\x0Ab"])
        self.assertNotIn("\x1b", self.succeed(f"allot explain {source}").stdout)
        self.assertFalse([found for _, found in page.markup() if {"src", "href"} & set(found)])
        self.assertNotRegex(page.texts("script")[1], "innerHTML|outerHTML|insertAdjacentHTML|document.write")

    def test_refuses_a_file_that_it_cannot_or_should_not_write(self):
        self.refuse("allot explain m.onnx --html absent/page.html", "absent/page.html")
        self.refuse("allot explain m.onnx --html m.onnx", "--html", "would replace m.onnx", status=2)
        self.refuse("allot explain m.onnx --html - --json", "--html -", "standard output", status=2)


class Drawn(PageTest):
    def test_draws_every_part_with_names_as_text(self):
        self.page(self.write_hostile_model())
        page = Page(drawn(self.folder / "page.html"))
        self.assertLessEqual(set(HOSTILE[:3]), set(page.texts("b")))
        self.assertEqual(page.texts("img"), [])
        # The canvases get their sizes last.
        self.assertEqual(["height" in found for tag, found in page.markup() if tag == "canvas"], [True, True])
