#include "frontend/Dimensions.h"

#include "ir/graph/Lengths.h"
#include "ir/graph/Scanner.h"
#include "ir/support/Diagnostics.h"

#include <llvm/ADT/StringExtras.h>

namespace allot::frontend {
namespace {

/// A dimension may have any name, but a length's is an identifier.
std::string lengthNameOf(std::string name) {
  std::ranges::replace_if(name, std::not_fn(llvm::isAlnum), '_');
  return isLengthName(name) ? name : "_" + name;
}

/// LEAST..GREATEST, or LEAST..GREATEST:STEP.
std::optional<plan::LengthRange> parseRange(llvm::StringRef text) {
  auto [least, rest] = text.split("..");
  auto [greatest, step] = rest.split(':');
  plan::LengthRange range;
  bool isRead = llvm::to_integer(least.trim(), range.least, 10) &&
                llvm::to_integer(greatest.trim(), range.greatest, 10) &&
                (!rest.contains(':') || llvm::to_integer(step.trim(), range.step, 10));
  return isRead && range.isValid() ? std::optional(range) : std::nullopt;
}

} // namespace

llvm::Error readDimension(ImportOptions &options, llvm::StringRef text) {
  auto [given, value] = text.rsplit('=');
  if (given.empty() || value.empty())
    return badValue("--dim", text, "NAME=N, such as seq=128, or a range, such as seq=1..512");
  std::string name = given.str();
  if (value == "batch") {
    options.batchDims.push_back(name);
    return llvm::Error::success();
  }
  options.dims.erase(name);
  options.dimChoices.erase(name);
  options.dimRanges.erase(name);
  options.dimFormulas.erase(name);
  if (value.contains("..")) {
    std::optional<plan::LengthRange> range = parseRange(value);
    if (!range)
      return badValue(
          "--dim", text,
          "the least and the greatest size, up to 2^31, as in seq=1..512; or two multiples of a step, as "
          "in height=64..512:32");
    options.dimRanges[name] = *range;
  } else if (llvm::any_of(value, llvm::isAlpha) && value.find_first_of("+-*/") != llvm::StringRef::npos) {
    options.dimFormulas[name] = value.str();
  } else {
    std::vector<int64_t> sizes;
    for (llvm::StringRef size : llvm::split(value, ','))
      if (!llvm::to_integer(size.trim(), sizes.emplace_back(), 10) || sizes.back() < 1 ||
          sizes.back() > INT32_MAX)
        return badValue("--dim", size.trim(),
                        "a whole number from 1 to 2^31 - 1, or a range, such as 1..512");
    options.dims[name] = sizes.front();
    if (sizes.size() > 1)
      options.dimChoices[name] = sizes;
  }
  return llvm::Error::success();
}

std::vector<std::string> statedDimensions(const ImportOptions &options) {
  std::vector<std::string> names;
  llvm::append_range(names, llvm::make_first_range(options.dims));
  llvm::append_range(names, llvm::make_first_range(options.dimRanges));
  llvm::append_range(names, llvm::make_first_range(options.dimFormulas));
  return names;
}

llvm::Expected<std::map<std::string, Extent>> extentsOfDimensions(const ImportOptions &options) {
  std::map<std::string, Extent> extents(options.dims.begin(), options.dims.end());
  for (const auto &[name, range] : options.dimRanges)
    extents[name] = Extent::of(plan::namedLength(lengthNameOf(name), range));
  std::map<std::string, Extent> all = extents;
  for (const auto &[name, formula] : options.dimFormulas)
    if (llvm::errorToBool(evaluateFormula(formula, extents).moveInto(all[name])))
      return badValue("--dim " + name, formula,
                      "a formula in dimensions that --dim gives a size or a range, such as past+seq");
  return all;
}

llvm::Expected<Extent> evaluateFormula(llvm::StringRef formula,
                                       const std::map<std::string, Extent> &extents) {
  Scanner scan(formula, "");
  for (const auto &[name, extent] : extents)
    scan.defineLength(lengthNameOf(name), extent);
  Extent value = scan.extent();
  if (!scan.atEnd())
    scan.failExpecting("the end of the formula");
  ALLOT_TRY(scan.takeError());
  return value;
}

} // namespace allot::frontend
