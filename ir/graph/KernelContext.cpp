#include "ir/graph/KernelContext.h"

namespace allot {

KernelValue KernelContext::localSize(const Dim &dim) {
  return dim.cut ? mul(shardSize(*dim.cut), extent(dim.size / dim.cut->parts)) : extent(dim.size);
}

KernelValue KernelContext::inRange(KernelValue position, const Dim &dim) {
  return both(apply(ScalarOp::LessEqual, {integer(0), position}),
              apply(ScalarOp::Less, {position, localSize(dim)}));
}

KernelValue KernelContext::globalPosition(KernelValue local, const Dim &dim) {
  if (!dim.cut)
    return local;
  KernelValue unit = extent(dim.cut->unit);
  KernelValue shifted = add(local, mul(shardBegin(*dim.cut), unit));
  if (dim.outer() == 1)
    return shifted;
  KernelValue held = mul(shardSize(*dim.cut), unit);
  KernelValue skipped = sub(extent(dim.cut->parts * dim.cut->unit), held);
  return add(shifted, mul(div(local, held), skipped));
}

KernelValue KernelContext::localPosition(KernelValue global, const Dim &dim) {
  if (!dim.cut)
    return global;
  KernelValue unit = extent(dim.cut->unit);
  KernelValue begin = mul(shardBegin(*dim.cut), unit);
  if (dim.outer() == 1)
    return sub(global, begin);
  KernelValue period = extent(dim.cut->parts * dim.cut->unit);
  KernelValue within = sub(apply(ScalarOp::Rem, {global, period}), begin);
  KernelValue local = add(mul(div(global, period), mul(shardSize(*dim.cut), unit)), within);
  KernelValue isHeld = inRange(within, Dim(dim.cut->parts * dim.cut->unit, *dim.cut));
  return apply(ScalarOp::Select, {isHeld, local, integer(-1)});
}

} // namespace allot
