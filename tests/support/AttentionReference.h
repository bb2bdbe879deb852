#pragma once

#include "ir/plan/Attention.h"

#include <cmath>
#include <functional>
#include <map>
#include <numeric>

namespace allot::test {

/// Runs `attention` or `attention_gradient` by plain loops in double precision. It leaves the statistics
/// alone, and the gradient reads neither them nor the result.
class AttentionReference {
public:
  using Tensor = plan::AttentionCall::Tensor;
  /// `offset` counts elements from the offset of the tensor's view.
  using Read = std::function<double(const Tensor &, int64_t offset)>;
  using Write = std::function<void(const Tensor &, int64_t offset, double)>;

  static void run(const plan::AttentionCall &call, const Read &read, const Write &write) {
    AttentionReference reference(call, read);
    for (int64_t batch = 0; batch < call.batch; ++batch)
      for (int64_t head = 0; head < call.heads; ++head)
        for (int64_t query = 0; query < call.queryCount; ++query)
          reference.addRow(batch, head, query);
    std::vector<const Tensor *> results{&call.result};
    if (call.isGradient)
      results = {&call.dQuery, &call.dKey, &call.dValue};
    if (call.dBias)
      results.push_back(&*call.dBias);
    for (const Tensor *result : results) {
      auto [batches, heads, rows, columns] = result->extents;
      for (int64_t i = 0; i < batches * heads * rows * columns; ++i) {
        int64_t offset = result->offsetOf(i / columns / rows / heads, i / columns / rows % heads,
                                          i / columns % rows, i % columns);
        write(*result, offset, reference.sums[{result, offset}]);
      }
    }
  }

private:
  AttentionReference(const plan::AttentionCall &call, const Read &read) : call(call), read(read) {}

  void addRow(int64_t batch, int64_t head, int64_t i) {
    int64_t group = head / (call.heads / call.groups);
    auto ofHead = [&](const Tensor &t, int64_t column) {
      return read(t, t.offsetOf(batch, head, i, column));
    };
    auto ofGroup = [&](const Tensor &t, int64_t j, int64_t column) {
      return read(t, t.offsetOf(batch, group, j, column));
    };
    auto add = [&](const Tensor &t, int64_t headOrGroup, int64_t row, int64_t column, double term) {
      sums[{&t, t.offsetOf(batch, headOrGroup, row, column)}] += term;
    };

    std::vector<double> weights(call.keyCount), kept(call.keyCount, 1), dWeights(call.keyCount);
    std::vector<bool> isVisible(call.keyCount);
    double peak = -INFINITY, total = 0;
    for (int64_t j = 0; j < call.keyCount; ++j) {
      double &score = weights[j];
      for (int64_t d = 0; d < call.keyWidth; ++d)
        score += call.scale * ofHead(call.query, d) * ofGroup(call.key, j, d);
      score += call.bias ? ofHead(*call.bias, j) : 0;
      isVisible[j] = j - i >= call.minOffset && j - i <= call.maxOffset &&
                     (!call.mask || ofHead(*call.mask, j) != 0) &&
                     (!call.queryLabels || ofHead(*call.queryLabels, j) == ofHead(*call.keyLabels, j));
      if (!isVisible[j])
        score = call.addsFill ? score + call.fill : call.fill;
      peak = std::isnan(score) ? score : std::max(peak, score);
      if (call.draws) {
        uint32_t key = plan::dropoutKey(static_cast<float>(ofHead(*call.draws, 0)), i);
        bool isKept = plan::dropoutBits(key, j) >= plan::dropoutThreshold(call.dropout);
        kept[j] = isKept ? 1 / (1 - static_cast<double>(call.dropout)) : 0;
      }
    }
    if (peak == -INFINITY && call.zeroesEmptyRows)
      return;
    for (double &weight : weights)
      total += weight = std::exp(weight - peak);
    for (int64_t j = 0; j < call.keyCount; ++j) {
      weights[j] /= total;
      for (int64_t e = 0; e < call.valueWidth; ++e)
        if (call.isGradient) {
          add(call.dValue, group, j, e, weights[j] * kept[j] * ofHead(call.dResult, e));
          dWeights[j] += kept[j] * ofHead(call.dResult, e) * ofGroup(call.value, j, e);
        } else {
          add(call.result, head, i, e, weights[j] * kept[j] * ofGroup(call.value, j, e));
        }
    }
    double mean = std::inner_product(weights.begin(), weights.end(), dWeights.begin(), 0.0);
    for (int64_t j = 0; call.isGradient && j < call.keyCount; ++j) {
      double dScore = isVisible[j] || call.addsFill ? weights[j] * (dWeights[j] - mean) : 0;
      if (call.dBias)
        add(*call.dBias, head, i, j, dScore);
      for (int64_t d = 0; d < call.keyWidth; ++d) {
        add(call.dQuery, head, i, d, call.scale * dScore * ofGroup(call.key, j, d));
        add(call.dKey, group, j, d, call.scale * dScore * ofHead(call.query, d));
      }
    }
  }

  const plan::AttentionCall &call;
  const Read &read;
  std::map<std::pair<const Tensor *, int64_t>, double> sums;
};

} // namespace allot::test
