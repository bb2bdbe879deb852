"""Folders from save_pretrained, held to transformers' own results."""

import json

import torch
import transformers
from harness import CommandTest
from safetensors.torch import load_file, save_file

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

VOCABULARY, LENGTH = 29, 9
SIZES = {"vocab_size": VOCABULARY, "hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4}
GPT2 = {**SIZES, "resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0, "bos_token_id": 0, "eos_token_id": 0}
LLAMA = {**SIZES, "intermediate_size": 20, "num_key_value_heads": 2, "max_position_embeddings": 64}
ROTARY = {"rope_theta": 50.0, "factor": 4.0, "original_max_position_embeddings": 16}
LLAMA3 = {**ROTARY, "rope_type": "llama3", "low_freq_factor": 0.5, "high_freq_factor": 2.0}
WINDOWED = {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1}
MODELS = [
    ("gpt2", GPT2),
    ("gpt2", {**GPT2, "scale_attn_by_inverse_layer_idx": True, "tie_word_embeddings": False, "n_inner": 10}),
    (
        "llama",
        {**LLAMA, "pad_token_id": 3, "attention_bias": True, "mlp_bias": True, "rope_parameters": LLAMA3},
    ),
    ("mistral", {**LLAMA, "sliding_window": 4, "head_dim": 8, "hidden_act": "gelu"}),
    (
        "qwen2",
        {
            **LLAMA,
            **WINDOWED,
            "tie_word_embeddings": True,
            "rope_parameters": {**ROTARY, "rope_type": "yarn"},
        },
    ),
    (
        "qwen3",
        {
            **LLAMA,
            "head_dim": 10,
            "rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 9.0},
        },
    ),
]
CPU = "--cluster cpu:2 --strategy single"
TRAIN = f"allot train model --loss next-token --lr 0.1 --data text.st --no-shuffle {CPU}"


class HuggingFaceTest(CommandTest):
    def setUp(self):
        super().setUp()
        torch.manual_seed(0)
        self.ids = torch.randint(VOCABULARY, (5, LENGTH))
        self.data(input_ids=self.ids)

    def data(self, **tensors):
        save_file(tensors, self.folder / "text.st")

    def model(self, family="llama", settings=LLAMA, dtype=torch.float32, **saving):
        """New biases are 0 and new gains 1, which would hide a mistake with either."""
        config = transformers.AutoConfig.for_model(family, **json.loads(json.dumps(settings)))
        model = transformers.AutoModelForCausalLM.from_config(config)
        for parameter in model.parameters():
            parameter.data += 0.2 * torch.randn_like(parameter)
        model.to(dtype).save_pretrained(self.folder / "model", **saving)
        return transformers.AutoModelForCausalLM.from_pretrained(self.folder / "model", dtype=torch.float32)

    def edit_config(self, *dropped, **changes):
        config = json.loads(self.read("model/config.json"))
        self.write(
            "model/config.json",
            json.dumps(
                {key: value for key, value in config.items() if key not in dropped} | changes
            ).encode(),
        )

    def assert_runs_as(self, model, source="model", **inputs):
        self.succeed(
            f"allot run {source} --data text.st -o out.st" + (f" {CPU}" if source == "model" else "")
        )
        with torch.no_grad():
            expected = model(input_ids=self.ids, **inputs).logits
        torch.testing.assert_close(
            load_file(self.folder / "out.st")["logits"], expected, atol=2e-5, rtol=1e-5
        )

    def test_each_family_gives_the_logits_of_transformers(self):
        mask = torch.ones_like(self.ids)
        mask[0, :3] = mask[1, 6:] = 0
        for family, settings in MODELS:
            with self.subTest(family):
                model = self.model(family, settings)
                self.data(input_ids=self.ids)
                self.assert_runs_as(model)
                self.data(input_ids=self.ids, attention_mask=mask)
                self.assert_runs_as(model, attention_mask=mask)

    def test_the_older_spelling_of_rotary_settings(self):
        model = self.model("llama", {**LLAMA, "rope_parameters": LLAMA3})
        scaling = {
            key.replace("rope_type", "type"): value for key, value in LLAMA3.items() if key != "rope_theta"
        }
        self.edit_config(
            "rope_parameters", "head_dim", rope_theta=50.0, rope_scaling=scaling, is_llama_config=True
        )
        self.assert_runs_as(model)

    def test_shards_of_sixteen_bit_weights(self):
        for dtype in (torch.bfloat16, torch.float16):
            with self.subTest(dtype):
                model = self.model(dtype=dtype, max_shard_size="4KB")
                self.assert_runs_as(model)
                self.assertTrue((self.folder / "model/model.safetensors.index.json").exists())
                self.succeed(f"allot compile model --dim seq={LENGTH} -o p.allot {CPU}")
                save_file(
                    {name: value + 1e-4 for name, value in model.state_dict().items()}, self.folder / "w.st"
                )
                self.refuse("allot run p.allot --weights w.st --data text.st -o out.st", "these --weights")
                model.load_state_dict(load_file(self.folder / "w.st"))
                self.assert_runs_as(model, "model --weights w.st")

    def test_gpt2_as_it_was_first_published(self):
        model = self.model("gpt2", GPT2)
        weights = model.transformer.state_dict() | {
            f"h.{layer}.attn.bias": torch.ones(1, 1, 8, 8).tril() for layer in (0, 1)
        }
        save_file(
            {name: value.clone() for name, value in weights.items()}, self.folder / "model/model.safetensors"
        )
        self.assert_runs_as(model)

    def trained(self, model, **inputs):
        optimizer = torch.optim.SGD(model.train().parameters(), lr=0.1)
        for rows in torch.arange(len(self.ids)).split(3):
            optimizer.zero_grad()
            model(**{name: value[rows] for name, value in inputs.items()}).loss.backward()
            optimizer.step()
        return model

    def test_training_writes_a_folder_that_from_pretrained_loads(self):
        self.ids[:, 4] = 3
        self.data(input_ids=self.ids)
        for family, settings in (MODELS[0], MODELS[2], MODELS[4]):
            with self.subTest(family):
                expected = self.trained(
                    self.model(family, settings, torch.bfloat16), input_ids=self.ids, labels=self.ids
                )
                self.write("model/tokenizer_config.json", b'{"own": 1}')
                self.succeed(f"{TRAIN} --batch 3 -o tuned")
                found = transformers.AutoModelForCausalLM.from_pretrained(self.folder / "tuned")
                torch.testing.assert_close(found.state_dict(), expected.state_dict(), atol=1e-5, rtol=0)
                self.assertEqual(self.read("tuned/tokenizer_config.json"), b'{"own": 1}')

    def test_labels_and_masks_count_as_in_transformers_however_a_step_is_divided(self):
        labels, mask = self.ids.clone(), torch.ones_like(self.ids)
        mask[0, 5:] = 0
        labels[0, 5:] = labels[2, :4] = -100
        inputs = {"input_ids": self.ids, "labels": labels, "attention_mask": mask}
        self.data(**inputs)
        expected = self.trained(self.model(), **inputs).eval()
        self.succeed(f"{TRAIN} --batch 1 --accumulate 3 --validate text.st --log log -o out.st")
        torch.testing.assert_close(
            load_file(self.folder / "out.st"), expected.state_dict(), atol=1e-5, rtol=0
        )
        self.assertAlmostEqual(self.log()[-1]["validation_loss"], expected(**inputs).loss.item(), places=4)

    def test_outputs_and_targets_that_would_mislead_are_refused(self):
        self.model()
        self.refuse(f"{TRAIN} -o model", "the model to be trained", status=2)
        self.refuse(f"{TRAIN.replace('model', 'lm=model')} -o tuned", "prefix 'lm'", status=2)
        self.refuse(f"{TRAIN} -o no/tuned", "cannot create the folder")
        self.data(input_ids=self.ids, target=self.ids.clone())
        self.refuse(f"{TRAIN} -o tuned", "name it 'labels'")

    def test_a_plan_never_ignores_a_mask(self):
        model, mask = self.model(), torch.arange(LENGTH).expand(5, -1).gt(1).long()
        self.data(input_ids=self.ids, attention_mask=mask)
        self.succeed(f"allot compile model --dim seq={LENGTH} -o p.allot {CPU}")
        self.refuse("allot run p.allot --data text.st -o out.st", "'attention_mask'", "--attention-mask")
        self.succeed(f"allot compile model --dim seq={LENGTH} --attention-mask -o p.allot {CPU}")
        self.assert_runs_as(model, "p.allot", attention_mask=mask)

    def test_settings_that_are_not_implemented_are_refused_by_name(self):
        self.model()
        original = self.read("model/config.json")
        for key, value, phrase in [
            ("model_type", "gemma", "allot.save_model"),
            ("architectures", ["LlamaForSequenceClassification"], "LlamaForCausalLM"),
            ("quantization_config", {"quant_method": "gptq"}, "not implemented"),
            ("auto_map", {"AutoModelForCausalLM": "own.Model"}, "not implemented"),
            ("hidden_act", "relu2", '"relu2"'),
            ("is_causal", False, "not implemented"),
            ("partial_rotary_factor", 0.5, "not implemented"),
            ("rope_parameters", {"rope_type": "dynamic", "factor": 2}, '"dynamic"'),
            ("rope_parameters", {"rope_type": "llama3"}, "'factor' is missing"),
            ("layer_types", ["linear_attention"] * 2, "not implemented"),
            ("num_key_value_heads", 3, "divides"),
            ("num_hidden_layers", 10**9, "2048"),
            ("head_dim", 7, "even"),
            ("attention_dropout", 1, "below 1"),
            ("hidden_size", "24", "whole number"),
        ]:
            self.write("model/config.json", original)
            self.edit_config(**{key: value})
            self.refuse("allot explain model --dim seq=4", "model/config.json", key, phrase)
        for text, phrase in [(b"{", "not JSON"), (b"[" * 99, "nests"), (b"{}", "'model_type' is missing")]:
            self.write("model/config.json", text)
            self.refuse("allot explain model --dim seq=4", phrase)

    def test_data_that_the_model_cannot_take(self):
        self.model("gpt2", {**GPT2, "n_positions": LENGTH - 1})
        self.refuse("allot run model --data text.st -o out.st", "8 positions", "cut the texts")
        self.data(input_ids=self.ids[:, :4] + VOCABULARY)
        self.refuse("allot run model --data text.st -o out.st", "token", "tokenizer")
        self.data(input_ids=self.ids, position_ids=self.ids.clone())
        self.refuse("allot run model --data text.st -o out.st", "'position_ids' is not implemented")

    def test_random_weights_are_never_used_by_accident(self):
        self.model()
        self.refuse("allot run model/config.json --data text.st -o out.st", "trained ones lie beside it")
        self.write("model/adapter_config.json", b"{}")
        self.refuse("allot run model --data text.st -o out.st", "adapter")
        for name in ("adapter_config.json", "model.safetensors"):
            (self.folder / "model" / name).unlink()
        self.refuse("allot run model --data text.st -o out.st", "no model.safetensors", "config.json")
        done = self.succeed("allot run model/config.json --data text.st -o out.st")
        self.assertIn("has not been trained", done.stderr)
