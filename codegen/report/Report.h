#pragma once

#include "ir/support/Error.h"

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace allot {

/// What the compiler chose for a plan's main program, and what it predicts. No figure here is a measurement.
/// Describe.h fills it.
struct Report {
  /// What a device holds at its peak.
  struct Memory {
    /// Weights include their gathered and rounded copies, and activations the gaps in the arena.
    int64_t weightBytes = 0, optimizerBytes = 0, gradientBytes = 0, activationBytes = 0, scratchBytes = 0;

    int64_t total() const {
      return weightBytes + optimizerBytes + gradientBytes + activationBytes + scratchBytes;
    }
  };
  struct Device {
    int id = 0;
    /// The store, the arena and library scratch; 0 for an unused device.
    int64_t peakBytes = 0;
    int64_t capacityBytes = 0;
    /// All 0 in the reports of older plans.
    Memory memory;
  };
  /// A regular placement, in the terms of Megatron-LM and torchtitan.
  struct Degrees {
    int data = 1, tensor = 1, pipeline = 1, interleave = 1;
    /// As `--shard` spells it.
    std::string shard = "none";
    /// The rows of one replica's micro-batch, and how many it takes in a step.
    int64_t microBatch = 1, microBatches = 1;
    /// How many blocks there are, and how many take each kind of recomputation.
    int blocks = 0, selectiveBlocks = 0, fullBlocks = 0;
    /// Whether the work between tensor-parallel products is split along the sequence.
    bool splitsSequence = false;

    friend bool operator==(const Degrees &, const Degrees &) = default;
  };
  struct Stage {
    std::vector<int> devices;
    std::vector<std::string> modules;
    /// A bubble is the time in which a stage has no micro-batch to work on.
    double computeMs = 0, bubbleMs = 0;
  };
  /// Part of the model that is placed in one way.
  struct Segment {
    /// "device", "data-parallel", "broadcast" or "model-parallel".
    std::string placement;
    std::vector<int> devices;
    /// Above 1, the devices are a grid with rows this long: the batch is split across rows, the model within.
    int columns = 1;
    /// The fewest module paths that cover the segment, in graph order.
    std::vector<std::string> modules;
    std::vector<std::string> parameters;
    int64_t parameterBytes = 0;
    /// Of the parameters whose home is split over the devices.
    int64_t shardedBytes = 0;
  };
  /// An input of the model, or neighbouring nodes of one module. A module that is called twice gives two.
  struct Layer {
    struct Operand {
      /// An earlier layer.
      int layer = 0;
      /// The collective that brings the value over; empty if it stays where it is.
      std::string transfer;
    };
    /// The module's path. A node outside every module is a layer of its own, named by its place in the file.
    std::string name;
    bool isModule = true;
    /// As in `Segment`; empty for an input.
    std::string placement;
    std::vector<int> devices;
    /// The op that does most of its work, and the type of its result.
    std::string op, result;
    int64_t parameterBytes = 0;
    std::vector<Operand> operands;
  };
  /// Another way to run the same model.
  struct Baseline {
    std::string name;
    double stepMs = 0;
    bool fits = true;
    /// As in `Report`.
    double computeMs = 0;
    std::vector<std::string> extrapolated;
    /// On the fullest device.
    int64_t peakBytes = 0;
    std::map<std::string, int> collectives;
    std::optional<Degrees> degrees;
    bool isEstimate = false;
  };
  struct Program {
    std::string name;
    double stepMs = 0;
  };
  /// The smallest of the batches tried at which the search takes more devices.
  struct BreakEven {
    int64_t batch = 0;
    /// 0 if it takes no more at any batch up to `batch`.
    int devices = 0;
  };

  /// The names in `variants`.
  static constexpr llvm::StringLiteral unmerged = "unmerged", merged = "merged",
                                       ddpPerDevice = "ddp-per-device", tf32 = "tf32", bf16 = "bf16";

  /// The names of the model's files, without their folders.
  std::vector<std::string> files;
  /// The main program's name.
  std::string program;
  /// As `--loss` spells it; empty for inference.
  std::string loss;
  std::string cluster, strategy, precision, batchNorm;
  bool hasBatchNorm = true;
  /// The rows of one run, over all replicas, and the runs in a step. A training step is one whole update.
  int64_t batch = 1, accumulation = 1;
  /// 0 unless the model takes sequences of tokens.
  int64_t tokensPerRow = 0;
  /// Independent copies of the plan that serve side by side.
  int replicas = 1;
  double stepMs = 0;
  /// What the busiest device computes for. In the rest of the step it transfers, or waits.
  double computeMs = 0;
  /// The steps that it runs, and the bytes of its memory that they read and write.
  int64_t launches = 0, bytesMoved = 0;
  /// The operations of the products in a step, without those that are computed again, and the peak rate of
  /// the devices used at the plan's precision.
  double flops = 0, peakFlopsPerSecond = 0;
  /// What all devices together send in a step, by the name of the link.
  std::map<std::string, int64_t> linkBytes;
  /// Absent where the layers are placed in different ways.
  std::optional<Degrees> degrees;
  /// Empty without a pipeline.
  std::vector<Stage> stages;
  /// Whether the figures come from the costs of a few blocks, and from no plan.
  bool isEstimate = false;
  /// Why the times are extrapolations; empty if measurements back them.
  std::vector<std::string> extrapolated;
  std::vector<Device> devices;
  std::vector<Segment> segments;
  /// Launches in one step, for every name of `plan::CollectiveKind` but "local". Only parameters count as a
  /// "broadcast"; any other is a "copy".
  std::map<std::string, int> collectives;
  /// "single", "ddp", "dataparallel" and "fsdp", which share the plan's precision and BatchNorm setting.
  std::vector<Baseline> baselines;
  /// What one other setting would give.
  std::vector<Baseline> variants;
  std::optional<BreakEven> breakEven;
  /// Every program of the plan, the main one first.
  std::vector<Program> programs;
  /// Parameters that training leaves as they are: frozen, or outside the loss.
  std::vector<std::string> untrained;
  double searchSeconds = 0;
  bool searchExact = true;
  /// Under memory caps, the share by which the best plan of the search's cost model may be faster.
  double searchGap = 0;

  /// Of the main program's forward pass, in order.
  std::vector<Layer> layers;
  /// The text of a cluster file, so that a saved plan can be simulated on any machine.
  std::string machine;

  /// A baseline or a variant; null if there is none of that name.
  const Baseline *find(llvm::StringRef name) const;
  /// 0 for a plan that has no work.
  double rowsPerSecond() const {
    return stepMs > 0 ? 1e3 * static_cast<double>(batch * accumulation) / stepMs : 0;
  }
  double tokensPerSecond() const { return rowsPerSecond() * static_cast<double>(tokensPerRow); }
  double shareOfPeak() const { return flops > 0 ? 1e3 * flops / stepMs / peakFlopsPerSecond : 0; }
  /// The device that is nearest to its capacity, or furthest beyond.
  const Device &fullest() const;
  /// Whether every device has room for its peak.
  bool fits() const;
  /// The devices that hold anything, in ascending order.
  std::vector<int> usedDevices() const;
};

/// A described plan, as a baseline or a variant of another.
Report::Baseline summarize(llvm::StringRef name, const Report &report);

/// Such as "12.0 GiB of weights", with the largest first, and without what is under a hundredth.
std::vector<std::string> memoryPartsOf(const Report::Memory &memory);

/// Whether the dotted `path` is `module`, or lies in it.
bool isWithinModule(llvm::StringRef path, llvm::StringRef module);

/// All of the report, as plans store it.
std::string toJson(const Report &report);
/// The output of `allot explain --json`, which leaves out `layers` and `machine`.
std::string toPublicJson(const Report &report);
/// `file` is for messages.
llvm::Expected<Report> parseReport(llvm::StringRef text, llvm::StringRef file);

/// Names from a model are bytes, and JSON takes only UTF-8.
std::string asUtf8(llvm::StringRef name);

} // namespace allot
