// Makes B stand for one micro-batch. What depended on the whole batch's size, or on a row's place in it, now
// reads the controls `$batch` and `$first_row`.
#include "ir/graph/Ops.h"
#include "ir/graph/Rewrite.h"
#include "ir/graph/RowInteraction.h"
#include "ir/plan/Loops.h"
#include "ir/support/ProgramName.h"
#include "passes/Passes.h"
#include "passes/training/MicroBatches.h"

namespace allot {
namespace {

llvm::Error refusal(const Node &node, const llvm::Twine &reason) {
  return nodeError(*node.origin, "the batch cannot run as micro-batches, because " + reason,
                   "leave out --micro-batch and the pipeline degree, or use --accumulate for smaller batches "
                   "that share an update");
}

/// Ties of a float extreme share its gradient, and a row that is computed twice may not tie with itself.
bool takesFloatExtreme(const Node &node) {
  return node.is(ops::reduce) && node.attributes.text("kind") != "sum" && isFloat(node.type.element);
}

Value sizeOfWholeBatch(Builder &b, const Node &size) {
  Extent extent = size.attributes.extent("of");
  Value value = b.size(extent.withBatch(1), ElementType::I64);
  for (int power = 0; power < extent.batchPower; ++power)
    value = b.mul(value, b.controlInput(batchInput));
  return b.broadcastTo(b.cast(value, size.type.element), size.type.shape);
}

Value randomByGlobalRow(Builder &b, const Node &random, llvm::ArrayRef<Value> inputs,
                        const FactorSite &rows) {
  Attributes attributes = random.attributes;
  attributes.set("row_stride",
                 rows.unit * elementCount(llvm::ArrayRef(random.type.shape).drop_front(rows.axis + 1)));
  return b.create(ops::random,
                  {inputs[0], inputs[1], b.controlInput(firstRowInput), b.controlInput(batchInput)},
                  std::move(attributes), random.type);
}

/// The indices count from the start of the whole batch, and the table holds only this micro-batch.
Value lookUpInMicroBatch(Builder &b, const Node &gather, llvm::ArrayRef<Value> inputs) {
  Extent rowLength = gather.inputType(0).dim(gather.attributes.integer("axis")).size.withBatch(1);
  Value firstRow = b.controlInput(firstRowInput),
        start = b.mul(firstRow, b.size(rowLength, ElementType::I64));
  return copyNode(b, gather, {inputs[0], b.sub(inputs[1], start)});
}

llvm::Error split(Graph &graph, int64_t rows) {
  std::vector<RowFlow> flows = followRows(graph);
  return rewrite(graph, [&](Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) -> Value {
    const RowFlow &flow = flows[node.id];
    if (flow.kind == RowFlow::Counts)
      return sizeOfWholeBatch(b, node);
    if (flow.kind == RowFlow::Numbers)
      return b.add(copyNode(b, node, inputs), b.controlInput(firstRowInput));
    if (flow.kind == RowFlow::LooksUp)
      return lookUpInMicroBatch(b, node, inputs);
    if (node.is(ops::input) && flow.site)
      return b.create(ops::input, {}, Attributes(node.attributes).setInteger("micro_batch", rows), node.type);
    if (node.is(ops::random) && flow.site && node.type.elementCount() != 0)
      return randomByGlobalRow(b, node, inputs, *flow.site);
    return nullptr;
  });
}

} // namespace

llvm::Error checkMicroBatches(const Module &module, const Graph &graph) {
  std::vector<RowFlow> flows = followRows(graph);
  std::vector<bool> seesParameter(graph.nodes.size());
  // A reduction over the model's own results, on the way to each value. One over the data alone, such as the
  // count of labels, can be taken first.
  std::vector<Value> totals(graph.nodes.size());
  for (const auto &node : graph.nodes) {
    RowFlow::Kind kind = flows[node->id].kind;
    seesParameter[node->id] =
        node->is(ops::read) && module.findVariable(node->symbol())->role == VariableRole::Parameter;
    Value &total = totals[node->id];
    for (Value input : node->inputs) {
      seesParameter[node->id] = seesParameter[node->id] || seesParameter[input->id];
      total = total ? total : totals[input->id];
    }
    if (total && hasRows(node->type))
      return refusal(*total, "each row is computed from these statistics of the whole batch");
    if (kind == RowFlow::Numbers && !flows[node->id].site)
      return refusal(*node, "this numbers the elements of several rows in one sequence");
    if (kind == RowFlow::Mixes ||
        (kind == RowFlow::Reduces && seesParameter[node->id] && takesFloatExtreme(*node)))
      return refusal(*node, "this combines different rows, and not as a sum");
    if (kind == RowFlow::Reduces && seesParameter[node->id])
      total = node.get();
  }
  for (const GraphOutput &output : graph.outputs)
    if (!flows[output.value->id].isJoinable(output.value->type))
      return refusal(*output.value, "the output '" + output.name + "' does not keep each row in one piece");
  return llvm::Error::success();
}

int64_t microBatchRows(const CompileOptions &options) {
  int64_t rows = std::min(options.microBatch.value_or(options.batch), options.batch) * options.strategy.data;
  return rows < options.batch ? rows : 0;
}

int64_t microBatchRows(const Graph &graph) {
  for (Value input : graph.inputs())
    if (input->attributes.has("micro_batch"))
      return input->attributes.integer("micro_batch");
  return 0;
}

llvm::Error splitBatch(Module &module, const CompileOptions &options) {
  int64_t rows = microBatchRows(options);
  if (rows > 0 && (options.batch - 1) / rows >= plan::maxMicroBatchCount)
    return userError("--batch " + llvm::Twine(options.batch),
                     "that is more than " + llvm::Twine(plan::maxMicroBatchCount) + " micro-batches",
                     "use a larger --micro-batch, or a smaller batch with --accumulate");
  for (Graph &graph : module.graphs) {
    // A caller's own loop takes all the activations of a forward run to its backward run.
    if (rows == 0 || programKindOf(graph.name) == ProgramName::Forward ||
        llvm::none_of(graph.inputs(), [](Value input) { return hasRows(input->type); }))
      continue;
    llvm::Error refused = checkMicroBatches(module, graph);
    if (!refused)
      ALLOT_TRY(split(graph, rows));
    else if (&graph == &module.graphs.front() || hasBackwardPass(graph.name))
      return refused;
    else
      llvm::consumeError(std::move(refused)); // Evaluation may still take the whole batch.
  }
  return llvm::Error::success();
}

} // namespace allot
