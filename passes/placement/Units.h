#pragma once

#include "ir/graph/Graph.h"

// A graph as a chain of layers, which is how a pipeline sees it.
namespace allot {

/// Neighbouring nodes that stay on one stage. A unit begins where the least data is in flight before the
/// first use of a parameter, or where a repeated block begins.
struct Unit {
  /// Those that no earlier unit uses.
  std::vector<std::string> parameters;
  /// The repeated block that it lies in, by its module's name; empty outside blocks.
  std::string block;
  /// The nodes that depend on both the data and the parameters, in order.
  std::vector<Value> work;
};

struct UnitChain {
  /// There is at least one.
  std::vector<Unit> units;
  /// By `Node::id`. A node that is no unit's work, such as a weight or a mask, goes with its first user.
  std::vector<int> unitOfNode;
};

/// Each repeated block is one unit, unless that leaves fewer than `leastCount`. Each layer with parameters is
/// then a unit, and there may still be fewer.
UnitChain findUnits(const Graph &graph, const Module &module, size_t leastCount = 1);

/// A model with each run of equal units cut to its first, its second and its last.
struct ShortenedModel {
  /// It has one graph, which costs per unit what the model's does, and computes nothing of use.
  Module module;
  /// For each unit of the model, the one here that stands for it.
  std::vector<int> standIns;
  /// By `Node::id`.
  std::vector<int> unitOfNode;
};
llvm::Expected<ShortenedModel> shorten(const Module &module, const Graph &graph, const UnitChain &chain);

} // namespace allot
