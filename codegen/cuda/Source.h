#pragma once

#include <llvm/Support/FormatVariadic.h>

#include <string>

namespace allot::cuda {

/// `llvm::formatv` as a string.
template <class... Arguments> std::string text(const char *format, const Arguments &...arguments) {
  return llvm::formatv(format, arguments...);
}

/// Indented lines of CUDA C++.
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

  const std::string &str() const { return lines; }

private:
  size_t depth;
  std::string lines;
};

} // namespace allot::cuda
