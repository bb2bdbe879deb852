#pragma once

#include "ir/graph/Graph.h"

namespace allot {

/// Reads the words, numbers, types and attributes of the text form. After the first error it is at the end of
/// its text, and gives empty values, so loops over it end and only the caller of the whole parse checks for
/// failure.
class Scanner {
public:
  Scanner(llvm::StringRef text, llvm::StringRef file) : rest(text), file(file) {}

  bool atEnd();
  /// The file and the line of the next token.
  Origin here();
  /// Whether the next token is on the line of the last one.
  bool onSameLine();
  bool peek(char symbol);
  bool accept(char symbol);
  void expect(char symbol);
  bool acceptKeyword(llvm::StringRef keyword);

  /// Calls `item` for each comma-separated entry up to `close`.
  void list(char close, llvm::function_ref<void()> item);
  /// Bare or quoted.
  std::string name();
  std::string string();
  int64_t integer();
  /// `depth` counts the parentheses and signs that are open.
  Extent extent(int depth = 0);
  TensorType type();
  DeviceGroup group();
  Literal literal();
  Attribute attribute();
  /// Reads what follows the keyword `length`. Later extents may use the name.
  void declareLength();
  void defineLength(llvm::StringRef name, Extent value) { lengths[name] = value; }

  /// At the line of the last token.
  void fail(const llvm::Twine &problem, const llvm::Twine &remedy);
  void fail(llvm::Error error);
  void failExpecting(const llvm::Twine &what);
  /// What was read since a failure may be malformed.
  bool failed() const { return failure.has_value(); }
  llvm::Error takeError();

private:
  void skipSpace();
  llvm::StringRef peekWord();
  llvm::StringRef peekNumber();
  void advance(size_t length);
  double real();
  Extent product(int depth);
  Extent factor(int depth);
  Extent batchPower();
  /// Whether a `*` is next, other than the one before a cut's bar.
  bool peekTimes();
  bool peekReal();
  Dim dim();
  ElementType elementType();

  llvm::StringRef rest, file;
  int line = 1, lastTokenLine = 1;
  llvm::StringMap<Extent> lengths;
  std::optional<std::string> failure;
};

} // namespace allot
