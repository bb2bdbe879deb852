#pragma once

#include "codegen/cpu/Tile.h"

namespace allot::cpu {

/// The elements that the points of a tile load or store.
struct Address {
  llvm::Value *base = nullptr;
  /// The type of an element in memory.
  llvm::Type *type = nullptr;
  /// The position is `linear` plus `computed`, if that is set.
  Linear linear;
  TileValue computed;
  /// If set, memory is touched only where this is true. It is set if `computed` is, and its shape
  /// includes that of `computed`.
  TileValue inRange;
  /// Nothing in the kernel writes these elements.
  bool readOnly = false;
  /// If not 0, the elements this much further on are prefetched. They need not exist.
  int64_t lookahead = 0;
};

/// Emits the loads and stores of one function. They use vectors wherever elements are adjacent, have no
/// branches, and touch nothing before the first or after the last element that is in range. Lanes that
/// do not exist are out of range.
class Memory {
public:
  explicit Memory(Builder &builder) : builder(builder) {}

  /// Gives 0 where the address is out of range.
  TileValue load(const Tile &tile, Address address);
  /// No two points of the tile that are in range may share an element.
  void store(const Tile &tile, Address address, TileValue value);

private:
  struct Run;
  struct Layout;

  Layout layOut(const Tile &tile, const Address &address, LoopSet shape, int maxGap);
  llvm::Value *firstElement(const Tile &tile, const Address &address);
  llvm::Value *pointerTo(const Tile &tile, LoopSet shape, const Run &run, const Address &address,
                         llvm::Value *first, llvm::Value *fallback);
  llvm::Value *join(llvm::ArrayRef<llvm::Value *> parts, int partLength);
  llvm::Value *loadRun(const Address &address, llvm::Value *pointer, int length);
  void prefetch(const Address &address, llvm::Value *pointer, int length);
  llvm::Value *zeros();
  llvm::Value *sink();

  Builder &builder;
  llvm::Value *zerosArray = nullptr;
  llvm::Value *sinkArray = nullptr;
};

} // namespace allot::cpu
