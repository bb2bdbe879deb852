#pragma once

#include "ir/plan/Plan.h"
#include "ir/support/Error.h"
#include "runtime/distributed/Job.h"
#include "runtime/transfer/HostTensor.h"

namespace allot {

namespace runtime {
struct CallerMemory;
} // namespace runtime

struct SessionOptions {
  /// "cpu" or "cuda"; empty for the plan's own.
  std::string backend;
  /// The seed of random ops.
  int64_t seed = 0;
  /// A run fails once its devices have done nothing but wait for each other for this long. A step that needs
  /// no other device may take 50 times as long.
  double deadlineSeconds = job::defaultDeadlineSeconds;
  /// Times each step, for `Session::takeTrace`. On a GPU, steps are then launched one by one.
  bool traceSteps = false;
  /// Allocates the programs' memory on opening, and not at the first run.
  bool reserveMemory = false;
  /// In a job (see Job.h), the ranks share out the plan's devices. All then open the session, make the same
  /// calls in one order, and get the same results. Otherwise this process runs the whole plan by itself.
  bool acrossRanks = true;
};

/// When a device ran a step, in seconds from the start of the run.
struct StepSpan {
  int device = 0;
  /// A position in `Program::steps`.
  int step = 0;
  bool isCommunication = false;
  double beginSeconds = 0, endSeconds = 0;
};

/// What a run of a `forward` program has left on the devices for its `backward` one. That memory is not used
/// for anything else until the last pointer to this is gone, which may happen on any thread.
struct Activations {
  const plan::Program *backward = nullptr;
  plan::RunSizes sizes;
  /// Which of the session's arenas holds them.
  int arena = 0;
};

/// A plan loaded on its devices, with the current value of each variable. Use it from one thread at a time.
/// Bad tensors and failed checks leave it usable. After a device has failed, every call gives that failure.
class Session {
public:
  /// Verifies the plan, loads its backend and gives each variable its initial value.
  static llvm::Expected<std::unique_ptr<Session>> open(std::shared_ptr<const plan::Plan> plan,
                                                       const SessionOptions &options = {});
  virtual ~Session() = default;

  virtual const plan::Plan &plan() const = 0;
  /// Whether a device has failed.
  virtual bool hasFailed() const = 0;

  /// The rows of a batch that this rank's devices read. Its inputs have their whole shapes all the same, and
  /// may hold zeros in the other rows.
  virtual ShardBounds localRows(llvm::StringRef program, int64_t batch) const = 0;

  /// Runs a program on `inputs`, at the batch and lengths that their shapes give, and returns its outputs by
  /// name. Of a program's variants, it runs the one that takes those shapes. Tensors that the program does
  /// not take are ignored. Every started run must have been finished.
  virtual llvm::Expected<TensorMap> run(llvm::StringRef program, const TensorMap &inputs) = 0;

  /// Begins a run and returns at once, so that a loop can make its next batch meanwhile. Runs take effect in
  /// order, and up to `maxStartedRuns` may be unfinished: the later one's inputs are staged while the earlier
  /// computes. Once a program has run at some sizes, `start` and `finish` allocate nothing for them.
  llvm::Error start(llvm::StringRef program, const TensorMap &inputs,
                    const runtime::CallerMemory *caller = nullptr) {
    return startForward(program, inputs, caller).takeError();
  }
  /// As `start`. After a `forward` program the result holds its activations, and otherwise it is null.
  virtual llvm::Expected<std::shared_ptr<const Activations>>
  startForward(llvm::StringRef program, const TensorMap &inputs,
               const runtime::CallerMemory *caller = nullptr) = 0;
  /// Begins a backward pass over activations of this session, which stay fit for another.
  virtual llvm::Error startBackward(const Activations &activations, const TensorMap &gradients,
                                    const runtime::CallerMemory *caller = nullptr) = 0;
  static constexpr int maxStartedRuns = 2;
  /// Waits for the oldest unfinished run. Its outputs are lent until the next `start` or `run`.
  virtual llvm::Expected<const TensorMap &> finish() = 0;

  /// Allocates and compiles now what the first run of `program` at `batch`, with each length at its greatest,
  /// otherwise would.
  virtual llvm::Error prepare(llvm::StringRef program, int64_t batch) = 0;

  /// The whole tensor, whatever its home, as the runs started so far leave it.
  virtual llvm::Expected<HostTensor> readVariable(llvm::StringRef name) = 0;
  /// Takes effect after the runs started so far.
  virtual llvm::Error writeVariable(llvm::StringRef name, const HostTensor &value) = 0;
  /// Room for a whole variable, dense and row-major, that the caller has checked the size of.
  struct VariableBuffer {
    llvm::StringRef name;
    uint8_t *address = nullptr;
    bool isOnGpu = false;
  };
  enum class Access : uint8_t { Read, Write };
  /// Reads or writes many variables at once, with no copy in between, in a session of one process. Buffers on
  /// a GPU are left alone until the CUDA event `ready`.
  virtual llvm::Error accessVariables(Access access, llvm::ArrayRef<VariableBuffer> buffers, void *ready) = 0;

  /// The steps of the run that finished last, by device and then in order. Empty without `traceSteps`.
  virtual std::vector<StepSpan> takeTrace() = 0;

  // The controls of Roles.h. With the variables they are all the state of training. A change applies to runs
  // started from now on.

  /// Each training run adds 1. Other runs draw fresh random values all the same, in a sequence that starts
  /// again whenever the step or the seed changes, and so have no effect on training.
  int64_t step() const { return nextStep; }
  void setStep(int64_t step) {
    nextStep = step;
    draws = 0;
  }
  int64_t seed() const { return nextSeed; }
  void setSeed(int64_t seed) {
    nextSeed = seed;
    draws = 0;
  }
  using Controls = std::map<std::string, double, std::less<>>;
  /// The others that the plan has, and always `$lr`. A training run adds 1 to its own `$updates`.
  const Controls &controls() const { return nextControls; }
  llvm::Error setControl(llvm::StringRef name, double value);
  double learningRate() const { return nextControls.find(std::string_view(learningRateInput))->second; }
  void setLearningRate(double rate) { nextControls.find(std::string_view(learningRateInput))->second = rate; }

protected:
  Session(const plan::Plan &plan, int64_t seed);
  /// Stores the value of the control `name` at `bytes`, which has room for an I64.
  void loadControl(llvm::StringRef name, const plan::Program &program, void *bytes) const;
  /// Counts a run that has been started.
  void advanceControls(const plan::Program &program);

private:
  int64_t nextStep = 0, nextSeed = 0;
  /// The runs that have taken the seed, without training, since it or the step changed.
  uint64_t draws = 0;
  Controls nextControls;
};

} // namespace allot
