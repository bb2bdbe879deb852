#include "codegen/cpu/KernelEmitter.h"

#include "codegen/cpu/Arithmetic.h"
#include "codegen/cpu/Reducer.h"
#include "codegen/cpu/TileEvaluator.h"
#include "codegen/kernel/KernelAnalysis.h"

#include <llvm/IR/Module.h>

namespace allot::cpu {
namespace {

using llvm::Value;

/// A partial result that changes from one iteration to the next.
class Accumulator {
public:
  Accumulator(Builder &builder, Partial initial) : builder(builder), laneCount(laneCountOf(initial.value)) {
    set(initial);
  }

  Partial get() const { return {read(value), position != nullptr ? read(position) : nullptr}; }

  void set(Partial partial) {
    write(value, partial.value);
    if (partial.position != nullptr)
      write(position, partial.position);
  }

private:
  Value *read(llvm::AllocaInst *variable) const {
    return sliceLanes(builder, builder.CreateLoad(variable->getAllocatedType(), variable), 0, laneCount);
  }

  void write(llvm::AllocaInst *&variable, Value *contents) const {
    contents = widenToPowerOfTwo(builder, contents);
    if (variable == nullptr)
      variable = addVariable(builder, contents->getType());
    builder.CreateStore(contents, variable);
  }

  Builder &builder;
  int laneCount;
  llvm::AllocaInst *value = nullptr;
  llvm::AllocaInst *position = nullptr;
};

class Emitter {
public:
  Emitter(llvm::Function &function, const plan::SymbolicKernel &kernel, const LoopSchedule &schedule)
      : builder(llvm::BasicBlock::Create(function.getContext(), "", &function)), memory(builder),
        arguments(builder, kernel, function.getArg(0), function.getArg(4)), function(function),
        kernel(kernel), schedule(schedule), reductions(kernel.instructions.size()) {}

  void run() {
    scratch = function.getArg(1);
    thread = builder.CreateZExt(function.getArg(3), builder.getInt64Ty());
    for (auto [phase, nest] : llvm::enumerate(schedule.nests)) {
      Value *inPhase = builder.CreateICmpEQ(function.getArg(2), builder.getInt32(phase));
      emitIf(builder.CreateAnd(inPhase, builder.CreateICmpULT(thread, busyThreadsOf(nest))),
             [&] { emitNest(nest); });
    }
    builder.CreateRetVoid();
  }

private:
  /// Receives a tile, and whether this thread meets the tile's parallel points for the first time.
  using Body = llvm::function_ref<void(const Tile &, Value *isFirst)>;

  //===--- Control flow ---===//

  llvm::BasicBlock *newBlock() { return llvm::BasicBlock::Create(builder.getContext(), "", &function); }

  void emitIf(Value *condition, llvm::function_ref<void()> body) {
    llvm::BasicBlock *inside = newBlock();
    llvm::BasicBlock *after = newBlock();
    builder.CreateCondBr(condition, inside, after);
    builder.SetInsertPoint(inside);
    body();
    builder.CreateBr(after);
    builder.SetInsertPoint(after);
  }

  /// The loop runs at least once, so whatever its body does can be hoisted out of it.
  void emitLoop(Value *begin, Value *end, int64_t step, llvm::function_ref<void(Value *)> body) {
    llvm::BasicBlock *before = builder.GetInsertBlock();
    llvm::BasicBlock *inside = newBlock();
    builder.CreateBr(inside);
    builder.SetInsertPoint(inside);
    llvm::PHINode *variable = builder.CreatePHI(builder.getInt64Ty(), 2);
    body(variable);
    Value *next = builder.CreateNSWAdd(variable, builder.getInt64(step));
    variable->addIncoming(begin, before);
    variable->addIncoming(next, builder.GetInsertBlock());
    llvm::BasicBlock *after = newBlock();
    builder.CreateCondBr(builder.CreateICmpNE(next, end), inside, after);
    builder.SetInsertPoint(after);
  }

  /// How many pieces of `step` iterations cover `length`.
  Value *pieceCount(Value *length, int64_t step) {
    return builder.CreateUDiv(builder.CreateAdd(length, builder.getInt64(step - 1)), builder.getInt64(step));
  }

  Value *smallerOf(Value *a, Value *b) { return builder.CreateSelect(builder.CreateICmpULT(a, b), a, b); }

  /// The threads that have work in `nest`: fewer than it allows, if a loop that varies is too short for all.
  Value *busyThreadsOf(const Nest &nest) {
    Value *allowed = builder.getInt64(nest.threadCount);
    if (nest.threadCount == 1)
      return allowed;
    const Level &level = nest.levels[nest.sharedLevel];
    return smallerOf(allowed, pieceCount(arguments.valueOf(kernel.loops[level.loop]), level.step));
  }

  /// Receives a piece of a level, and whether it is the first that this thread takes.
  using PieceBody = llvm::function_ref<void(Tile::Span, Value *isFirstPiece)>;

  /// Cuts a span whose length is known only at run time, and emits the share of thread `rank` of `threads`.
  /// The last piece may be short. If the pieces `becomeLanes`, that one has code of its own, so that only it
  /// pays for masks.
  void emitVaryingPieces(const Tile::Span &span, int64_t step, bool becomeLanes, Value *rank, Value *threads,
                         PieceBody emitPiece) {
    Value *whole = builder.getInt64(step);
    Value *pieces = pieceCount(span.length, step);
    auto startOf = [&](Value *thread) {
      return builder.CreateMul(builder.CreateUDiv(builder.CreateMul(thread, pieces), threads), whole);
    };
    Value *begin = startOf(rank);
    Value *end = startOf(builder.CreateAdd(rank, builder.getInt64(1)));
    auto emitFrom = [&](Value *start, Value *length) {
      Value *base = span.base != nullptr ? builder.CreateNSWAdd(span.base, start) : start;
      emitPiece({base, span.offset, step, length}, builder.CreateICmpEQ(start, begin));
    };
    if (step == 1 || !becomeLanes) {
      emitLoop(begin, end, step, [&](Value *start) {
        emitFrom(start, step == 1 ? nullptr : smallerOf(whole, builder.CreateSub(span.length, start)));
      });
      return;
    }
    Value *endsShort = builder.CreateICmpUGT(end, span.length);
    Value *wholeEnd = builder.CreateSelect(endsShort, builder.CreateSub(end, whole), end);
    emitIf(builder.CreateICmpNE(begin, wholeEnd),
           [&] { emitLoop(begin, wholeEnd, step, [&](Value *start) { emitFrom(start, nullptr); }); });
    emitIf(endsShort, [&] { emitFrom(wholeEnd, builder.CreateSub(span.length, wholeEnd)); });
  }

  /// Emits `levels` from `position` on. `nest` is set if they are its own.
  void emitLevels(const Levels &levels, int position, const Nest *nest, const Tile &tile, Value *isFirst,
                  Body body) {
    if (position == std::ssize(levels)) {
      body(tile, isFirst);
      return;
    }
    const Level &level = levels[position];
    Tile::Span span = tile.span(level.loop);
    int64_t step = std::min(level.step, span.count);
    int64_t pieces = span.count / step;
    auto emitPiece = [&](Tile::Span piece, Value *isFirstPiece) {
      Value *first = level.loop < kernel.parallelCount ? isFirst : builder.CreateAnd(isFirst, isFirstPiece);
      emitLevels(levels, position + 1, nest, tile.with(level.loop, piece), first, body);
    };

    bool shared = nest != nullptr && nest->threadCount > 1 && nest->sharedLevel == position;
    if (span.length != nullptr) {
      bool isCutAgain = (nest != nullptr && level.loop >= kernel.parallelCount) ||
                        llvm::any_of(llvm::drop_begin(levels, position + 1),
                                     [&](const Level &inner) { return inner.loop == level.loop; });
      emitVaryingPieces(span, step, !isCutAgain, shared ? thread : builder.getInt64(0),
                        shared ? busyThreadsOf(*nest) : builder.getInt64(1), emitPiece);
      return;
    }
    if (!shared && (pieces == 1 || level.unrolled)) {
      for (int64_t piece = 0; piece < pieces; ++piece)
        emitPiece({span.base, span.offset + (piece * step), step}, builder.getInt1(piece == 0));
    } else {
      auto startOf = [&](Value *rank) {
        Value *piece = builder.CreateUDiv(builder.CreateMul(rank, builder.getInt64(pieces)),
                                          builder.getInt64(shared ? nest->threadCount : 1));
        return builder.CreateMul(piece, builder.getInt64(step));
      };
      Value *rank = shared ? thread : builder.getInt64(0);
      Value *begin = startOf(rank);
      emitLoop(begin, startOf(builder.CreateAdd(rank, builder.getInt64(1))), step, [&](Value *variable) {
        Value *base = span.base != nullptr ? builder.CreateNSWAdd(span.base, variable) : variable;
        emitPiece({base, span.offset, step}, builder.CreateICmpEQ(variable, begin));
      });
    }

    if (span.count % step == 0)
      return;
    auto emitRest = [&] {
      emitPiece({span.base, span.offset + (pieces * step), span.count % step}, builder.getFalse());
    };
    if (shared)
      emitIf(builder.CreateICmpEQ(thread, builder.getInt64(nest->threadCount - 1)), emitRest);
    else
      emitRest();
  }

  //===--- Nests and stages ---===//

  void emitNest(const Nest &nest) {
    llvm::SmallVector<Tile::Span> extents;
    for (const plan::Size &extent : kernel.loops)
      extents.push_back({.count = kernel.rangeOf(extent).highest,
                         .length = extent.isConstant() ? nullptr : arguments.valueOf(extent)});
    parallelOrder.clear();
    for (const Level &level : nest.levels)
      if (level.loop < kernel.parallelCount && !llvm::is_contained(parallelOrder, level.loop))
        parallelOrder.push_back(level.loop);
    Tile whole(extents);
    whole.setLaneOrder(parallelOrder);
    emitLevels(nest.levels, 0, &nest, whole, builder.getTrue(), [&](const Tile &points, Value *isFirst) {
      for (const StageSchedule &stage : nest.stages)
        emitStage(stage, points, isFirst);
    });
  }

  ElementType termType(int id) const {
    return kernel.instructions[kernel.instructions[id].arguments[0]].type;
  }

  Reducer reducerOf(int id, bool manyTerms) {
    ReduceKind kind = kernel.instructions[id].reduction;
    bool widens = manyTerms && kind == ReduceKind::Sum && termType(id) == ElementType::F32;
    return {builder, kind, widens ? ElementType::F64 : termType(id)};
  }

  /// The row-major position within the stage's loops.
  Linear positionIn(const plan::Stage &stage) const {
    plan::Affine position{0, plan::Sizes(kernel.loops.size())};
    plan::Size stride = 1;
    for (int loop : llvm::reverse(stage.loops))
      position.strides[loop] = std::exchange(stride, stride * kernel.loops[loop]);
    return arguments.linearOf(position);
  }

  void emitStage(const StageSchedule &stageSchedule, const Tile &points, Value *isFirst) {
    const plan::Stage &stage = kernel.stages[stageSchedule.stage];
    llvm::BitVector needed = plan::neededBy(stage, kernel);
    for (const auto &[id, slot] : schedule.slots)
      if (needed[id])
        finish(id, reducerOf(id, true), mergeCopies(id, points), points);

    // The stage's own lanes vary slowest, so that folding them away leaves the lanes of the parallel points.
    llvm::SmallVector<int> laneOrder;
    Tile widest = points;
    int64_t termsPerLane = 1;
    LoopSet ownLoops = 0;
    for (const Level &level : stageSchedule.levels) {
      laneOrder.push_back(level.loop);
      ownLoops |= only(level.loop);
      int64_t count = points.span(level.loop).count;
      widest = widest.with(level.loop, {.count = std::min(level.step, count)});
      termsPerLane *= llvm::divideCeilSigned(count, level.step);
    }
    llvm::append_range(laneOrder, parallelOrder);
    widest.setLaneOrder(laneOrder);
    Tile block = points;
    block.setLaneOrder(laneOrder);

    std::vector<Reducer> reducers;
    std::vector<Accumulator> accumulators;
    for (int id : stage.reductions) {
      reducers.push_back(reducerOf(id, termsPerLane > maxNarrowSumTerms));
      accumulators.emplace_back(builder, reducers.back().identity(widest.laneCount(widest.shape())));
    }
    emitLevels(stageSchedule.levels, 0, nullptr, block, builder.getFalse(), [&](const Tile &tile, Value *) {
      TileEvaluator evaluator(builder, memory, kernel, arguments, tile, reductions);
      evaluator.run(stage, stageSchedule.lookahead);
      for (auto [id, reducer, accumulator] : llvm::zip_equal(stage.reductions, reducers, accumulators)) {
        TileValue value = evaluator.valueOf(kernel.instructions[id].arguments[0]);
        value.value = emitCast(builder, value.value, termType(id), reducer.type());
        if (TileValue exists = tile.existingLanes(builder, ownLoops); exists.value != nullptr) {
          LoopSet shape = value.shape | exists.shape;
          Value *terms = tile.broadcast(builder, value, shape);
          Value *identity = tile.broadcast(builder, {reducer.identityValue()}, shape);
          value = {builder.CreateSelect(tile.broadcast(builder, exists, shape), terms, identity), shape};
        }
        Partial term{tile.pad(builder, value, widest, reducer.identityValue())};
        if (reducer.hasPosition())
          term.position = tile.pad(builder, tile.evaluate(builder, positionIn(stage), builder.getInt32Ty()),
                                   widest, builder.getInt32(0));
        accumulator.set(reducer.append(accumulator.get(), term));
      }
    });

    for (auto [id, reducer, accumulator] : llvm::zip_equal(stage.reductions, reducers, accumulators)) {
      Partial partial = reducer.fold(accumulator.get(), points.laneCount(points.shape()));
      if (schedule.slots.empty())
        finish(id, reducer, partial, points);
      else
        addToSlot(id, reducer.type(), partial, points, isFirst);
    }
  }

  /// Makes a complete reduction known to later stages.
  void finish(int id, const Reducer &reducer, Partial partial, const Tile &points) {
    reductions[id] = {reducer.hasPosition() ? partial.position
                                            : emitCast(builder, partial.value, reducer.type(), termType(id)),
                      points.shape()};
  }

  //===--- Partial results in scratch ---===//

  Address slotArray(Value *copy, int64_t offsetBytes, ElementType type) {
    Value *start =
        builder.CreatePtrAdd(scratch, builder.CreateMul(copy, builder.getInt64(schedule.copyBytes)));
    return {.base = builder.CreatePtrAdd(start, builder.getInt64(offsetBytes)),
            .type = memoryType(builder, type),
            .linear = {.strides = schedule.slotStrides}};
  }

  Partial loadSlot(int id, Value *copy, const Tile &points) {
    const Slot &slot = schedule.slots.at(id);
    Reducer reducer = reducerOf(id, true);
    Partial partial{memory.load(points, slotArray(copy, slot.valueOffsetBytes, reducer.type())).value};
    if (reducer.hasPosition())
      partial.position =
          memory.load(points, slotArray(copy, slot.positionOffsetBytes, ElementType::I32)).value;
    return partial;
  }

  void addToSlot(int id, ElementType type, Partial partial, const Tile &points, Value *isFirst) {
    const Slot &slot = schedule.slots.at(id);
    Reducer reducer = reducerOf(id, true);
    Value *copy = slot.copyCount > 1 ? thread : builder.getInt64(0);
    partial.value = emitCast(builder, partial.value, type, reducer.type());
    partial = reducer.select(isFirst, partial, reducer.merge(loadSlot(id, copy, points), partial));
    memory.store(points, slotArray(copy, slot.valueOffsetBytes, reducer.type()),
                 {partial.value, points.shape()});
    if (reducer.hasPosition())
      memory.store(points, slotArray(copy, slot.positionOffsetBytes, ElementType::I32),
                   {partial.position, points.shape()});
  }

  Partial mergeCopies(int id, const Tile &points) {
    Accumulator total(builder, loadSlot(id, builder.getInt64(0), points));
    if (const Slot &slot = schedule.slots.at(id); slot.copyCount > 1) {
      Value *one = builder.getInt64(1);
      Value *copyCount = busyThreadsOf(schedule.nests[slot.nest]);
      emitIf(builder.CreateICmpNE(copyCount, one), [&] {
        emitLoop(one, copyCount, 1, [&](Value *copy) {
          Partial next = loadSlot(id, copy, points);
          total.set(reducerOf(id, true).merge(total.get(), next));
        });
      });
    }
    return total.get();
  }

  Builder builder;
  Memory memory;
  KernelArguments arguments;
  llvm::Function &function;
  const plan::SymbolicKernel &kernel;
  const LoopSchedule &schedule;
  Value *scratch = nullptr;
  Value *thread = nullptr;
  /// The parallel loops of the current nest, outermost first.
  llvm::SmallVector<int> parallelOrder;
  /// By instruction, the reductions that are known at the current parallel points.
  std::vector<TileValue> reductions;
};

} // namespace

llvm::Function *emitKernel(llvm::Module &module, llvm::StringRef name, const plan::SymbolicKernel &kernel,
                           const LoopSchedule &schedule) {
  Builder types(module.getContext());
  auto *signature = llvm::FunctionType::get(
      types.getVoidTy(),
      {types.getPtrTy(), types.getPtrTy(), types.getInt32Ty(), types.getInt32Ty(), types.getPtrTy()}, false);
  llvm::Function *function = llvm::Function::Create(signature, llvm::Function::ExternalLinkage, name, module);
  function->setDoesNotThrow();
  Emitter(*function, kernel, schedule).run();
  return function;
}

} // namespace allot::cpu
