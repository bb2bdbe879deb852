#include "ir/graph/ops/Attention.h"

#include "ir/graph/ops/Define.h"
#include "ir/plan/Attention.h"

namespace allot::ops {
namespace {

using enum ElementType;

// The axes of the query, the key, the value and the result, and the heads' axis in the other operands.
constexpr int rowAxis = 1, headAxis = 2, widthAxis = 3, scoreHeadAxis = 1;
/// The result, the statistics and the result's gradient end the operands of `attention_gradient`.
constexpr int savedCount = 3;

llvm::ArrayRef<Value> forwardOperands(const Node &node) {
  return llvm::ArrayRef(node.inputs).drop_back(node.is(attentionGradient) ? savedCount : 0);
}

llvm::SmallVector<Value, 8> operandsOf(const Attention &a) {
  llvm::SmallVector<Value, 8> operands{a.query, a.key,         a.value,     a.bias,
                                       a.mask,  a.queryLabels, a.keyLabels, a.draws};
  llvm::erase(operands, nullptr);
  return operands;
}

bool isReal(Value value) { return value->type.element == F32 || value->type.element == BF16; }

TensorType resultType(const Node &node) {
  return node.inputType(0).withDim(widthAxis, node.inputType(2).dim(widthAxis));
}

TensorType statisticsType(const Node &node) {
  const TensorType &query = node.inputType(0);
  return {F32, {query.dim(0), query.dim(headAxis), query.dim(rowAxis), 2}};
}

/// A device holds whole groups with their heads, or some of the heads of every group.
bool sharesHeads(const Dim &heads, const Dim &groups) {
  if (!heads.size.isStatic() || !groups.size.isStatic() || groups.size == 0 ||
      !groups.size.divides(heads.size))
    return heads == groups;
  Extent perGroup = heads.size / groups.size;
  if (groups.cut)
    return heads.cut == Cut{groups.cut->parts, groups.cut->unit * perGroup, groups.cut->over};
  return !heads.cut || (heads.cut->parts * heads.cut->unit).divides(perGroup);
}

llvm::Error checkOperands(const Node &node) {
  if (llvm::any_of(node.inputs, [](Value input) { return input->type.rank() != 4; }))
    return typeError(node, "each operand needs 4 axes");
  Attention a = Attention::of(node);
  const TensorType &query = a.query->type, &key = a.key->type, &value = a.value->type;
  if (!isReal(a.query) || key.element != query.element || value.element != query.element)
    return typeError(node, "the query, the key and the value must all be f32, or all bf16",
                     "cast the operands to float32");
  if (key.dim(0) != query.dim(0) || key.dim(widthAxis) != query.dim(widthAxis) ||
      value.withDim(widthAxis, key.dim(widthAxis)) != key ||
      !sharesHeads(query.dim(headAxis), key.dim(headAxis)))
    return typeError(
        node, "the keys do not match the queries or the values",
        "give [batch, length, heads, width] each, with whole groups of heads for each of the keys'");
  if (query.dim(rowAxis).cut || key.dim(rowAxis).cut || key.dim(widthAxis).cut || value.dim(widthAxis).cut)
    return typeError(node, "a length or a width is split", "convert the operand first");
  if (!(a.dropout >= 0 && a.dropout < 1 && a.fill < 0) || std::isnan(a.scale) ||
      (a.addsFill && std::isinf(a.fill)))
    return typeError(node, "a setting is out of range",
                     "keep dropout below 1, and give a negative fill, which is finite if it is added");
  if (llvm::ArrayRef<Value>(operandsOf(a)) != forwardOperands(node) || !a.queryLabels != !a.keyLabels ||
      (a.dropout > 0 && (!a.draws || a.draws->type.element != F32)))
    return typeError(node, "its optional operands are not those that it takes",
                     "give any of a bias, a bool mask and two i64 labels, and then the f32 draws of dropout");
  const Dim &queries = query.dim(rowAxis), &keys = key.dim(rowAxis), one = 1;
  for (auto [operand, rows, columns] : {std::tuple{a.bias, queries, keys},
                                        {a.mask, queries, keys},
                                        {a.queryLabels, queries, one},
                                        {a.keyLabels, one, keys},
                                        {a.draws, queries, one}}) {
    Shape whole{query.dim(0), query.dim(headAxis), rows, columns};
    if (operand && !llvm::equal(operand->type.shape, whole,
                                [](const Dim &own, const Dim &dim) { return own.isOne() || own == dim; }))
      return typeError(node, operand->type.str() + " does not stretch to " + shapeText(whole));
  }
  return llvm::Error::success();
}

/// The batch, the groups, and the heads within a group, which all need its keys and values whole.
FactorRule factorsOf(const Node &node, llvm::ArrayRef<TensorType> laterTypes) {
  Extent heads = node.inputType(0).dim(headAxis).size, groups = node.inputType(1).dim(headAxis).size;
  Extent perGroup = groups == 0 ? Extent(1) : heads / groups;
  enum class Role : uint8_t { Queries, Keys, Scores };
  using enum Role;
  llvm::SmallVector<Role> operandRoles{Queries, Keys, Keys}, laterRoles{Scores};
  operandRoles.resize(forwardOperands(node).size(), Scores);
  if (node.is(attentionGradient)) {
    operandRoles.append({Queries, Scores, Queries});
    laterRoles = {Keys, Keys, Scores};
  }
  using Site = std::optional<FactorSite>;
  auto factor = [&](Extent size, const Site &inQueries, const Site &inKeys, const FactorSite &inScores) {
    auto siteIn = [&](const TensorType &type, Role role) -> Site {
      if (role == Scores)
        return type.dim(inScores.axis).isOne() ? Site() : inScores;
      return role == Queries ? inQueries : inKeys;
    };
    Factor made{.size = size, .result = inQueries};
    for (auto [input, role] : llvm::zip(node.inputs, operandRoles))
      made.operands.push_back(siteIn(input->type, role));
    for (auto [type, role] : llvm::zip(laterTypes, laterRoles))
      made.laterResults.push_back(siteIn(type, role));
    return made;
  };
  return {factor(node.inputType(0).dim(0).size, FactorSite{0}, FactorSite{0}, {0}),
          factor(groups, FactorSite{headAxis, perGroup}, FactorSite{headAxis}, {scoreHeadAxis, perGroup}),
          factor(perGroup, FactorSite{headAxis}, std::nullopt, {scoreHeadAxis})};
}

/// Of `keyProducts` products over the keys' width and `valueProducts` over the values', within the band.
Cost costOf(const Node &node, int keyProducts, int valueProducts) {
  Attention a = Attention::of(node);
  const TensorType &query = a.query->type, &value = a.value->type;
  int64_t queries = query.dim(rowAxis).size.at(1), keys = value.dim(rowAxis).size.at(1);
  auto bound = [&](std::optional<int64_t> offset, double open) {
    return offset ? static_cast<double>(*offset) + static_cast<double>(a.fromEnd ? keys - queries : 0) : open;
  };
  double share =
      plan::pairsInBand(queries, keys, bound(a.minOffset, -INFINITY), bound(a.maxOffset, INFINITY)) /
      std::max(static_cast<double>(queries) * static_cast<double>(keys), 1.0);
  int64_t widths =
      keyProducts * query.dim(widthAxis).size.at(1) + valueProducts * value.dim(widthAxis).size.at(1);
  return {query.withDim(widthAxis, value.dim(rowAxis)).elementCount(),
          2 * share * static_cast<double>(widths), 1};
}

constexpr AttributeSpec optional(llvm::StringLiteral name, AttributeKind kind = AttributeKind::Integer,
                                 double absent = 0) {
  return {name, kind, false, absent};
}

/// In the order of the call's settings. Only `attention_gradient` has the last two.
constexpr std::array attributeSpecs{AttributeSpec{"scale", AttributeKind::Real},
                                    optional("min_offset", AttributeKind::Integer, -INFINITY),
                                    optional("max_offset", AttributeKind::Integer, INFINITY),
                                    optional("from_end"),
                                    optional("fill", AttributeKind::Real, -INFINITY),
                                    optional("adds_fill"),
                                    optional("zeroes_empty_rows"),
                                    optional("dropout", AttributeKind::Real),
                                    optional("with_bias"),
                                    optional("packed")};

struct Forward : OpDefaults {
  static constexpr llvm::StringLiteral name = "attention";
  static constexpr OpKind kind = OpKind::Call;
  static constexpr int minInputs = 3, maxInputs = 8;
  static constexpr llvm::ArrayRef attributes{attributeSpecs.data(), attributeSpecs.size() - 2};

  static llvm::Expected<TensorType> inferType(const Node &node) {
    ALLOT_TRY(checkOperands(node));
    return resultType(node);
  }
  static llvm::SmallVector<TensorType, 1> laterTypes(const Node &node) { return {statisticsType(node)}; }
  static FactorRule factors(const Node &node) { return factorsOf(node, laterTypes(node)); }
  static Cost cost(const Node &node) { return costOf(node, 1, 1); }
  static Gradients gradients(Builder &b, const Node &node, llvm::ArrayRef<Value> dResults,
                             llvm::ArrayRef<bool> isWanted) {
    Gradients gradients(node.inputs.size());
    if (dResults[1])
      return gradients;
    llvm::SmallVector<Value> operands(node.inputs.begin(), node.inputs.end());
    operands.append({&node, b.result(&node, 1), dResults[0]});
    Attributes attributes = node.attributes;
    bool withBias = Attention::of(node).bias && isWanted[3];
    if (withBias)
      attributes.setInteger("with_bias", 1);
    gradients[0] = b.create(attentionGradient, operands, std::move(attributes));
    for (int operand = 1; operand < 3 + withBias; ++operand)
      gradients[operand] = b.result(gradients[0], operand);
    return gradients;
  }
};

/// Gives the gradients of the query, the key and the value, and `with_bias` that of the bias. With `packed`,
/// its one result is the first three, joined along the heads.
struct Backward : OpDefaults, NotDifferentiable {
  static constexpr llvm::StringLiteral name = "attention_gradient";
  static constexpr OpKind kind = OpKind::Call;
  static constexpr int minInputs = Forward::minInputs + savedCount,
                       maxInputs = Forward::maxInputs + savedCount;
  static constexpr std::array attributes = attributeSpecs;

  static llvm::Expected<TensorType> inferType(const Node &node) {
    ALLOT_TRY(checkOperands(node));
    llvm::ArrayRef<Value> saved = llvm::ArrayRef(node.inputs).take_back(savedCount);
    if (saved[0]->type != resultType(node) || saved[1]->type != statisticsType(node) ||
        saved[2]->type != saved[0]->type || (node.attributes.has("with_bias") && !Attention::of(node).bias))
      return typeError(node,
                       "it takes the operands and results of an attention, and the first result's gradient");
    TensorType type = node.inputType(0);
    if (!node.attributes.has("packed"))
      return type;
    if (!canPackGradients(node))
      return typeError(node, "its gradients do not lie side by side", "remove the attribute 'packed'");
    type.shape[headAxis].size.scale += 2 * node.inputType(1).dim(headAxis).size.scale;
    return type;
  }
  static llvm::SmallVector<TensorType, 1> laterTypes(const Node &node) {
    if (node.attributes.has("packed"))
      return {};
    llvm::SmallVector<TensorType, 1> types{node.inputType(1), node.inputType(2)};
    if (node.attributes.has("with_bias"))
      types.push_back(node.inputType(3));
    return types;
  }
  static FactorRule factors(const Node &node) {
    FactorRule rule = factorsOf(node, laterTypes(node));
    if (node.attributes.has("packed") && node.inputType(0) != node.inputType(1))
      rule.truncate(1);
    return rule;
  }
  static Cost cost(const Node &node) { return costOf(node, 3, 2); }
};

constexpr OpDef multiplying(OpDef op) {
  op.multiplies = true;
  return op;
}

} // namespace

constinit const OpDef attention = multiplying(defineOp<Forward>()),
                      attentionGradient = multiplying(defineOp<Backward>());

bool canPackGradients(const Node &gradient) {
  const TensorType &query = gradient.inputType(0), &key = gradient.inputType(1);
  const Dim &heads = query.dim(headAxis);
  return !gradient.attributes.has("with_bias") && heads.size.isStatic() && key == gradient.inputType(2) &&
         (heads.cut ? key : key.withDim(headAxis, heads)) == query;
}

Attention Attention::of(const Node &node) {
  const Attributes &attributes = node.attributes;
  auto offset = [&](llvm::StringRef name) {
    return attributes.has(name) ? std::optional(attributes.integer(name)) : std::nullopt;
  };
  Attention a{.query = node.inputs[0],
              .key = node.inputs[1],
              .value = node.inputs[2],
              .scale = attributes.real("scale"),
              .minOffset = offset("min_offset"),
              .maxOffset = offset("max_offset"),
              .fromEnd = attributes.integer("from_end") != 0,
              .fill = attributes.has("fill") ? attributes.real("fill") : -INFINITY,
              .addsFill = attributes.integer("adds_fill") != 0,
              .zeroesEmptyRows = attributes.integer("zeroes_empty_rows") != 0,
              .dropout = attributes.real("dropout")};
  llvm::ArrayRef<Value> rest = forwardOperands(node).drop_front(3);
  if (a.dropout > 0 && !rest.empty())
    a.draws = rest.consume_back();
  for (Value operand : rest) {
    if (isReal(operand))
      a.bias = operand;
    else if (operand->type.element == Bool)
      a.mask = operand;
    else if (operand->type.element == I64)
      (a.queryLabels ? a.keyLabels : a.queryLabels) = operand;
  }
  return a;
}

Value Attention::build(Builder &b) const {
  Attributes attributes;
  attributes.set("scale", scale);
  for (auto [name, offset] : {std::pair{"min_offset", minOffset}, {"max_offset", maxOffset}})
    if (offset)
      attributes.setInteger(name, *offset);
  for (auto [name, isSet] :
       {std::pair{"from_end", fromEnd}, {"adds_fill", addsFill}, {"zeroes_empty_rows", zeroesEmptyRows}})
    if (isSet)
      attributes.setInteger(name, 1);
  if (fill != -INFINITY)
    attributes.set("fill", fill);
  if (dropout != 0)
    attributes.set("dropout", dropout);
  return b.create(attention, operandsOf(*this), std::move(attributes));
}

} // namespace allot::ops
