#include "runtime/cpu/MatmulExtras.h"

#include "ir/plan/Views.h"
#include "ir/support/Bfloat.h"
#include "ir/support/Gelu.h"

#include <cmath>
#include <functional>

namespace allot::cpu {
namespace {

/// A product, and then some work for each of `count` elements.
class FollowedProduct final : public CpuLaunch {
public:
  FollowedProduct(std::unique_ptr<CpuLaunch> product, const Team &team, int64_t count,
                  std::function<void(int64_t)> finish)
      : product(std::move(product)), team(team), count(count), finish(std::move(finish)) {
    scratchLayout = this->product->scratchLayout;
  }

  Status run(uint8_t *scratch) override {
    ALLOT_CHECK(product->run(scratch));
    constexpr int64_t grain = 1 << 10;
    int jobCount = team.threadsFor(count, grain);
    team.run(jobCount, [&](int job) {
      ShardBounds share = shareOf(count, job, jobCount);
      for (int64_t element = share.begin; element < share.end(); ++element)
        finish(element);
    });
    return {};
  }

private:
  std::unique_ptr<CpuLaunch> product;
  const Team &team;
  int64_t count;
  std::function<void(int64_t)> finish;
};

double gateOf(double x) { return (1 + std::tanh(geluScale * (x + (geluCubic * x * x * x)))) / 2; }

double slopeOf(double x) {
  double gate = gateOf(x);
  return gate + (2 * x * gate * (1 - gate) * geluScale * (1 + (3 * geluCubic * x * x)));
}

} // namespace

std::unique_ptr<CpuLaunch> withMatmulExtras(std::unique_ptr<CpuLaunch> product, const plan::Matmul &call,
                                            const PrepareContext &context) {
  auto addressOf = [&](const plan::View &view) { return static_cast<Bfloat *>(context.addressOf(view)); };
  auto followed = [&](const plan::View &written, std::function<void(int64_t)> finish) {
    return std::make_unique<FollowedProduct>(std::move(product), context.team,
                                             plan::elementCount(written.extents), std::move(finish));
  };
  if (const std::optional<plan::View> &sums = call.lhsSums ? call.lhsSums : call.rhsSums) {
    const plan::View &matrix = call.lhsSums ? call.lhs : call.rhs;
    int kept = call.lhsSums ? 1 : 2, summed = 3 - kept;
    return followed(*sums, [from = addressOf(matrix), to = addressOf(*sums),
                            depth = matrix.extents[summed].value(), across = matrix.strides[kept].value(),
                            along = matrix.strides[summed].value()](int64_t line) {
      double total = 0;
      for (int64_t k = 0; k < depth; ++k)
        total += static_cast<float>(from[(line * across) + (k * along)]);
      to[line] = Bfloat(static_cast<float>(total));
    });
  }
  if (call.gelu == plan::Matmul::None)
    return product;
  Bfloat *result = addressOf(call.result),
         *before = call.preActivation ? addressOf(*call.preActivation) : nullptr;
  if (call.gelu == plan::Matmul::Gradient)
    return followed(call.result, [=](int64_t i) {
      result[i] =
          Bfloat(static_cast<float>(static_cast<float>(result[i]) * slopeOf(static_cast<float>(before[i]))));
    });
  return followed(call.result, [=](int64_t i) {
    if (before)
      before[i] = result[i];
    double x = static_cast<float>(result[i]);
    result[i] = Bfloat(static_cast<float>(x * gateOf(x)));
  });
}

} // namespace allot::cpu
