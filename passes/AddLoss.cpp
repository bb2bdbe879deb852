#include "ir/graph/Losses.h"
#include "ir/graph/Rewrite.h"
#include "passes/Passes.h"

#include <llvm/ADT/StringExtras.h>

namespace allot {
namespace {

constexpr llvm::StringLiteral targetInput = "target";
constexpr int64_t ignoredLabel = -100;

Value crossEntropy(Builder &b, Value scores) {
  if (scores->type.rank() < 2)
    return b.fail("cross-entropy needs classes on axis 1, but the first output is " + scores->type.str(),
                  "give the model one output for each class, or use another --loss");
  TensorType labels = scores->type.withElement(ElementType::I64);
  labels.shape.erase(labels.shape.begin() + 1);
  Value target = b.input(targetInput, labels);
  return negativeLogLikelihood(b, b.softmax(scores, 1, /*logarithm=*/true), target,
                               {.ignoredLabel = ignoredLabel});
}

Value elementLosses(Builder &b, LossOptions::Kind kind, Value result) {
  Value target = b.input(targetInput, result->type);
  if (kind == LossOptions::Bce)
    return binaryCrossEntropy(b, result, target);
  if (kind == LossOptions::BceLogits)
    return binaryCrossEntropyWithLogits(b, result, target);
  Value difference = b.sub(result, target);
  return kind == LossOptions::L1 ? b.apply(ScalarOp::Abs, difference) : b.mul(difference, difference);
}

Value namedLoss(Builder &b, const Graph &graph, LossOptions::Kind kind) {
  Value result = graph.outputs[0].value;
  if (result->type.element != ElementType::F32)
    return b.fail("the first output is " + result->type.str() + ", and a loss needs float32",
                  "make the model return its scores first");
  if (llvm::any_of(graph.inputs(), [](Value input) { return input->symbol() == targetInput; }))
    return b.fail("the model has an input named 'target', which is the name of the loss's own input",
                  "rename the input, or use --loss output:NAME if the model computes its loss");
  if (kind == LossOptions::CrossEntropy)
    return crossEntropy(b, result);
  return b.mean(elementLosses(b, kind, result), axesOf(result->type.rank()));
}

Value outputLoss(Builder &b, const Graph &graph, llvm::StringRef name) {
  auto output =
      llvm::find_if(graph.outputs, [&](const GraphOutput &candidate) { return candidate.name == name; });
  if (output == graph.outputs.end())
    return b.fail("there is no output '" + name + "'",
                  "name one of: " + llvm::join(llvm::map_range(graph.outputs,
                                                               [](const GraphOutput &known) {
                                                                 return llvm::StringRef(known.name);
                                                               }),
                                               ", "));
  const TensorType &type = output->value->type;
  if (type.elementCount() != 1 || !isFloat(type.element))
    return b.fail("the output '" + name + "' is " + type.str() + ", and a loss is one float",
                  "end the model with a mean or a sum");
  return b.cast(b.reshape(output->value, {}), ElementType::F32);
}

} // namespace

llvm::Error addLoss(Module &module, const CompileOptions &options) {
  if (!options.loss)
    return userError("add-loss", "no loss is named", "add --loss");
  ALLOT_ASSIGN(Graph * train, findTrainGraph(module));
  Graph &graph = *train;
  Builder b(graph);
  b.setOrigin(
      {.file = graph.outputs[0].value->origin->file, .place = "the loss", .module = lossModule.str()});
  Value loss = options.loss->kind == LossOptions::Output ? outputLoss(b, graph, options.loss->output)
                                                         : namedLoss(b, graph, options.loss->kind);
  ALLOT_TRY(b.takeError());
  graph.outputs = {{"loss", loss}};
  removeDeadNodes(graph);
  return llvm::Error::success();
}

} // namespace allot
