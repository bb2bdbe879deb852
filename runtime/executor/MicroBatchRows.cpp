#include "runtime/executor/MicroBatchRows.h"

#include "ir/plan/Loops.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>

namespace allot::runtime {
namespace {

/// A tensor of a run as `outer` × batch × `innerBytes`.
struct RowShape {
  RowShape(const plan::Signature &signature, const RunRequest &run)
      : batch(run.sizes.batch), microBatchRows(run.program->microBatchRows),
        innerBytes(sizeInBytes(signature.type)) {
    plan::Binding oneRow = run.sizes.on();
    oneRow.batch = 1;
    bool isInner = false;
    for (const plan::Size &extent : signature.shape) {
      isInner = isInner || extent.dependsOnBatch();
      (isInner ? innerBytes : outer) *= extent.evaluate(oneRow);
    }
  }

  int64_t rowBytes() const { return outer * innerBytes; }

  /// Visits each stretch that is contiguous both in the whole tensor and in its micro-batches laid end to
  /// end.
  void forEachStretch(
      llvm::function_ref<void(int64_t inWhole, int64_t regrouped, int64_t sizeBytes)> visit) const {
    int64_t regrouped = 0;
    for (int64_t first = 0; first < batch; first += microBatchRows) {
      int64_t sizeBytes = std::min(microBatchRows, batch - first) * innerBytes;
      for (int64_t index = 0; index < outer; ++index, regrouped += sizeBytes)
        visit((index * batch + first) * innerBytes, regrouped, sizeBytes);
    }
  }

  int64_t batch, microBatchRows, outer = 1, innerBytes;
};

/// Sets the entries of the later micro-batches from that of the first.
template <class Byte>
void spread(std::vector<Byte *> &addresses, size_t position, size_t stride, int64_t microBatchBytes) {
  if (addresses.empty() || !addresses[position])
    return;
  for (size_t later = position + stride; later < addresses.size(); later += stride)
    addresses[later] = addresses[later - stride] + microBatchBytes;
}

llvm::Error checkOnHost(const plan::Signature &signature, llvm::ArrayRef<uint8_t *> onGpu, size_t position) {
  if (onGpu.empty() || !onGpu[position])
    return llvm::Error::success();
  return userError("tensor '" + signature.name + "'",
                   "micro-batches are cut from a tensor in GPU memory only if the batch is its first axis",
                   "keep the tensor on the host, or put the batch first");
}

} // namespace

llvm::Error MicroBatchRows::split(RunRequest &run) {
  const plan::Program &program = *run.program;
  int64_t count = plan::microBatchCount(program, run.sizes.batch), rows = program.microBatchRows;
  for (RegroupedOutput &output : llvm::make_second_range(regroupedOutputs))
    output.whole = nullptr;
  if (count == 1)
    return llvm::Error::success();
  size_t inputCount = program.inputs.size(), resultStride = resultCount(program);
  run.inputs.resize(count * inputCount);
  run.results.resize(count * resultStride);
  if (run.gpuReady) {
    run.gpuInputs.resize(run.inputs.size());
    run.gpuOutputs.resize(run.results.size());
  }
  while (std::ssize(firstRows) < count)
    firstRows.push_back(std::ssize(firstRows) * rows);

  for (auto [position, input] : llvm::enumerate(program.inputs)) {
    const uint8_t *&address = run.inputs[position];
    if (input.signature.name == firstRowInput) {
      address = reinterpret_cast<const uint8_t *>(firstRows.data());
      spread(run.inputs, position, inputCount, sizeof(int64_t));
    } else if (plan::isPerMicroBatch(program, input.signature)) {
      RowShape shape(input.signature, run);
      if (shape.outer > 1) {
        ALLOT_TRY(checkOnHost(input.signature, run.gpuInputs, position));
        std::vector<uint8_t> &bytes = regroupedInputs[position];
        bytes.resize(shape.batch * shape.rowBytes());
        shape.forEachStretch([&](int64_t inWhole, int64_t regrouped, int64_t sizeBytes) {
          std::copy_n(address + inWhole, sizeBytes, bytes.data() + regrouped);
        });
        address = bytes.data();
      }
      spread(run.inputs, position, inputCount, rows * shape.rowBytes());
      spread(run.gpuInputs, position, inputCount, rows * shape.rowBytes());
    }
  }
  for (auto [position, output] : llvm::enumerate(program.outputs)) {
    if (!plan::isPerMicroBatch(program, output.signature))
      continue;
    RowShape shape(output.signature, run);
    if (shape.outer > 1) {
      ALLOT_TRY(checkOnHost(output.signature, run.gpuOutputs, position));
      RegroupedOutput &regrouped = regroupedOutputs[position];
      regrouped.bytes.resize(shape.batch * shape.rowBytes());
      regrouped.whole = std::exchange(run.results[position], regrouped.bytes.data());
    }
    spread(run.results, position, resultStride, rows * shape.rowBytes());
    spread(run.gpuOutputs, position, resultStride, rows * shape.rowBytes());
  }
  return llvm::Error::success();
}

void MicroBatchRows::join(const RunRequest &run) {
  for (const auto &[position, output] : regroupedOutputs)
    if (output.whole)
      RowShape(run.program->outputs[position].signature, run)
          .forEachStretch([&](int64_t inWhole, int64_t regrouped, int64_t sizeBytes) {
            std::copy_n(output.bytes.data() + regrouped, sizeBytes, output.whole + inWhole);
          });
}

} // namespace allot::runtime
