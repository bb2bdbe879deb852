#include "codegen/lower/Epilogues.h"

#include "ir/graph/Ops.h"

namespace allot {
namespace {

/// cuBLASLt takes GELU only of rows that are whole multiples of this.
constexpr int64_t geluRowMultiple = 8;

class EpilogueFinder {
public:
  EpilogueFinder(const Node &node, llvm::ArrayRef<llvm::SmallVector<Value, 2>> users,
                 const EpilogueLimits &limits, GraphStrides &strides, NodeRoles &roles)
      : node(node), users(users), limits(limits), strides(strides), roles(roles), call{&node}, last(&node) {}

  void run() {
    bool hasExtras = limits.isForGpu && node.is(ops::matmul) && node.type.element == ElementType::BF16;
    // A split or empty contraction may have nothing to do, and such a call cannot have an epilogue.
    const Dim &contraction = node.is(ops::conv) ? node.inputType(1).dim(1) : node.inputType(0).dim(-1);
    if ((node.is(ops::conv) || node.is(ops::matmul)) && !contraction.cut &&
        isAlwaysAtMost(1, contraction.size)) {
      takeBias();
      if (!takeRelu() && hasExtras && hasGeluRows() && !takeGeluGradient())
        takeGelu();
    }
    if (hasExtras && last == &node && node.type.rank() == 2)
      takeSums();
    roles.roles[last->id] = NodeRole::External;
    roles.calls[last->id] = call;
  }

private:
  bool isFree(Value value) const {
    return roles[value] == NodeRole::Inline && limits.parts[value->id] == limits.parts[node.id];
  }
  bool canAbsorb(Value user) const { return isFree(user) && strides[user].strides == strides[last].strides; }
  bool hasOneUse(Value value) const { return users[value->id].size() == 1 && !strides.mustStore[value->id]; }
  /// The only user of the call's result so far, if it is an `op` that the call could absorb.
  Value soleUser(const OpDef &op) const {
    Value user = hasOneUse(last) ? users[last->id].front() : nullptr;
    return user && user->is(op) && canAbsorb(user) ? user : nullptr;
  }
  void absorb(Value user) {
    roles.roles[last->id] = NodeRole::Absorbed;
    last = user;
  }
  void writeBeside(Value value) {
    roles.roles[value->id] = NodeRole::External;
    roles.writers[value->id] = last;
  }

  void takeBias() {
    Value add = soleUser(ops::elementwise(ScalarOp::Add));
    Value spread = add ? add->inputs[add->inputs[0] == &node ? 1 : 0] : nullptr;
    int64_t axis = node.is(ops::conv) ? 1 : node.type.rank() - 1;
    if (!spread || !spread->is(ops::broadcast) || spread->attributes.ints("axes") != llvm::ArrayRef(axis) ||
        strides[spread->inputs[0]].strides[0] != 1)
      return;
    call.bias = spread->inputs[0];
    strides.mustStore[strides[call.bias].base->id] = true;
    absorb(add);
  }

  bool takeRelu() {
    if (Value relu = soleUser(ops::relu)) {
      call.relu = true;
      absorb(relu);
    }
    return call.relu;
  }

  bool hasGeluRows() const {
    const Dim &columns = node.type.dim(-1);
    return Extent(geluRowMultiple).divides(columns.size) &&
           (!columns.cut || Extent(geluRowMultiple).divides(columns.cut->unit));
  }

  /// The backward pass reads what GELU was taken of, so the call may have to write both.
  void takeGelu() {
    const auto *gelu =
        llvm::find_if(users[last->id], [&](Value user) { return user->is(ops::gelu) && canAbsorb(user); });
    if (gelu == users[last->id].end())
      return;
    call.gelu = plan::Matmul::Apply;
    call.preActivation = hasOneUse(last) ? nullptr : last;
    absorb(*gelu);
    if (call.preActivation)
      writeBeside(call.preActivation);
  }

  bool takeGeluGradient() {
    Value gradient = call.bias ? nullptr : soleUser(ops::geluGradient);
    if (!gradient || gradient->inputs[0] != last)
      return false;
    const Strided &before = strides[gradient->inputs[1]];
    if (before.offset != 0 || before.strides != strides[last].strides)
      return false;
    call.gelu = plan::Matmul::Gradient;
    call.preActivation = gradient->inputs[1];
    strides.mustStore[before.base->id] = true;
    absorb(gradient);
    return true;
  }

  /// The rounded sum of the rows of the BF16 `matrix`, as mixed precision makes a bias's gradient; or null.
  Value roundedSumOf(Value matrix) const {
    auto isCast = [](Value value) { return value->is(ops::elementwise(ScalarOp::Cast)); };
    for (Value wide : llvm::make_filter_range(users[matrix->id], isCast))
      for (Value sum : users[wide->id])
        if (sum->is(ops::reduce) && sum->attributes.text("kind") == "sum" &&
            sum->attributes.ints("axes") == llvm::ArrayRef<int64_t>(int64_t{0}) && hasOneUse(sum))
          if (Value rounded = users[sum->id].front();
              isCast(rounded) && rounded->type.element == ElementType::BF16 && isFree(rounded))
            return rounded;
    return nullptr;
  }

  /// A weight's gradient sums over the rows of the result's gradient, as the bias's does.
  void takeSums() {
    for (int side : {0, 1}) {
      Value operand = node.inputs[side];
      // The step is skipped where its result is empty, so that must leave no sums to write.
      const Dim &other = node.type.dim(1 - side);
      if (operand->is(ops::transpose) != (side == 0) || other.cut || !isAlwaysAtMost(1, other.size))
        continue;
      Value sums = roundedSumOf(side == 0 ? operand->inputs[0] : operand);
      // Kernels are fused in the graph's order, in which the call must be able to run where the sums stand.
      if (!sums || llvm::any_of(node.inputs, [&](Value input) { return strides[input].base->id > sums->id; }))
        continue;
      (side == 0 ? call.lhsSums : call.rhsSums) = sums;
      roles.roles[sums->inputs[0]->id] = NodeRole::Absorbed;
      writeBeside(sums);
      return;
    }
  }

  const Node &node;
  llvm::ArrayRef<llvm::SmallVector<Value, 2>> users;
  const EpilogueLimits &limits;
  GraphStrides &strides;
  NodeRoles &roles;
  LibraryCall call;
  Value last;
};

} // namespace

void addLibraryCall(const Node &node, llvm::ArrayRef<llvm::SmallVector<Value, 2>> users,
                    const EpilogueLimits &limits, GraphStrides &strides, NodeRoles &roles) {
  EpilogueFinder(node, users, limits, strides, roles).run();
}

} // namespace allot
