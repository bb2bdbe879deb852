#include "codegen/cuda/Syntax.h"
#include "codegen/cuda/Writers.h"

#include <numeric>

namespace allot::cuda {
namespace {

/// How many picks a warp loads before it adds any, so that a row that is picked often is not bound by
/// latency.
constexpr int batchPicks = 4;

/// The expression that is true for a pick that adds to the warp's bucket. The bucket follows from the
/// element's distance from its column's start, so all picks that meet have the same one.
std::string isOwned(const Owners &owners, const plan::Access &target, Scope &scope) {
  plan::Access row{.affine = {0, plan::Sizes(target.affine.strides.size())}, .checked = target.checked};
  llvm::SmallVector<plan::Size *> strides;
  for (int loop : owners.picks.loops)
    strides.push_back(&(row.affine.strides[loop] = target.affine.strides[loop]));
  for (plan::CheckedIndex &checked : row.checked)
    strides.push_back(&checked.stride);
  llvm::erase_if(strides, [](const plan::Size *stride) { return *stride == 0; });
  int64_t unit = 0;
  for (const plan::Size *stride : strides) {
    unit = std::gcd(unit, stride->constant());
    for (const plan::Size::Term &term : stride->terms())
      unit = std::gcd(unit, term.coefficient);
  }
  for (plan::Size *stride : strides)
    *stride = strides.size() == 1 ? 1 : exactQuotient(*stride, unit);

  std::string checks = scope.condition(target);
  if (owners.buckets == 1)
    return checks.empty() ? "true" : checks;
  return text("{0}(u32)({1}) % {2} == bucket", checks.empty() ? "" : checks + " && ", scope.offset(row),
              owners.buckets);
}

void enterWarp(const Owners &owners, int64_t blockThreads, Scope &scope) {
  Source &out = scope.out;
  const char *counter = scope.counterType();
  out.line("const u32 lane = threadIdx.x % 32;");
  out.line("const {0} warp = block * {1} + threadIdx.x / 32;", counter, blockThreads / warpThreads);
  const Kernel &kernel = scope.analysis.kernel;
  out.line("if (warp >= {0}) return;", out.number(warpCount(owners, kernel)));
  Count period = divideCeil(stepsOf(owners.columns, kernel), warpThreads);
  out.line("const {0} column = warp % {1} * 32 + lane;", counter, out.number(period));
  if (owners.buckets > 1)
    out.line("const u32 bucket = warp / {0} % {1};", out.number(period), owners.buckets);
  period = period * owners.buckets;
  Count groups = stepsOf(owners.groups, kernel);
  if (!owners.groups.loops.empty()) {
    std::string groupWarps = out.number(period);
    out.line("const {0} group = warp / {1} % {2};", counter, groupWarps, out.number(groups));
  }
  scope.enter(owners.groups, "group");
  if (owners.pieces.count == 1) {
    out.line("const {0} begin = 0, end = {1};", counter, out.number(stepsOf(owners.picks, kernel)));
    return;
  }
  out.line("const {0} piece = warp / {1};", counter, out.number(period * groups));
  enterPiece(owners.pieces, owners.picks, scope);
}

} // namespace

void writePass(const Owners &owners, int64_t blockThreads, Scope scope) {
  Source &out = scope.out;
  const plan::Store &store = scope.analysis.kernel.stages[0].stores[0];
  const char *counter = scope.counterType();
  enterWarp(owners, blockThreads, scope);
  Scope scanning = scope;
  scope.enter(owners.columns, "column");

  // A run of picks of one row is summed in registers, at `held`.
  Scope::Names sums;
  for (int element = 0; element < scope.width(); ++element) {
    sums.push_back(text("sum{0}", element));
    out.line("{0} {1} = 0;", valueType(scope.analysis, store.value), sums.back());
  }
  out.line("const {0} none = ~({0})0;", counter);
  out.line("{0} held = none;", counter);

  out.open("for ({0} first = begin; first < end; first += 32)", counter);
  out.line("bool isOwned = false;");
  out.open("if (const {0} pick = first + lane; pick < end)", counter);
  scanning.enter(owners.picks, "pick");
  out.line("isOwned = {0};", isOwned(owners, store.access, scanning));
  out.close();
  out.line("u32 owned = __ballot_sync(~0u, isOwned);");
  out.open("while (owned != 0 && column < {0})", out.number(stepsOf(owners.columns, scope.analysis.kernel)));
  out.line("{0} terms[{1}][{2}];", valueType(scope.analysis, store.value), batchPicks, scope.width());
  out.line("{0} targets[{1}];", counter, batchPicks);

  out.line("#pragma unroll");
  out.open("for (int slot = 0; slot < {0}; ++slot)", batchPicks);
  out.line("targets[slot] = none;");
  out.line("if (owned == 0) continue;");
  out.line("const {0} pick = first + __ffs(owned) - 1;", counter);
  out.line("owned &= owned - 1;");
  Scope picking = scope;
  picking.enter(owners.picks, "pick");
  for (int element = 0; element < scope.width(); ++element)
    out.line("terms[slot][{0}] = {1};", element, picking.value(store.value, element));
  out.line("targets[slot] = {0};", picking.offset(store.access));
  out.close();

  out.line("#pragma unroll");
  out.open("for (int slot = 0; slot < {0}; ++slot)", batchPicks);
  out.line("if (targets[slot] == none) continue;");
  out.open("if (targets[slot] != held)");
  scope.storeAt(store, "held", sums, "held != none");
  out.line("held = targets[slot];");
  for (const std::string &sum : sums)
    out.line("{0} = 0;", sum);
  out.close();
  for (auto [element, sum] : llvm::enumerate(sums))
    out.line("{0} += terms[slot][{1}];", sum, element);
  out.close();
  out.close();
  out.close();
  scope.storeAt(store, "held", sums, "held != none");
}

} // namespace allot::cuda
