#include "codegen/cpu/Tile.h"

#include <llvm/Analysis/VectorUtils.h>

namespace allot::cpu {
namespace {

int64_t wrappingMultiplyAdd(int64_t a, int64_t b, int64_t c) {
  return static_cast<int64_t>((static_cast<uint64_t>(a) * static_cast<uint64_t>(b)) +
                              static_cast<uint64_t>(c));
}

bool isTransposition(llvm::ArrayRef<int> lanes, int side) {
  return std::ssize(lanes) == static_cast<int64_t>(side) * side &&
         llvm::all_of(llvm::seq(side * side),
                      [&](int lane) { return lanes[lane] == (lane % side * side) + (lane / side); });
}

/// Swaps ever smaller off-diagonal blocks. LLVM would lower the one large shuffle lane by lane.
llvm::Value *transpose(Builder &builder, llvm::Value *square, int side) {
  llvm::SmallVector<llvm::Value *> rows;
  for (int row = 0; row < side; ++row)
    rows.push_back(sliceLanes(builder, square, row * side, side));
  for (int block = side / 2; block > 0; block /= 2) {
    llvm::SmallVector<int> upper;
    llvm::SmallVector<int> lower;
    for (int lane = 0; lane < side; ++lane) {
      upper.push_back(lane / block % 2 == 0 ? lane : side + lane - block);
      lower.push_back(upper.back() + block);
    }
    for (int row = 0; row < side; ++row)
      if (row / block % 2 == 0) {
        llvm::Value *first = rows[row];
        rows[row] = builder.CreateShuffleVector(first, rows[row + block], upper);
        rows[row + block] = builder.CreateShuffleVector(first, rows[row + block], lower);
      }
  }
  return llvm::concatenateVectors(builder, rows);
}

} // namespace

Tile Tile::with(int loop, Span span) const {
  Tile result = *this;
  result.spans[loop] = span;
  llvm::erase(result.nesting, loop);
  result.nesting.push_back(loop);
  return result;
}

LoopSet Tile::shape() const {
  LoopSet result = 0;
  for (int loop : laneOrder)
    if (spans[loop].count > 1)
      result |= only(loop);
  return result;
}

LoopSet Tile::shapeOf(const Linear &linear) const {
  LoopSet moving = varyingShapeOf(linear);
  for (int loop : laneOrder)
    if (linear.strides[loop] != 0)
      moving |= only(loop);
  return moving & shape();
}

LoopSet Tile::varyingShapeOf(const Linear &linear) const {
  LoopSet moving = 0;
  for (auto [loop, stride] : linear.varyingStrides)
    moving |= only(loop);
  return moving & shape();
}

int Tile::laneCount(LoopSet shape) const {
  int64_t count = 1;
  for (int loop : laneOrder)
    if (contains(shape, loop))
      count *= spans[loop].count;
  return static_cast<int>(count);
}

llvm::SmallVector<int64_t> Tile::laneOffsets(LoopSet shape, llvm::ArrayRef<int64_t> strides) const {
  llvm::SmallVector<int64_t> offsets = {0};
  for (int loop : laneOrder) {
    if (!contains(shape, loop))
      continue;
    llvm::SmallVector<int64_t> finer;
    for (int64_t offset : offsets)
      for (int64_t step = 0; step < spans[loop].count; ++step)
        finer.push_back(wrappingMultiplyAdd(step, strides[loop], offset));
    offsets = std::move(finer);
  }
  return offsets;
}

llvm::SmallVector<int> Tile::projectLanes(LoopSet shape, LoopSet part) const {
  llvm::SmallVector<int64_t> strides(spans.size());
  int64_t stride = 1;
  for (int loop : llvm::reverse(laneOrder))
    if (contains(part, loop))
      strides[loop] = std::exchange(stride, stride * spans[loop].count);
  return llvm::to_vector_of<int>(laneOffsets(shape, strides));
}

llvm::Constant *Tile::coordinates(LoopSet shape, int loop, llvm::Type *type) const {
  llvm::SmallVector<llvm::Constant *> lanes;
  for (int coordinate : projectLanes(shape, only(loop)))
    lanes.push_back(llvm::ConstantInt::get(type, coordinate));
  return llvm::ConstantVector::get(lanes);
}

TileValue Tile::existingLanes(Builder &builder, LoopSet loops) const {
  TileValue existing;
  for (int loop : laneOrder)
    if (const Span &span = spans[loop]; span.length != nullptr && contains(loops & shape(), loop)) {
      llvm::Value *length = builder.CreateTrunc(span.length, builder.getInt32Ty());
      llvm::Value *exists = builder.CreateICmpSLT(coordinates(only(loop), loop, builder.getInt32Ty()),
                                                  builder.CreateVectorSplat(span.count, length));
      existing = intersect(builder, existing, {exists, only(loop)});
    }
  return existing;
}

TileValue Tile::intersect(Builder &builder, TileValue a, TileValue b) const {
  if (a.value == nullptr || b.value == nullptr)
    return a.value != nullptr ? a : b;
  LoopSet both = a.shape | b.shape;
  llvm::Value *first = broadcast(builder, a, both);
  return {builder.CreateAnd(first, broadcast(builder, b, both)), both};
}

llvm::Value *Tile::broadcast(Builder &builder, TileValue value, LoopSet shape) const {
  return value.shape == shape ? value.value
                              : pickLanes(builder, value.value, projectLanes(shape, value.shape));
}

llvm::Value *Tile::pad(Builder &builder, TileValue value, const Tile &larger, llvm::Constant *filler) const {
  LoopSet target = larger.shape();
  if (laneCount(target) == larger.laneCount(target))
    return broadcast(builder, value, target);

  llvm::SmallVector<int> lanes(larger.laneCount(target), -1);
  llvm::SmallVector<llvm::Constant *> present(lanes.size(), builder.getFalse());
  llvm::SmallVector<int64_t> strides(spans.size());
  int64_t stride = 1;
  for (int loop : llvm::reverse(laneOrder))
    strides[loop] = std::exchange(stride, stride * larger.spans[loop].count);
  for (auto [to, from] : llvm::zip_equal(laneOffsets(target, strides), projectLanes(target, value.shape))) {
    lanes[to] = from;
    present[to] = builder.getTrue();
  }
  return builder.CreateSelect(llvm::ConstantVector::get(present), pickLanes(builder, value.value, lanes),
                              builder.CreateVectorSplat(lanes.size(), filler));
}

llvm::SmallVector<llvm::Value *> Tile::terms(Builder &builder, const Linear &linear) const {
  llvm::SmallVector<llvm::Value *> result;
  if (linear.varyingOffset != nullptr)
    result.push_back(linear.varyingOffset);
  int64_t constant = linear.offset;
  for (int loop : nesting) {
    for (auto [moved, stride] : linear.varyingStrides) {
      if (moved == loop && spans[loop].base != nullptr)
        result.push_back(builder.CreateMul(spans[loop].base, stride));
      if (moved == loop && spans[loop].offset != 0)
        result.push_back(builder.CreateMul(builder.getInt64(spans[loop].offset), stride));
    }
    int64_t stride = linear.strides[loop];
    constant = wrappingMultiplyAdd(stride, spans[loop].offset, constant);
    if (stride != 0 && spans[loop].base != nullptr)
      result.push_back(builder.CreateMul(spans[loop].base, builder.getInt64(stride)));
  }
  result.push_back(builder.getInt64(constant));
  return result;
}

TileValue Tile::evaluate(Builder &builder, const Linear &linear, llvm::Type *type) const {
  llvm::Value *first = builder.getInt64(0);
  for (llvm::Value *term : terms(builder, linear))
    first = builder.CreateAdd(first, term);
  first = builder.CreateTrunc(first, type);
  LoopSet moving = shapeOf(linear);
  if (moving == 0)
    return {first};
  llvm::SmallVector<llvm::Constant *> offsets;
  for (int64_t offset : laneOffsets(moving, linear.strides))
    offsets.push_back(
        llvm::ConstantInt::get(type, llvm::APInt(64, offset).trunc(type->getIntegerBitWidth())));
  llvm::Value *fromFirst = llvm::ConstantVector::get(offsets);
  for (auto [loop, stride] : linear.varyingStrides)
    if (contains(moving, loop)) {
      llvm::Value *step = builder.CreateVectorSplat(offsets.size(), builder.CreateTrunc(stride, type));
      fromFirst = builder.CreateAdd(fromFirst, builder.CreateMul(coordinates(moving, loop, type), step));
    }
  return {builder.CreateAdd(builder.CreateVectorSplat(offsets.size(), first), fromFirst), moving};
}

llvm::AllocaInst *addVariable(Builder &builder, llvm::Type *type) {
  llvm::BasicBlock &entry = builder.GetInsertBlock()->getParent()->getEntryBlock();
  return Builder(&entry, entry.begin()).CreateAlloca(type);
}

llvm::Type *typeWithLanes(llvm::Type *scalar, int laneCount) {
  return laneCount == 1 ? scalar : llvm::FixedVectorType::get(scalar, laneCount);
}

int laneCountOf(const llvm::Value *value) {
  const auto *vector = llvm::dyn_cast<llvm::FixedVectorType>(value->getType());
  return vector != nullptr ? static_cast<int>(vector->getNumElements()) : 1;
}

llvm::Value *pickLanes(Builder &builder, llvm::Value *value, llvm::ArrayRef<int> lanes) {
  int count = laneCountOf(value);
  if (llvm::equal(lanes, llvm::seq(count)))
    return value;
  // LLVM moves the lanes of a mask as bytes, unless it is told their width.
  if (value->getType()->isIntOrIntVectorTy(1) && lanes.size() > 1) {
    llvm::Value *wide = builder.CreateSExt(value, typeWithLanes(builder.getInt32Ty(), count));
    return builder.CreateIsNeg(pickLanes(builder, wide, lanes));
  }
  if (count == 1)
    return builder.CreateVectorSplat(lanes.size(), value);
  if (lanes.size() == 1)
    return builder.CreateExtractElement(value, lanes[0]);
  for (int side : {4, 8})
    if (count == side * side && isTransposition(lanes, side))
      return transpose(builder, value, side);
  return builder.CreateShuffleVector(value, lanes);
}

llvm::Value *sliceLanes(Builder &builder, llvm::Value *value, int first, int count) {
  return pickLanes(builder, value, llvm::createSequentialMask(first, count, 0));
}

llvm::Value *widenLanes(Builder &builder, llvm::Value *value, int count) {
  return pickLanes(builder, value,
                   llvm::createSequentialMask(0, laneCountOf(value), count - laneCountOf(value)));
}

llvm::Value *widenToPowerOfTwo(Builder &builder, llvm::Value *value) {
  return widenLanes(builder, value, static_cast<int>(llvm::PowerOf2Ceil(laneCountOf(value))));
}

} // namespace allot::cpu
