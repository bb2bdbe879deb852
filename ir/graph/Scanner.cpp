#include "ir/graph/Scanner.h"

#include "ir/graph/Lengths.h"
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

bool Scanner::peekReal() {
  llvm::StringRef text = peekNumber();
  llvm::StringRef digits = text.drop_while([](char c) { return c == '-' || llvm::isDigit(c); });
  bool hasExponent = digits.starts_with("e") && digits.size() < text.size() &&
                     llvm::isDigit(text[text.size() - digits.size() - 1]);
  return digits.starts_with(".") || hasExponent || llvm::is_contained({"inf", "infinity", "nan"}, digits);
}

void Scanner::declareLength() {
  std::string declared = name();
  expect(':');
  plan::LengthRange range{.least = integer()};
  expect('.');
  expect('.');
  range.greatest = integer();
  if (acceptKeyword("step"))
    range.step = integer();
  if (!isLengthName(declared))
    fail("a length cannot be named '" + declared + "'",
         "use letters, digits and underscores, and neither B, inf, nan nor an element type");
  else if (!range.isValid())
    fail("the length '" + declared + "' cannot have the range " + range.str(),
         "give its least and greatest values, from 0 to 2^31, as multiples of its step");
  else if (!lengths.try_emplace(declared, Extent::of(plan::namedLength(declared, range))).second)
    fail("the length '" + declared + "' is declared twice", "rename one");
}

Extent Scanner::batchPower() {
  advance(1);
  int64_t power = accept('^') ? integer() : 1;
  if (power < 1 || power > maxBatchPower)
    fail("the batch has a power outside 1 to " + llvm::Twine(maxBatchPower), "correct the size");
  return {1, static_cast<int>(std::clamp<int64_t>(power, 1, maxBatchPower))};
}

Extent Scanner::factor(int depth) {
  constexpr int deepest = 64;
  if (depth > deepest)
    fail("an extent is nested more than " + llvm::Twine(deepest) + " deep", "simplify it");
  if (accept('(')) {
    Extent inner = extent(depth + 1);
    expect(')');
    return inner;
  }
  if (peek('-') && (rest.size() < 2 || !llvm::isDigit(rest[1])) && accept('-'))
    return factor(depth + 1) * -1;
  llvm::StringRef word = peekWord();
  if (word == "B")
    return batchPower();
  if (isLengthName(word)) {
    advance(word.size());
    if (!lengths.contains(word))
      fail("the length '" + word + "' is not declared",
           "give a number, or put a line such as `length " + word + ": 1..512` before the graphs");
    return lengths.lookup(word);
  }
  int64_t number = integer();
  return rest.starts_with("B") ? batchPower() * number : Extent(number);
}

bool Scanner::peekTimes() { return peek('*') && !rest.drop_front().ltrim().starts_with("|"); }

Extent Scanner::product(int depth) {
  Extent result = factor(depth);
  while (peekTimes() || peek('/')) {
    bool divides = peek('/');
    advance(1);
    Extent next = factor(depth);
    std::optional<Extent> combined = divides ? divideExtents(result, next) : result * next;
    if (!combined)
      fail(result.str() + " cannot be divided by " + next.str(),
           "divide exactly, or divide lengths by a positive number");
    else if (combined->batchPower > maxBatchPower)
      fail("the batch has a power outside 1 to " + llvm::Twine(maxBatchPower), "correct the size");
    result = combined.value_or(1);
  }
  return result;
}

Extent Scanner::extent(int depth) {
  Extent result = product(depth);
  while (peek('+') || peek('-')) {
    int sign = peek('+') ? 1 : -1;
    advance(1);
    Extent next = product(depth);
    std::optional<Extent> sum = addExtents(result, next * sign);
    if (!sum)
      fail(result.str() + " and " + next.str() + " have no sum that is an extent",
           "make the batch a factor of every term, or of none");
    result = sum.value_or(1);
  }
  return result;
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
    cut.unit = product(0);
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
  if (peekReal())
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
