#include "tests/endtoend/Trainer.h"

#include <cmath>

namespace allot::test {
namespace {

constexpr int64_t rows = 3, length = 4, vocabulary = 5;

/// A table of each token's logits for the one after it.
const char *const bigrams = R"(
  parameter @table: f32[5,5]
  graph @train(%input_ids: i64[B,4]) {
    %table = read {name = "table"}
    %indices = broadcast %input_ids {axes = [0,1]} : i64[B,4,5]
    %logits = gather %table, %indices {axis = 0}
    return %logits as "logits"
  })";

const std::vector<int64_t> tokens = {0, 1, 2, 3, 4, 4, 0, 2, 1, 3, 3, 0},
                           labels = {4, 1, -100, 3, -100, -100, -100, 2, 1, 3, 3, 0};

HostTensor idsOf(const std::vector<int64_t> &ids) {
  return tensorOf({rows, length}, Values(ids.begin(), ids.end()), ElementType::I64);
}

TEST(NextToken, ScoresEachPositionAgainstTheNextLabelUnderAnyPlacement) {
  HostTensor table = randomTensor({vocabulary, vocabulary}, 1);
  Values logits = valuesOf(table), updated = logits;
  constexpr double countedLabels = 6, rate = 0.5;
  double loss = 0;
  for (int64_t position = 0; position < rows * length; ++position) {
    if (position % length == length - 1 || labels[position + 1] == ignoredLabel)
      continue;
    int64_t row = tokens[position] * vocabulary, label = labels[position + 1];
    double total = 0;
    for (int64_t token = 0; token < vocabulary; ++token)
      total += std::exp(logits[row + token]);
    loss += (std::log(total) - logits[row + label]) / countedLabels;
    for (int64_t token = 0; token < vocabulary; ++token)
      updated[row + token] -=
          rate * (std::exp(logits[row + token]) / total - (token == label ? 1 : 0)) / countedLabels;
  }
  for (auto [devices, strategy] : {std::pair(1, "single"), {2, "ddp"}, {3, "random:1"}, {4, "random:2"}}) {
    SCOPED_TRACE(strategy);
    CompileOptions options = trainingOptions(devices, strategy, rows, "next-token");
    optimizerOf(options).learningRate = rate;
    Trainer trainer(compilePlan(modelFromIr(bigrams), options));
    must(trainer.session->writeVariable("table", table));
    TensorMap data = {{"input_ids", idsOf(tokens)}, {"labels", idsOf(labels)}};
    EXPECT_NEAR(must(trainer.session->run(evaluateProgram, data)).at("loss").at(0).real, loss, 1e-6);
    EXPECT_NEAR(trainer.step(data), loss, 1e-6);
    EXPECT_THAT(trainer.variable("table"), isCloseTo(updated));
  }
}

} // namespace
} // namespace allot::test
