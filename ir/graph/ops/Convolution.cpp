// A convolution ties an input, a filter and an output together. Each of the three ops computes one of them
// from the other two, so each is the gradient of the others, and they share every rule.
#include "ir/graph/ops/Convolution.h"

#include "ir/graph/ops/Define.h"

namespace allot::ops {
namespace {

using enum ConvRole;
constexpr std::array allRoles{Input, Filter, Output};

/// The roles of the two operands of the op that computes `result`.
constexpr std::array<ConvRole, 2> operandRoles(ConvRole result) {
  if (result == Filter)
    return {Input, Output};
  return {result == Output ? Input : Output, Filter};
}

const OpDef &opComputing(ConvRole role) {
  if (role == Filter)
    return convFilter;
  return role == Output ? conv : convData;
}

llvm::Expected<TensorType> outputType(const Node &node, const TensorType &input, const TensorType &filter) {
  Ints size;
  for (const Dim &dim : llvm::drop_begin(filter.shape, std::min(filter.rank(), 2)))
    size.push_back(dim.cut || !dim.size.isStatic() ? 0 : dim.size.scale);
  ALLOT_ASSIGN(Shape shape, slideWindow(node, input, size));
  const Dim &channels = input.dim(1), &perGroup = filter.dim(1);
  bool isGrouped = channels.size != perGroup.size;
  if (!channels.size.isStatic() || !filter.dim(0).size.isStatic() || !perGroup.size.divides(channels.size) ||
      !(channels.size / perGroup.size).divides(filter.dim(0).size) || (!isGrouped && channels != perGroup))
    return typeError(node,
                     "the input has " + channels.str() + " channels, but the filter takes " + perGroup.str(),
                     "make the input's channels equal the filter's times the number of groups");
  shape.insert(shape.begin(), {input.dim(0), filter.dim(0)});
  return TensorType{node.inputType(0).element, shape};
}

template <ConvRole Result> struct Convolution : OpDefaults {
  static constexpr std::array<llvm::StringLiteral, 3> names{"conv_data", "conv_filter", "conv"};
  static constexpr llvm::StringLiteral name = names[static_cast<size_t>(Result)];
  static constexpr OpKind kind = OpKind::Library;
  static constexpr int minInputs = 2;
  static constexpr bool statesType = Result != Output;
  static constexpr std::array attributes{
      AttributeSpec{"strides", AttributeKind::Ints}, AttributeSpec{"dilations", AttributeKind::Ints},
      AttributeSpec{"pad_begin", AttributeKind::Ints}, AttributeSpec{"pad_end", AttributeKind::Ints}};

  static llvm::Expected<TensorType> inferType(const Node &node) {
    ALLOT_TRY(checkLibraryTypes(node));
    ALLOT_ASSIGN(TensorType output,
                 outputType(node, convTensor(node, Input)->type, convTensor(node, Filter)->type));
    if (Result == Output)
      return output;
    if (output != convTensor(node, Output)->type)
      return typeError(node, "a result of " + node.type.str() + " needs an operand of " + output.str());
    return node.type.withElement(output.element);
  }

  /// The batch, and then either the groups or the two kinds of channel. Windows are never split.
  static FactorRule factors(const Node &node) {
    const TensorType &input = convTensor(node, Input)->type, &filter = convTensor(node, Filter)->type;
    FactorRule rule;
    auto add = [&](Extent size, std::array<std::optional<FactorSite>, 3> sites) {
      auto at = [&](ConvRole role) { return sites[static_cast<size_t>(role)]; };
      rule.push_back({size, {at(operandRoles(Result)[0]), at(operandRoles(Result)[1])}, at(Result)});
    };
    add(input.dim(0).size, {FactorSite{0}, std::nullopt, FactorSite{0}});
    if (Extent groups = input.dim(1).size / filter.dim(1).size; groups != 1) {
      Extent outputsPerGroup = filter.dim(0).size / groups;
      add(groups, {FactorSite{1, filter.dim(1).size}, FactorSite{0, outputsPerGroup},
                   FactorSite{1, outputsPerGroup}});
    } else {
      add(filter.dim(0).size, {std::nullopt, FactorSite{0}, FactorSite{1}});
      add(filter.dim(1).size, {FactorSite{1}, FactorSite{1}, std::nullopt});
    }
    return rule;
  }

  static Cost cost(const Node &node) {
    llvm::ArrayRef<Dim> filter = convTensor(node, Filter)->type.shape;
    Ints extents;
    for (const Dim &dim : filter)
      extents.push_back(dim.size.scale);
    return {convTensor(node, Output)->type.elementCount() * elementCount(filter.drop_front()), 2, 1,
            convolutionRoutine(convTensor(node, Input)->type.dim(1).size.scale, extents,
                               node.attributes.ints("strides"), node.attributes.ints("dilations"))};
  }

  static Value gradient(Builder &b, const Node &node, Value dResult, int operand) {
    ConvRole wanted = operandRoles(Result)[operand];
    auto tensor = [&](ConvRole role) { return role == Result ? dResult : convTensor(node, role); };
    return b.create(opComputing(wanted), {tensor(operandRoles(wanted)[0]), tensor(operandRoles(wanted)[1])},
                    node.attributes, node.inputType(operand));
  }
};

} // namespace

constinit const OpDef conv = defineOp<Convolution<Output>>(), convData = defineOp<Convolution<Input>>(),
                      convFilter = defineOp<Convolution<Filter>>();

std::optional<ConvRole> convResult(const Node &node) {
  for (ConvRole role : allRoles)
    if (node.is(opComputing(role)))
      return role;
  return std::nullopt;
}

Value convTensor(const Node &node, ConvRole role) {
  ConvRole result = convResult(node).value_or(Output);
  return role == result ? &node : node.inputs[operandRoles(result)[0] == role ? 0 : 1];
}

} // namespace allot::ops
