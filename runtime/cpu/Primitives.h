#pragma once

#include "runtime/cpu/CpuLaunch.h"

#include <oneapi/dnnl/dnnl.hpp>

namespace allot::cpu {

/// oneDNN primitives that run one after another, on fixed addresses and on scratch. Only `run` never throws.
class Primitives {
public:
  /// A tensor at `address`, or in scratch if that is null.
  struct Tensor {
    dnnl::memory::desc layout;
    void *address = nullptr;
    int64_t scratchOffset = 0;
  };
  /// A `DNNL_ARG_` number and its tensor.
  using Argument = std::pair<int, Tensor>;

  explicit Primitives(ScratchLayout &scratchLayout) : scratchLayout(scratchLayout) {}

  const dnnl::engine &engine() const { return cpuEngine; }
  /// No rounding of operands, the same bits on every run, and no memory of the primitive's own.
  static dnnl::primitive_attr attributes();

  Tensor temporary(const dnnl::memory::desc &layout);
  void add(const dnnl::primitive_desc_base &description, llvm::ArrayRef<Argument> arguments);
  void addReorder(const Tensor &from, const Tensor &to);
  /// `weights` in `layout`. They are repacked on every run, unless they can be `kept`.
  Tensor repack(const Tensor &weights, const dnnl::memory::desc &layout, KeptWeights *kept);

  Status run(uint8_t *scratch);

private:
  struct Call {
    dnnl::primitive primitive;
    std::vector<dnnl::memory> memories;
    std::vector<dnnl_exec_arg_t> arguments;
    /// If set, the call fills this, and runs only while it is stale.
    KeptWeights::Copy *fills = nullptr;
  };

  ScratchLayout &scratchLayout;
  dnnl::engine cpuEngine{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream{cpuEngine};
  std::vector<Call> calls;
  std::vector<std::pair<dnnl_memory_t, int64_t>> inScratch;
  uint8_t *boundScratch = nullptr;
};

Status statusOf(dnnl_status_t result);

inline dnnl::memory::dims dimsOf(llvm::ArrayRef<int64_t> values) { return values.vec(); }
inline dnnl::memory::data_type dataTypeOf(ElementType type) {
  return type == ElementType::BF16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
}

/// The ReLU of an epilogue. oneDNN's own turns NaN into 0, which would hide a run that has diverged.
void clampAtZero(const Team &team, void *values, int64_t count, ElementType type);

/// Throws dnnl::error where a BF16 primitive would fall to oneDNN's reference code, which is far slower than
/// widening.
void requireFast(const dnnl::primitive_desc_base &description, ElementType type);

} // namespace allot::cpu
