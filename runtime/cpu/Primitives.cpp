#include "runtime/cpu/Primitives.h"

#include "ir/support/Bfloat.h"
#include "runtime/cpu/VectorKernels.h"

#include <llvm/ADT/STLExtras.h>
#include <oneapi/dnnl/dnnl_debug.h>

namespace allot::cpu {

Status statusOf(dnnl_status_t result) {
  if (result == dnnl_success)
    return {};
  if (result == dnnl_out_of_memory)
    return {.problem = "oneDNN is out of memory", .remedy = "use a smaller --batch, or free some memory"};
  return {.problem = std::string("oneDNN failed: ") + dnnl_status2str(result),
          .remedy = "run again with ONEDNN_VERBOSE=all to see why"};
}

template <class T> static void clampRange(T *values, int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    values[i] = static_cast<float>(values[i]) < 0 ? T() : values[i];
}

void clampAtZero(const Team &team, void *values, int64_t count, ElementType type) {
  constexpr int64_t elementsPerThread = 1 << 15;
  int jobCount = team.threadsFor(count, elementsPerThread);
  team.run(jobCount, [&](int job) {
    ShardBounds share = shareOf(count, job, jobCount, lineFloats);
    if (type == ElementType::BF16)
      clampRange(static_cast<Bfloat *>(values) + share.begin, share.size);
    else
      clampRange(static_cast<float *>(values) + share.begin, share.size);
  });
}

void requireFast(const dnnl::primitive_desc_base &description, ElementType type) {
  if (type == ElementType::BF16 && llvm::StringRef(description.impl_info_str()).starts_with("ref"))
    throw dnnl::error(dnnl_unimplemented, "only reference code takes this in bf16");
}

dnnl::primitive_attr Primitives::attributes() {
  dnnl::primitive_attr attributes;
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  attributes.set_deterministic(true);
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

Primitives::Tensor Primitives::temporary(const dnnl::memory::desc &layout) {
  return {.layout = layout, .scratchOffset = scratchLayout.reserve(static_cast<int64_t>(layout.get_size()))};
}

void Primitives::add(const dnnl::primitive_desc_base &description, llvm::ArrayRef<Argument> arguments) {
  Call &call = calls.emplace_back(Call{.primitive = dnnl::primitive(description.get())});
  auto pass = [&](int role, const Tensor &tensor) {
    dnnl_memory_t memory = call.memories.emplace_back(tensor.layout, cpuEngine, tensor.address).get();
    call.arguments.push_back({role, memory});
    if (!tensor.address)
      inScratch.emplace_back(memory, tensor.scratchOffset);
  };
  for (const auto &[role, tensor] : arguments)
    pass(role, tensor);
  if (description.scratchpad_desc().get_size() > 0)
    pass(DNNL_ARG_SCRATCHPAD, temporary(description.scratchpad_desc()));
}

void Primitives::addReorder(const Tensor &from, const Tensor &to) {
  add(dnnl::reorder::primitive_desc(cpuEngine, from.layout, cpuEngine, to.layout, attributes()),
      {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}});
}

Primitives::Tensor Primitives::repack(const Tensor &weights, const dnnl::memory::desc &layout,
                                      KeptWeights *kept) {
  if (layout == weights.layout)
    return weights;
  KeptWeights::Copy *copy = nullptr;
  if (kept) {
    std::string packing;
    for (dnnl::memory::desc side : {weights.layout, layout})
      llvm::append_range(packing, side.get_blob());
    copy = &kept->copyOf(weights.address, packing, static_cast<int64_t>(layout.get_size()));
  }
  Tensor packed = copy ? Tensor{layout, copy->memory->address()} : temporary(layout);
  addReorder(weights, packed);
  calls.back().fills = copy;
  return packed;
}

Status Primitives::run(uint8_t *scratch) {
  if (std::exchange(boundScratch, scratch) != scratch)
    for (auto [memory, offset] : inScratch)
      ALLOT_CHECK(statusOf(dnnl_memory_set_data_handle(memory, scratch + offset)));
  // The C interface, since the C++ one builds its list of arguments on each call.
  for (const Call &call : calls)
    if (!call.fills || std::exchange(call.fills->isStale, false))
      ALLOT_CHECK(
          statusOf(dnnl_primitive_execute(call.primitive.get(), stream.get(),
                                          static_cast<int>(call.arguments.size()), call.arguments.data())));
  return statusOf(dnnl_stream_wait(stream.get()));
}

} // namespace allot::cpu
