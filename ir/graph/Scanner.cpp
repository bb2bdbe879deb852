#include "ir/graph/Scanner.h"

#include "ir/graph/Syntax.h"

#include <llvm/Support/Base64.h>

#include <charconv>

namespace allot {

void Scanner::skipSpace() {
  while (!rest.empty()) {
    if (rest.starts_with("//")) {
      rest = rest.drop_until([](char c) { return c == '\n'; });
    } else if (llvm::isSpace(rest.front())) {
      line += rest.front() == '\n';
      rest = rest.drop_front();
    } else {
      return;
    }
  }
}

void Scanner::advance(size_t length) {
  rest = rest.substr(length);
  lastTokenLine = line;
}

bool Scanner::atEnd() {
  skipSpace();
  return rest.empty();
}

Origin Scanner::here() {
  skipSpace();
  return {.file = file.str(), .place = "line " + std::to_string(line)};
}

bool Scanner::onSameLine() { return !atEnd() && line == lastTokenLine; }
bool Scanner::peek(char symbol) { return !atEnd() && rest.front() == symbol; }

bool Scanner::accept(char symbol) {
  if (!peek(symbol))
    return false;
  advance(1);
  return true;
}

void Scanner::expect(char symbol) {
  if (!accept(symbol))
    failExpecting("'" + llvm::Twine(symbol) + "'");
}

llvm::StringRef Scanner::peekWord() {
  skipSpace();
  return rest.take_while([](char c) { return syntax::isNameCharacter(c) || !llvm::isASCII(c); });
}

llvm::StringRef Scanner::peekNumber() {
  skipSpace();
  return rest.take_while([](char c) { return llvm::isAlnum(c) || c == '.' || c == '-' || c == '+'; });
}

bool Scanner::acceptKeyword(llvm::StringRef keyword) {
  if (peekWord() != keyword)
    return false;
  advance(keyword.size());
  return true;
}

void Scanner::list(char close, llvm::function_ref<void()> item) {
  if (accept(close))
    return;
  do
    item();
  while (accept(','));
  expect(close);
}

std::string Scanner::name() {
  if (peek('"'))
    return string();
  llvm::StringRef word = peekWord();
  if (word.empty())
    failExpecting("a name");
  advance(word.size());
  return word.str();
}

std::string Scanner::string() {
  expect('"');
  std::string text;
  while (!rest.empty() && rest.front() != '"' && rest.front() != '\n') {
    uint8_t byte = rest.front();
    bool isEscape = byte == '\\';
    if (isEscape && (rest.size() < 3 || !llvm::tryGetHexFromNibbles(rest[1], rest[2], byte)))
      fail("a backslash is not followed by two hexadecimal digits",
           "write a quote as \\22 and a backslash as \\5C");
    text += static_cast<char>(byte);
    advance(isEscape ? 3 : 1);
  }
  if (!rest.consume_front("\""))
    fail("a string does not end", "close it with a quote on the same line");
  return text;
}

int64_t Scanner::integer() {
  skipSpace();
  int64_t value = 0;
  auto [end, error] = std::from_chars(rest.begin(), rest.end(), value);
  if (error != std::errc())
    failExpecting("an integer");
  else
    advance(end - rest.begin());
  return value;
}

double Scanner::real() {
  llvm::StringRef text = peekNumber();
  double value = 0;
  auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end())
    failExpecting("a number");
  advance(text.size());
  return value;
}

Extent Scanner::extent() {
  int64_t scale = peek('B') ? 1 : integer();
  if (!rest.starts_with("B"))
    return scale;
  advance(1);
  int64_t power = accept('^') ? integer() : 1;
  if (power < 1 || power > maxBatchPower)
    fail("the batch has a power outside 1 to " + llvm::Twine(maxBatchPower), "correct the size");
  return {scale, static_cast<int>(std::clamp<int64_t>(power, 1, maxBatchPower))};
}

Dim Scanner::dim() {
  Extent outer;
  if (!peek('|')) {
    outer = extent();
    if (!accept('*'))
      return outer;
  }
  expect('|');
  Cut cut{.parts = extent()};
  if (accept(':')) {
    cut.over = acceptKeyword("across") ? GridAxis::Across : GridAxis::Within;
    if (cut.over == GridAxis::Within && !acceptKeyword("within"))
      failExpecting("'across' or 'within'");
  }
  expect('|');
  if (accept('*'))
    cut.unit = extent();
  if (outer.scale < 1 || cut.parts.scale < 1 || cut.unit.scale < 1) {
    fail("a split axis has a part that is not positive", "correct the size");
    return {};
  }
  return {outer * cut.parts * cut.unit, cut};
}

ElementType Scanner::elementType() {
  std::optional<ElementType> type = parseElementType(peekWord());
  if (!type)
    failExpecting("an element type (f32, f64, i32, i64, u8 or bool)");
  advance(peekWord().size());
  return type.value_or(ElementType::F32);
}

TensorType Scanner::type() {
  TensorType result{elementType()};
  expect('[');
  list(']', [&] { result.shape.push_back(dim()); });
  return result;
}

DeviceGroup Scanner::group() {
  DeviceGroup result;
  auto bounded = [&](int64_t least) {
    int64_t value = integer();
    if (value < least || value > DeviceGroup::maxWeight)
      fail("a device or its weight is out of range", "number devices from 0, and give positive weights");
    return static_cast<int>(value);
  };
  expect('{');
  llvm::SmallVector<int> rowEnds;
  list('}', [&] {
    for (bool isRowStart = true; isRowStart;) {
      int device = bounded(0);
      if (result.contains(device))
        fail("a group names a device twice", "name each once");
      result.devices.push_back(device);
      if (accept(':'))
        result.weights.push_back(bounded(1));
      isRowStart = accept(';');
      if (isRowStart)
        rowEnds.push_back(result.size());
    }
  });
  if (!rowEnds.empty()) {
    result.columns = rowEnds.front();
    rowEnds.push_back(result.size());
    for (auto [row, end] : llvm::enumerate(rowEnds))
      if (result.columns < 2 || end != (static_cast<int64_t>(row) + 1) * result.columns)
        fail("the rows of a grid are unequal, or too short",
             "give each row as many devices, and at least two");
  }
  if (!result.weights.empty() && result.weights.size() != result.devices.size())
    fail("only some devices of a group have a weight", "give a weight to all or none");
  return result;
}

Literal Scanner::literal() {
  ElementType type = elementType();
  std::vector<char> bytes;
  if (peek('"')) {
    if (llvm::Error error = llvm::decodeBase64(string(), bytes))
      fail("the data is not base64: " + llvm::toString(std::move(error)), "print the module again");
    return {type, Blob::copyOf(bytes)};
  }
  expect('[');
  list(']', [&] {
    bytes.resize(bytes.size() + sizeInBytes(type));
    Scalar value = isFloat(type) ? Scalar::fromReal(type, real()) : Scalar::fromInteger(type, integer());
    value.store(&bytes[bytes.size() - sizeInBytes(type)]);
  });
  return {type, Blob::copyOf(bytes)};
}

Attribute Scanner::attribute() {
  if (peek('"'))
    return string();
  if (accept('[')) {
    Ints values;
    list(']', [&] { values.push_back(integer()); });
    return values;
  }
  if (parseElementType(peekWord()))
    return literal();
  if (peekNumber().find_first_of(".en") != llvm::StringRef::npos)
    return real();
  return extent();
}

void Scanner::fail(const llvm::Twine &problem, const llvm::Twine &remedy) {
  fail(userError(file + ": line " + llvm::Twine(lastTokenLine), problem, remedy));
}

void Scanner::fail(llvm::Error error) {
  if (!error)
    return;
  std::string message = llvm::toString(std::move(error));
  if (!failure)
    failure = std::move(message);
  rest = {};
}

void Scanner::failExpecting(const llvm::Twine &what) {
  skipSpace();
  lastTokenLine = line;
  llvm::StringRef next = rest.take_while([](char c) { return llvm::isPrint(c) && c != ' '; }).take_front(20);
  std::string found = rest.empty() ? "the end of the file" : "an unexpected character";
  if (!next.empty())
    found = "'" + next.str() + "'";
  fail("expected " + what + ", but found " + found, "see docs/ir.md for the syntax of textual IR");
}

llvm::Error Scanner::takeError() { return failure ? userError("", *failure, "") : llvm::Error::success(); }

} // namespace allot
