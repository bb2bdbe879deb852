#pragma once

#include "ir/cluster/Cluster.h"
#include "ir/plan/Plan.h"
#include "ir/support/LossOptions.h"

#include <optional>

namespace allot {

/// As torch.optim defines them. What is unset takes its default there.
struct OptimizerOptions {
  enum Kind : uint8_t { Sgd, Adam, AdamW, RmsProp };
  Kind kind = Sgd;
  double learningRate = 1e-3;
  double momentum = 0;
  std::optional<double> weightDecay;
  double dampening = 0, beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8, alpha = 0.99;
  bool nesterov = false, amsgrad = false, maximize = false, centered = false;
};

struct ParameterGroup {
  /// Its learning rate is the control `$lr:NAME`, or `$lr` if it has no name.
  std::string name;
  std::vector<std::string> parameters;
  OptimizerOptions optimizer;
  /// Whether it counts its own `$updates:NAME`, takes its momentum or first beta from `$momentum:NAME`, and
  /// its decay from `$weight_decay:NAME`.
  bool hasOwnControls = false;
};

/// One loss, and the parameters that it trains. It applies to the graphs named `train:NAME`, or `train`.
struct Objective {
  std::string name;
  LossOptions loss;
  /// Whether training returns the graph's other outputs after the loss.
  bool keepsOutputs = false;
  std::optional<double> clipNorm;
  std::vector<ParameterGroup> groups;
  /// Whether a step whose loss or gradient is not finite leaves the parameters and their state as they were.
  bool skipsNonFinite = false;
  /// Whether this is the only objective, and applies to every graph that trains, whatever its name. Its
  /// groups then list no parameters. Each takes those that its name matches as a glob, the later group
  /// winning, and the first group takes the rest.
  bool coversModel = false;
};

/// Trains every parameter with one optimizer, as `--loss` and `--optimizer` do.
Objective objectiveForModel(LossOptions loss, OptimizerOptions optimizer = {});

struct Strategy {
  enum Kind : uint8_t { Auto, Single, Ddp, DataParallel, Fsdp, Random, Degrees };
  Kind kind = Auto;
  uint64_t seed = 0;
  /// For `Degrees`: how many devices share the batch, each layer, and the sequence of layers.
  int data = 1, tensor = 1, pipeline = 1;
};

/// What the data-parallel devices divide among them: nothing, the optimizer's state, or the weights too.
enum class Sharding : uint8_t { None, Optimizer, Full };

/// What a repeated block keeps for the backward pass: all, the results of products and attention, or its
/// inputs alone. It computes the rest again.
enum class Recomputation : uint8_t { None, Selective, Full };

struct Pin {
  enum Kind : uint8_t { Device, DataParallel, Broadcast, ModelParallel };
  std::string glob;
  Kind kind = Device;
  int device = 0;
};

/// What `--objective` asks of inference: the soonest answer to one batch, or the most rows a second.
enum class InferenceGoal : uint8_t { Latency, Throughput };

struct CompileOptions {
  Cluster cluster;
  /// The largest global batch that the plan will run, and the one that it is placed for.
  int64_t batch = 1;
  /// None for inference only.
  std::vector<Objective> objectives;
  /// The batches in each update. Above 1, each training program has an `accumulate` beside it.
  int64_t accumulation = 1;
  std::vector<std::string> freezeGlobs;
  Strategy strategy;
  /// Where two match, the later wins.
  std::vector<Pin> pins;
  bool mergeRegions = true;
  /// The search chooses those of these four that are unset. A pass takes one that is unset for none.
  std::optional<Sharding> sharding;
  std::optional<Recomputation> recomputation;
  /// The most rows that one data-parallel replica takes at once.
  std::optional<int64_t> microBatch;
  /// How many runs of layers each pipeline stage holds.
  std::optional<int64_t> interleave;
  /// The search's choice for each block of `findBlocks`, by its module's name, in place of `recomputation`.
  std::map<std::string, Recomputation> blockRecomputation;
  /// For each device, in place of its capacity.
  std::optional<int64_t> memoryCapBytes;
  plan::Precision precision = plan::Precision::Fp32;
  bool perDeviceBatchNorm = false;
  InferenceGoal goal = InferenceGoal::Latency;

  bool trains() const { return !objectives.empty(); }
  /// Whether the objectives list their parameters by name.
  bool hasRecipe() const { return trains() && !objectives.front().coversModel; }
};

// Each reads the value of the flag of its name. An error names the flag, and lists what it takes.
llvm::Expected<LossOptions> parseLoss(llvm::StringRef text);
llvm::Expected<OptimizerOptions::Kind> parseOptimizer(llvm::StringRef text);
llvm::Expected<Strategy> parseStrategy(llvm::StringRef text);
llvm::Expected<Pin> parsePin(llvm::StringRef text);

/// The optimizers that read `setting`, a key of a recipe, in words such as "adam or adamw". All, if it is
/// empty.
std::string optimizersWith(llvm::StringRef setting = "");
bool hasSetting(const OptimizerOptions &optimizer, llvm::StringRef setting);

/// As the flag spells it.
llvm::StringRef nameOf(OptimizerOptions::Kind kind);
std::string nameOf(const LossOptions &loss);
std::string nameOf(const Strategy &strategy);
llvm::StringRef nameOf(Pin::Kind kind);
llvm::StringRef nameOf(Sharding sharding);
llvm::StringRef nameOf(Recomputation recomputation);

} // namespace allot
