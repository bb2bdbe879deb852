#include "passes/BucketGradients.h"

#include "ir/graph/Layout.h"
#include "ir/graph/Op.h"

namespace allot {
namespace {

constexpr int64_t bucketBytes = int64_t{25} << 20;

struct Bucket {
  Layout from, to;
  int64_t pack = 0;
  int64_t sizeBytes = 0;
};

/// Where in the graph the work behind `value` ends.
int finishOf(Value value) {
  while (value->op->kind == OpKind::View || value->op->kind == OpKind::Conversion)
    value = value->inputs[0];
  return value->id;
}

} // namespace

void bucketGradients(Graph &graph, llvm::ArrayRef<int> conversions) {
  int64_t nextPack = 0;
  for (const auto &node : graph.nodes)
    nextPack = std::max(nextPack, node->attributes.integer("pack") + 1);

  std::vector<int> byFinish(conversions);
  llvm::stable_sort(byFinish, [&](int a, int b) {
    return finishOf(graph.nodes[a].get()) < finishOf(graph.nodes[b].get());
  });
  std::vector<Bucket> open;
  for (int id : byFinish) {
    Node &node = *graph.nodes[id];
    Layout from = sourceLayout(node), to = targetLayout(node);
    plan::CollectiveKind kind = collectiveFor(from, to);
    if ((kind != plan::CollectiveKind::AllReduce && kind != plan::CollectiveKind::Reduce) ||
        node.type.element != ElementType::F32)
      continue;
    auto bucket =
        llvm::find_if(open, [&](const Bucket &other) { return other.from == from && other.to == to; });
    if (bucket == open.end())
      bucket = open.insert(open.end(), {from, to, nextPack++});
    node.attributes.setInteger("pack", bucket->pack);
    bucket->sizeBytes += node.type.sizeBytes(1);
    if (bucket->sizeBytes >= bucketBytes)
      open.erase(bucket);
  }
}

} // namespace allot
