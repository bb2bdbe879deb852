#include "passes/Pipeline.h"

#include "ir/graph/Verifier.h"
#include "ir/support/ProgramName.h"
#include "passes/Passes.h"

#include <llvm/ADT/StringExtras.h>

#include <array>

namespace allot {

llvm::ArrayRef<Pass> allPasses() {
  static constexpr std::array<Pass, 11> passes = {{
      {"freeze", "mark the parameters that --freeze matches", freeze},
      {"add-loss", "make the loss the training graph's one output", addLoss},
      {"simplify", "fold views and identities, share equal nodes, drop dead ones", simplify},
      {"place", "give each node its devices and layout, with conversions between", place},
      {"form-regions", "wrap each parallel module with its own scatter, broadcast and gather", formRegions},
      {"merge-regions", "join neighbouring regions into segments with one broadcast each", mergeRegions},
      {"partition", "expand composites into local ops and the collectives that they need", partition},
      {"differentiate", "add the gradient of the loss for each trained parameter", differentiate},
      {"add-optimizer", "turn the gradients into updates", addOptimizer},
      {"fold-scales", "for inference, fold BatchNorm into the weights before it", foldScales},
      {"mix-precision", "with --precision bf16, multiply and send gradients in bf16", mixPrecision},
  }};
  return passes;
}

llvm::Error runPasses(Module &module, llvm::ArrayRef<llvm::StringRef> names, const CompileOptions &options) {
  for (llvm::StringRef name : names) {
    const Pass *pass = llvm::find_if(allPasses(), [&](const Pass &known) { return known.name == name; });
    if (pass == allPasses().end())
      return userError(
          "--passes", "there is no pass '" + name + "'",
          "use " +
              llvm::join(llvm::map_range(allPasses(), [](const Pass &known) { return known.name; }), ", "));
    ALLOT_TRY(pass->run(module, options));
    if (llvm::Error error = verify(module))
      return internalError("after " + name + ": " + llvm::toString(std::move(error)));
  }
  return llvm::Error::success();
}

llvm::Expected<std::vector<Graph *>> findTrainGraphs(Module &module) {
  std::vector<Graph *> graphs;
  for (Graph &graph : module.graphs)
    if (programKindOf(graph.name) == ProgramName::Train)
      graphs.push_back(&graph);
  if (graphs.empty() || llvm::any_of(graphs, [](const Graph *graph) { return graph->outputs.empty(); }))
    return userError("", "there is no graph @train with an output", "name the graph to be trained @train");
  return graphs;
}

} // namespace allot
