#pragma once

#include "codegen/cuda/Count.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/FormatVariadic.h>

#include <string>

namespace allot::cuda {

/// `llvm::formatv` as a string.
template <class... Arguments> std::string text(const char *format, const Arguments &...arguments) {
  return llvm::formatv(format, arguments...);
}

/// Indented lines of CUDA C++ for the body of an entry, and the numbers that they need as arguments.
class Source {
public:
  explicit Source(size_t depth) : depth(depth) {}

  template <class... Arguments> void line(const char *format, const Arguments &...arguments) {
    lines.append(2 * depth, ' ');
    lines += text(format, arguments...) + "\n";
  }
  /// Writes the head of a block, which `close` ends.
  template <class... Arguments> void open(const char *format, const Arguments &...arguments) {
    line("{0}{1}{{", text(format, arguments...), *format ? " " : "");
    ++depth;
  }
  /// Opens a block that runs if `condition` holds, or always if it is empty.
  void openIf(const std::string &condition) { condition.empty() ? open("") : open("if ({0})", condition); }
  void close() {
    --depth;
    line("}");
  }

  /// A literal, or the name of the argument that holds `count`: `nk` for `arguments()[k]`.
  std::string number(const Count &count) {
    if (count.isConstant())
      return count.str();
    auto known = llvm::find_if(counts, [&](const Count &other) { return other.str() == count.str(); });
    size_t position = known - counts.begin();
    if (known == counts.end())
      counts.push_back(count);
    return text("n{0}", position);
  }

  const std::vector<Count> &arguments() const { return counts; }
  const std::string &str() const { return lines; }

private:
  size_t depth;
  std::string lines;
  std::vector<Count> counts;
};

} // namespace allot::cuda
