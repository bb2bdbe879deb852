"""One plan, compiled for ranges of sizes, gives the module's results at each of them."""

import numpy as np
import torch
import torch.nn.functional as F  # noqa: N812
from onnx_harness import parse
from torch import nn
from torch_harness import FOR_TRAINING, Net, TorchTest, arrays

IMAGES = {"dynamic_axes": {"x": {0: "batch", 2: "height", 3: "width"}}}
SEQUENCES = {"dynamic_axes": {"x": {0: "batch", 1: "seq"}}}


class LengthTest(TorchTest):
    def assert_one_plan_serves(self, module, flags, *examples):
        self.succeed(f"allot compile m.onnx --batch 3 --cluster cpu:2 --strategy ddp -o m.allot {flags}")
        for inputs in examples:
            expected = module.eval()(*inputs.values()).detach()
            self.assert_same(self.infer(arrays(inputs), source="m.allot")["y"], expected)


class Sequences(LengthTest):
    def test_a_decoder_with_learned_positions_and_a_causal_mask(self):
        def forward(m, x):
            rows, length = x.shape
            h = m.embed(x) + m.positions[:length] + m.embed((x > 0).long().cumsum(1).clamp(max=6))
            q, k, v = (part.view(rows, length, 2, -1).transpose(1, 2) for part in m.qkv(h).chunk(3, -1))
            is_later = torch.arange(length)[None] > torch.arange(length)[:, None]
            scores = (q @ k.transpose(2, 3)).masked_fill(is_later, -1e9).softmax(-1)
            h = m.norm(h + (scores @ v).transpose(1, 2).reshape(rows, length, 4))
            return torch.cat([h[:, 1:] - h[:, :-1], h[:, -1].unsqueeze(1), h.mean(1, keepdim=True)], 1)

        module = Net(
            forward,
            embed=nn.Embedding(7, 4),
            positions=nn.Parameter(torch.randn(12, 4)),
            qkv=nn.Linear(4, 12),
            norm=nn.LayerNorm(4),
        )
        self.export(module, {"x": torch.randint(7, (2, 5))}, **FOR_TRAINING, **SEQUENCES)
        examples = [{"x": torch.randint(7, (4, length))} for length in (1, 7, 12)]
        self.assert_one_plan_serves(module, "--dim seq=1..12", *examples)
        self.assert_trains_like(module, examples[1], "--dim seq=1..12")

        self.save_arrays("d.st", {"x": np.zeros((2, 13), np.int64)})
        self.refuse(
            "allot run m.allot --data d.st -o o.st", "its length 'seq' is 13, but the plan takes 1..12"
        )
        self.refuse("allot inspect m.onnx --dim seq=1..13", "cannot take 0:seq of axis 0", "narrow the range")

    def test_sizes_that_are_rounded(self):
        def forward(x):
            padded = F.pad(x, (0, -x.shape[1] % 3), value=2)
            windows = padded.view(x.shape[0], -1, 3).amax(2)
            first, second = x.chunk(2, 1)
            return torch.cat(
                [windows, x[:, ::2], x[:, 1::3], x.flip(1), second, first, x[:, : x.shape[1] // 2]], 1
            )

        module = Net(lambda _, x: forward(x))
        self.export(module, {"x": torch.randn(2, 7)}, **SEQUENCES)
        self.assert_one_plan_serves(module, "--dim seq=2..9", *({"x": torch.randn(2, n)} for n in (2, 6, 7)))

    def test_a_cache_whose_mask_spans_the_past_and_the_new(self):
        module = Net(lambda _, x, past, mask: torch.cat([past, x], 1) * mask)

        def inputs(new, old):
            return {"x": torch.randn(2, new), "past": torch.randn(2, old), "mask": torch.randn(2, old + new)}

        for total, flags in (("total", "--dim total=past+seq"), ("past + seq", "")):
            axes = {
                name: {0: "batch", 1: dim} for name, dim in (("x", "seq"), ("past", "past"), ("mask", total))
            }
            self.export(module, inputs(2, 3), dynamic_axes=axes)
            self.assert_one_plan_serves(
                module, f"--dim seq=1..4 --dim past=0..8 {flags}", inputs(3, 0), inputs(1, 5)
            )


class Images(LengthTest):
    def test_a_residual_network_with_every_kind_of_pool(self):
        def forward(m, x):
            x = F.max_pool2d(m.norm(m.stem(x)).relu(), 3, 2, 1, ceil_mode=True)
            x = m.main(x) + m.shortcut(x)
            x = F.avg_pool2d(x, 3, 1, 1, count_include_pad=False) + F.avg_pool2d(x, 3, 1, 1)
            return m.fc(F.adaptive_avg_pool2d(F.avg_pool2d(x, 2, ceil_mode=True), 1).flatten(1))

        module = Net(
            forward,
            stem=nn.Conv2d(2, 3, 3, padding=1, padding_mode="reflect", bias=False),
            norm=nn.BatchNorm2d(3),
            main=nn.Conv2d(3, 4, 3, 2, 1),
            shortcut=nn.Conv2d(3, 4, 1, 2),
            fc=nn.Linear(4, 2),
        )
        self.export(module, {"x": torch.randn(2, 2, 9, 8)}, opset_version=19, **FOR_TRAINING, **IMAGES)
        self.save_arrays("start.st", arrays(module.state_dict()))
        flags = "--dim height=4..20 --dim width=4..20 --weights start.st"
        examples = [{"x": torch.randn(3, 2, *size)} for size in ((4, 20), (11, 14))]
        self.assert_trains_like(module, examples[1], flags)
        self.assert_one_plan_serves(module, flags, *examples)

    def test_a_u_net_needs_sizes_that_halve(self):
        def forward(m, x):
            small = F.max_pool2d(x, 2)
            return torch.cat([x, m.up(small), F.interpolate(small, scale_factor=2)], 1)

        module = Net(forward, up=nn.ConvTranspose2d(2, 2, 3, 2, 1, output_padding=1))
        self.export(module, {"x": torch.randn(2, 2, 4, 6)}, **IMAGES)
        self.refuse("allot inspect m.onnx --dim height=4..12 --dim width=6", "f32[B,2,2*(height/2),6]")
        examples = [{"x": torch.randn(2, 2, *size)} for size in ((4, 10), (8, 2))]
        self.assert_one_plan_serves(module, "--dim height=4..12:2 --dim width=2..10:2", *examples)

    def test_interpolation_and_padding_follow_the_size(self):
        def forward(m, x):
            x = x * m.gain
            small, size = F.interpolate(x, scale_factor=0.5, mode="bilinear"), x.shape[2:]
            parts = [
                F.interpolate(small, size, mode="nearest"),
                F.interpolate(small, size, mode="bilinear", align_corners=True),
                F.interpolate(small, size, mode="bicubic"),
                F.pad(x, (2, 0, 0, 1), mode="replicate")[:, :, 1:, :-2],
            ]
            return torch.cat(parts, 1)

        module = Net(forward, gain=nn.Parameter(torch.randn(2, 1, 1)))
        self.export(module, {"x": torch.randn(2, 2, 6, 8)}, **IMAGES)
        flags = "--dim height=2..12 --dim width=2..12"
        examples = [{"x": torch.randn(2, 2, *size)} for size in ((2, 11), (7, 4))]
        self.assert_one_plan_serves(module, flags, *examples)
        self.assert_trains_like(module, examples[1], flags)

    def test_a_layer_description(self):
        self.write(
            "m.pbtxt",
            b"""version: 1 input { name: "x" dims: ["batch", "1", "height", "width"] }
            layer { upsample { scale: 2 } } layer { adaptive_avg_pool { size: 3 } }""",
        )
        self.succeed("allot compile m.pbtxt --dim height=1..9 --dim width=1..9 --batch 2 -o m.allot")
        for size in ((1, 4), (7, 9)):
            x = torch.randn(2, 1, *size)
            (result,) = self.infer({"x": x.numpy()}, source="m.allot").values()
            self.assert_same(result, F.adaptive_avg_pool2d(F.interpolate(x, scale_factor=2), 3))


class Refusals(LengthTest):
    def test_what_no_one_graph_computes_at_every_length(self):
        constants = """<int64[1] zero = {0}, int64[1] one = {1}, int64[1] axis = {2}, int64 last = {2},
            int64 unit = {1}, int64 five = {5}, int64[3] baked = {0,1,4}, int64[1] end = {99},
            int64[4] none = {0,0,0,0}, int64[1] far = {4}, float[3] odd = {1,1,0.7},
            float[1,1,2] w = {1,1}>"""
        length = "s = Shape(x) n = Gather(s, last)"
        for nodes, message in (
            ("y = Squeeze(x)", "would squeeze axis 2 of f32[B,1,seq] only at some lengths"),
            ("y = Reshape(x, baked)", "which has one length baked in"),
            ("y = Slice(x, zero, far, axis)", "cannot take 0:4 of axis 2 of f32[B,1,seq] at every length"),
            ("y = Conv(x, w)", "a window of 2 does not fit in f32[B,1,seq] at every length"),
            ('y = Conv<auto_pad = "SAME_UPPER", strides = [2]>(x, w)', "its SAME padding changes with seq"),
            ("y = AveragePool<kernel_shape = [300], pads = [150,150]>(x)", "cannot average more than 256"),
            (
                "y = ConvTranspose<output_shape = [9]>(x, w)",
                "spatial dimensions of f32[B,1,seq] must be fixed",
            ),
            ("y = Resize(x, , odd)", "its scale does not turn seq into one formula"),
            (f"{length} y = Range(five, n, unit)", "its length is not one formula over the ranges of --dim"),
            (
                f"{length} m = Min(n, five) y = Range(unit, m, unit)",
                "must be known when the model is imported, as one",
            ),
            (f"{length} a = Unsqueeze(n, zero) y = ReduceSum(x, a)", "input 'a' depends on a length"),
            (
                f"{length} a = Sub(n, far) p = Concat<axis = 0>(none, zero, a) y = Pad(x, p)",
                "a pad adds elements at some lengths, and removes them at others",
            ),
            (
                "a = Slice(x, one, end, axis) p = Concat<axis = 0>(none, one, one) "
                'y = Pad<mode = "edge">(a, p)',
                "cannot resample f32[B,1,seq-1] where seq-1 is 0",
            ),
            (
                "s = Shape<end = 2>(x) t = Concat<axis = 0>(s, far) a = Cast<to = 7>(x) "
                'y = Resize<mode = "linear">(a, , , t)',
                "cannot interpolate i64[B,1,seq]",
            ),
        ):
            with self.subTest(message):
                self.save_model(parse(f"(float[batch,1,seq] x) => (y) {constants} {{ {nodes} }}"))
                self.refuse("allot explain m.onnx --dim seq=1..9", message)

    def test_an_index_is_checked_against_the_length_of_its_run(self):
        self.save_model(parse("(float[batch,seq] x, int64[1] i) => (y) { y = Gather<axis = 1>(x, i) }"))
        self.succeed("allot compile m.onnx --dim seq=1..9 --batch 1 -o m.allot")
        x = np.arange(3, dtype=np.float32)[None]
        self.assertEqual(self.infer({"x": x, "i": np.array([-1])}, source="m.allot")["y"].item(), 2)
        self.save_arrays("d.st", {"x": x, "i": np.array([3])})
        self.refuse(
            "allot run m.allot --data d.st -o o.st", "keep indices into this axis below its length, seq"
        )

    def test_bad_ranges_and_a_fixed_batch(self):
        self.save_model(parse("(float[2,seq] x) => (y) { y = Relu(x) }"))
        for value in ("9..1", "1..", "1..9:2", "2..8:0", "1..4294967296", "1...9"):
            self.refuse(
                f"allot explain m.onnx --dim seq={value}", "the least and the greatest size", status=2
            )
        self.refuse("allot explain m.onnx --dim seq=past+1", "--dim seq: cannot use 'past+1'")
        self.refuse(
            "allot explain m.onnx --dim seq=1..9 --dim sq=1..9", "--dim sq: no input has such a dimension"
        )
        self.refuse("allot explain m.onnx --dim seq=1..9 --batch 4", "cannot change while 'seq' has a range")
        x = np.ones((2, 3), np.float32)
        self.assert_same(self.infer({"x": x}, "--dim seq=1..9")["y"], x)
