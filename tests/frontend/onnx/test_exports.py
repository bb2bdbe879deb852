"""What exporters do to a model, and that it still trains as it was written or says why not."""

import copy
import json

import numpy as np
import onnx
import torch
import torch.nn.functional as F  # noqa: N812
from onnx_harness import mark, parse
from torch import nn
from torch_harness import FOR_TRAINING, RATE, SYMBOLIC, Net, TorchTest, arrays, trained

FOLDED = "looks folded for inference"
COMPILE = "allot compile m.onnx --loss mse -o m.allot"


def conv_norm():
    return nn.Sequential(
        nn.Conv2d(2, 3, 2, bias=False), nn.BatchNorm2d(3), nn.Conv2d(3, 3, 1, bias=False), nn.BatchNorm2d(3)
    )


def language_model():
    model = Net(lambda m, x: m.head(m.embed(x)), embed=nn.Embedding(7, 4), head=nn.Linear(4, 7, bias=False))
    model.head.weight = model.embed.weight
    return model


class Folding(TorchTest):
    def test_batch_norm_folded_into_a_convolution(self):
        module, inputs = conv_norm(), {"x": torch.randn(4, 2, 3, 3)}
        self.export(module, inputs, **SYMBOLIC)
        data = {**inputs, "target": torch.randn(4, 3, 2, 2)}
        self.refuse(COMPILE, "folded a BatchNorm or the like into 'onnx::Conv", "--train-folded")
        self.refuse(f"{COMPILE} --freeze 0", "folded a BatchNorm")
        weights, said = self.train(data, "--train-folded")
        self.assertEqual(said.count(FOLDED), 1)
        self.assertIn("save it with allot.save_model", said)
        self.assertTrue(all(name.startswith("onnx::Conv") for name in weights))
        self.assertNotIn(FOLDED, self.succeed("allot run m.onnx --data d.st -o out.st").stderr)

    def test_a_head_trains_on_folded_layers_that_are_frozen(self):
        module = Net(lambda m, x: m.fc(m.body(x).flatten(1)), body=conv_norm(), fc=nn.Linear(12, 2)).eval()
        inputs, target = {"x": torch.randn(4, 2, 3, 3)}, torch.randn(4, 2)
        self.export(module, inputs, **SYMBOLIC)
        self.train({**inputs, "target": target}, "--freeze body")
        self.assert_infers_like(trained(module, inputs, target, "body.*"), inputs, "--weights w.st")

    def test_the_marks_that_other_exporters_leave_of_folding(self):
        def save(weight, producer, buffers=""):
            model = parse(f"""(float[batch,1,2] x) => (y) <float[1,1,1] "{weight}" = {{2}},
                float[1] "c.bias" = {{4}}> {{ y = Conv(x, "{weight}", "c.bias") }}""")
            model.producer_name = producer
            if producer == "pytorch":
                signature = f"p_w: PARAMETER target='c.weight'\np_b: PARAMETER target='c.bias'\n{buffers}"
                mark(
                    model.graph.metadata_props, "pkg.torch.export.ExportedProgram.graph_signature", signature
                )
            self.save_model(model)

        for arguments in (
            ("m/conv/Conv2D_weights_fused_bn", "tf2onnx"),
            ("ConvBnFusion_W_c.weight", "onnxruntime"),
            ("c.weight", "pytorch", "b_m: BUFFER target='n.running_mean' persistent=True"),
        ):
            save(*arguments)
            self.refuse(COMPILE, f"folded a BatchNorm or the like into '{arguments[0]}', 'c.bias'")
        save("c.weight", "pytorch")
        self.succeed(COMPILE)

    def test_a_glob_that_may_or_may_not_mean_a_renamed_weight(self):
        module = Net(
            lambda m, x: m.head(m.body(x)),
            body=nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 4, bias=False)),
            head=nn.Linear(4, 2),
        )
        inputs, target = {"x": torch.randn(3, 2, 4)}, torch.randn(3, 2, 2)
        self.export(module, inputs, **SYMBOLIC)
        model = onnx.load(self.folder / "m.onnx")
        for number, node in enumerate(model.graph.node):
            node.name = f"{node.op_type}_{number}"  # As PyTorch named them before 1.13.
        self.save_model(model)
        name = next(node.input[1] for node in model.graph.node if node.op_type == "MatMul")
        for flag in ("--freeze body", "--lr-for body=0"):
            self.refuse(
                f"{COMPILE} {flag}", f"body: it may or may not cover '{name}', which the exporter renamed"
            )
        for flags, frozen in (
            (f"--freeze body --freeze {name}", "body.*"),
            (f"--freeze body.0 --lr-for {name}={RATE}", "body.0.*"),
            ("--freeze head.bias", "head.bias"),
        ):
            with self.subTest(flags):
                self.train({**inputs, "target": target}, flags)
                self.assert_infers_like(trained(module, inputs, target, frozen), inputs, "--weights w.st")

    def test_a_glob_beside_the_weights_of_a_fused_keras_lstm(self):
        model = parse("""(float[3,batch,1] x) => (y) <float[1,4,1] W0__7 = {1,2,3,4},
            float[1,4,1] R0__8 = {4,3,2,2}, float[1] "m/dense/bias:0" = {1}> {
            ["LSTM__5"] h = LSTM<hidden_size = 1>(x, W0__7, R0__8)
            ["m/dense/BiasAdd"] y = Add(h, "m/dense/bias:0") }""")
        model.producer_name = "tf2onnx"
        self.save_model(model)
        self.refuse(f"{COMPILE} --freeze m/*", "it may or may not cover 'W0__7', 'R0__8'")
        self.succeed(f"{COMPILE} --freeze m/* --lr-for *__*=0.1")

    def test_each_batch_norm_keeps_its_own_mode(self):
        module, inputs = conv_norm(), {"x": torch.randn(4, 2, 3, 3)}
        module[3].eval()
        self.export(
            module, inputs, training=torch.onnx.TrainingMode.PRESERVE, do_constant_folding=False, **SYMBOLIC
        )
        self.save_arrays("start.st", arrays(module.state_dict()))
        self.assertNotIn("warning", self.assert_trains_like(module, inputs, "--weights start.st"))
        summary = self.succeed("allot inspect m.onnx").stdout
        self.assertIn("BatchNorm: 1 on the batch's statistics, 1 on running statistics", summary)

    def test_only_dropout_in_training_mode_is_random(self):
        data = {"x": torch.ones(4, 8), "target": torch.zeros(4, 8)}
        for nodes, counts, is_random in (
            ("y = Identity(h)", None, False),
            ("a = Dropout(h, p, off) y = Dropout(a)", "0 active, 2 inert", False),
            ("a = Dropout(h, p, off) y = Dropout(a, p, on)", "1 active, 1 inert", True),
        ):
            constants = "<float[1] w = {1}, float p = {0.5}, bool on = {1}, bool off = {0}>"
            self.save_model(parse(f"(float[batch,8] x) => (y) {constants} {{ h = Mul(x, w) {nodes} }}"))
            results = {self.train(data, f"--seed {seed}")[0]["w"].item() for seed in range(2)}
            self.assertEqual(len(results) > 1, is_random)
            done = self.succeed("allot inspect m.onnx")
            self.assertEqual(f"Dropout: {counts}" in done.stdout, counts is not None)
            self.assertEqual("Dropout is inert" in done.stderr, counts == "0 active, 2 inert")

    def test_a_matrix_that_was_transposed_and_renamed_answers_to_its_modules_globs(self):
        module = Net(
            lambda m, x: m.last(m.heads["a"](m.fc(x))),
            fc=nn.Linear(4, 4, bias=False),
            heads=nn.ModuleDict({"a": nn.Linear(4, 4)}),
            last=nn.Linear(4, 4),
        )
        inputs, target = {"x": torch.randn(3, 2, 4)}, torch.randn(3, 2, 4)
        self.export(module, inputs, **SYMBOLIC)
        for flags, glob in (
            ("--freeze fc", "fc.*"),
            ("--freeze heads.*", "heads.*"),
            ("--freeze *.weight", "*.weight"),
            ("--lr-for last=0", "last.*"),
        ):
            with self.subTest(flags):
                self.train({**inputs, "target": target}, flags)
                self.assert_infers_like(trained(module, inputs, target, glob), inputs, "--weights w.st")
        self.save_arrays("start.st", arrays(module.state_dict()))
        self.refuse(
            "allot run m.onnx --data d.st -o out.st --weights start.st", "the model has no 'fc.weight'"
        )

    def test_a_tied_weight_that_was_copied_trains_only_once_the_user_settles_it(self):
        module, inputs = language_model(), {"x": torch.randint(7, (4, 3))}
        self.export(module, inputs, **FOR_TRAINING, **SYMBOLIC)
        self.assertNotIn("warning", self.assert_trains_like(module, inputs))
        self.assertRegex(
            self.succeed("allot inspect m.onnx").stdout, r"Shared weights\n.*\n .* embed, head\n"
        )

        self.export(module, inputs, **SYMBOLIC)
        self.assert_infers_like(module, inputs)
        command = "allot compile m.onnx --loss mse -o m.allot"
        self.refuse(command, "is the transpose of 'embed.weight'", "--untie 'onnx::MatMul")
        tie = self.attempt(command).stderr.split("--tie '")[1].split("'")[0]
        for flags in (f"--tie {tie}", "--tie *"):
            self.assertNotIn("warning", self.assert_trains_like(module, inputs, flags))
        target = torch.randn(4, 3, 7)
        self.train({**inputs, "target": target}, "--untie *")
        module.head.weight = nn.Parameter(module.head.weight.clone())
        self.assert_infers_like(trained(module, inputs, target), inputs, "--weights w.st")

    def test_a_layer_that_is_called_twice_keeps_one_weight(self):
        module = Net(lambda m, x: m.fc(m.fc(m.fc(x)).mean(1)), fc=nn.Linear(4, 4))
        inputs, target = {"x": torch.randn(3, 2, 4)}, torch.randn(3, 4)
        self.export(module, inputs, **SYMBOLIC)
        self.assertEqual(set(self.train({**inputs, "target": target})[0]), {"fc.weight", "fc.bias"})
        self.assert_infers_like(trained(module, inputs, target), inputs, "--weights w.st")

    def test_ties_need_values_that_show_the_orientation(self):
        self.save_model(
            parse("""(float[batch,2] x) => (y) <float[2,2] a = {1,2,2,3}, float[2,2] b = {1,2,2,3},
              float[2] c = {1,2}>
              { h = MatMul(x, a) y = Gemm(h, b, c) }""")
        )
        self.refuse("allot inspect m.onnx --tie b=a", "m.onnx: --tie b=a: the matrix is symmetric")
        self.refuse("allot inspect m.onnx --tie c=a", "neither equal nor each other's transposes")
        self.refuse("allot inspect m.onnx --tie d=a", "--tie d=a: this does not name two initializers")
        self.refuse("allot inspect m.onnx --untie a", "--untie a: no Identity")
        self.refuse("allot inspect m.onnx --untie [", "--untie [: ")

    def test_equal_weights_that_were_merged_train_apart(self):
        module = Net(
            lambda m, x: m.second(m.again(m.first(m.fc(x)))),
            fc=nn.Linear(4, 4, bias=False),
            again=nn.Linear(4, 4, bias=False),
            first=nn.LayerNorm(4),
            second=nn.LayerNorm(4),
        )
        module.again.weight = module.fc.weight
        inputs = {"x": torch.randn(4, 4)}
        self.export(module, inputs, **FOR_TRAINING, **SYMBOLIC)
        self.assertNotIn("warning", self.assert_trains_like(module, inputs))

        self.export(module, inputs, do_constant_folding=False, **SYMBOLIC)
        self.assertNotIn("warning", self.assert_trains_like(module, inputs))
        self.succeed("allot export m.onnx --weights w.st -o new.onnx")
        self.assert_same(
            self.infer(arrays(inputs), source="new.onnx")["y"],
            self.infer(arrays(inputs), "--weights w.st")["y"],
        )
        shared = self.succeed("allot inspect m.onnx --tie second.*").stdout
        self.assertRegex(shared, r"\n  first.weight +second.weight +first, second\n")

    def test_deep_copies_that_were_merged_train_only_once_the_user_settles_them(self):
        layer = nn.Linear(4, 4)
        module, inputs = nn.Sequential(layer, nn.Tanh(), copy.deepcopy(layer)), {"x": torch.randn(4, 4)}
        self.export(module, inputs, **SYMBOLIC)
        self.refuse("allot compile m.onnx --loss mse -o m.allot", "' equals '0.", "with 1 more such pairs")
        self.assertIn("one weight or two", self.succeed("allot inspect m.onnx").stderr)
        self.assert_trains_like(module, inputs, "--untie 2.*")
        module[2] = layer
        self.assert_trains_like(module, inputs, "--tie 2.weight=0.weight --tie 2.bias=0.bias")

    def test_what_dynamos_optimizer_leaves(self):
        """A mask, a scale and a matrix as initializers; a lost bias; a norm merged with no Identity."""
        model = parse("""(float[batch,2] x) => (y) <float[2] val_1 = {0,-9}, float val_2 = {0.5},
              float[2,2] val_3 = {1,2,3,4}, float[2] "a.weight" = {1,1}> {
            h = MatMul(x, val_3) i = LayerNormalization(h, "a.weight") j = LayerNormalization(i, "a.weight")
            k = Mul(j, val_2) y = Add(k, val_1) }""")
        names = ("fc.weight", "fc.bias", "a.weight", "b.weight")
        signature = "".join(f"p_{index}: PARAMETER target='{name}'\n" for index, name in enumerate(names))
        mark(model.graph.metadata_props, "pkg.torch.export.ExportedProgram.graph_signature", signature)
        for node, module in zip(model.graph.node, ("fc", "a", "b", "mix", "mix"), strict=True):
            mark(node.metadata_props, "pkg.torch.onnx.name_scopes", f"['', '{module}', 'op']")
        self.save_model(model)
        done = self.succeed("allot inspect m.onnx")
        self.assertRegex(done.stdout, r"val_1 .* fixed\n  val_3 .* trained\n  a.weight .* trained\n")
        self.assertRegex(
            done.stdout, r"Shared weights\n.*\n  a.weight +b.weight +a, b\n\nConstants\n.*\n  val_2 "
        )
        self.assertIn(
            "renamed ('val_3'); parameters of the module are gone ('fc.weight' and 1 more)", done.stderr
        )

    def test_two_biases_that_dynamos_optimizer_gave_one_name(self):
        model = parse("""(float[1,1,2] x) => (y) <float[1,1,1] v = {2}, float[1,1,1] w = {3},
              float[1] x_bias = {4}>
              { a = Conv(x, v, x_bias) b = Conv(x, w, x_bias) y = Add(a, b) }""")
        model.producer_name = "pytorch"
        self.save_model(model)
        self.refuse(
            "allot explain m.onnx", "node 'b' (Conv): the exporter folded two BatchNorms into the one"
        )

    def test_channels_last_with_one_sided_padding_from_tf2onnx(self):
        module = Net(
            lambda m, x: (
                F.conv2d(F.pad(x.permute(0, 3, 1, 2), (0, 1, 0, 1)), m.k, stride=2)
                .permute(0, 2, 3, 1)
                .flatten(1)
                @ m.w
            ),
            k=nn.Parameter(torch.randn(3, 3, 2, 2) / 4),
            w=nn.Parameter(torch.randn(12, 2) / 4),
        )
        model = parse("""(float[3,3,3,3] x) => (y) <int64[2] shape = {3,12}> {
            a = Transpose<perm = [0,3,1,2]>(x) b = Conv<strides = [2,2], pads = [0,0,1,1]>(a, k)
            c = Transpose<perm = [0,2,3,1]>(b) d = Reshape(c, shape) y = MatMul(d, w) }""")
        model.producer_name = "tf2onnx"
        for name, value in arrays(module.state_dict()).items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
        self.save_model(model)
        self.assertIn(
            "tf2onnx removes Dropout", self.assert_trains_like(module, {"x": torch.randn(5, 3, 3, 3)})
        )

    def test_a_keras_model_with_two_fresh_norms_and_a_gelu(self):
        def save(nodes):
            mean, gain = '"m/normalization/sub/y:0"', '"m/b/mul/ReadVariableOp:0"'
            model = parse(f"""(float[unk__1,2] x) => (y) <float[2] {mean} = {{1,2}},
                float[2] {gain} = {{1,1}}, float[2,2] const_fold_opt__3 = {{1,2,-1,0.5}}> {{
              ["m/normalization/sub"] h = Sub(x, {mean}) ["m/a/mul"] i = Mul(h, {gain})
              ["m/dense/MatMul"] j = MatMul(i, const_fold_opt__3) ["m/dense/Gelu/Erfc"] k = Erfc(j)
              ["m/b/mul"] l = Mul(k, {gain}) {nodes} }}""")
            model.producer_name = "tf2onnx"
            self.save_model(model)

        module = Net(
            lambda m, x: (
                (((x - torch.tensor([1, 2])) * m.a) @ torch.tensor([[1, 2], [-1, 0.5]])).erfc() * m.b
            ),
            a=nn.Parameter(torch.ones(2)),
            b=nn.Parameter(torch.ones(2)),
        )
        inputs, target = {"x": torch.randn(4, 2) + 1}, torch.randn(4, 2)
        save("y = Identity(l)")
        self.train({**inputs, "target": target}, "--freeze m/dense/*")
        self.assert_infers_like(trained(module, inputs, target), inputs, "--weights w.st")
        save('["m/dense_1/MatMul"] y = MatMul(l, const_fold_opt__3)')
        self.refuse("allot compile m.onnx --loss mse -o m.allot", "'m/a/mul/weight' equals 'm/b/mul/Read")


class Layers(TorchTest):
    def test_recurrent_layers_train_as_pytorchs_do(self):
        for kind in (nn.RNN, nn.GRU, nn.LSTM):
            with self.subTest(kind.__name__):
                layer = kind(
                    3,
                    2,
                    num_layers=2 if kind is nn.GRU else 1,
                    batch_first=True,
                    bidirectional=kind is nn.LSTM,
                )
                module, inputs = Net(lambda m, x: m.layer(x)[0], layer=layer), {"x": torch.randn(3, 5, 3)}
                self.export(module, inputs, **FOR_TRAINING, **SYMBOLIC)
                self.assert_trains_like(module, inputs)

    def test_attention_on_rows_that_are_masked_whole_has_a_gradient(self):
        def forward(m, x, mask):
            query = m.fc(x)[:, None]
            return F.scaled_dot_product_attention(query, query, query, attn_mask=mask)

        module = Net(forward, fc=nn.Linear(2, 2))
        inputs = {"x": torch.randn(4, 3, 2), "mask": torch.ones(3, 3).tril(-1).bool()}
        self.export(module, inputs, **FOR_TRAINING, **SYMBOLIC)
        self.assert_trains_like(module, inputs)

    def test_assignment_to_a_slice_has_a_gradient(self):
        def forward(m, x):
            result = m.fc(x).clone()
            result[:, 1:3] = m.other(x)
            return result

        module, inputs = Net(forward, fc=nn.Linear(2, 4), other=nn.Linear(2, 2)), {"x": torch.randn(3, 2)}
        self.export(module, inputs, **FOR_TRAINING, **SYMBOLIC)
        self.assert_trains_like(module, inputs)

    def test_a_top_two_router_trains(self):
        def forward(m, x):
            scores = m.gate(x)
            best, chosen = scores.topk(2)
            return (
                torch.zeros_like(scores).scatter(1, chosen, best.softmax(1))
                + scores.topk(1, largest=False)[0]
            )

        module, inputs = Net(forward, gate=nn.Linear(4, 5)), {"x": torch.randn(7, 4)}
        self.export(module, inputs, **FOR_TRAINING, **SYMBOLIC)
        self.assert_trains_like(module, inputs)
        self.export(module, {"x": torch.randn(1, 4)})
        self.assert_infers_like(module, inputs)

    def test_one_plan_serves_several_lengths(self):
        module = Net(lambda m, x: m.fc(x).mean(1), fc=nn.Linear(2, 3))
        self.export(module, {"x": torch.randn(2, 4, 2)}, dynamic_axes={"x": {0: "batch", 1: "seq"}})
        self.succeed("allot compile m.onnx --dim seq=3,6 --batch 4 -o m.allot")
        for length in (3, 6):
            x = torch.randn(4, length, 2)
            self.assert_same(self.infer({"x": x.numpy()}, source="m.allot")["y"], module(x).detach())
        self.refuse(
            f"allot inspect m.onnx --dim seq={','.join(map(str, range(1, 66)))}", "1 to 64 combinations"
        )
        self.write(
            "m.pbtxt", b'version: 1 input { name: "x" dims: ["batch", "n"] } layer { linear { out: 2 } }'
        )
        self.refuse("allot inspect m.pbtxt --dim n=2,3", "the shape of '0.weight' depends on the size")


class Weights(TorchTest):
    def test_a_wrapped_checkpoint_loads_on_any_number_of_devices(self):
        module = Net(
            lambda m, x: m.sub(m.fc(x)),
            fc=nn.Linear(2, 4),
            sub=Net(lambda m, x: m.module(x), module=nn.Linear(4, 4)),
        )
        inputs = {"x": torch.randn(4, 2)}
        self.export(module, inputs, **FOR_TRAINING, **SYMBOLIC)
        weights, _ = self.train(
            {**inputs, "target": torch.randn(4, 4)}, "--cluster cpu:4 --strategy random:1"
        )
        module.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()})
        for prefix, devices in (("module.", 1), ("_orig_mod.module.", 3)):
            self.save_arrays("w.st", {prefix + name: value for name, value in weights.items()})
            self.assert_infers_like(module, inputs, f"--weights w.st --cluster cpu:{devices} --strategy ddp")
        self.save_arrays("w.st", {"other.weight": weights["fc.weight"]})
        for flags in ("", "--partial-weights"):
            self.refuse(
                f"allot run m.onnx --data d.st -o o.st --weights w.st {flags}",
                "the model has no 'other.weight'",
            )

    def test_a_sharded_folder_with_either_name_of_a_tied_weight(self):
        module = Net(
            lambda m, x: m.model(x) * m.gain, model=language_model(), gain=nn.Parameter(torch.ones(7))
        )
        inputs = {"x": torch.randint(7, (4, 3))}
        self.export(module, inputs, **FOR_TRAINING, **SYMBOLIC)
        self.succeed("allot compile m.onnx -o m.allot")
        for parameter in module.parameters():
            nn.init.normal_(parameter)
        state = arrays(module.state_dict())
        (self.folder / "saved").mkdir()
        self.save_arrays("saved/a.safetensors", {"gain": state["gain"], "position_ids": np.arange(3)})
        self.write(
            "saved/model.safetensors.index.json",
            json.dumps({"weight_map": {"a": "a.safetensors", "b": "b.safetensors"}}).encode(),
        )
        for names in (
            ["model.embed.weight"],
            ["model.head.weight"],
            ["model.embed.weight", "model.head.weight"],
        ):
            self.save_arrays("saved/b.safetensors", {name: state[name] for name in names})
            result = self.infer(arrays(inputs), "--weights saved", "m.allot")["y"]
            self.assert_same(result, module(inputs["x"]).detach())

    def test_a_new_last_layer_keeps_the_names_and_the_other_weights(self):
        for head, options in ((nn.Linear(3, 9), FOR_TRAINING), (nn.Conv1d(3, 9, 1), {})):
            is_linear = isinstance(head, nn.Linear)
            module = Net(lambda m, x: m.head(m.body(x)), body=nn.Conv1d(2, 3, 1), head=head)
            inputs = {"x": torch.randn(4, 2, 3)}
            self.export(module, inputs, **options, **SYMBOLIC)
            self.save_arrays("start.st", arrays(module.state_dict()))
            data = {**inputs, "target": torch.randn(4, 3, 5) if is_linear else torch.randn(4, 5, 3)}
            weights, said = self.train(
                data, "--new-head 5 --freeze body --weights start.st --partial-weights"
            )
            self.assertIn(
                "some weights were not loaded: the shapes differ for 'head.bias', 'head.weight'", said
            )
            self.assert_same(weights["body.weight"], module.body.weight.detach())
            module.head = nn.Linear(3, 5) if is_linear else nn.Conv1d(3, 5, 1)
            module.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()})
            self.assert_infers_like(module, inputs, "--new-head 5 --weights w.st")

    def test_a_last_layer_that_cannot_be_replaced(self):
        self.export(language_model(), {"x": torch.randint(7, (4, 3))}, **FOR_TRAINING)
        self.refuse(
            "allot inspect m.onnx --new-head 2", "cannot take --new-head: its weights are computed, or shared"
        )
        self.save_model(
            parse("(float[batch,2] x) => (y) <float[2,1] w = {1,2}> { h = MatMul(x, w) y = Exp(h) }")
        )
        self.refuse("allot inspect m.onnx --new-head 2", "output 'y': cannot take --new-head: no linear")
        self.save_model(parse("(float[batch,2] x) => (y) <float[2,1] w = {1,2}> { y = MatMul(x, w) }"))
        self.refuse("allot inspect m.onnx --new-head 2000000000", "larger than 2 GiB")
        self.write("m.pbtxt", b'version: 1 input { name: "x" shape: 2 } layer { linear { out: 2 } }')
        self.refuse("allot inspect m.pbtxt --new-head 2", "m.pbtxt is not an ONNX model")
