#include "ir/plan/Views.h"
#include "runtime/cpu/Calls.h"
#include "runtime/cpu/InstructionSet.h"
#include "runtime/cpu/Primitives.h"

#include <llvm/Support/FormatVariadic.h>

// F32 products run on the backend's own kernels. They are as fast as oneDNN's, and unlike its primitives need
// no code made for each size, which would cost more than the product where lengths change with every batch.
namespace allot::cpu {
namespace {

Matrix matrixOf(const plan::View &view, const PrepareContext &context) {
  plan::MatrixLayout layout = *plan::matrixLayoutOf(view);
  return {context.floatsOf(view), layout.leadingStride, layout.transposed};
}

/// Threads take whole matrices if there are enough, and otherwise a block of each result.
class Matmul final : public CpuLaunch {
public:
  Matmul(const plan::Matmul &call, const PrepareContext &context)
      : team(context.team), batch(call.result.extents[0].value()),
        lhsBatchStride(call.lhs.strides[0].value()), rhsBatchStride(call.rhs.strides[0].value()),
        first{{call.result.extents[1].value(), call.result.extents[2].value(), call.lhs.extents[2].value()},
              matrixOf(call.lhs, context),
              matrixOf(call.rhs, context),
              context.floatsOf(call.result),
              call.result.extents[2].value(),
              /*accumulates=*/false,
              epilogueOf(call.epilogue, context)} {
    auto &[rows, columns, depth] = first.shape;
    // Matrices that lie end to end and share their right side are one tall matrix.
    if (rhsBatchStride == 0 && !first.lhs.transposed && lhsBatchStride == rows * first.lhs.leadingStride)
      rows *= std::exchange(batch, 1);
    if (context.kept && columns >= packedColumns && (batch == 1 || rhsBatchStride == 0)) {
      std::string packing = llvm::formatv("panels {0} {1} {2} {3}", depth, columns, first.rhs.leadingStride,
                                          first.rhs.transposed);
      int64_t floats = depth * llvm::divideCeilSigned(columns, packedColumns) * packedColumns;
      kept = &context.kept->copyOf(first.rhs.data, packing, floats * sizeInBytes(ElementType::F32));
    }
    constexpr int64_t multiplicationsPerThread = 1 << 17;
    jobCount =
        team.threadsFor(batch * rows * columns, std::max<int64_t>(multiplicationsPerThread / depth, 1));
    if (batch < jobCount)
      divideAmong(jobCount);
  }

  Status run(uint8_t * /*scratch*/) override {
    if (kept && std::exchange(kept->isStale, false))
      kernels.pack(first.rhs, first.shape.depth, first.shape.columns, floatsAt(kept->memory->address(), 0));
    team.run(jobCount, [&](int job) {
      int partCount = rowParts * columnParts;
      ShardBounds share = shareOf(batch * partCount, job, jobCount);
      for (int64_t item = share.begin; item < share.end(); ++item)
        multiplyPart(item % batch, static_cast<int>(item / batch));
    });
    return {};
  }

private:
  /// The squarest blocks read the least of the operands. Packing a column costs about as much as reading two
  /// rows.
  void divideAmong(int partCount) {
    auto costOf = [&](int down) {
      return first.shape.rows / down + 2 * first.shape.columns * down / partCount;
    };
    for (int down = 2; down <= partCount; ++down)
      if (partCount % down == 0 && costOf(down) < costOf(rowParts))
        rowParts = down;
    columnParts = partCount / rowParts;
  }

  void multiplyPart(int64_t index, int part) const {
    ShardBounds rows = shareOf(first.shape.rows, part / columnParts, rowParts);
    ShardBounds columns =
        shareOf(first.shape.columns, part % columnParts, columnParts, kept ? packedColumns : lineFloats);
    if (rows.size == 0 || columns.size == 0)
      return;
    Product product{{rows.size, columns.size, first.shape.depth},
                    first.lhs.from(rows.begin, 0),
                    first.rhs.from(0, columns.begin),
                    first.result + (index * first.shape.rows + rows.begin) * first.resultStride +
                        columns.begin,
                    first.resultStride,
                    /*accumulates=*/false,
                    first.epilogue.from(columns.begin)};
    product.lhs.data += index * lhsBatchStride;
    product.rhs.data += index * rhsBatchStride;
    if (kept)
      product.rhs.data = floatsAt(kept->memory->address(), 0) + columns.begin * first.shape.depth;
    (kept ? kernels.multiplyPacked : kernels.multiply)(product);
  }

  const Team &team;
  const VectorKernels &kernels = vectorKernels();
  int64_t batch, lhsBatchStride, rhsBatchStride;
  Product first;
  /// Null unless the right side stays packed from run to run.
  KeptWeights::Copy *kept = nullptr;
  int jobCount = 1, rowParts = 1, columnParts = 1;
};

/// oneDNN's primitive, which is what takes BF16.
class LibraryMatmul final : public CpuLaunch {
public:
  LibraryMatmul(const plan::Matmul &call, const PrepareContext &context)
      : team(context.team), type(context.typeOf(call.result)), result(context.addressOf(call.result)),
        clampedCount(call.epilogue.relu ? plan::elementCount(call.result.extents) : 0) {
    Primitives::Tensor lhs = tensorOf(call.lhs, context), rhs = tensorOf(call.rhs, context), bias;
    Primitives::Tensor dense = {
        {dimsOf(plan::valuesOf(call.result.extents)), dataTypeOf(type), dnnl::memory::format_tag::abc},
        result};
    if (call.epilogue.bias)
      bias = {{{1, 1, call.result.extents[2].value()}, dataTypeOf(type), dnnl::memory::format_tag::abc},
              context.addressOf(*call.epilogue.bias)};
    dnnl::memory::desc anyRhs(rhs.layout.get_dims(), dataTypeOf(type), dnnl::memory::format_tag::any);
    dnnl::matmul::primitive_desc description(primitives.engine(), lhs.layout,
                                             context.kept ? anyRhs : rhs.layout, bias.layout, dense.layout,
                                             Primitives::attributes());
    requireFast(description, type);
    std::vector<Primitives::Argument> arguments = {
        {DNNL_ARG_SRC, lhs},
        {DNNL_ARG_WEIGHTS, primitives.repack(rhs, description.weights_desc(), context.kept)},
        {DNNL_ARG_DST, dense}};
    if (bias.address)
      arguments.emplace_back(DNNL_ARG_BIAS, bias);
    primitives.add(description, arguments);
  }

  Status run(uint8_t *scratch) override {
    ALLOT_CHECK(primitives.run(scratch));
    clampAtZero(team, result, clampedCount, type);
    return {};
  }

private:
  Primitives::Tensor tensorOf(const plan::View &view, const PrepareContext &context) const {
    plan::MatrixLayout layout = *plan::matrixLayoutOf(view);
    dnnl::memory::dims dims = dimsOf(plan::valuesOf(view.extents)),
                       strides = {view.strides[0].value(), layout.leadingStride, 1};
    if (dims[0] == 1 || strides[0] == 0) {
      dims[0] = 1;
      strides[0] = layout.leadingStride * dims[layout.transposed ? 2 : 1];
    }
    if (layout.transposed)
      std::swap(strides[1], strides[2]);
    return {{dims, dataTypeOf(type), strides}, context.addressOf(view)};
  }

  const Team &team;
  ElementType type;
  void *result;
  int64_t clampedCount;
  Primitives primitives{scratchLayout};
};

} // namespace

std::unique_ptr<CpuLaunch> prepareMatmul(const plan::Matmul &call, const PrepareContext &context) {
  if (context.typeOf(call.result) == ElementType::BF16)
    return std::make_unique<LibraryMatmul>(call, context);
  return std::make_unique<Matmul>(call, context);
}

} // namespace allot::cpu
