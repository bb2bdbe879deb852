#include "frontend/Variants.h"

#include "frontend/Limits.h"

#include <llvm/ADT/StringSet.h>

namespace allot::frontend {
namespace {

using Sizes = std::map<std::string, int64_t>;

llvm::Expected<std::vector<Sizes>> combinations(const ImportOptions &options) {
  std::vector<Sizes> all = {options.dims};
  for (const auto &[name, choices] : options.dimChoices) {
    std::vector<Sizes> longer;
    for (const Sizes &sizes : all)
      for (auto [position, size] : llvm::enumerate(choices))
        if (std::ssize(longer) <= maxVariants &&
            !llvm::is_contained(llvm::ArrayRef(choices).take_front(position), size))
          longer.emplace_back(sizes)[name] = size;
    if (longer.empty() || std::ssize(longer) > maxVariants)
      return userError("--dim " + name,
                       "a plan can have 1 to " + llvm::Twine(maxVariants) + " combinations of sizes",
                       "list fewer sizes, and pad the data to those");
    all = std::move(longer);
  }
  return all;
}

llvm::Error checkSameWeights(const Module &first, const Module &other, const ImportOptions &options) {
  for (const Variable &variable : other.variables())
    if (const Variable *known = first.findVariable(variable.name); !known || known->type != variable.type)
      return userError("--dim " + options.dimChoices.begin()->first,
                       "the shape of '" + variable.name +
                           "' depends on the size, so the sizes cannot share weights",
                       "give one size, or pool to a fixed size before that layer");
  return llvm::Error::success();
}

} // namespace

llvm::Expected<Module>
importVariants(const ImportOptions &options,
               llvm::function_ref<llvm::Expected<Module>(const ImportOptions &)> import) {
  ALLOT_ASSIGN(std::vector<Sizes> variants, combinations(options));
  ImportOptions own = options;
  llvm::StringSet<> warnings;
  own.warn = [&](llvm::StringRef message) {
    if (options.warn && warnings.insert(message).second)
      options.warn(message);
  };
  own.dims = variants.front();
  ALLOT_ASSIGN(Module module, import(own));
  own.summary = nullptr;
  for (size_t number = 1; number < variants.size(); ++number) {
    own.dims = variants[number];
    ALLOT_ASSIGN(Module variant, import(own));
    ALLOT_TRY(checkSameWeights(module, variant, options));
    for (Graph &graph : variant.graphs) {
      graph.name += "#" + std::to_string(number);
      module.graphs.push_back(std::move(graph));
    }
  }
  return module;
}

} // namespace allot::frontend
