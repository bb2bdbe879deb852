#include "passes/Options.h"

#include "passes/training/Optimizers.h"

#include <llvm/ADT/StringExtras.h>

#include <array>

namespace allot {
namespace {

// Each by its enumeration.
constexpr std::array<llvm::StringLiteral, 6> lossNames = {"cross-entropy", "mse",        "l1",
                                                          "bce",           "bce-logits", "next-token"};
constexpr std::array<llvm::StringLiteral, 5> strategyNames = {"auto", "single", "ddp", "dataparallel",
                                                              "fsdp"};
constexpr std::array<llvm::StringLiteral, 3> shardingNames = {"none", "optimizer", "full"};
constexpr std::array<llvm::StringLiteral, 3> recomputationNames = {"none", "selective", "full"};
constexpr std::array<llvm::StringLiteral, 4> pinNames = {"device", "data-parallel", "broadcast",
                                                         "model-parallel"};

template <class Kind>
std::optional<Kind> findKind(llvm::ArrayRef<llvm::StringLiteral> names, llvm::StringRef text) {
  const auto *found = llvm::find(names, text);
  return found == names.end() ? std::nullopt : std::optional(static_cast<Kind>(found - names.begin()));
}

llvm::Expected<Strategy> parseDegrees(llvm::StringRef text) {
  constexpr int maxDegree = 1 << 16;
  Strategy strategy{Strategy::Degrees};
  std::map<llvm::StringRef, int *> unset = {
      {"data", &strategy.data}, {"tensor", &strategy.tensor}, {"pipeline", &strategy.pipeline}};
  for (llvm::StringRef item : llvm::split(text, ',')) {
    auto [name, number] = item.split('=');
    auto degree = unset.extract(name.trim());
    if (!degree || number.trim().getAsInteger(10, *degree.mapped()) || *degree.mapped() < 1 ||
        *degree.mapped() > maxDegree)
      return userError(
          "--strategy " + text, "'" + item + "' is no degree, or repeats one",
          "give data, tensor and pipeline at most once each, with a positive number, as in data=4,tensor=2");
  }
  return strategy;
}

} // namespace

llvm::Expected<LossOptions> parseLoss(llvm::StringRef text) {
  if (llvm::StringRef name = text; name.consume_front("output:") && !name.empty())
    return LossOptions{LossOptions::Output, name.str()};
  if (auto kind = findKind<LossOptions::Kind>(lossNames, text))
    return LossOptions{*kind};
  return userError("--loss " + text, "there is no such loss",
                   "use cross-entropy, next-token, mse, l1, bce, bce-logits or output:NAME");
}

llvm::Expected<OptimizerOptions::Kind> parseOptimizer(llvm::StringRef text) {
  for (const OptimizerDef &optimizer : allOptimizers())
    if (optimizer.name == text)
      return optimizer.kind;
  return userError("--optimizer " + text, "there is no such optimizer", "use " + optimizersWith());
}

std::string optimizersWith(llvm::StringRef setting) {
  llvm::SmallVector<llvm::StringRef> names;
  for (const OptimizerDef &optimizer : allOptimizers())
    if (setting.empty() || llvm::is_contained(optimizer.settings, setting))
      names.push_back(optimizer.name);
  llvm::StringRef last = names.pop_back_val();
  return llvm::join(names, ", ") + (names.empty() ? "" : " or ") + last.str();
}

bool hasSetting(const OptimizerOptions &optimizer, llvm::StringRef setting) {
  return llvm::is_contained(definitionOf(optimizer).settings, setting);
}

llvm::StringRef nameOf(OptimizerOptions::Kind kind) { return definitionOf({kind}).name; }

llvm::Expected<Strategy> parseStrategy(llvm::StringRef text) {
  Strategy random{Strategy::Random};
  if (llvm::StringRef seed = text; seed.consume_front("random:") && !seed.getAsInteger(10, random.seed))
    return random;
  if (auto kind = findKind<Strategy::Kind>(strategyNames, text))
    return Strategy{*kind};
  if (text.contains('='))
    return parseDegrees(text);
  return userError("--strategy " + text, "there is no such strategy",
                   "use auto, single, ddp, dataparallel, fsdp, data=D,tensor=T,pipeline=P or random:SEED");
}

llvm::Expected<Pin> parsePin(llvm::StringRef text) {
  auto [glob, placement] = text.rsplit('=');
  Pin pin{.glob = glob.str()};
  bool isValid = false;
  if (placement.consume_front("device:")) {
    isValid = !placement.getAsInteger(10, pin.device) && pin.device >= 0;
  } else {
    pin.kind = findKind<Pin::Kind>(pinNames, placement).value_or(Pin::Device);
    isValid = pin.kind != Pin::Device;
  }
  if (!isValid || glob.empty())
    return userError("--pin " + text, "this is no pin",
                     "write GLOB=device:N, GLOB=data-parallel, GLOB=broadcast or GLOB=model-parallel");
  return pin;
}

std::string nameOf(const LossOptions &loss) {
  return loss.kind == LossOptions::Output ? "output:" + loss.output : lossNames[loss.kind].str();
}

std::string nameOf(const Strategy &strategy) {
  if (strategy.kind == Strategy::Degrees)
    return "data=" + std::to_string(strategy.data) + ",tensor=" + std::to_string(strategy.tensor) +
           ",pipeline=" + std::to_string(strategy.pipeline);
  return strategy.kind == Strategy::Random ? "random:" + std::to_string(strategy.seed)
                                           : strategyNames[strategy.kind].str();
}

llvm::StringRef nameOf(Pin::Kind kind) { return pinNames[kind]; }
llvm::StringRef nameOf(Sharding sharding) { return shardingNames[static_cast<size_t>(sharding)]; }
llvm::StringRef nameOf(Recomputation recomputation) {
  return recomputationNames[static_cast<size_t>(recomputation)];
}

Objective objectiveForModel(LossOptions loss, OptimizerOptions optimizer) {
  return {.loss = std::move(loss), .groups = {{.optimizer = optimizer}}, .coversModel = true};
}

} // namespace allot
