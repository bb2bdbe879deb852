#include "ir/graph/Builder.h"
#include "ir/graph/Lengths.h"
#include "ir/graph/Ops.h"
#include "ir/graph/Scanner.h"
#include "ir/graph/Syntax.h"
#include "ir/graph/Text.h"
#include "ir/graph/Verifier.h"

namespace allot {
namespace {

class GraphParser {
public:
  GraphParser(Scanner &scan, const Module &module, Graph &graph, llvm::ArrayRef<TextFunction> functions)
      : scan(scan), module(module), graph(graph), functions(functions), b(graph) {}

  void parse() {
    scan.expect('(');
    scan.list(')', [&] { parseInput(); });
    scan.expect('{');
    while (scan.peek('%'))
      parseNode();
    if (!scan.acceptKeyword("return"))
      scan.failExpecting("a node or 'return'");
    scan.list('}', [&] {
      Value value = use();
      graph.outputs.push_back(
          {scan.acceptKeyword("as") ? scan.string() : "output" + std::to_string(graph.outputs.size()),
           value});
    });
  }

private:
  std::string valueName() {
    scan.expect('%');
    return scan.name();
  }

  /// Null after an error.
  Value use() { return find(valueName()); }
  Value find(const std::string &name) {
    Value value = values.lookup(name);
    if (!value)
      scan.fail("%" + name + " is not defined", "define each value before its first use");
    return value;
  }

  void define(llvm::StringRef name, Value value) {
    if (b.failed())
      scan.fail(b.takeError());
    else if (!values.try_emplace(name, value).second)
      scan.fail("%" + name + " is defined twice", "rename one");
    else if (graph.nodes.size() > maxGraphNodes)
      scan.fail("the graph has more than " + llvm::Twine(maxGraphNodes) + " nodes", "make it smaller");
  }

  void parseOrigin(Origin origin) {
    if (scan.acceptKeyword("in"))
      origin.module = scan.string();
    if (scan.acceptKeyword("at")) {
      origin.file = scan.string();
      origin.place = scan.string();
    }
    b.setOrigin(std::move(origin));
  }

  void parseInput() {
    Origin origin = scan.here();
    std::string name = valueName();
    scan.expect(':');
    TensorType type = scan.type();
    parseOrigin(std::move(origin));
    if (!scan.failed())
      define(name, b.input(name, type));
  }

  Attributes parseAttributes() {
    Attributes attributes;
    if (scan.accept('{'))
      scan.list('}', [&] {
        std::string key = scan.name();
        scan.expect('=');
        attributes.set(key, scan.attribute());
      });
    return attributes;
  }

  const TextFunction *findFunction(llvm::StringRef name) const {
    if (!name.consume_front("lower."))
      return nullptr;
    const auto *found = std::ranges::find(functions, name, &TextFunction::name);
    return found == functions.end() ? nullptr : found;
  }

  void parseNode() {
    Origin origin = scan.here();
    std::string name = valueName();
    scan.expect('=');
    std::string opName = scan.name();
    const OpDef *op = ops::find(opName);
    const TextFunction *function = op ? nullptr : findFunction(opName);
    if (!op && !function)
      return scan.fail("there is no op '" + opName + "'", "see docs/ir.md for the list");
    llvm::SmallVector<Value> inputs;
    std::string lastInput;
    if (scan.onSameLine() && scan.peek('%')) {
      do
        inputs.push_back(find(lastInput = valueName()));
      while (scan.accept(','));
    }
    Attributes attributes = parseAttributes();
    std::optional<TensorType> type;
    if (scan.accept(':'))
      type = scan.type();
    else if (const Variable *variable =
                 op == &ops::read ? module.findVariable(attributes.text("name")) : nullptr)
      type = variable->type;
    b.setGroup(scan.acceptKeyword("on") ? scan.group() : DeviceGroup());
    b.setRegion(scan.acceptKeyword("region") ? scan.string() : "");
    parseOrigin(std::move(origin));
    if (!op)
      scan.fail(checkAttributes(b.origin(), opName, function->attributes, attributes));
    if (scan.failed())
      return;
    if (!op) {
      TextFunction::Results results = expand(*function, {b, inputs, attributes});
      define(name, requireType(opName, results.front(), type));
      if (results.size() > 1)
        functionResults.try_emplace(name, std::move(results));
    } else if (op == &ops::result && inputs.size() == 1 && functionResults.contains(lastInput)) {
      define(name,
             requireType(opName, pick(functionResults.at(lastInput), attributes.integer("index")), type));
    } else {
      define(name, b.create(*op, inputs, std::move(attributes), std::move(type)));
    }
  }

  TextFunction::Results expand(const TextFunction &function, const TextFunction::Call &call) {
    if (call.inputs.size() == function.inputCount)
      return function.lower(call);
    return b.fail("lower." + function.name + " cannot take " + llvm::Twine(call.inputs.size()) + " operands",
                  "give it " + llvm::Twine(function.inputCount));
  }

  Value pick(llvm::ArrayRef<Value> results, int64_t index) {
    if (index > 0 && index < std::ssize(results))
      return results[index];
    return b.fail("the function has no further result " + llvm::Twine(index),
                  "give an index from 1 to " + llvm::Twine(results.size() - 1));
  }

  Value requireType(llvm::StringRef opName, Value result, const std::optional<TensorType> &stated) {
    if (!b.failed() && stated && result->type != *stated)
      return b.fail(opName + " gives " + result->type.str() + ", not " + stated->str(),
                    "correct the type, or leave it out");
    return result;
  }

  Scanner &scan;
  const Module &module;
  Graph &graph;
  llvm::ArrayRef<TextFunction> functions;
  Builder b;
  llvm::StringMap<Value> values;
  /// Of the functions that have several, by the name of the first.
  llvm::StringMap<TextFunction::Results> functionResults;
};

void parseVariable(Scanner &scan, Module &module, VariableRole role) {
  Origin origin = scan.here();
  scan.expect('@');
  Variable variable{.name = scan.name(), .role = role};
  scan.expect(':');
  variable.type = scan.type();
  scan.fail(checkType(origin, variable.type));
  variable.frozen = scan.acceptKeyword("frozen");
  if (scan.acceptKeyword("on"))
    variable.group = scan.group();
  bool isFilled = variable.type.elementCount().isStatic();
  if (scan.accept('=')) {
    Literal literal = scan.literal();
    variable.initial = literal.data;
    isFilled = isFilled && literal.type == variable.type.element &&
               static_cast<int64_t>(literal.data.size()) == variable.type.sizeBytes(1);
  }
  if (!isFilled)
    scan.fail("the data of @" + variable.name + " does not fill its type",
              "give it a fixed shape, and one value of its type for each element");
  else if (module.findVariable(variable.name))
    scan.fail("@" + variable.name + " is declared twice", "rename one");
  else
    module.addVariable(std::move(variable));
}

void parseDeclaration(Scanner &scan, Module &module, llvm::ArrayRef<TextFunction> functions) {
  for (auto [role, keyword] : llvm::enumerate(syntax::roleKeywords))
    if (scan.acceptKeyword(keyword))
      return parseVariable(scan, module, static_cast<VariableRole>(role));
  if (scan.acceptKeyword("length"))
    return scan.declareLength();
  if (!scan.acceptKeyword("graph"))
    return scan.failExpecting("a variable or a graph");
  scan.expect('@');
  std::string name = scan.name();
  if (module.findGraph(name))
    scan.fail("there are two graphs named @" + name, "rename one");
  GraphParser(scan, module, module.graphs.emplace_back(Graph{.name = name}), functions).parse();
}

} // namespace

llvm::Expected<Module> parseModule(llvm::StringRef text, llvm::StringRef file,
                                   llvm::ArrayRef<TextFunction> functions) {
  Scanner scan(text, file);
  if (scan.acceptKeyword("version"))
    if (int64_t version = scan.integer(); version != syntax::version)
      scan.fail("this is version " + llvm::Twine(version) + " of textual IR, and Allot reads version " +
                    llvm::Twine(syntax::version),
                "use the release of Allot that wrote it, or a later one");
  Module module;
  while (!scan.atEnd())
    parseDeclaration(scan, module, functions);
  ALLOT_TRY(scan.takeError());
  ALLOT_TRY(verify(module));
  for (const Graph &graph : module.graphs)
    ALLOT_TRY(checkInputsGiveLengths(graph));
  return module;
}

} // namespace allot
