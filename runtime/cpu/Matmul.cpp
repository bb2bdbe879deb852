#include "ir/plan/Views.h"
#include "runtime/cpu/Calls.h"
#include "runtime/cpu/Gemm.h"
#include "runtime/cpu/Primitives.h"

// sgemm is as fast as oneDNN's matmul primitive on AVX2, and up to twice as fast with a transposed left side.
// The other routes are for a few rows against large weights, where reading the weights well is all that
// counts.
namespace allot::cpu {
namespace {

/// The fewest multiplications that are worth a thread.
constexpr int64_t grain = 1 << 17;

struct Product {
  Product(const plan::Matmul &call, const Site &site)
      : batch(call.result.extents[0].value()),
        shape{call.result.extents[1].value(), call.result.extents[2].value(), call.lhs.extents[2].value()},
        lhs(matrixOf(call.lhs, site)), rhs(matrixOf(call.rhs, site)),
        lhsBatchStride(call.lhs.strides[0].value()), rhsBatchStride(call.rhs.strides[0].value()),
        result(site.floatsOf(call.result)),
        epilogue{call.epilogue.bias ? site.floatsOf(*call.epilogue.bias) : nullptr, call.epilogue.relu} {
    // Matrices that lie end to end and share their right side are one tall matrix.
    if (rhsBatchStride == 0 && !lhs.transposed && lhsBatchStride == shape.rows * lhs.leadingStride)
      shape.rows *= std::exchange(batch, 1);
  }

  static Matrix matrixOf(const plan::View &view, const Site &site) {
    plan::MatrixLayout layout = *plan::matrixLayoutOf(view);
    return {site.floatsOf(view), layout.leadingStride, layout.transposed};
  }
  void applyEpilogue(const Team &team) const {
    epilogue.apply(team, result, batch * shape.rows, shape.columns);
  }

  int64_t batch;
  GemmShape shape;
  Matrix lhs, rhs;
  int64_t lhsBatchStride, rhsBatchStride;
  float *result;
  Epilogue epilogue;
};

class PlainMatmul final : public CpuLaunch {
public:
  PlainMatmul(const Product &product, const Team &team) : product(product), team(team) {
    // With too few matrices to go round, each is spread over the team by sgemm.
    const GemmShape &shape = product.shape;
    if (product.batch >= team.size())
      jobCount = team.threadsFor(product.batch * shape.rows * shape.columns,
                                 std::max<int64_t>(grain / shape.depth, 1));
  }

  Status run(uint8_t * /*scratch*/) override {
    team.run(jobCount, [&](int job) {
      ShardBounds share = shareOf(product.batch, job, jobCount);
      for (int64_t index = share.begin; index < share.end(); ++index) {
        Matrix lhs = product.lhs, rhs = product.rhs;
        lhs.data += index * product.lhsBatchStride;
        rhs.data += index * product.rhsBatchStride;
        gemm.multiply(product.shape, lhs, rhs,
                      product.result + index * product.shape.rows * product.shape.columns,
                      product.shape.columns, /*accumulate=*/false);
      }
    });
    product.applyEpilogue(team);
    return gemm.status();
  }

private:
  Product product;
  const Team &team;
  int jobCount = 1;
  Gemm gemm;
};

/// Computes the transpose of the result, so that it is the few rows that oneDNN repacks, and not the weights.
class SwappedMatmul final : public CpuLaunch {
public:
  SwappedMatmul(const Product &product, const Team &team) : product(product), team(team) {
    auto [rows, columns, depth] = product.shape;
    Primitives::Tensor weights = transposeOf(product.rhs, columns, depth),
                       inputs = transposeOf(product.lhs, depth, rows);
    Primitives::Tensor result = transposeOf({product.result, columns}, columns, rows);
    Primitives::Tensor swapped = primitives.temporary({{columns, rows}, f32, dnnl::memory::format_tag::ab});
    primitives.add(dnnl::matmul::primitive_desc(primitives.engine(), weights.layout, inputs.layout,
                                                swapped.layout, Primitives::attributes()),
                   {{DNNL_ARG_SRC, weights}, {DNNL_ARG_WEIGHTS, inputs}, {DNNL_ARG_DST, swapped}});
    primitives.addReorder(swapped, result);
  }

  Status run(uint8_t *scratch) override {
    ALLOT_CHECK(primitives.run(scratch));
    product.applyEpilogue(team);
    return {};
  }

private:
  static constexpr auto f32 = dnnl::memory::data_type::f32;

  static Primitives::Tensor transposeOf(Matrix matrix, int64_t rows, int64_t columns) {
    dnnl::memory::dims strides = {1, matrix.leadingStride};
    if (matrix.transposed)
      std::swap(strides[0], strides[1]);
    return {.layout = {{rows, columns}, f32, strides}, .address = const_cast<float *>(matrix.data)};
  }

  Product product;
  const Team &team;
  Primitives primitives{scratchLayout};
};

/// sgemm walks down the columns of row-major weights in place, which misses the cache on every row of a wide
/// matrix. This copies them in panels that stay cached.
class PanelMatmul final : public CpuLaunch {
public:
  PanelMatmul(const Product &product, const Team &team)
      : product(product), team(team), jobCount(team.threadsFor(product.shape.columns, 4 * lineFloats)) {
    scratchLayout.reserveFloats(jobCount * panelFloats);
  }

  Status run(uint8_t *scratch) override {
    team.run(jobCount, [&](int job) {
      ShardBounds share = shareOf(product.shape.columns, job, jobCount, lineFloats);
      for (int64_t row = 0; row < product.shape.depth; row += panelDepth)
        for (int64_t column = share.begin; column < share.end(); column += panelWidth)
          multiplyPanel(row, column, std::min(panelWidth, share.end() - column),
                        floatsAt(scratch, 0) + job * panelFloats);
    });
    product.applyEpilogue(team);
    return gemm.status();
  }

private:
  static constexpr int64_t panelDepth = 64, panelWidth = 1008, panelFloats = panelDepth * panelWidth;

  void multiplyPanel(int64_t row, int64_t column, int64_t width, float *panel) {
    int64_t depth = std::min(panelDepth, product.shape.depth - row);
    for (int64_t i = 0; i < depth; ++i)
      std::copy_n(product.rhs.from(row + i, column).data, width, panel + i * panelWidth);
    gemm.multiply({product.shape.rows, width, depth}, product.lhs.from(0, row), {panel, panelWidth},
                  product.result + column, product.shape.columns, /*accumulate=*/row > 0);
  }

  Product product;
  const Team &team;
  int jobCount;
  Gemm gemm;
};

} // namespace

std::unique_ptr<CpuLaunch> prepareMatmul(const plan::Matmul &call, const Site &site) {
  Product product(call, site);
  auto [rows, columns, depth] = product.shape;
  constexpr int64_t cachedFloats = 1 << 19, fewestRows = 4, mostSwappedRows = 64, mostPanelRows = 256;
  bool largeWeights = product.batch == 1 && !product.lhs.transposed && rows >= fewestRows &&
                      columns >= 4 * rows && columns * depth >= cachedFloats;
  if (largeWeights && product.rhs.transposed && rows <= mostSwappedRows)
    return std::make_unique<SwappedMatmul>(product, site.team);
  if (largeWeights && !product.rhs.transposed && rows <= mostPanelRows)
    return std::make_unique<PanelMatmul>(product, site.team);
  return std::make_unique<PlainMatmul>(product, site.team);
}

} // namespace allot::cpu
