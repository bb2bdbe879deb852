#include "runtime/api/CallerTensor.h"
#include "runtime/api/Sessions.h"
#include "runtime/executor/InputChecks.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringMap.h>

using namespace allot;
using namespace allot::api;

/// Checks them all first, so that a refused call changes nothing.
static llvm::Expected<std::vector<CallerTensor>> bindVariables(AllotSession *session,
                                                               const AllotTensor *variables, size_t count,
                                                               const AllotCallOptions &options) {
  ALLOT_TRY(requireSession(session));
  if (options.outputCount > 0)
    return userError("options", "only a run has outputs", "leave them out of a call on variables");
  ALLOT_ASSIGN(std::vector<CallerTensor> tensors, readTensors(variables, count, "variable"));
  for (const CallerTensor &tensor : tensors) {
    const plan::Signature *signature = session->open->variables.lookup(tensor.name);
    if (!signature)
      return userError("variable '" + tensor.name + "'", "the plan has no such variable",
                       "use the model's own name for it, as the plan lists it");
    ALLOT_TRY(runtime::checkTensor(tensor.view(), *signature, 1, "variable"));
  }
  return tensors;
}

static llvm::Error accessVariables(Session::Access kind, AllotSession *session, const AllotTensor *variables,
                                   size_t count, const AllotCallOptions *options) {
  ALLOT_ASSIGN(AllotCallOptions settings, readOptions(options));
  ALLOT_ASSIGN(std::vector<CallerTensor> tensors, bindVariables(session, variables, count, settings));
  ALLOT_ASSIGN(runtime::CallerGpu * gpu, session->open->gpus.find({tensors}));
  // The devices reach a dense tensor where it lies, and any other through a packed copy.
  std::vector<HostTensor> packed;
  std::vector<Session::VariableBuffer> buffers;
  for (const CallerTensor &tensor : tensors) {
    uint8_t *address = tensor.address;
    if (!tensor.isDense)
      address = const_cast<uint8_t *>(packed.emplace_back(tensor.packed()).data.bytes().data());
    buffers.push_back({tensor.name, address, tensor.gpu.has_value()});
  }
  Job job(Job::AfterRuns, [&](Session &own) -> llvm::Error {
    void *ready = nullptr;
    for (const CallerTensor &tensor : tensors)
      if (tensor.gpu)
        ALLOT_TRY(checkAddress(*gpu, tensor));
    if (gpu) {
      ALLOT_TRY(errorAt("stream", gpu->record(settings.stream, ready)));
      // A stream that is held up would otherwise hold up the devices, with no deadline.
      ALLOT_TRY(errorAt("stream", gpu->waitForRecord()));
    }
    return own.accessVariables(kind, buffers, ready);
  });
  job.callsCuda = gpu != nullptr;
  ALLOT_TRY(errorOf(session->open->queue.perform(job)));
  for (auto [tensor, buffer] : llvm::zip_equal(tensors, buffers))
    if (kind == Session::Access::Read && !tensor.isDense)
      tensor.fill(buffer.address);
  return llvm::Error::success();
}

AllotStatus allotReadVariables(AllotSession *session, const AllotTensor *variables, size_t count,
                               const AllotCallOptions *options) {
  return guard([&] { return accessVariables(Session::Access::Read, session, variables, count, options); });
}

AllotStatus allotWriteVariables(AllotSession *session, const AllotTensor *variables, size_t count,
                                const AllotCallOptions *options) {
  return guard([&] { return accessVariables(Session::Access::Write, session, variables, count, options); });
}
