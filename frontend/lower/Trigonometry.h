#pragma once

#include "ir/graph/Builder.h"

// The trigonometric and hyperbolic functions of floats that are composed from other ops. Values and gradients
// are within a few units in the last place.
namespace allot::frontend {

Value tangent(Builder &b, Value x);
Value hyperbolicSine(Builder &b, Value x);
Value hyperbolicCosine(Builder &b, Value x);
Value arcTangent(Builder &b, Value x);
Value arcSine(Builder &b, Value x);
Value arcCosine(Builder &b, Value x);
Value inverseSinh(Builder &b, Value x);
Value inverseCosh(Builder &b, Value x);
Value inverseTanh(Builder &b, Value x);

} // namespace allot::frontend
