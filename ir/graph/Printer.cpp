#include "ir/graph/Lengths.h"
#include "ir/graph/Ops.h"
#include "ir/graph/Syntax.h"
#include "ir/graph/Text.h"

#include <llvm/ADT/StringSet.h>
#include <llvm/Support/Base64.h>

#include <charconv>

namespace allot {
namespace {

/// Longer lists are printed as base64.
constexpr int64_t longestList = 64;

std::string inQuotes(llvm::StringRef text) {
  std::string result = "\"";
  for (char c : text) {
    auto byte = static_cast<unsigned char>(c);
    if (c == '"' || c == '\\' || byte < ' ' || byte == 0x7F)
      result += {'\\', llvm::hexdigit(byte >> 4), llvm::hexdigit(byte & 15)};
    else
      result += c;
  }
  return result + '"';
}

std::string symbol(llvm::StringRef name) {
  return !name.empty() && llvm::all_of(name, syntax::isNameCharacter) ? name.str() : inQuotes(name);
}

/// The shortest text that reads back as the same number, and never as an integer.
template <class Real> std::string realText(Real value) {
  std::array<char, 40> buffer{};
  std::string text(buffer.data(), std::to_chars(buffer.begin(), buffer.end(), value).ptr);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

void printLiteral(const Literal &literal, llvm::raw_ostream &stream) {
  stream << nameOf(literal.type);
  if (literal.count() > longestList) {
    stream << '"' << llvm::encodeBase64(literal.data.bytes()) << '"';
    return;
  }
  llvm::ListSeparator comma(",");
  stream << '[';
  for (int64_t i = 0; i < literal.count(); ++i) {
    Scalar value = literal.at(i);
    stream << comma;
    if (value.type == ElementType::F32)
      stream << realText(static_cast<float>(value.real));
    else
      stream << (isFloat(value.type) ? realText(value.real) : std::to_string(value.integer));
  }
  stream << ']';
}

void printAttribute(const Attribute &value, llvm::raw_ostream &stream) {
  if (const auto *extent = std::get_if<Extent>(&value)) {
    stream << extent->str();
  } else if (const auto *real = std::get_if<double>(&value)) {
    stream << realText(*real);
  } else if (const auto *list = std::get_if<Ints>(&value)) {
    stream << '[';
    llvm::interleave(*list, stream, ",");
    stream << ']';
  } else if (const auto *text = std::get_if<std::string>(&value)) {
    stream << inQuotes(*text);
  } else {
    printLiteral(std::get<Literal>(value), stream);
  }
}

class GraphPrinter {
public:
  GraphPrinter(llvm::raw_ostream &stream, const PrintOptions &options) : stream(stream), options(options) {}

  void print(const Graph &graph) {
    names.resize(graph.nodes.size());
    stream << "graph @" << symbol(graph.name) << '(';
    llvm::ListSeparator comma;
    llvm::StringSet<> taken;
    for (Value input : graph.inputs())
      if (input->group.empty() && !input->attributes.has("requires_grad") &&
          taken.insert(input->symbol()).second) {
        names[input->id] = "%" + symbol(input->symbol());
        stream << comma << names[input->id] << ": " << input->type.str();
        printOrigin(*input->origin);
      }
    stream << ") {\n";
    int next = 0;
    for (const auto &node : graph.nodes) {
      if (!names[node->id].empty())
        continue;
      while (taken.contains(std::to_string(next)))
        ++next;
      names[node->id] = "%" + std::to_string(next++);
      printNode(*node);
    }
    printReturn(graph);
  }

private:
  void printNode(const Node &node) {
    stream << "  " << names[node.id] << " = " << node.op->name;
    for (auto [position, input] : llvm::enumerate(node.inputs))
      stream << (position == 0 ? " " : ", ") << names[input->id];
    for (auto [position, entry] : llvm::enumerate(node.attributes.entries())) {
      stream << (position == 0 ? " {" : ", ") << entry.first << " = ";
      printAttribute(entry.second, stream);
    }
    stream << (node.attributes.entries().empty() ? "" : "}") << " : " << node.type.str();
    if (!node.group.empty())
      stream << " on " << node.group.str();
    if (!node.region.empty())
      stream << " region " << inQuotes(node.region);
    printOrigin(*node.origin);
    stream << '\n';
  }

  void printOrigin(const Origin &origin) {
    if (options.origins && !origin.module.empty())
      stream << " in " << inQuotes(origin.module);
    if (options.origins)
      stream << " at " << inQuotes(origin.file) << ' ' << inQuotes(origin.place);
  }

  void printReturn(const Graph &graph) {
    stream << "  return";
    for (auto [position, output] : llvm::enumerate(graph.outputs)) {
      stream << (position == 0 ? " " : ", ") << names[output.value->id];
      if (output.name != "output" + std::to_string(position))
        stream << " as " << inQuotes(output.name);
    }
    stream << "\n}\n";
  }

  llvm::raw_ostream &stream;
  const PrintOptions &options;
  std::vector<std::string> names;
};

} // namespace

void print(const Module &module, llvm::raw_ostream &stream, const PrintOptions &options) {
  stream << "version " << syntax::version << '\n';
  llvm::StringSet<> declared;
  for (const Graph &graph : module.graphs)
    for (const plan::Length *length : namedLengthsOf(graph))
      if (declared.insert(length->key).second)
        stream << "length " << length->name << ": " << length->range().str() << '\n';
  for (const Variable &variable : module.variables()) {
    stream << syntax::roleKeywords[static_cast<size_t>(variable.role)] << " @" << symbol(variable.name)
           << ": " << variable.type.str() << (variable.frozen ? " frozen" : "");
    if (!variable.group.empty())
      stream << " on " << variable.group.str();
    if (options.weights && !variable.initial.empty()) {
      stream << " = ";
      printLiteral({variable.type.element, variable.initial}, stream);
    }
    stream << '\n';
  }
  for (const Graph &graph : module.graphs) {
    stream << '\n';
    GraphPrinter(stream, options).print(graph);
  }
}

} // namespace allot
