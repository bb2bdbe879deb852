#include "frontend/huggingface/Config.h"

#include "frontend/huggingface/Rotary.h"
#include "ir/support/Files.h"
#include "ir/support/JsonNesting.h"

#include <llvm/ADT/StringSwitch.h>

#include <array>

namespace allot::frontend {
namespace {

constexpr int maxDecoderLayers = 2048, maxHeadSize = 1 << 14;

/// A `model_type` with Llama's structure, and the defaults in which those differ.
struct LlamaFamily {
  enum Kind : uint8_t { Llama, Mistral, Qwen2, Qwen3 };
  Kind kind;
  llvm::StringLiteral modelType, className;
  /// 0 where it follows from the other sizes.
  int64_t vocabulary, feedForward, keyHeads, headSize, trainedLength;
};
constexpr std::array llamaFamilies{
    LlamaFamily{LlamaFamily::Llama, "llama", "LlamaForCausalLM", 32'000, 11'008, 0, 0, 2048},
    LlamaFamily{LlamaFamily::Mistral, "mistral", "MistralForCausalLM", 32'000, 14'336, 8, 0, 131'072},
    LlamaFamily{LlamaFamily::Qwen2, "qwen2", "Qwen2ForCausalLM", 151'936, 22'016, 32, 0, 32'768},
    LlamaFamily{LlamaFamily::Qwen3, "qwen3", "Qwen3ForCausalLM", 151'936, 22'016, 32, 128, 32'768}};

void refuseOtherModels(Settings &settings, llvm::StringRef className) {
  for (const llvm::json::Value &name : settings.list("architectures"))
    if (!name.getAsString().value_or("").equals_insensitive(className))
      settings.refuseSetting("architectures", className);
  for (llvm::StringRef key : {"quantization_config", "auto_map", "pruned_heads", "per_layer_config"})
    if (const llvm::json::Value *value = settings.find(key); value && *value != llvm::json::Object())
      settings.refuseSetting(key);
  if (settings.flag("add_cross_attention", false))
    settings.refuseSetting("add_cross_attention");
  if (!settings.flag("is_causal", true))
    settings.refuseSetting("is_causal");
}

DecoderConfig::Activation readActivation(Settings &settings, llvm::StringRef key, llvm::StringRef absent) {
  auto activation =
      llvm::StringSwitch<std::optional<DecoderConfig::Activation>>(settings.text(key).value_or(absent))
          .Case("gelu", DecoderConfig::Gelu)
          .Cases({"gelu_new", "gelu_pytorch_tanh", "gelu_fast"}, DecoderConfig::TanhGelu)
          .Case("relu", DecoderConfig::Relu)
          .Cases({"silu", "swish"}, DecoderConfig::Silu)
          .Default(std::nullopt);
  if (!activation)
    settings.refuseSetting(key, "gelu, gelu_new, gelu_pytorch_tanh, gelu_fast, relu or silu");
  return activation.value_or(DecoderConfig::Relu);
}

DecoderConfig readGpt2(Settings &settings) {
  refuseOtherModels(settings, "GPT2LMHeadModel");
  DecoderConfig config{
      .architecture = DecoderConfig::Gpt2, .hasQkvBias = true, .hasOutputBias = true, .hasMlpBias = true};
  config.vocabulary = settings.count("vocab_size", 50'257);
  config.width = settings.count("hidden_size", settings.count("n_embd", 768));
  config.feedForward = settings.count("n_inner", 4 * config.width);
  config.heads = config.keyHeads = settings.count("num_attention_heads", settings.count("n_head", 12));
  config.headSize = config.width / config.heads;
  if (config.width % config.heads != 0)
    settings.refuse("n_head", "a number that divides 'n_embd'");
  config.positions = settings.count("max_position_embeddings", settings.count("n_positions", 1024));
  config.windows.resize(
      settings.count("num_hidden_layers", settings.count("n_layer", 12, maxDecoderLayers), maxDecoderLayers));
  config.activation = readActivation(settings, "activation_function", "gelu_new");
  config.normEpsilon = settings.number("layer_norm_epsilon", 1e-5, true);
  config.scalesByHeadSize = settings.flag("scale_attn_weights", true);
  config.scalesByLayer = settings.flag("scale_attn_by_inverse_layer_idx", false);
  config.embeddingDropout = settings.probability("embd_pdrop", 0.1);
  config.attentionDropout = settings.probability("attn_pdrop", 0.1);
  config.residualDropout = settings.probability("resid_pdrop", 0.1);
  return config;
}

std::vector<int64_t> readWindows(Settings &settings, LlamaFamily::Kind kind) {
  std::vector<int64_t> windows(settings.count("num_hidden_layers", 32, maxDecoderLayers));
  bool isMistral = kind == LlamaFamily::Mistral;
  if (kind == LlamaFamily::Llama || settings.isNull("sliding_window") ||
      !(isMistral || settings.flag("use_sliding_window", false)))
    return windows;
  int64_t window = settings.count("sliding_window", 4096, INT32_MAX);
  int firstSliding = isMistral ? 0 : settings.integer("max_window_layers", 0, INT32_MAX).value_or(28);
  llvm::ArrayRef<llvm::json::Value> kinds = settings.list("layer_types");
  if (!kinds.empty() && kinds.size() != windows.size())
    settings.refuse("layer_types", "one for each of the " + llvm::Twine(windows.size()) + " layers");
  for (auto [layer, own] : llvm::enumerate(windows))
    if (layer < kinds.size() ? kinds[layer] == "sliding_attention"
                             : std::cmp_greater_equal(layer, firstSliding))
      own = window;
  return windows;
}

DecoderConfig readLlama(Settings &settings, Settings &rotary, const LlamaFamily &family) {
  refuseOtherModels(settings, family.className);
  DecoderConfig config;
  config.vocabulary = settings.count("vocab_size", family.vocabulary);
  config.width = settings.count("hidden_size", 4096);
  config.feedForward = settings.count("intermediate_size", family.feedForward);
  config.heads = settings.count("num_attention_heads", 32);
  bool groupsHeads = family.keyHeads > 0 && !settings.isNull("num_key_value_heads");
  config.keyHeads = settings.count("num_key_value_heads", groupsHeads ? family.keyHeads : config.heads);
  if (config.heads % config.keyHeads != 0)
    settings.refuse("num_key_value_heads", "a number that divides 'num_attention_heads'");
  config.headSize =
      settings.count("head_dim", family.headSize > 0 ? family.headSize : config.width / config.heads);
  if (config.headSize % 2 != 0 || config.headSize < 2 || config.headSize > maxHeadSize) {
    settings.refuse("head_dim", "an even number up to " + llvm::Twine(maxHeadSize));
    return config;
  }
  for (const llvm::json::Value &kind : settings.list("layer_types"))
    if (kind != "full_attention" && kind != "sliding_attention")
      settings.refuseSetting("layer_types", "full_attention or sliding_attention");
  config.windows = readWindows(settings, family.kind);
  config.activation = readActivation(settings, "hidden_act", "silu");
  config.normEpsilon = settings.number("rms_norm_eps", 1e-6, true);
  config.rotary = readRotary(settings, rotary, config.headSize,
                             settings.count("max_position_embeddings", family.trainedLength, INT32_MAX));
  config.hasOutputBias = (family.kind == LlamaFamily::Llama || family.kind == LlamaFamily::Qwen3) &&
                         settings.flag("attention_bias", false);
  config.hasQkvBias = config.hasOutputBias || family.kind == LlamaFamily::Qwen2;
  config.hasMlpBias = family.kind == LlamaFamily::Llama && settings.flag("mlp_bias", false);
  config.normalizesHeads = family.kind == LlamaFamily::Qwen3;
  auto tokenCount = static_cast<int>(config.vocabulary);
  if (std::optional<int> token = settings.integer("pad_token_id", -tokenCount, tokenCount - 1))
    config.paddingToken = (*token + tokenCount) % tokenCount;
  config.attentionDropout = settings.probability("attention_dropout", 0);
  return config;
}

llvm::Expected<llvm::json::Value> readJson(const std::string &path) {
  ALLOT_ASSIGN(std::string text, readTextFile(path, "config"));
  constexpr const char *remedy = "use the config.json that save_pretrained wrote";
  if (nestsTooDeeply(text))
    return userError(path, "this nests too deeply to be a model's config", remedy);
  llvm::Expected<llvm::json::Value> parsed = llvm::json::parse(text);
  if (!parsed)
    return userError(path, "this is not JSON: " + llvm::toString(parsed.takeError()), remedy);
  return parsed;
}

} // namespace

llvm::Expected<DecoderConfig> readDecoderConfig(const std::string &path) {
  ALLOT_ASSIGN(llvm::json::Value root, readJson(path));
  Settings settings(root, path);
  const llvm::json::Value *scaling = settings.find("rope_scaling");
  std::string rotaryKey = scaling && *scaling != llvm::json::Object() ? "rope_scaling" : "rope_parameters";
  llvm::json::Value rotaryValue = settings.find(rotaryKey) ? *settings.find(rotaryKey) : llvm::json::Object();
  Settings rotary(rotaryValue, path + ": " + rotaryKey);

  DecoderConfig config;
  llvm::StringRef modelType = settings.text("model_type").value_or("");
  const auto *family = std::ranges::find(llamaFamilies, modelType, &LlamaFamily::modelType);
  if (modelType == "gpt2")
    config = readGpt2(settings);
  else if (family != llamaFamilies.end())
    config = readLlama(settings, rotary, *family);
  else if (modelType.empty())
    settings.refuse("model_type", "the config.json that save_pretrained wrote");
  else
    settings.refuseSetting("model_type", "gpt2, llama, mistral, qwen2 or qwen3");
  config.tiesEmbeddings = settings.flag("tie_word_embeddings", modelType == "gpt2");
  config.initializerRange = settings.number("initializer_range", 0.02, true);
  config.isBf16 = settings.text(settings.find("dtype") ? "dtype" : "torch_dtype") == "bfloat16";
  ALLOT_TRY(settings.takeError());
  ALLOT_TRY(rotary.takeError());
  return config;
}

} // namespace allot::frontend
