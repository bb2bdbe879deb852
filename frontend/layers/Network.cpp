#include "frontend/layers/Network.h"

#include "frontend/ModelFile.h"
#include "ir/support/Names.h"

#include <llvm/ADT/StringExtras.h>

namespace allot::frontend {

static constexpr int maxDepth = 64;
static constexpr int64_t maxLayers = 100'000;

/// "input" is a module's first input, "input2" its second, and so on.
static std::optional<size_t> inputPosition(llvm::StringRef name) {
  size_t number = 1;
  if (!name.consume_front("input") || (!name.empty() && !llvm::to_integer(name, number, 10)) || number == 0)
    return std::nullopt;
  return number - 1;
}

Network::Network(const Description &description, LayerContext &context, const Graph &graph)
    : description(description), context(context), graph(graph), b(context.b) {
  for (const layers::Block &block : description.model().block())
    if (block.name().empty() || !blocks.try_emplace(block.name(), &block).second) {
      b.setOrigin(description.originOf(block, "block", block.name()));
      b.fail("the name is empty or already taken", "give each block a name of its own");
    }
}

void Network::addInput(llvm::StringRef name, Value value) {
  define(name.str(), value);
  modelInputs[name] = value;
}

Value Network::lowerAll(Value firstInput) {
  Parameters none;
  return lowerSequence(description.model().layer(), {.inputs = firstInput, .parameters = none});
}

void Network::enter(const layers::Layer &layer, const std::string &path) {
  Origin origin = description.originOf(layer, "layer", path);
  origin.module = path;
  b.setOrigin(std::move(origin));
}

void Network::define(const std::string &path, Value value) {
  if (!values.try_emplace(path, value).second)
    b.fail("the name is already taken", "give each input and layer a name of its own");
}

/// Unnamed layers are numbered as in torch.nn.Sequential, with a number for each repeat.
Value Network::lowerSequence(const Layers &sequence, const Scope &scope) {
  Value previous = scope.inputs[0];
  int64_t position = 0;
  for (const layers::Layer &layer : sequence) {
    bool named = !layer.name().empty();
    std::string path = joinPath(scope.path, named ? layer.name() : std::to_string(position));
    enter(layer, path);
    if (llvm::StringRef(layer.name()).contains('.'))
      return b.fail("a name cannot hold a dot", "nest one layer in another instead");
    if (layer.has_repeat() && layer.repeat() < 1)
      return b.fail("'repeat' is below 1", "set it to 1 or more");
    llvm::SmallVector<Value, 2> inputs;
    for (const std::string &name : layer.from())
      inputs.push_back(resolve(name, scope));
    if (inputs.empty())
      inputs =
          &layer == &sequence[0] ? llvm::to_vector<2>(scope.inputs) : llvm::SmallVector<Value, 2>{previous};

    for (int64_t round = 0; round < std::max<int64_t>(layer.repeat(), 1) && !b.failed(); ++round) {
      std::string own = !named               ? joinPath(scope.path, std::to_string(position + round))
                        : layer.has_repeat() ? joinPath(path, std::to_string(round))
                                             : path;
      previous = inputs[0] = lowerOnce(layer, own, inputs, scope);
    }
    if (b.failed())
      return previous;
    if (named && layer.has_repeat()) {
      enter(layer, path);
      define(path, previous);
    }
    position += named ? 1 : std::max<int64_t>(layer.repeat(), 1);
  }
  return previous;
}

Value Network::lowerOnce(const layers::Layer &layer, const std::string &path, llvm::ArrayRef<Value> inputs,
                         const Scope &scope) {
  enter(layer, path);
  if (++expanded > maxLayers || scope.depth > maxDepth)
    return b.fail("the model has over " + llvm::Twine(maxLayers) + " layers, or nests them over " +
                      llvm::Twine(maxDepth) + " deep",
                  "lower a repeat, or stop a block from using itself");
  checkGraphSize(b, graph);
  // The name is taken first, so that no two layers can claim the same variables.
  define(path, nullptr);
  Value result = inputs[0];
  bool skipped = layer.has_when() && evaluate(layer.when(), scope) == 0;
  if (b.failed() || skipped)
    return values[path] = result;

  if (layer.layer_size() > 0 && (kindOf(layer) || layer.set_size() > 0))
    result = b.fail("has layers of its own, so it cannot have a kind or 'set'",
                    "move that into a layer inside it");
  else if (layer.layer_size() > 0)
    result = lowerSequence(layer.layer(), {path, inputs, scope.parameters, &scope, scope.depth + 1});
  else if (layer.has_use())
    result = useBlock(layer, path, inputs, scope);
  else
    result = lowerLayer(context, withSettings(layer, settingsOf(layer, scope)), inputs);
  return values[path] = result;
}

Value Network::useBlock(const layers::Layer &layer, const std::string &path, llvm::ArrayRef<Value> inputs,
                        const Scope &scope) {
  const layers::Block *block = blocks.lookup(layer.use());
  if (!block) {
    std::vector<std::string> names;
    for (const layers::Block &other : description.model().block())
      names.push_back(other.name());
    return b.fail("there is no block '" + layer.use() + "'", "the blocks are " + quotedList(names));
  }
  std::vector<std::string> names;
  Parameters given = settingsOf(layer, scope), parameters;
  for (llvm::StringRef declared : block->parameter()) {
    auto [name, standard] = declared.split('=');
    const std::string &own = names.emplace_back(name.trim());
    if (!given.contains(own) && !declared.contains('='))
      return b.fail("block '" + layer.use() + "' needs '" + own + "'", "add set: \"" + own + " = <number>\"");
    parameters[own] = given.contains(own) ? given[own] : evaluate(standard, {.parameters = parameters});
  }
  for (const auto &[name, value] : given)
    if (!parameters.contains(name))
      return b.fail("block '" + layer.use() + "' has no parameter '" + name + "'",
                    "its parameters are " + quotedList(names));
  return lowerSequence(block->layer(), {path, inputs, parameters, nullptr, scope.depth + 1});
}

layers::Layer Network::withSettings(const layers::Layer &layer, const Parameters &settings) {
  using google::protobuf::FieldDescriptor;
  layers::Layer copy = layer;
  if (!kindOf(layer))
    return copy;
  google::protobuf::Message *options = layers::Layer::GetReflection()->MutableMessage(&copy, kindOf(layer));
  const google::protobuf::Reflection &reflection = *options->GetReflection();
  for (const auto &[name, value] : settings) {
    const FieldDescriptor *field = options->GetDescriptor()->FindFieldByName(name);
    if (!field || field->type() != FieldDescriptor::TYPE_INT64) {
      b.fail(std::string(kindOf(layer)->name()) + " has no whole-number field '" + name + "'",
             "set one of the fields that docs/layers.md lists for it");
    } else if (field->is_repeated()) {
      reflection.ClearField(options, field);
      reflection.AddInt64(options, field, value);
    } else {
      reflection.SetInt64(options, field, value);
    }
  }
  return copy;
}

Value Network::resolve(llvm::StringRef name, const Scope &scope) {
  if (std::optional<size_t> position = inputPosition(name);
      position && !scope.path.empty() && *position < scope.inputs.size())
    return scope.inputs[*position];
  for (const Scope *at = &scope; at && !name.empty(); at = at->outer)
    if (Value value = find(joinPath(at->path, name)))
      return value;
  if (Value value = modelInputs.lookup(name))
    return value;
  return b.fail(
      "nothing before it is named '" + name + "'",
      "name an earlier layer, an input of the model, or \"input\" for the input of the enclosing module");
}

/// Products and quotients of numbers and parameters, from left to right.
int64_t Network::evaluate(llvm::StringRef expression, const Scope &scope) {
  Extent value = 1;
  llvm::StringRef rest = expression;
  for (char op = '*'; op != 0;) {
    size_t end = rest.find_first_of("*/");
    llvm::StringRef word = rest.take_front(end).trim();
    int64_t factor = 0;
    if (auto found = scope.parameters.find(word); found != scope.parameters.end())
      factor = found->second;
    else if (!llvm::to_integer(word, factor, 10))
      b.fail("'" + word + "' is neither a number nor a parameter of this block",
             "multiply and divide numbers and parameters, as in \"4 * width\"");
    if (op == '/' && !Extent(factor).divides(value))
      b.fail("'" + expression.trim() + "' is not a whole number",
             "divide by a positive number that goes into it");
    if (b.failed())
      return 0;
    value = op == '/' ? value / factor : value * factor;
    op = end == llvm::StringRef::npos ? '\0' : rest[end];
    rest = rest.substr(end + 1);
  }
  return value.scale;
}

Network::Parameters Network::settingsOf(const layers::Layer &layer, const Scope &scope) {
  Parameters settings;
  for (llvm::StringRef setting : layer.set()) {
    auto [name, expression] = setting.split('=');
    if (!setting.contains('='))
      b.fail("cannot read the setting '" + setting + "'", "write it as \"NAME = VALUE\"");
    settings[name.trim().str()] = evaluate(expression, scope);
  }
  return settings;
}

} // namespace allot::frontend
