#include "codegen/cuda/Launches.h"

#include "codegen/cuda/CudaEmitter.h"
#include "codegen/cuda/Mapping.h"
#include "codegen/kernel/KernelSimplify.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/Sequence.h>
#include <llvm/Support/MathExtras.h>

#include <map>

namespace allot::cuda {
namespace {

using plan::Access;
using plan::Instruction;
using plan::Stage;

//===--- Editing kernels ---===//

int addLoop(Kernel &kernel, const plan::Size &extent) {
  kernel.loops.emplace_back(extent);
  forEachAccess(kernel, [](Access &access) { access.affine.strides.emplace_back(0); });
  return static_cast<int>(kernel.loops.size()) - 1;
}

int append(Kernel &kernel, Instruction instruction) {
  kernel.instructions.push_back(std::move(instruction));
  return static_cast<int>(kernel.instructions.size()) - 1;
}

int appendLoad(Kernel &kernel, const Access &access) {
  return append(kernel,
                {.kind = Instruction::Load, .type = kernel.operands[access.operand].type, .access = access});
}

int appendReduce(Kernel &kernel, Stage &stage, ReduceKind kind, int term) {
  ElementType type = isArgReduction(kind) ? ElementType::I32 : kernel.instructions[term].type;
  stage.reductions.push_back(
      append(kernel, {.kind = Instruction::Reduce, .type = type, .reduction = kind, .arguments = {term}}));
  return stage.reductions.back();
}

/// Appends the instructions that stand for one, and gives the last.
using Replacement = std::function<int(Kernel &)>;

void replaceInstructions(Kernel &kernel, const std::map<int, Replacement> &replacements) {
  std::vector<int> newIds;
  auto renumber = [&](int &id) { id = newIds[id]; };
  auto renumberChecks = [&](Access &access) {
    for (plan::CheckedIndex &checked : access.checked)
      renumber(checked.index);
  };
  for (Instruction &instruction : std::exchange(kernel.instructions, {})) {
    llvm::for_each(instruction.arguments, renumber);
    renumberChecks(instruction.access);
    auto found = replacements.find(static_cast<int>(newIds.size()));
    newIds.push_back(found == replacements.end() ? append(kernel, instruction) : found->second(kernel));
  }
  for (Stage &stage : kernel.stages) {
    llvm::for_each(stage.reductions, renumber);
    for (plan::Store &store : stage.stores) {
      renumber(store.value);
      renumberChecks(store.access);
    }
  }
}

Kernel firstStages(Kernel kernel, size_t count) {
  kernel.stages.resize(count);
  return kernel;
}

bool scatters(const Stage &stage) {
  return !stage.loops.empty() && llvm::any_of(stage.stores, std::mem_fn(&plan::Store::accumulate));
}

/// Gives each accumulating store in a loop a stage of its own. They come first, since what is left of the
/// stage may overwrite what they load.
void isolateScatters(Kernel &kernel) {
  for (Stage &stage : std::exchange(kernel.stages, {})) {
    if (scatters(stage) && !loadsWhatItAccumulates(stage, kernel)) {
      for (const plan::Store &store : stage.stores)
        if (store.accumulate)
          kernel.stages.push_back({.loops = stage.loops, .stores = {store}});
      std::erase_if(stage.stores, std::mem_fn(&plan::Store::accumulate));
    }
    if (!stage.stores.empty() || !stage.reductions.empty())
      kernel.stages.push_back(stage);
  }
}

/// The rows of the table that `store` adds to, if its checked indices alone pick one, and the parallel loops
/// and they number distinct elements. Otherwise 0.
int64_t tableRowsOf(const plan::Store &store, const Kernel &kernel) {
  struct Axis {
    plan::Size stride, extent;
  };
  llvm::SmallVector<Axis> axes;
  for (auto [loop, stride] : llvm::enumerate(store.access.affine.strides))
    if (std::cmp_less(loop, kernel.parallelCount))
      axes.push_back({stride * (kernel.rangeOf(stride).lowest < 0 ? -1 : 1), kernel.loops[loop]});
    else if (stride != 0)
      return 0;
  int64_t rows = 1;
  for (const plan::CheckedIndex &checked : store.access.checked) {
    // The rows become loops, which may not be empty.
    if (kernel.rangeOf(checked.extent).lowest < 1)
      return 0;
    axes.push_back({checked.stride, checked.extent});
    rows *= kernel.rangeOf(checked.extent).highest;
  }
  llvm::stable_sort(axes, [&](const Axis &a, const Axis &b) {
    return kernel.rangeOf(a.stride).highest < kernel.rangeOf(b.stride).highest;
  });
  plan::Size reach;
  for (const auto &[stride, extent] : axes) {
    if (extent != 1 && kernel.rangeOf(stride - reach).lowest <= 0)
      return 0;
    reach += stride * (extent - 1);
  }
  return rows;
}

//===--- Sharing a launch ---===//

/// Whether two stores of one kernel's stages can be shown to reach different elements. Those at different
/// parallel points always do.
bool areApart(const Access &a, const Access &b, const Kernel &kernel) {
  if (a.operand != b.operand)
    return true;
  plan::Affine distance = plan::addScaled(a.affine, b.affine, -1);
  if (!a.checked.empty() || !b.checked.empty() ||
      llvm::any_of(llvm::ArrayRef(distance.strides).take_front(kernel.parallelCount),
                   [](const plan::Size &stride) { return stride != 0; }))
    return false;
  // Where they share no other loop, their distance is exact even if it depends on a symbol.
  bool shareLoops = false;
  for (int loop = kernel.parallelCount; loop < std::ssize(kernel.loops); ++loop)
    shareLoops |= a.affine.strides[loop] != 0 && b.affine.strides[loop] != 0;
  if (plan::ValueRange gap = plan::rangeOf(distance, kernel); !shareLoops)
    return gap.highest < 0 || gap.lowest > 0;
  auto atFirstPoint = [&](plan::Affine affine) {
    std::fill_n(affine.strides.begin(), kernel.parallelCount, 0);
    return plan::rangeOf(affine, kernel);
  };
  plan::ValueRange first = atFirstPoint(a.affine);
  plan::ValueRange second = atFirstPoint(b.affine);
  return first.highest < second.lowest || second.highest < first.lowest;
}

/// Whether two stages without reductions may run at the same time.
bool areIndependent(const Stage &earlier, const Stage &later, const AccessAnalysis &analysis) {
  for (const Stream &stream : analysis.streamsOf(earlier))
    for (const plan::Store &store : later.stores)
      if (stream.isStore() ? !areApart(*stream.access, store.access, analysis.kernel)
                           : stream.access->operand == store.access.operand)
        return false;
  return true;
}

class Planner {
public:
  Planner(const Kernel &kernel, int multiprocessorCount)
      : operands(kernel.operands), multiprocessorCount(multiprocessorCount) {}

  void add(Kernel rest) {
    while (!rest.stages.empty()) {
      if (scatters(rest.stages[0]))
        takeScatter(rest);
      else if (rest.stages[0].reductions.empty())
        takeStores(rest);
      else
        takeReductions(rest);
    }
  }

  LaunchList result;

private:
  /// A new dense array in scratch with an element for each point of `loops`.
  Access allocate(Kernel &kernel, ElementType type, const Loops &loops) {
    int64_t count = 1;
    Access access{static_cast<int>(operands.size()), {0, plan::Sizes(kernel.loops.size())}};
    for (int loop : llvm::reverse(loops)) {
      access.affine.strides[loop] = count;
      count *= kernel.extent(loop);
    }
    operands.push_back({.type = type});
    kernel.operands = operands;
    result.scratchOffsetsBytes.push_back(result.scratchBytes);
    result.scratchBytes +=
        static_cast<int64_t>(llvm::alignTo(count * sizeInBytes(type), plan::bufferAlignment));
    return access;
  }

  /// Leading stages that only store: each becomes parallel over its own loops too.
  void takeStores(Kernel &rest) {
    AccessAnalysis analysis(rest);
    std::vector<Pass> passes;
    auto end = rest.stages.begin();
    for (; end != rest.stages.end() && end->reductions.empty() && !scatters(*end); ++end) {
      if (!std::all_of(rest.stages.begin(), end,
                       [&](const Stage &earlier) { return areIndependent(earlier, *end, analysis); }))
        break;
      Kernel flat = rest;
      for (int loop = rest.parallelCount; loop < std::ssize(rest.loops); ++loop)
        if (!llvm::is_contained(end->loops, loop))
          flat.loops[loop] = 1;
      flat.parallelCount = static_cast<int>(flat.loops.size());
      flat.stages = {{.stores = end->stores}};
      addPoints(passes, plan::simplifyKernel(std::move(flat)));
    }
    rest.stages.erase(rest.stages.begin(), end);
    addTogether(std::move(passes));
  }

  /// Adds independent passes, in as few launches as their shared memory allows.
  void addTogether(std::vector<Pass> passes) {
    int64_t freeBytes = -1;
    for (Pass &pass : passes) {
      const auto *tiles = std::get_if<Tiles>(&pass.mapping);
      int64_t bytes = tiles ? tiles->sharedBytes : 0;
      if (bytes > freeBytes) {
        result.launches.emplace_back();
        freeBytes = maxSharedBytes;
      }
      freeBytes -= bytes;
      if (passes.size() > 1)
        pass.blockThreads = usualBlockThreads;
      result.launches.back().push_back(std::move(pass));
    }
  }

  void addPoints(std::vector<Pass> &passes, Kernel kernel) const {
    if (kernel.stages.empty())
      return;
    // The few elements past a long vector's last whole step get a block of their own.
    bool isOneFixedLoop = kernel.loops.size() == 1 && kernel.loops[0].isConstant();
    if (int64_t odd = isOneFixedLoop ? kernel.extent(0) % maxVectorWidth : 0; odd > 0) {
      Kernel even = kernel;
      even.loops[0] += -odd;
      if (Pass pass = mapPoints(even, multiprocessorCount); std::get<Teams>(pass.mapping).points.width >= 4) {
        passes.push_back(std::move(pass));
        forEachAccess(kernel, [&](Access &access) {
          access.affine.offset += access.affine.strides[0] * even.loops[0];
        });
        kernel.loops[0] = odd;
      }
    }
    passes.push_back(mapPoints(kernel, multiprocessorCount));
  }

  bool wantsPieces(const Kernel &rest, size_t stage) const {
    Kernel alone = rest;
    alone.stages = {rest.stages[stage]};
    return std::get<Teams>(mapStages(alone, multiprocessorCount, /*mayCut=*/true).mapping).pieces.count > 1;
  }

  void takeReductions(Kernel &rest) {
    bool isCut = wantsPieces(rest, 0);
    size_t count = 1;
    while (!isCut && count < rest.stages.size() && !scatters(rest.stages[count]) && !wantsPieces(rest, count))
      ++count;
    addTeams(rest, mapStages(firstStages(rest, count), multiprocessorCount, isCut));
  }

  /// Adds a pass over the first stages of `rest`, and takes them out. The reductions that the others need go
  /// through scratch. If it is cut into pieces, `rest` starts with a new stage that reduces their results.
  void addTeams(Kernel &rest, Pass pass) {
    Kernel &head = pass.kernel;
    auto &teams = std::get<Teams>(pass.mapping);
    rest.stages.erase(rest.stages.begin(), rest.stages.begin() + std::ssize(head.stages));
    llvm::BitVector needed(rest.instructions.size());
    for (const Stage &stage : rest.stages)
      needed |= plan::neededBy(stage, rest);

    Loops layout = teams.points.loops;
    Stage finish;
    if (teams.pieces.count > 1) {
      teams.pieces.loop = addLoop(head, teams.pieces.count);
      layout.insert(layout.begin(), addLoop(rest, teams.pieces.count));
      finish.loops = {layout.front()};
    }
    Stage save;
    auto saved = [&](int id) {
      save.stores.push_back({allocate(head, head.instructions[id].type, layout), id});
      return save.stores.back().access;
    };
    std::map<int, Replacement> replacements;
    for (Stage &stage : head.stages)
      for (int id : llvm::to_vector(stage.reductions)) {
        if (!needed[id])
          continue;
        Access results = saved(id);
        ReduceKind kind = head.instructions[id].reduction;
        if (finish.loops.empty()) {
          replacements[id] = [=](Kernel &kernel) { return appendLoad(kernel, results); };
        } else if (!isArgReduction(kind)) {
          replacements[id] = [=, &finish](Kernel &kernel) {
            return appendReduce(kernel, finish, kind, appendLoad(kernel, results));
          };
        } else {
          Access extremes =
              saved(appendReduce(head, stage, kind == ReduceKind::ArgMax ? ReduceKind::Max : ReduceKind::Min,
                                 head.instructions[id].arguments[0]));
          replacements[id] = [=, &finish](Kernel &kernel) {
            return appendBestPosition(kernel, finish, kind, extremes, results);
          };
        }
      }
    rest.operands = operands;
    replaceInstructions(rest, replacements);
    if (!finish.reductions.empty())
      rest.stages.insert(rest.stages.begin(), finish);
    if (!save.stores.empty()) {
      head.stages.push_back(save);
      teams.stages.emplace_back();
    }
    result.launches.push_back({std::move(pass)});
  }

  /// Pieces follow the order of positions, so the first piece with the extreme holds the first extreme.
  static int appendBestPosition(Kernel &kernel, Stage &finish, ReduceKind kind, const Access &extremes,
                                Access positions) {
    int loop = finish.loops[0];
    int piece = appendReduce(kernel, finish, kind, appendLoad(kernel, extremes));
    piece = append(
        kernel,
        {.kind = Instruction::Apply, .type = ElementType::I64, .op = ScalarOp::Cast, .arguments = {piece}});
    positions.checked = {{piece, kernel.loops[loop], std::exchange(positions.affine.strides[loop], 0)}};
    return appendLoad(kernel, positions);
  }

  void takeScatter(Kernel &rest) {
    plan::Store store = rest.stages[0].stores[0];
    int64_t rows = tableRowsOf(store, rest);
    Pass pass = mapScatter(firstStages(rest, 1), multiprocessorCount, rows);
    auto *owners = std::get_if<Owners>(&pass.mapping);
    if (!owners) {
      addTeams(rest, std::move(pass));
      return;
    }
    rest.stages.erase(rest.stages.begin());
    if (owners->pieces.count == 1)
      result.launches.push_back({std::move(pass)});
    else
      addWithPrivateTables(std::move(pass));
  }

  /// Clears a table for each piece of a scatter, scatters into them, and adds their sum to the target.
  void addWithPrivateTables(Pass pass) {
    auto &owners = std::get<Owners>(pass.mapping);
    int parallelCount = pass.kernel.parallelCount;
    Access target = pass.kernel.stages[0].stores[0].access;
    ElementType type = operands[target.operand].type;

    // Its loops are the parallel ones, one for each checked index, and the pieces.
    Kernel sum({.loops = plan::Sizes(llvm::ArrayRef(pass.kernel.loops).take_front(parallelCount))},
               pass.kernel.symbolLimits);
    target.affine.strides.truncate(parallelCount);
    Loops layout = owners.groups.loops;
    for (const plan::CheckedIndex &checked : std::exchange(target.checked, {})) {
      layout.push_back(addLoop(sum, checked.extent));
      target.affine.strides.push_back(checked.stride);
    }
    llvm::append_range(layout, owners.columns.loops);
    sum.parallelCount = static_cast<int>(sum.loops.size());
    layout.insert(layout.begin(), addLoop(sum, owners.pieces.count));
    target.affine.strides.emplace_back(0);
    Access tables = allocate(sum, type, layout);

    Kernel clear = sum;
    int zero = append(clear, {.type = type, .constant = Scalar::fromInteger(type, 0)});
    clear.stages = {{.loops = {layout.front()}, .stores = {{tables, zero}}}};
    add(clear);

    pass.kernel.operands = operands;
    owners.pieces.loop = addLoop(pass.kernel, owners.pieces.count);
    Access &own = pass.kernel.stages[0].stores[0].access;
    own.operand = tables.operand;
    own.affine.offset = 0;
    std::copy_n(tables.affine.strides.begin(), parallelCount, own.affine.strides.begin());
    own.affine.strides.back() = tables.affine.strides.back();
    for (auto [axis, checked] : llvm::enumerate(own.checked))
      checked.stride = tables.affine.strides[parallelCount + axis];
    result.launches.push_back({std::move(pass)});

    Stage reduce{.loops = {layout.front()}};
    int total = appendReduce(sum, reduce, ReduceKind::Sum, appendLoad(sum, tables));
    sum.stages = {reduce, {.stores = {{target, total, /*accumulate=*/true}}}};
    add(plan::simplifyKernel(std::move(sum)));
  }

  std::vector<plan::KernelOperand> operands;
  int multiprocessorCount;
};

} // namespace

LaunchList planLaunches(Kernel kernel, int multiprocessorCount) {
  isolateScatters(kernel);
  Planner planner(kernel, multiprocessorCount);
  planner.add(std::move(kernel));
  return std::move(planner.result);
}

} // namespace allot::cuda
