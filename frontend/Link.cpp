#include "frontend/Link.h"

#include "ir/graph/Ops.h"
#include "ir/graph/Rewrite.h"

namespace allot::frontend {
namespace {

/// Builds one graph of the linked module.
class GraphLinker {
public:
  GraphLinker(Graph &graph, size_t graphIndex) : b(graph), graphIndex(graphIndex) {}

  llvm::Error append(const ChainedFile &file) {
    const Graph &source = file.imported.module.graphs[graphIndex];
    int64_t firstStream = nextStream;
    std::vector<Value> copies;
    for (const auto &node : source.nodes) {
      b.deriveFrom(*node);
      b.setOrigin({node->origin->file, node->origin->place, joinPath(file.prefix, node->origin->module)});
      llvm::SmallVector<Value> operands;
      for (Value input : node->inputs)
        operands.push_back(copies[input->id]);
      copies.push_back(node->is(ops::input) ? linkInput(file, *node)
                                            : copyRenamed(*node, operands, file.prefix, firstStream));
    }
    std::vector<Value> &results = outputs.emplace_back();
    for (const GraphOutput &output : source.outputs)
      results.push_back(copies[output.value->id]);
    return b.takeError();
  }

  Value valueAt(Port port) const { return outputs[port.file][port.output]; }

private:
  Value linkInput(const ChainedFile &file, const Node &node) {
    if (auto feed = file.feeds.find(node.symbol()); feed != file.feeds.end())
      return valueAt(feed->second);
    Value &input = inputs[node.symbol()];
    if (!input)
      input = copyNode(b, node, {});
    if (!b.failed() && input->type != node.type)
      return b.fail("takes '" + node.symbol() + "' from the data as " + node.type.str() + ", but " +
                        input->origin->file + " takes it as " + input->type.str(),
                    "rename one of the two inputs, or feed this one with --connect");
    return input;
  }

  Value copyRenamed(Node node, llvm::ArrayRef<Value> operands, llvm::StringRef prefix, int64_t firstStream) {
    if (node.op->kind == OpKind::Access)
      node.attributes.setText("name", joinPath(prefix, node.symbol()));
    if (node.attributes.has("stream")) {
      // Hand-written streams may be any integers, and their sums may wrap.
      uint64_t stream = static_cast<uint64_t>(firstStream) + node.attributes.integer("stream");
      node.attributes.setInteger("stream", static_cast<int64_t>(stream));
      nextStream = std::max(nextStream, static_cast<int64_t>(stream + 1));
    }
    return copyNode(b, node, operands);
  }

  Builder b;
  size_t graphIndex;
  llvm::StringMap<Value> inputs;
  std::vector<std::vector<Value>> outputs;
  int64_t nextStream = 0;
};

} // namespace

llvm::Expected<Module> link(llvm::ArrayRef<ChainedFile> files, llvm::ArrayRef<ChainOutput> outputs) {
  Module module;
  for (const ChainedFile &file : files)
    for (Variable variable : file.imported.module.variables()) {
      variable.name = joinPath(file.prefix, variable.name);
      for (std::string &alias : variable.aliases)
        alias = joinPath(file.prefix, alias);
      if (module.findVariable(variable.name))
        return userError(file.path, "another model file also has a variable named '" + variable.name + "'",
                         "give each file a name of its own, as in NAME=FILE");
      module.addVariable(std::move(variable));
    }

  for (const Graph &first : files.front().imported.module.graphs) {
    Graph graph{.name = first.name};
    GraphLinker linker(graph, module.graphs.size());
    for (const ChainedFile &file : files)
      ALLOT_TRY(linker.append(file));
    for (const ChainOutput &output : outputs)
      graph.outputs.push_back({output.name, linker.valueAt(output.port)});
    if (outputs.empty())
      for (auto [position, output] :
           llvm::enumerate(files.back().imported.module.graphs[module.graphs.size()].outputs))
        graph.outputs.push_back({output.name, linker.valueAt({files.size() - 1, position})});
    removeDeadNodes(graph);
    module.graphs.push_back(std::move(graph));
  }
  return module;
}

} // namespace allot::frontend
