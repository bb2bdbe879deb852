#include "frontend/huggingface/Rotary.h"

#include <algorithm>
#include <cmath>
#include <numbers>

// A model is stretched to longer texts by slowing its pairs down by some factor. The kinds of scaling differ
// in which pairs they slow.
namespace allot::frontend {
namespace {

constexpr double fullTurn = 2 * std::numbers::pi;

double required(Settings &parameters, llvm::StringRef key) {
  if (!parameters.find(key))
    parameters.refuse(key, "a positive number");
  return parameters.number(key, 1);
}

/// `keptShare` is 1 for a pair that keeps its frequency, and 0 for one that is slowed in full.
void slowDown(float &frequency, double factor, double keptShare) {
  keptShare = std::clamp(keptShare, 0.0, 1.0);
  frequency = static_cast<float>(frequency * (keptShare + (1 - keptShare) / factor));
}

/// Goes by how often a pair turns within the original length.
void scaleAsLlama3(Rotary &rotary, Settings &parameters, double originalLength) {
  double factor = required(parameters, "factor"), low = required(parameters, "low_freq_factor"),
         high = required(parameters, "high_freq_factor");
  if (high <= low)
    return parameters.refuse("high_freq_factor", "a number above 'low_freq_factor'");
  for (float &frequency : rotary.frequencies)
    slowDown(frequency, factor, (originalLength * frequency / fullTurn - low) / (high - low));
}

/// YaRN (arXiv 2309.00071) ramps by the pair's index, and sharpens the scores.
void scaleAsYarn(Rotary &rotary, Settings &parameters, double base, double originalLength,
                 double trainedLength) {
  double factor = parameters.number("factor", trainedLength / originalLength);
  auto pairCount = static_cast<double>(rotary.frequencies.size());
  auto pairThatTurns = [&](double turns) {
    return pairCount * std::log(originalLength / (turns * fullTurn)) / std::log(base);
  };
  double first = pairThatTurns(parameters.number("beta_fast", 32)),
         last = pairThatTurns(parameters.number("beta_slow", 1));
  if (parameters.flag("truncate", true))
    std::tie(first, last) = std::pair(std::floor(first), std::ceil(last));
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairCount - 1);
  double span = first == last ? 0.001 : last - first;
  for (auto [pair, frequency] : llvm::enumerate(rotary.frequencies))
    slowDown(frequency, factor, 1 - (static_cast<double>(pair) - first) / span);

  auto sharpening = [&](double weight) { return factor <= 1 ? 1 : 1 + 0.1 * weight * std::log(factor); };
  double own = parameters.number("mscale", 0, true), all = parameters.number("mscale_all_dim", 0, true);
  rotary.amplitude = parameters.number(
      "attention_factor", own > 0 && all > 0 ? sharpening(own) / sharpening(all) : sharpening(1));
}

} // namespace

Rotary readRotary(Settings &config, Settings &parameters, int64_t headSize, int64_t trainedLength) {
  for (Settings *settings : {&config, &parameters})
    if (settings->number("partial_rotary_factor", 1) != 1)
      settings->refuseSetting("partial_rotary_factor", "1");
  for (llvm::StringRef kindOfLayer : {"full_attention", "sliding_attention"})
    if (parameters.find(kindOfLayer))
      parameters.refuseSetting(kindOfLayer);
  double base = parameters.number("rope_theta", config.number("rope_theta", 10'000));
  Rotary rotary;
  // In float, as the model was trained: a position multiplies any difference.
  for (int64_t element = 0; element < headSize; element += 2)
    rotary.frequencies.push_back(
        1 / std::pow(static_cast<float>(base), static_cast<float>(element) / static_cast<float>(headSize)));

  llvm::StringRef kindKey = parameters.find("rope_type") ? "rope_type" : "type";
  llvm::StringRef kind = parameters.text(kindKey).value_or("default");
  constexpr llvm::StringLiteral lengthKey = "original_max_position_embeddings";
  auto originalLength = static_cast<double>(
      config.count(lengthKey, parameters.count(lengthKey, trainedLength, INT32_MAX), INT32_MAX));
  if (kind == "linear")
    for (float &frequency : rotary.frequencies)
      slowDown(frequency, required(parameters, "factor"), 0);
  else if (kind == "llama3")
    scaleAsLlama3(rotary, parameters, originalLength);
  else if (kind == "yarn")
    scaleAsYarn(rotary, parameters, base, originalLength, static_cast<double>(trainedLength));
  else if (kind != "default")
    parameters.refuseSetting(kindKey, "default, linear, llama3 or yarn");
  return rotary;
}

} // namespace allot::frontend
