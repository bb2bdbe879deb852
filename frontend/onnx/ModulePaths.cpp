#include "frontend/onnx/ModulePaths.h"

#include "frontend/ModelFile.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringSet.h>

namespace allot::frontend {
namespace {

/// Reads names such as "/layer1/layer1.0/relu_1/Relu".
class ScriptNames {
public:
  explicit ScriptNames(const Initializers &initializers) {
    for (const Variable &variable : initializers.variables())
      for (llvm::StringRef path = parentOf(variable.name); !path.empty(); path = parentOf(path))
        owners.insert(path);
  }

  /// `owner` is the module of a parameter that the node uses, if it uses any.
  std::optional<std::string> pathOf(llvm::StringRef name, llvm::StringRef owner) {
    if (!name.consume_front("/"))
      return std::nullopt;
    llvm::SmallVector<llvm::StringRef> scopes;
    name.split(scopes, '/');
    scopes.pop_back();
    std::string path;
    llvm::StringRef previous;
    for (llvm::StringRef scope : scopes) {
      // A numbered child repeats its parent's name: "layer1/layer1.0".
      llvm::StringRef added = scope;
      if (!previous.empty() && scope.starts_with((previous + ".").str()))
        added = scope.drop_front(previous.size() + 1);
      path = withoutCallNumber(joinPath(path, added));
      seen.insert(path);
      previous = scope;
    }
    // A container that is never called leaves no scope, but it is in its parameters' names.
    if (!owners.contains(path) && !previous.empty() && owner.ends_with(("." + previous).str()))
      return owner.str();
    return path;
  }

private:
  /// A module's second call is "relu_1". But "ln_1" may be a module's own name.
  std::string withoutCallNumber(llvm::StringRef path) const {
    auto [base, number] = path.rsplit('_');
    bool isCall = !number.empty() && llvm::all_of(number, llvm::isDigit) && seen.contains(base) &&
                  !owners.contains(path);
    return (isCall ? base : path).str();
  }

  llvm::StringSet<> owners, seen;
};

} // namespace

ModulePaths findModulePaths(const onnx::GraphProto &graph, const Initializers &initializers) {
  ModulePaths paths;
  ScriptNames scriptNames(initializers);
  llvm::StringMap<std::string> producers;
  forEachNode(graph, [&](const onnx::NodeProto &node) {
    llvm::StringRef owner;
    std::string inherited;
    for (const std::string &input : node.input()) {
      if (llvm::StringRef name = initializers.resolve(input);
          owner.empty() && initializers.findVariable(name))
        owner = parentOf(name);
      if (inherited.empty())
        inherited = producers.lookup(input);
    }
    std::optional<std::string> path = dynamoModuleOf(node);
    if (!path)
      path = scriptNames.pathOf(node.name(), owner);
    paths[&node] = path.value_or(owner.empty() ? inherited : owner.str());
    for (const std::string &output : node.output())
      if (!output.empty())
        producers[output] = paths[&node];
  });
  return paths;
}

} // namespace allot::frontend
