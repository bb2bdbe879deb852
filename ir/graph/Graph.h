#pragma once

#include "ir/graph/Attributes.h"
#include "ir/support/Error.h"
#include "ir/support/Roles.h"

#include <llvm/ADT/StringMap.h>

#include <memory>

namespace allot {

struct OpDef;

/// Where in the user's model a node comes from. Derived nodes, gradients included, inherit it.
struct Origin {
  std::string file;
  /// The place in the file, ready for a message: "node 'embed' (Gather)", "layer 'fc1' (line 12)".
  std::string place;
  /// The dotted path of the module that holds the node, such as "features.3"; empty at the top level.
  std::string module;

  /// "file: place", for the start of a message.
  std::string str() const;
  friend bool operator==(const Origin &, const Origin &) = default;
};

/// The module of the nodes that `add-loss` makes.
inline constexpr llvm::StringLiteral lossModule = "(loss)";

llvm::Error nodeError(const Origin &origin, const llvm::Twine &problem, const llvm::Twine &remedy);

struct Node;
/// A node names its first result. A `result` node reads each later one.
using Value = const Node *;

struct Node {
  const OpDef *op = nullptr;
  llvm::SmallVector<Value, 2> inputs;
  Attributes attributes;
  TensorType type;
  std::shared_ptr<const Origin> origin;
  /// The devices that run the node, each on its own piece of the operands. Empty before placement.
  DeviceGroup group;
  /// The parallel region that the node belongs to, if any.
  std::string region;
  /// The node's position in its graph, for tables indexed by node.
  int id = 0;

  bool is(const OpDef &other) const { return op == &other; }
  const TensorType &inputType(int index) const { return inputs[index]->type; }
  /// The input or variable that an `input`, `read` or `assign` names.
  llvm::StringRef symbol() const { return attributes.text("name"); }
};

struct GraphOutput {
  std::string name;
  Value value = nullptr;
};

/// Flat SSA, with operands before their users. `read` gives a variable's value from before the graph runs,
/// and `assign` takes effect after it. Passes make a new graph from an old one; see Rewrite.h.
struct Graph {
  std::string name;
  std::vector<std::unique_ptr<Node>> nodes;
  std::vector<GraphOutput> outputs;

  /// The `input` nodes, in order. After placement an input may appear once for each layout that it is needed
  /// in.
  std::vector<Value> inputs() const;
  /// For each node, the nodes that use it, once for each use.
  std::vector<llvm::SmallVector<Value, 2>> users() const;
};

struct Variable {
  std::string name;
  /// Static. After placement, `type` and `group` are the variable's home.
  TensorType type;
  VariableRole role = VariableRole::Parameter;
  /// Dense and row-major; empty for zeros.
  Blob initial;
  /// A frozen parameter gets no gradient.
  bool frozen = false;
  DeviceGroup group;
  /// The other names of a tied weight, which weights files may use. The text form leaves them out.
  std::vector<std::string> aliases;
  /// What the source program called it, where an exporter renamed it. Globs match these; weights files do
  /// not.
  std::vector<std::string> sourceNames;
  /// An exporter renamed it, and left no sign of the module that it belongs to.
  bool hasUnknownModule = false;
  /// An exporter folded a normalisation into it, so training it would not train the source's model.
  bool isFolded = false;
  /// The model declares it in BF16, though training may hold it in F32. `widen-weights` sets this.
  bool isDeclaredBf16 = false;

  /// Whether `matches` holds for its name, an alias or a source name.
  bool answersTo(llvm::function_ref<bool(llvm::StringRef)> matches) const {
    return matches(name) || llvm::any_of(aliases, matches) || llvm::any_of(sourceNames, matches);
  }
  bool isTrainable() const { return role == VariableRole::Parameter && !frozen; }
};

/// Named variables, and the graphs that read and assign them.
class Module {
public:
  std::vector<Graph> graphs;

  Graph *findGraph(llvm::StringRef name);
  const Graph *findGraph(llvm::StringRef name) const;

  /// The name must be new. Pointers to other variables do not survive this.
  Variable &addVariable(Variable variable);
  Variable *findVariable(llvm::StringRef name);
  const Variable *findVariable(llvm::StringRef name) const;
  /// In the order they were added. Names must not be changed.
  llvm::MutableArrayRef<Variable> variables() { return variableList; }
  llvm::ArrayRef<Variable> variables() const { return variableList; }

  /// A deep copy that shares the variables' data.
  Module clone() const;

private:
  std::vector<Variable> variableList;
  llvm::StringMap<size_t> variablePositions;
};

} // namespace allot
