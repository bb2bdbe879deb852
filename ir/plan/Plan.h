#pragma once

#include "ir/plan/Step.h"
#include "ir/support/Blob.h"
#include "ir/support/Roles.h"

#include <map>

namespace allot::plan {

/// A tensor as users see it: on the host it is dense and row-major. `shape` depends on the batch alone.
struct Signature {
  std::string name;
  ElementType type = ElementType::F32;
  Sizes shape;
};

struct Variable {
  Signature signature;
  VariableRole role = VariableRole::Parameter;
  /// In the store, and never `Partial`.
  Distributed home;
  /// Dense and row-major; empty for zeros.
  Blob initial;
  /// The other names of a tied weight, under which a weights file may hold it.
  std::vector<std::string> aliases;
};

/// The values that the elements of an integer input may have, and the words of `Check` for one that may not.
struct Bounds {
  /// Both inclusive.
  int64_t min = 0, max = 0;
  /// A value allowed besides; `min` if there is none.
  int64_t except = 0;
  std::string place, subject, remedy;
};

struct Input {
  /// The runtime supplies the control inputs of Roles.h; the caller, the others.
  Signature signature;
  /// Every place that the host must fill before the first step; none is `Partial`. No step writes over them.
  std::vector<Distributed> copies;
  /// What the host can test before a run, so that bad data changes no variable. Checks repeat them.
  std::vector<Bounds> bounds;
};

struct Output {
  Signature signature;
  /// Whole after the last step, and never `Partial`. It may be in the store, or be the buffer of an input.
  Distributed value;
};

/// A test of the data, such as that labels are in range. After the last step, `buffer` holds one I64 on each
/// of `devices`: `passed`, or an offending value. Steps stay within their buffers either way.
struct Check {
  static constexpr int64_t passed = INT64_MIN;

  BufferId buffer;
  llvm::SmallVector<int, 4> devices;
  /// The message is "`place`: `subject` VALUE `problem`", such as "m.onnx: loss: label 12 is outside 0 to 9".
  std::string place, subject, problem, remedy;
};

/// Consecutive steps that run once for each micro-batch.
struct Section {
  /// For reports. A loop on one stage has a single section, which is `Both` if it has a backward pass.
  enum Kind : uint8_t { Forward, Backward, Both, Send };

  Kind kind = Forward;
  /// Positions in `Program::steps`, without `end`.
  int begin = 0, end = 0;
  /// For reports: the stage that runs or sends it, and which of the model's runs of layers it works on.
  int stage = 0, chunk = 0;
  /// When it runs for the first micro-batch, on the clock of Loops.h.
  int tick = 0;
};

/// A pass over the batch, one micro-batch at a time.
struct Loop {
  /// In the order of their ticks and of their steps, with no step between them. There is at least one.
  std::vector<Section> sections;
  int stageCount = 1;
  /// The chunks on each stage.
  int interleave = 1;

  int begin() const { return sections.front().begin; }
  int end() const { return sections.back().end; }
};

struct Program {
  /// See ProgramName.h. Training updates variables, and its first output is the loss.
  std::string name;
  std::vector<Input> inputs;
  std::vector<Output> outputs;
  std::vector<Check> checks;
  MemoryPlan arena;
  /// One order for all devices. Each runs the steps that name it, so all meet their collectives in one order.
  std::vector<Step> steps;
  /// This many steps come first, and compute from weights alone what the others then find in the store. They
  /// need to run again only after a variable has been written from outside.
  int setupStepCount = 0;
  /// The place in the model, ready for a message, of a node that makes one row's outputs depend on other rows
  /// or on the row's position. Empty if there is none: a batch may then be run in pieces.
  std::string rowsInteractAt;
  /// Unless this is 0, a run takes its batch this many rows at a time, and the batch in the sizes of steps,
  /// copies and results is a micro-batch. Signatures still describe the whole batch.
  int64_t microBatchRows = 0;
  /// In order. Steps outside them run once, and do not depend on the batch. An input that has rows is filled
  /// before the first section that reads it, and such an output is fetched after the one that writes it.
  std::vector<Loop> loops;
};

/// The value of a control input unless the caller gives another. One that the plan does not list starts at 0.
struct Control {
  std::string name;
  double initial = 0;
};

/// What `--precision` asked for. `Tf32` lets a GPU round the F32 operands of library calls. `Bf16` shows in
/// the types of the buffers.
enum class Precision : uint8_t { Fp32, Tf32, Bf16 };
/// As `--precision` spells it.
llvm::StringRef nameOf(Precision precision);

/// A compiled model: one store of variables, and the programs over it. It holds no machine code.
struct Plan {
  /// "cpu" or "cuda". The CPU backend runs either.
  std::string backend;
  /// For each device of the plan, the backend's number for it, such as the CUDA ordinal. Numbers may repeat.
  /// A device that no step, variable, input or output names is never touched.
  std::vector<int> deviceOrdinals;
  /// Programs run at any batch from 1 to this.
  int64_t maxBatch = 1;
  Precision precision = Precision::Fp32;
  /// The first values of the controls. One that is not listed starts at 0.
  std::vector<Control> controls;
  std::vector<Split> splits;
  MemoryPlan store;
  std::vector<Variable> variables;
  std::vector<Program> programs;
  /// The compiler's account of its choices, as JSON. The runtime does not read it.
  std::string report;
  /// What a cross-entropy loss was compiled with, so that validation can score alike. Nor does it read these.
  double labelSmoothing = 0;
  std::vector<double> classWeights;
  /// What the weights came with, such as how images are read and the names of the classes, under the keys of
  /// a weights file's metadata.
  std::map<std::string, std::string> metadata;

  int deviceCount() const { return static_cast<int>(deviceOrdinals.size()); }
  /// The largest batch that the program's steps are bound to.
  int64_t rowsAtOnce(const Program &program) const {
    return program.microBatchRows > 0 ? program.microBatchRows : maxBatch;
  }
  const Program *findProgram(llvm::StringRef name) const {
    for (const Program &program : programs)
      if (program.name == name)
        return &program;
    return nullptr;
  }
  const Buffer &buffer(const Program &program, BufferId id) const {
    return (id.space == Space::Store ? store : program.arena).buffers[id.index];
  }
};

/// The devices that a step, variable, input, output or check names, in ascending order.
std::vector<int> usedDevices(const Plan &plan);

} // namespace allot::plan
