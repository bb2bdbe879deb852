#pragma once

#include "frontend/onnx/ConstantFolder.h"
#include "frontend/onnx/ModulePaths.h"
#include "frontend/onnx/OnnxNode.h"
#include "frontend/onnx/TrainingNoise.h"

#include <llvm/ADT/MapVector.h>

namespace allot::frontend {

/// A model, and what has been worked out about it for all of its lowerings.
struct AnalyzedModel {
  OnnxFile &file;
  const Initializers &initializers;
  ModulePaths modules;
  TrainingNoise noise;
};

/// Lowers an ONNX graph's nodes, in order, into the training or the inference graph.
class GraphLowering {
public:
  GraphLowering(const AnalyzedModel &model, Graph &graph)
      : onnxFile(model.file), initializers(model.initializers), modules(model.modules), noise(model.noise),
        graph(graph), b(graph), constants(graph) {}

  const OnnxFile &file() const { return onnxFile; }
  bool training() const { return graph.name == trainProgram; }
  const Graph &lowered() const { return graph; }
  Builder &builder() { return b; }
  ConstantFolder &folder() { return constants; }
  AxisAnnotations &annotations() { return axisAnnotations; }
  ModelSummary &modes() { return exportedModes; }

  /// Lowers the main graph, whose inputs must have been bound.
  llvm::Error lowerAll();
  llvm::Expected<std::vector<Binding>> inlineSubgraph(const onnx::GraphProto &subgraph,
                                                      llvm::ArrayRef<Binding> arguments);

  void bind(llvm::StringRef name, Binding binding);
  /// Null if nothing has that name. An initializer is read at its first use, so that it has that origin.
  const Binding *find(llvm::StringRef name);

  llvm::Expected<Value> constant(const onnx::TensorProto &proto);
  int64_t newRandomStream() { return nextStream++; }
  /// Later nodes see the new value, and the last one is assigned.
  void updateStatistic(llvm::StringRef name, Value value);

private:
  llvm::Error lowerNode(const onnx::NodeProto &proto);
  llvm::Expected<Binding> use(llvm::StringRef name);

  OnnxFile &onnxFile;
  const Initializers &initializers;
  const ModulePaths &modules;
  const TrainingNoise &noise;
  Graph &graph;
  Builder b;
  ConstantFolder constants;
  llvm::StringMap<Binding> bindings;
  llvm::MapVector<const Variable *, Value> updates;
  int64_t nextStream = 0, loweredCount = 0;
  AxisAnnotations axisAnnotations;
  ModelSummary exportedModes;
};

} // namespace allot::frontend
