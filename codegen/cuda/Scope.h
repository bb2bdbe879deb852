#pragma once

#include "codegen/cuda/Pass.h"
#include "codegen/cuda/Source.h"

namespace allot::cuda {

/// Writes the values of a kernel inside one C++ block. Copy it on entering a nested block.
///
/// Operand n is the pointer `pn`, loop n has the variable `in`, and instruction n the variable `vn`. A thread
/// covers `width()` iterations of one loop at a time; a value that depends on that loop has a variable for
/// each element, and others have one.
class Scope {
public:
  using Names = llvm::SmallVector<std::string, 4>;

  /// With `isWide`, counters and loop variables have 64 bits.
  Scope(const AccessAnalysis &analysis, Source &out, bool isWide)
      : analysis(analysis), out(out), isWide(isWide), names(analysis.kernel.instructions.size()) {}

  const char *counterType() const { return isWide ? "u64" : "u32"; }
  /// A literal, or the name of an argument.
  std::string number(const plan::Size &size) const { return out.number({size, analysis.kernel}); }
  int width() const { return vector.width; }

  void defineLoop(int loop, const std::string &value);
  /// Defines the variables of `walk` at step `counter`, which is a name. The steps of a peeled walk
  /// start at the variable `head`.
  void enter(const Walk &walk, const std::string &counter);

  /// Says that an instruction's value is in these variables: one, or one for each element.
  void define(int id, Names variables) { names[id] = std::move(variables); }
  /// Evaluates an instruction unless that has been done, and gives one element of it.
  std::string value(int id, int element = 0);
  /// Evaluates those of `needed` that depend on none of `loops`.
  void hoist(const llvm::BitVector &needed, const LoopSet &loops);
  /// Issues the loads among `needed`, so that they are in flight together and come before any store.
  void load(const llvm::BitVector &needed);

  void store(const plan::Store &store);
  /// Stores or adds `values`, one for each element, at `offset` from the operand's base.
  void storeAt(const plan::Store &store, const std::string &offset, const Names &values,
               const std::string &condition = "");
  /// The checks of `access`; empty if they cannot fail.
  std::string condition(const plan::Access &access, int element = 0);
  std::string sum(const plan::Affine &affine, int element = 0) const;
  /// In elements. Valid only where the checks pass.
  std::string offset(const plan::Access &access, int element = 0);

  const AccessAnalysis &analysis;
  Source &out;

private:
  bool varies(const LoopSet &loops) const { return width() > 1 && loops[vectorLoop()]; }
  int vectorLoop() const { return vector.loops.back(); }
  bool isVector(const plan::Access &access) const;
  void addTerm(std::string &sum, const std::string &variable, const plan::Size &factor) const;
  std::string expression(int id, int element);
  void evaluate(int id);
  void loadVector(int id);

  bool isWide;
  /// The walk, if any, whose steps cover several iterations.
  Walk vector;
  std::vector<Names> names;
};

} // namespace allot::cuda
