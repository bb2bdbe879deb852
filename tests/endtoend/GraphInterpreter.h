#pragma once

#include "ir/graph/Graph.h"

#include <map>

namespace allot::test {

/// Row-major elements, by the name of an input, a variable or an output.
using Numbers = std::map<std::string, std::vector<double>>;

/// Evaluates a model's forward graph by plain loops in double precision, sharing no code with the ops' kernel
/// forms or expansions. The seed and the step are 0.
Numbers interpret(const Graph &graph, const Numbers &inputsAndVariables, int64_t batch);

} // namespace allot::test
