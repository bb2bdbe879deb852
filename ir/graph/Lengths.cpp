#include "ir/graph/Lengths.h"

#include "ir/graph/Ops.h"

#include <llvm/ADT/SetVector.h>
#include <llvm/ADT/StringExtras.h>

#include <set>

namespace allot {

using Symbol = plan::Size::Symbol;

static void forEachNamedLength(const Node &node, llvm::function_ref<void(const plan::Length &)> visit) {
  auto visitExtent = [&](Extent extent) {
    if (extent.lengths)
      plan::forEachNamedLength(extent.lengths->value, visit);
  };
  for (const Dim &dim : node.type.shape)
    visitExtent(dim.size);
  for (const Attributes::Entry &entry : node.attributes.entries())
    if (const auto *extent = std::get_if<Extent>(&entry.second))
      visitExtent(*extent);
}

bool isLengthName(llvm::StringRef name) {
  return !name.empty() && !llvm::isDigit(name.front()) &&
         llvm::all_of(name, [](char c) { return llvm::isAlnum(c) || c == '_'; }) && name != "B" &&
         !parseElementType(name) && !llvm::is_contained({"inf", "infinity", "nan"}, name.lower());
}

std::vector<const plan::Length *> namedLengthsOf(const Graph &graph) {
  llvm::SmallSetVector<const plan::Length *, 4> lengths;
  for (const auto &node : graph.nodes)
    forEachNamedLength(*node, [&](const plan::Length &length) { lengths.insert(&length); });
  return {lengths.begin(), lengths.end()};
}

static std::set<Symbol> symbolsGivenBy(llvm::ArrayRef<Value> inputs) {
  std::set<Symbol> known;
  auto isKnown = [&](Symbol symbol) { return known.contains(symbol); };
  for (bool isLearning = true; std::exchange(isLearning, false);)
    for (Value input : inputs)
      for (const Dim &dim : input->type.shape)
        if (std::optional<Symbol> given = plan::symbolGivenBy(toSize(dim.size), isKnown))
          isLearning = known.insert(*given).second;
  return known;
}

std::vector<Value> inputsThatGiveSizes(const Graph &whole, const Graph &part) {
  std::set<Symbol> wanted = {{Symbol::Batch}};
  for (const plan::Length *length : namedLengthsOf(part))
    wanted.insert({.kind = Symbol::Length, .length = length});
  auto countWanted = [&](llvm::ArrayRef<Value> inputs) {
    return llvm::count_if(symbolsGivenBy(inputs), [&](Symbol symbol) { return wanted.contains(symbol); });
  };
  std::vector<Value> read = part.inputs(), others = whole.inputs();
  auto with = [&](llvm::ArrayRef<Value> more) {
    std::vector<Value> inputs = read;
    llvm::append_range(inputs, more);
    return inputs;
  };
  int64_t knowable = countWanted(with(others));
  if (countWanted(read) == knowable)
    return {};
  // Drops each input that the rest can do without, from the last.
  for (size_t position = others.size(); position-- > 0;) {
    std::vector<Value> fewer = others;
    fewer.erase(fewer.begin() + static_cast<ptrdiff_t>(position));
    if (countWanted(with(fewer)) == knowable)
      others = std::move(fewer);
  }
  return others;
}

llvm::Error checkInputsGiveLengths(const Graph &graph) {
  std::set<Symbol> known = symbolsGivenBy(graph.inputs());
  for (const auto &node : graph.nodes) {
    const plan::Length *unknown = nullptr;
    forEachNamedLength(*node, [&](const plan::Length &length) {
      if (!known.contains({.kind = Symbol::Length, .length = &length}))
        unknown = &length;
    });
    if (unknown)
      return nodeError(
          *node->origin, "the shapes of the inputs do not give the length '" + unknown->name + "'",
          "make it the size of an input's axis, or add an empty input of type u8[" + unknown->name + ",0]");
    if (node->is(ops::input) && node->type.elementCount().hasBatch() && !known.contains({Symbol::Batch}))
      return nodeError(*node->origin, "the shapes of the inputs do not give the batch",
                       "make it the size of an input's axis, or add an empty input of type u8[B,0]");
  }
  return llvm::Error::success();
}

} // namespace allot
