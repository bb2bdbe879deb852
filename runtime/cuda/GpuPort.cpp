#include "runtime/cuda/GpuPort.h"

#include "runtime/cuda/Collective.h"

namespace allot::cuda {
namespace {

/// Kernels assume the alignment of our own buffers, and cannot reach another GPU. So the caller's tensor is
/// only ever copied, and a piece in another order passes through scratch.
struct PieceLaunch final : runtime::Launch {
  runtime::GpuPiece piece;
  uint8_t *rowMajor = nullptr;
  CudaLaunch reordering;
};

/// Copies the box of a transfer from `axis` inwards.
Status copyBox(const plan::Transfer &transfer, size_t axis, int64_t elementBytes, const uint8_t *from,
               uint8_t *to, cudaStream_t stream) {
  size_t rowBytes = transfer.extents.back() * elementBytes, axesLeft = transfer.extents.size() - axis;
  if (axesLeft == 1)
    return statusOf(cudaMemcpyAsync(to, from, rowBytes, cudaMemcpyDefault, stream), "cudaMemcpyAsync");
  int64_t fromPitch = transfer.sources.front().strides[axis] * elementBytes,
          toPitch = transfer.destinations.front().strides[axis] * elementBytes;
  if (axesLeft == 2 && std::max(fromPitch, toPitch) <= INT32_MAX) {
    ALLOT_CALL(cudaMemcpy2DAsync, to, toPitch, from, fromPitch, rowBytes, transfer.extents[axis],
               cudaMemcpyDefault, stream);
    return {};
  }
  for (int64_t i = 0; i < transfer.extents[axis]; ++i)
    ALLOT_CHECK(copyBox(transfer, axis + 1, elementBytes, from + i * fromPitch, to + i * toPitch, stream));
  return {};
}

} // namespace

Status CudaPort::prepare(const runtime::GpuPiece &piece, std::unique_ptr<runtime::Launch> &launch) {
  launch = std::make_unique<PieceLaunch>();
  auto &prepared = static_cast<PieceLaunch &>(*launch);
  prepared.piece = piece;
  prepared.rowMajor = piece.address;
  if (!piece.reordering)
    return {};
  ALLOT_CHECK(scratch.reserve(piece.sizeBytes, prepared.rowMajor));
  const plan::Window &from = piece.reordering->sources.front(), &to = piece.reordering->destinations.front();
  plan::LocalTransfer transfer{.type = piece.type,
                               .extents = piece.reordering->extents,
                               .sources = {{.offset = from.offset, .strides = from.strides}},
                               .destination = {.offset = to.offset, .strides = to.strides}};
  std::vector<void *> operands = {prepared.rowMajor, piece.address};
  if (piece.direction == runtime::CopyDirection::ToHost)
    std::swap(operands[0], operands[1]);
  return kernels.add(kernelOf(transfer), std::move(operands), scratch, prepared.reordering);
}

Status CudaPort::copy(runtime::Launch &launch, uint8_t *tensor) {
  auto &prepared = static_cast<PieceLaunch &>(launch);
  const plan::Transfer &rows = prepared.piece.rows;
  int64_t elementBytes = sizeInBytes(prepared.piece.type);
  auto copyRows = [&](const uint8_t *from, uint8_t *to) {
    return copyBox(rows, 0, elementBytes, from + rows.sources.front().offset * elementBytes,
                   to + rows.destinations.front().offset * elementBytes, gpu.compute());
  };
  if (prepared.piece.direction == runtime::CopyDirection::ToDevice) {
    ALLOT_CHECK(copyRows(tensor, prepared.rowMajor));
    return prepared.reordering.run(gpu.compute());
  }
  ALLOT_CHECK(prepared.reordering.run(gpu.compute()));
  return copyRows(prepared.rowMajor, tensor);
}

Status CudaPort::await(void *event) {
  return statusOf(cudaStreamWaitEvent(gpu.compute(), static_cast<cudaEvent_t>(event), 0),
                  "cudaStreamWaitEvent");
}

Status CudaPort::record(void *&event) {
  if (!released)
    ALLOT_CHECK(Gpu::createEvent(released));
  event = released.get();
  return statusOf(cudaEventRecord(released.get(), gpu.compute()), "cudaEventRecord");
}

} // namespace allot::cuda
