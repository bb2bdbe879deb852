#pragma once

#include "frontend/layers/Description.h"
#include "frontend/layers/LayerKinds.h"

#include <map>

namespace allot::frontend {

/// Expands a description's modules, blocks and repeats into one graph, and wires its layers. Failures are
/// left in the builder.
class Network {
public:
  Network(const Description &description, LayerContext &context, const Graph &graph);

  void addInput(llvm::StringRef name, Value value);
  /// Lowers the top-level layers, and gives the last one's result.
  Value lowerAll(Value firstInput);

  /// An input of the model, or a layer by its path; null if there is none.
  Value find(llvm::StringRef path) const { return values.lookup(path); }

private:
  using Parameters = std::map<std::string, int64_t, std::less<>>;
  using Layers = google::protobuf::RepeatedPtrField<layers::Layer>;

  struct Scope {
    std::string path;
    llvm::ArrayRef<Value> inputs;
    const Parameters &parameters;
    /// Where `from` looks next.
    const Scope *outer = nullptr;
    int depth = 0;
  };

  Value lowerSequence(const Layers &sequence, const Scope &scope);
  Value lowerOnce(const layers::Layer &layer, const std::string &path, llvm::ArrayRef<Value> inputs,
                  const Scope &scope);
  Value useBlock(const layers::Layer &layer, const std::string &path, llvm::ArrayRef<Value> inputs,
                 const Scope &scope);
  layers::Layer withSettings(const layers::Layer &layer, const Parameters &settings);
  void enter(const layers::Layer &layer, const std::string &path);
  void define(const std::string &path, Value value);
  Value resolve(llvm::StringRef name, const Scope &scope);
  int64_t evaluate(llvm::StringRef expression, const Scope &scope);
  Parameters settingsOf(const layers::Layer &layer, const Scope &scope);

  const Description &description;
  LayerContext &context;
  const Graph &graph;
  Builder &b;
  llvm::StringMap<const layers::Block *> blocks;
  llvm::StringMap<Value> modelInputs, values;
  int64_t expanded = 0;
};

} // namespace allot::frontend
