#pragma once

#include "frontend/Import.h"

// What `--dim` says of a model's symbolic dimensions.
namespace allot::frontend {

/// Reads one NAME=VALUE. A later one replaces an earlier one of its name.
llvm::Error readDimension(ImportOptions &options, llvm::StringRef text);

/// The dimensions that have a size, a range or a formula.
std::vector<std::string> statedDimensions(const ImportOptions &options);

/// The extent of each of those.
llvm::Expected<std::map<std::string, Extent>> extentsOfDimensions(const ImportOptions &options);

/// The value of a formula in dimensions, such as "past + seq".
llvm::Expected<Extent> evaluateFormula(llvm::StringRef formula, const std::map<std::string, Extent> &extents);

} // namespace allot::frontend
