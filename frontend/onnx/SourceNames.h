#pragma once

#include "frontend/onnx/ModulePaths.h"

#include <map>

namespace allot::frontend {

/// For each name that an exporter made up for a trainable weight: the parameters that its uses stand for,
/// such as "fc.weight" for "onnx::MatMul_12". A name that shows none is left out.
using SourceNames = std::map<std::string, std::vector<std::string>, std::less<>>;

SourceNames findSourceNames(const onnx::GraphProto &graph, const Initializers &initializers,
                            const ModulePaths &modules);

/// Whether neither the variable's own name nor one from its source tells which module it belongs to.
bool hasUnknownModule(const Variable &variable, const Provenance &provenance);

} // namespace allot::frontend
