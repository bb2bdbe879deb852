#pragma once

#include "codegen/driver/Compile.h"
#include "codegen/report/Report.h"
#include "frontend/Import.h"
#include "tests/support/Errors.h"
#include "tests/support/Transformer.h"

#include <gtest/gtest.h>

namespace allot::test {

inline Module example(const std::string &name) {
  return must(importModels({.models = {ALLOT_SOURCE_DIR "/examples/" + name + ".pbtxt"}}));
}

using ParameterMaker = std::function<Value(const std::string &name, const Shape &)>;

/// With the same graph for training and for inference. Reading a weight fails the test.
inline Module modelOf(llvm::function_ref<Value(Builder &, const ParameterMaker &)> build) {
  Module module;
  for (llvm::StringRef name : {trainProgram, inferProgram}) {
    Graph graph{.name = name.str()};
    Builder b(graph);
    Value logits = build(b, [&](const std::string &weight, const Shape &extents) {
      TensorType type{ElementType::F32, extents};
      auto refuse = [weight](llvm::MutableArrayRef<uint8_t>) { ADD_FAILURE() << "planning read " << weight; };
      if (!module.findVariable(weight))
        module.addVariable({.name = weight, .type = type, .initial = Blob::lazy(type.sizeBytes(1), refuse)});
      return b.read(*module.findVariable(weight));
    });
    graph.outputs = {{"logits", logits}};
    must(b.takeError());
    module.graphs.push_back(std::move(graph));
  }
  return module;
}

inline Module languageModel(const Transformer &shape) {
  return modelOf([&](Builder &b, const ParameterMaker &parameter) {
    return shape.build(b, b.input("tokens", {ElementType::I64, {Extent::batch(), shape.length}}), parameter);
  });
}

/// With AdamW and cross-entropy.
inline CompileOptions trainingOn(Cluster cluster, int64_t batch, llvm::StringRef strategy = "auto") {
  return {.cluster = std::move(cluster),
          .batch = batch,
          .objectives = {objectiveForModel({}, {.kind = OptimizerOptions::AdamW})},
          .strategy = must(parseStrategy(strategy))};
}
inline CompileOptions trainingOn(llvm::StringRef cluster, int64_t batch, llvm::StringRef strategy = "auto") {
  return trainingOn(must(parseCluster(cluster)), batch, strategy);
}

inline Report reportIn(const plan::Plan &plan) { return must(parseReport(plan.report, "plan")); }

} // namespace allot::test
