#include "codegen/kernel/KernelVariants.h"
#include "tests/support/KernelCases.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/Sequence.h>

#include <random>

namespace allot::test {
namespace {

using Loops = llvm::SmallVector<int, 6>;
using plan::Size;
using plan::Sizes;
using enum ScalarOp;
using enum ElementType;

/// Draws without the standard distributions, so that a seed means one kernel everywhere.
class Dice {
public:
  explicit Dice(unsigned seed) : engine(seed) {}
  int below(size_t limit) { return static_cast<int>(engine() % limit); }
  bool oneIn(int count) { return below(count) == 0; }
  template <class T> T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }
  void shuffle(Loops &loops) { llvm::shuffle(loops.begin(), loops.end(), engine); }

private:
  std::mt19937 engine;
};

class Generator {
public:
  /// Indices and checks may use the sizes of `varying`.
  Generator(Dice &dice, const Sizes &parallel, const Sizes &inner, Sizes varying)
      : dice(dice), b(parallel, inner), extents(parallel), varying(std::move(varying)),
        parallelCount(static_cast<int>(parallel.size())) {
    llvm::append_range(extents, inner);
    usualOrder = llvm::to_vector<6>(llvm::seq(static_cast<int>(extents.size())));
    dice.shuffle(usualOrder);
  }

  KernelCase run(std::string name) {
    for (int stages = 1 + dice.below(3); stages > 0; --stages) {
      Loops own;
      for (int loop = parallelCount; loop < std::ssize(extents); ++loop)
        if (!dice.oneIn(3))
          own.push_back(loop);
      dice.shuffle(own);
      addStage(own);
    }
    startStage({});
    for (int reduction : reductions)
      b.store(denseAccess(b.typeOf(reduction), live), reduction);
    return b.finish(std::move(name));
  }

private:
  void startStage(const Loops &own) {
    b.stage(own);
    live = llvm::to_vector<6>(llvm::seq(parallelCount));
    llvm::append_range(live, own);
  }

  void addStage(const Loops &own) {
    startStage(own);
    if (dice.oneIn(2))
      addStore();
    Loops added;
    for (int count = dice.below(3); count > 0; --count) {
      ReduceKind kind = dice.pick({ReduceKind::Sum, ReduceKind::Sum, ReduceKind::Max, ReduceKind::Min,
                                   ReduceKind::ArgMax, ReduceKind::ArgMin});
      added.push_back(b.reduce(kind, smallValue(dice.pick({F32, F32, F64, I32}))));
    }
    llvm::append_range(reductions, added);
  }

  void addStore() {
    if (dice.oneIn(5)) {
      // The stage's own iterations meet in a short row for each parallel point.
      plan::Access access = denseAccess(F32, Loops(live.begin(), live.begin() + parallelCount), 5);
      access.checked.push_back({anyIndex(), 5, 1});
      b.store(access, smallValue(F32), /*accumulate=*/true);
      return;
    }
    ElementType type = dice.pick({F32, F32, F32, F64, I64, U8, Bool});
    plan::Access access = denseAccess(type, live);
    if (dice.oneIn(4))
      access.checked.push_back({anyIndex(), 1 + dice.below(9), 0});
    b.store(access, b.cast(value(2), type));
  }

  /// An access to a new operand with `unit` elements for each point of `loops`, at times reversed or with
  /// gaps.
  plan::Access denseAccess(ElementType type, const Loops &loops, int64_t unit = 1) {
    return denseAccess(b.operand(type), loops, unit);
  }

  plan::Access denseAccess(int operand, const Loops &loops, int64_t unit) {
    Loops order = usualOrder;
    if (dice.oneIn(4))
      dice.shuffle(order);
    Sizes strides(extents.size());
    Size offset;
    Size stride = dice.oneIn(8) ? 2 * unit : unit;
    for (int loop : order) {
      if (!llvm::is_contained(loops, loop))
        continue;
      bool reversed = dice.oneIn(12) && extents[loop] != 0;
      strides[loop] = reversed ? stride * -1 : stride;
      offset += reversed ? stride * (extents[loop] - 1) : 0;
      stride *= extents[loop] + (dice.oneIn(8) ? 1 : 0);
    }
    return b.at(operand, strides, offset);
  }

  Loops someLoops() {
    Loops loops = live;
    if (dice.oneIn(2))
      llvm::erase_if(loops, [&](int) { return dice.oneIn(2); });
    return loops;
  }

  Size orVarying(int64_t number) {
    return !varying.empty() && dice.oneIn(4) ? varying[dice.below(varying.size())] : number;
  }

  int affineIndex() {
    Sizes strides(extents.size());
    for (int loop : someLoops())
      strides[loop] = orVarying(1) * dice.pick({0, 0, 1, 1, 2, -1});
    return b.index(strides, orVarying(dice.below(7)) - 3);
  }

  int anyIndex() {
    if (dice.oneIn(2))
      return affineIndex();
    if (dice.oneIn(2))
      return b.apply(dice.pick({Div, Rem, Add, Mul}), {affineIndex(), b.integer(3)});
    int table = b.indexOperand(-1, 6);
    return b.load(denseAccess(table, someLoops(), 1));
  }

  int leaf() {
    if (!reductions.empty() && dice.oneIn(3))
      return clamp(b.cast(reductions[dice.below(reductions.size())], F32));
    if (dice.oneIn(8))
      return b.cast(b.apply(Rem, {anyIndex(), b.integer(5)}), F32);
    ElementType type = dice.pick({F32, F32, F32, F32, F64, I32, U8, Bool});
    plan::Access access = denseAccess(type, someLoops());
    while (dice.oneIn(4))
      access.checked.push_back(
          {anyIndex(), orVarying(dice.pick({1, 4, 11, 400})), orVarying(dice.pick({0, 1, 1, 7}))});
    return b.cast(b.load(access), F32);
  }

  int value(int depth) {
    if (depth == 0 || dice.oneIn(3))
      return leaf();
    int x = value(depth - 1);
    int y = value(depth - 1);
    if (dice.oneIn(5))
      return b.apply(Select, {b.apply(dice.pick({Less, LessEqual}), {affineIndex(), b.integer(2)}), x, y});
    return b.apply(dice.pick({Add, Sub, Max, Min}), {x, y});
  }

  /// Keeps sums exact, in any order.
  int clamp(int x) { return b.apply(Max, {b.real(-9), b.apply(Min, {x, b.real(9)})}); }
  int smallValue(ElementType type) { return b.cast(clamp(value(1)), type); }

  Dice &dice;
  KernelBuilder b;
  Sizes extents, varying;
  int parallelCount;
  /// The memory order of most operands, innermost first.
  Loops usualOrder;
  /// The loops of the current stage, parallel ones included.
  Loops live;
  /// Those of earlier stages.
  Loops reductions;
};

/// `varying` are sizes that loops may have, at `largest`.
KernelCase drawCase(Dice &dice, std::string name, const Sizes &varying = {},
                    const plan::Binding &largest = {}) {
  int64_t room = 40000;
  auto drawExtents = [&] {
    Sizes extents(dice.below(4));
    for (Size &extent : extents) {
      extent = dice.oneIn(40)
                   ? 0
                   : std::min<int64_t>(room, dice.pick({1, 2, 3, 3, 4, 5, 8, 9, 16, 17, 35, 64, 131, 2500}));
      if (!varying.empty() && dice.oneIn(2))
        if (const Size &size = varying[dice.below(varying.size())]; size.evaluate(largest) <= room)
          extent = size;
      room /= std::max<int64_t>(extent.evaluate(largest), 1);
    }
    return extents;
  };
  Sizes parallel = drawExtents();
  Sizes inner = drawExtents();
  return Generator(dice, parallel, inner, varying).run(std::move(name));
}

} // namespace

KernelCase randomCase(unsigned seed) {
  Dice dice(seed);
  return drawCase(dice, "random_" + std::to_string(seed));
}

std::vector<KernelCase> varyingRandomCases(unsigned seed, int64_t alignment) {
  Dice dice(seed);
  plan::Split split{.batchPower = 1, .group = DeviceGroup::firstDevices(3)};
  plan::Binding largest{dice.pick({7, 20, 70, 300, 3000}), 1, split};
  Size batch = Size::of({.kind = Size::Symbol::Batch});
  Size shard = Size::of({.kind = Size::Symbol::ShardSize});
  Size begin = Size::of({.kind = Size::Symbol::ShardBegin});
  KernelCase drawn = drawCase(dice, "varying_" + std::to_string(seed),
                              {batch, batch, batch - 1, batch * 4, shard, batch - begin}, largest);

  plan::Step step{.work = drawn.kernel};
  plan::KernelSpecializer specializer(step, alignment);
  // Neighbours mostly share a variant, and so test it at several sizes for one compilation.
  int64_t first = 1 + dice.below(largest.batch - 3);
  std::vector<KernelCase> cases;
  for (int64_t size : {first, first + 1, first + 2, (first + largest.batch) / 2}) {
    plan::Binding binding{size, 1, split};
    KernelCase &added = cases.emplace_back(drawn);
    added.name += "_at_" + std::to_string(size);
    added.kernel = std::get<plan::Kernel>(plan::bind(step, binding).work);
    added.symbolic = specializer.specialize(specializer.classify(binding, largest, added.symbolValues));
  }
  return cases;
}

} // namespace allot::test
