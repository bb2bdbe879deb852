#pragma once

#include "codegen/lower/SizeTable.h"

namespace allot {

/// Axes in memory order, outermost first.
using AxisOrder = Ints;

AxisOrder rowMajor(int rank);
/// Axis 1 innermost.
AxisOrder channelsLast(int rank);

/// Where a value's elements lie if its base is given a buffer. The base of anything but a view is the value
/// itself.
struct Strided {
  Value base = nullptr;
  plan::Size offset;
  plan::Sizes strides;
};

Strided denseStrides(Value value, const AxisOrder &order, SizeTable &sizes);

/// `view` as strides over the base of its operand; empty if strides cannot express it.
std::optional<Strided> viewStrides(const Node &view, const Strided &operand, SizeTable &sizes);

/// The order in which `value` fills its base's whole buffer; empty if it does not.
std::optional<AxisOrder> denseOrderOf(Value value, const Strided &strided, SizeTable &sizes);
bool isDenseIn(Value value, const Strided &strided, const AxisOrder &order, SizeTable &sizes);

/// The stride of the leading axes of a matmul operand taken as one; empty if they have no single stride.
std::optional<plan::Size> batchStrideOf(Value value, const Strided &strided, SizeTable &sizes);

} // namespace allot
