#pragma once

#include "codegen/lower/AssignStrides.h"
#include "ir/graph/KernelContext.h"
#include "ir/plan/Kernel.h"

#include <map>

namespace allot {

/// What a kernel is built against.
class KernelSurroundings {
public:
  virtual ~KernelSurroundings() = default;
  /// Whether the kernel computes `value` itself, and does not load it.
  virtual bool isComputed(Value value) const = 0;
  virtual plan::BufferId bufferOf(Value base) = 0;
  virtual plan::BufferId tableOf(const Literal &table) = 0;
};

/// Builds one kernel from the kernel forms of its ops. Equal instructions are made once, and index arithmetic
/// stays affine where it can. Axes of extent 1 get no loop.
class KernelBuilder final : public KernelContext {
public:
  /// A load of a graph value.
  struct Read {
    Value value;
    /// For each of its axes that is not of extent 1, the loop that indexes it alone, or -1.
    llvm::SmallVector<int, 6> loops;
  };

  KernelBuilder(KernelSurroundings &surroundings, const GraphStrides &strides, SizeTable &sizes,
                DeviceGroup group)
      : surroundings(surroundings), strides(strides), sizes(sizes), group(std::move(group)) {}

  /// Stores `node` at each point of the parallel loops and of `loops`. `variables` indexes its axes that have
  /// loops.
  void storeResult(const Node &node, llvm::ArrayRef<KernelValue> loops,
                   llvm::ArrayRef<KernelValue> variables);
  /// Builds the whole kernel of a `Scatter` op.
  void write(const Node &node);
  /// The same for a `scatter_add` that starts from `table` in place of zeros, and whose sum goes to `result`.
  void writeOnto(Value table, const Node &scatter, const Node &result);

  llvm::ArrayRef<Read> reads() const { return readList; }
  size_t instructionCount() const { return kernel.instructions.size(); }
  plan::Kernel finish();

  KernelValue element(Value operand, llvm::ArrayRef<KernelValue> index) override;
  KernelValue lookUp(const Literal &table, KernelValue position) override;
  KernelValue constant(const Scalar &value) override;
  KernelValue apply(ScalarOp op, llvm::ArrayRef<KernelValue> arguments) override;
  KernelValue cast(KernelValue value, ElementType type) override;
  KernelValue extent(Extent extent) override { return affine({toSize(extent)}); }
  KernelValue shardSize(const Cut &cut) override { return affine({sizes.shardSize(cut, group)}); }
  KernelValue shardBegin(const Cut &cut) override { return affine({sizes.shardBegin(cut, group)}); }
  KernelValue reduce(ReduceKind kind, llvm::ArrayRef<Dim> loops, Body body) override;
  KernelIndex parallelLoops(llvm::ArrayRef<Dim> loops) override;
  KernelIndex innerLoops(llvm::ArrayRef<Dim> loops) override;
  void store(llvm::ArrayRef<KernelValue> loops, llvm::ArrayRef<KernelValue> index, KernelValue value,
             bool accumulate) override;

private:
  using LoopList = llvm::SmallVector<int, 4>;

  /// The element of `node` by its own kernel form, whatever the surroundings say of it.
  KernelValue compute(const Node &node, llvm::ArrayRef<KernelValue> index);
  KernelValue intern(plan::Instruction instruction, LoopList loops = {});
  KernelValue affine(plan::Affine index);
  const plan::Affine *affineOf(KernelValue value) const;
  bool isTrue(KernelValue value) const;
  std::optional<KernelValue> fold(ScalarOp op, llvm::ArrayRef<KernelValue> arguments);
  /// -1 unless the value is a loop's variable.
  int loopOf(KernelValue value) const;
  LoopList loopsOf(llvm::ArrayRef<KernelValue> index) const;
  KernelIndex addLoops(llvm::ArrayRef<Dim> dims);
  plan::Access access(plan::KernelOperand operand, const Strided &strided, const plan::Sizes &extents,
                      llvm::ArrayRef<KernelValue> index);
  plan::Access accessTo(Value value, llvm::ArrayRef<KernelValue> index);

  KernelSurroundings &surroundings;
  const GraphStrides &strides;
  SizeTable &sizes;
  DeviceGroup group;

  /// Until `finish`, affine strides lack their trailing zeros.
  plan::Kernel kernel;
  /// For each instruction: the loops that it reduces, and how many reductions must finish one after another
  /// first.
  std::vector<LoopList> reducedLoops;
  std::vector<int> levels;
  /// By level, and then by loops.
  std::map<std::pair<int, LoopList>, plan::Stage> stages;
  std::vector<std::pair<Shape, KernelIndex>> innerNests;
  std::map<std::pair<int, KernelIndex>, KernelValue> elements;
  std::vector<Read> readList;
  Value written = nullptr, initial = nullptr;
};

/// Drops the instructions that no store needs, and the stages and operands that then have no use.
void removeUnused(plan::Kernel &kernel);

/// The dimensions that get loops.
Shape withoutOnes(llvm::ArrayRef<Dim> shape);

} // namespace allot
