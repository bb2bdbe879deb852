#include "codegen/cpu/Memory.h"

#include "codegen/cpu/LoopSchedule.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/Module.h>

namespace allot::cpu {

/// Bounds the arrays that stand in for elements out of range.
static constexpr int maxRunLength = 128;
/// Elements this close are loaded together, with those between them.
static constexpr int maxLoadGap = 4;

/// Adjacent elements that one instruction moves.
struct Memory::Run {
  int64_t offset = 0;
  /// The lane that each element belongs to, or -1.
  llvm::SmallVector<int> lanes;
  /// One of its lanes. Unless the run is masked, they all have the same checks and computed position.
  int anyLane = 0;

  int length() const { return static_cast<int>(lanes.size()); }
};

struct Memory::Layout {
  llvm::SmallVector<Run, 1> runs;
  /// The run of each lane, and its place there.
  llvm::SmallVector<std::pair<int, int>> places;
  /// If set, there is one run, and this says which of its elements are in range.
  llvm::Value *mask = nullptr;
};

static llvm::Align alignmentOf(const Address &address) {
  return llvm::Align(address.type->getScalarSizeInBits() / 8);
}

Memory::Layout Memory::layOut(const Tile &tile, const Address &address, LoopSet shape, int maxGap) {
  llvm::SmallVector<int64_t> offsets = tile.laneOffsets(shape, address.linear.strides);
  auto cut = [&](llvm::ArrayRef<int> pieces) {
    llvm::SmallVector<int> order = llvm::to_vector(llvm::seq(static_cast<int>(offsets.size())));
    llvm::stable_sort(order, [&](int a, int b) {
      return std::pair(pieces[a], offsets[a]) < std::pair(pieces[b], offsets[b]);
    });
    Layout layout;
    layout.places.resize(offsets.size());
    for (int lane : order) {
      const Run *last = layout.runs.empty() ? nullptr : &layout.runs.back();
      if (last == nullptr || pieces[last->anyLane] != pieces[lane] ||
          offsets[lane] - last->offset >= std::min(last->length() + maxGap, maxRunLength))
        layout.runs.push_back({.offset = offsets[lane], .anyLane = lane});
      Run &run = layout.runs.back();
      auto place = static_cast<int>(offsets[lane] - run.offset);
      run.lanes.resize(place + 1, -1);
      run.lanes[place] = lane;
      layout.places[lane] = {layout.runs.size() - 1, place};
    }
    return layout;
  };

  // A check that varies along one run of elements, as at the edge of a padded row, becomes a mask.
  LoopSet apart = tile.varyingShapeOf(address.linear);
  if (address.inRange.shape != 0 && address.computed.shape == 0 && apart == 0) {
    Layout layout = cut(llvm::SmallVector<int>(offsets.size()));
    llvm::SmallVector<int> &lanes = layout.runs[0].lanes;
    if (std::ssize(lanes) - llvm::count(lanes, -1) == std::ssize(offsets)) {
      lanes.resize(llvm::PowerOf2Ceil(lanes.size()), -1);
      llvm::SmallVector<int> checks = tile.projectLanes(shape, address.inRange.shape);
      llvm::SmallVector<int> sources;
      llvm::SmallVector<llvm::Constant *> used;
      for (int lane : lanes) {
        sources.push_back(checks[std::max(lane, 0)]);
        used.push_back(builder.getInt1(lane >= 0));
      }
      layout.mask = builder.CreateAnd(pickLanes(builder, address.inRange.value, sources),
                                      llvm::ConstantVector::get(used));
      return layout;
    }
  }
  return cut(tile.projectLanes(shape, address.inRange.shape | apart));
}

llvm::Value *Memory::firstElement(const Tile &tile, const Address &address) {
  llvm::SmallVector<llvm::Value *> terms = tile.terms(builder, address.linear);
  if (address.computed.value != nullptr && address.computed.shape == 0)
    terms.insert(terms.begin(), address.computed.value);
  llvm::Value *pointer = address.base;
  for (llvm::Value *term : terms)
    pointer = builder.CreateGEP(address.type, pointer, term);
  return pointer;
}

/// A run that is out of range goes to `fallback`, if that is set.
llvm::Value *Memory::pointerTo(const Tile &tile, LoopSet shape, const Run &run, const Address &address,
                               llvm::Value *first, llvm::Value *fallback) {
  auto laneOf = [&](LoopSet part) { return tile.projectLanes(shape, part)[run.anyLane]; };
  auto atRun = [&](TileValue value) { return pickLanes(builder, value.value, laneOf(value.shape)); };
  llvm::Value *pointer = first;
  for (auto [loop, stride] : address.linear.varyingStrides)
    if (contains(shape, loop))
      pointer = builder.CreateGEP(address.type, pointer,
                                  builder.CreateMul(stride, builder.getInt64(laneOf(only(loop)))));
  pointer = builder.CreateGEP(address.type, pointer, builder.getInt64(run.offset));
  if (address.computed.shape != 0)
    pointer = builder.CreateGEP(address.type, pointer, atRun(address.computed));
  return fallback == nullptr ? pointer : builder.CreateSelect(atRun(address.inRange), pointer, fallback);
}

/// One vector of all the parts, each padded to `partLength`.
llvm::Value *Memory::join(llvm::ArrayRef<llvm::Value *> parts, int partLength) {
  if (parts.size() == 1)
    return parts[0];
  if (partLength == 1) {
    llvm::Value *vector =
        llvm::PoisonValue::get(llvm::FixedVectorType::get(parts[0]->getType(), parts.size()));
    for (auto [lane, part] : llvm::enumerate(parts))
      vector = builder.CreateInsertElement(vector, part, lane);
    return vector;
  }
  llvm::SmallVector<llvm::Value *> padded;
  for (llvm::Value *part : parts)
    padded.push_back(widenLanes(builder, part, partLength));
  return llvm::concatenateVectors(builder, padded);
}

llvm::Value *Memory::zeros() {
  if (zerosArray == nullptr) {
    auto *type = llvm::ArrayType::get(builder.getInt64Ty(), maxRunLength);
    llvm::GlobalVariable *array = builder.GetInsertBlock()->getModule()->getOrInsertGlobal("zeros", type);
    array->setInitializer(llvm::Constant::getNullValue(type));
    array->setConstant(true);
    array->setLinkage(llvm::GlobalValue::PrivateLinkage);
    zerosArray = array;
  }
  return zerosArray;
}

llvm::Value *Memory::sink() {
  if (sinkArray == nullptr)
    sinkArray = addVariable(builder, llvm::ArrayType::get(builder.getInt64Ty(), maxRunLength));
  return sinkArray;
}

llvm::Value *Memory::loadRun(const Address &address, llvm::Value *pointer, int length) {
  // Two loads that overlap are better than the three or more that such a length is split into.
  if (llvm::popcount(static_cast<unsigned>(length)) > 2) {
    auto half = static_cast<int>(llvm::PowerOf2Ceil(length) / 2);
    llvm::Value *head = loadRun(address, pointer, half);
    llvm::Value *tail =
        loadRun(address, builder.CreateConstGEP1_64(address.type, pointer, length - half), half);
    llvm::SmallVector<int> lanes;
    for (int lane = 0; lane < length; ++lane)
      lanes.push_back(lane < half ? lane : lane + (2 * half) - length);
    return builder.CreateShuffleVector(head, tail, lanes);
  }
  llvm::LoadInst *run =
      builder.CreateAlignedLoad(typeWithLanes(address.type, length), pointer, alignmentOf(address));
  if (address.readOnly)
    run->setMetadata(llvm::LLVMContext::MD_invariant_load, llvm::MDNode::get(builder.getContext(), {}));
  return run;
}

void Memory::prefetch(const Address &address, llvm::Value *pointer, int length) {
  if (address.lookahead == 0)
    return;
  auto perLine = static_cast<int>(cacheLineBytes / alignmentOf(address).value());
  for (int element = 0; element < length; element += perLine)
    builder.CreateIntrinsic(
        llvm::Intrinsic::prefetch, {builder.getPtrTy()},
        {builder.CreateGEP(address.type, pointer, builder.getInt64(address.lookahead + element)),
         /*toWrite=*/builder.getInt32(0), /*locality=*/builder.getInt32(3), /*isData=*/builder.getInt32(1)});
}

TileValue Memory::load(const Tile &tile, Address address) {
  LoopSet shape = tile.shapeOf(address.linear) | address.inRange.shape;
  address.inRange = tile.intersect(builder, address.inRange, tile.existingLanes(builder, shape));
  Layout layout = layOut(tile, address, shape, maxLoadGap);
  llvm::Value *first = firstElement(tile, address);
  llvm::SmallVector<llvm::Value *> parts;
  int partLength = 1;
  for (const Run &run : layout.runs) {
    llvm::Type *type = typeWithLanes(address.type, run.length());
    partLength = std::max(partLength, run.length());
    if (layout.mask != nullptr) {
      parts.push_back(builder.CreateMaskedLoad(type, pointerTo(tile, shape, run, address, first, nullptr),
                                               alignmentOf(address), layout.mask,
                                               llvm::Constant::getNullValue(type)));
      continue;
    }
    llvm::Value *pointer =
        pointerTo(tile, shape, run, address, first, address.inRange.value != nullptr ? zeros() : nullptr);
    prefetch(address, pointer, run.length());
    parts.push_back(loadRun(address, pointer, run.length()));
  }
  llvm::SmallVector<int> lanes;
  for (auto [run, place] : layout.places)
    lanes.push_back((run * partLength) + place);
  return {pickLanes(builder, join(parts, partLength), lanes), shape};
}

void Memory::store(const Tile &tile, Address address, TileValue value) {
  LoopSet shape = tile.shapeOf(address.linear) | address.inRange.shape | value.shape;
  address.inRange = tile.intersect(builder, address.inRange, tile.existingLanes(builder, shape));
  Layout layout = layOut(tile, address, shape, /*maxGap=*/1);
  llvm::SmallVector<int> lanes;
  for (const Run &run : layout.runs)
    llvm::append_range(lanes, run.lanes);
  llvm::Value *ordered = pickLanes(builder, tile.broadcast(builder, value, shape), lanes);

  llvm::Value *first = firstElement(tile, address);
  int done = 0;
  for (const Run &run : layout.runs) {
    llvm::Value *part = sliceLanes(builder, ordered, done, run.length());
    done += run.length();
    bool diverts = address.inRange.value != nullptr && layout.mask == nullptr;
    llvm::Value *pointer = pointerTo(tile, shape, run, address, first, diverts ? sink() : nullptr);

    if (layout.mask != nullptr)
      builder.CreateMaskedStore(part, pointer, alignmentOf(address), layout.mask);
    else
      builder.CreateAlignedStore(part, pointer, alignmentOf(address));
  }
}

} // namespace allot::cpu
