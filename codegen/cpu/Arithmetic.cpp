#include "codegen/cpu/Arithmetic.h"

#include "codegen/cpu/VectorMath.h"

namespace allot::cpu {
namespace {

using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

bool isSigned(ElementType type) { return type == ElementType::I32 || type == ElementType::I64; }

/// The constant in every lane of `value`, or null.
template <class Kind> const Kind *uniformConstant(const Value *value) {
  const auto *constant = llvm::dyn_cast<llvm::Constant>(value);
  if (constant != nullptr && constant->getType()->isVectorTy())
    constant = constant->getSplatValue();
  return llvm::dyn_cast_if_present<Kind>(constant);
}

/// The first select is one instruction on most processors, and the second folds away for a constant `y`.
Value *emitExtreme(Builder &b, llvm::CmpInst::Predicate beats, Value *x, Value *y) {
  if (llvm::isa<llvm::Constant>(x))
    std::swap(x, y);
  Value *extreme = b.CreateSelect(b.CreateFCmp(beats, y, x), y, x);
  return b.CreateSelect(b.CreateFCmpUNO(y, y), y, extreme);
}

Value *emitPower(Builder &b, Value *x, Value *y) {
  const auto *exponent = uniformConstant<llvm::ConstantFP>(y);
  if (exponent != nullptr && exponent->isExactlyValue(1))
    return x;
  if (exponent != nullptr && exponent->isExactlyValue(2))
    return b.CreateFMul(x, x);
  if (exponent != nullptr && exponent->isExactlyValue(3))
    return b.CreateFMul(b.CreateFMul(x, x), x);
  return emitLibraryMath(b, ScalarOp::Pow, {x, y});
}

/// Products are never fused into sums. A value that several stages evaluate must have the same bits in each:
/// softmax relies on x - max(x) being 0 at the maximum.
Value *emitFloatOp(Builder &b, ScalarOp op, llvm::ArrayRef<Value *> arguments) {
  Value *x = arguments.front();
  Value *y = arguments.back();
  auto real = [&](double value) { return llvm::ConstantFP::get(x->getType(), value); };
  switch (op) {
  case ScalarOp::Neg:
    return b.CreateFNeg(x);
  case ScalarOp::Abs:
    return b.CreateUnaryIntrinsic(intrinsic::fabs, x);
  case ScalarOp::Sign:
    return b.CreateSelect(b.CreateFCmpONE(x, real(0)), b.CreateCopySign(real(1), x), real(0));
  case ScalarOp::Sqrt:
    return b.CreateUnaryIntrinsic(intrinsic::sqrt, x);
  case ScalarOp::Floor:
    return b.CreateUnaryIntrinsic(intrinsic::floor, x);
  case ScalarOp::Ceil:
    return b.CreateUnaryIntrinsic(intrinsic::ceil, x);
  case ScalarOp::Round:
    return b.CreateUnaryIntrinsic(intrinsic::nearbyint, x);
  case ScalarOp::Add:
    return b.CreateFAdd(x, y);
  case ScalarOp::Sub:
    return b.CreateFSub(x, y);
  case ScalarOp::Mul:
    return b.CreateFMul(x, y);
  case ScalarOp::Div:
    return b.CreateFDiv(x, y);
  case ScalarOp::Pow:
    return emitPower(b, x, y);
  case ScalarOp::Max:
    return emitExtreme(b, llvm::CmpInst::FCMP_OGT, x, y);
  case ScalarOp::Min:
    return emitExtreme(b, llvm::CmpInst::FCMP_OLT, x, y);
  case ScalarOp::Equal:
    return b.CreateFCmpOEQ(x, y);
  case ScalarOp::Less:
    return b.CreateFCmpOLT(x, y);
  case ScalarOp::LessEqual:
    return b.CreateFCmpOLE(x, y);
  default:
    Value *result = emitInlineMath(b, op, x);
    return result != nullptr ? result : emitLibraryMath(b, op, arguments);
  }
}

/// Divisors of 0 and -1 could trap. For both, the quotient is the product and the remainder is 0.
Value *emitDivision(Builder &b, ScalarOp op, bool hasSign, Value *x, Value *y) {
  llvm::Type *type = x->getType();
  Value *special = b.CreateIsNull(y);
  if (hasSign)
    special = b.CreateOr(special, b.CreateICmpEQ(y, llvm::Constant::getAllOnesValue(type)));
  Value *divisor = b.CreateSelect(special, llvm::ConstantInt::get(type, 1), y);
  if (op == ScalarOp::Rem)
    return hasSign ? b.CreateSRem(x, divisor) : b.CreateURem(x, divisor);
  Value *quotient = hasSign ? b.CreateSDiv(x, divisor) : b.CreateUDiv(x, divisor);
  return b.CreateSelect(special, b.CreateMul(x, y), quotient);
}

Value *emitIntegerOp(Builder &b, ScalarOp op, bool hasSign, Value *x, Value *y) {
  llvm::Type *type = x->getType();
  switch (op) {
  case ScalarOp::Neg:
    return b.CreateNeg(x);
  case ScalarOp::Abs:
    return hasSign ? b.CreateBinaryIntrinsic(intrinsic::abs, x, b.getFalse()) : x;
  case ScalarOp::Sign:
    return b.CreateIntrinsic(type, hasSign ? intrinsic::scmp : intrinsic::ucmp,
                             {x, llvm::Constant::getNullValue(type)});
  case ScalarOp::Add:
    return b.CreateAdd(x, y);
  case ScalarOp::Sub:
    return b.CreateSub(x, y);
  case ScalarOp::Mul:
    return b.CreateMul(x, y);
  case ScalarOp::Div:
  case ScalarOp::Rem:
    return emitDivision(b, op, hasSign, x, y);
  case ScalarOp::Max:
    return b.CreateBinaryIntrinsic(hasSign ? intrinsic::smax : intrinsic::umax, x, y);
  case ScalarOp::Min:
    return b.CreateBinaryIntrinsic(hasSign ? intrinsic::smin : intrinsic::umin, x, y);
  case ScalarOp::Equal:
    return b.CreateICmpEQ(x, y);
  case ScalarOp::Less:
    return hasSign ? b.CreateICmpSLT(x, y) : b.CreateICmpULT(x, y);
  case ScalarOp::LessEqual:
    return hasSign ? b.CreateICmpSLE(x, y) : b.CreateICmpULE(x, y);
  case ScalarOp::Not:
    return b.CreateNot(x);
  case ScalarOp::And:
    return b.CreateAnd(x, y);
  case ScalarOp::Or:
    return b.CreateOr(x, y);
  case ScalarOp::Xor:
    return b.CreateXor(x, y);
  case ScalarOp::ShiftRight:
    return b.CreateLShr(x, b.CreateAnd(y, type->getScalarSizeInBits() - 1));
  default:
    llvm_unreachable("not an op on integers");
  }
}

/// As `Bfloat` does. LLVM's own type would call a library for each element on most processors.
Value *emitNarrowing(Builder &b, Value *value) {
  llvm::Type *words = value->getType()->getWithNewType(b.getInt32Ty());
  Value *bits = b.CreateBitCast(value, words);
  Value *half = b.CreateAdd(b.CreateAnd(b.CreateLShr(bits, 16), 1), llvm::ConstantInt::get(words, 0x7FFF));
  Value *rounded =
      b.CreateSelect(b.CreateFCmpUNO(value, value), b.CreateOr(bits, 0x400000), b.CreateAdd(bits, half));
  return b.CreateTrunc(b.CreateLShr(rounded, 16), words->getWithNewType(b.getInt16Ty()));
}

Value *emitWidening(Builder &b, Value *value) {
  Value *bits = b.CreateShl(b.CreateZExt(value, value->getType()->getWithNewType(b.getInt32Ty())), 16);
  return b.CreateBitCast(bits, value->getType()->getWithNewType(b.getFloatTy()));
}

/// From F16, on the bits for the same reason. A subnormal is the difference of two normal floats, since
/// arithmetic on subnormal ones is slow.
Value *emitHalfWidening(Builder &b, Value *value) {
  llvm::Type *words = value->getType()->getWithNewType(b.getInt32Ty());
  llvm::Type *floats = value->getType()->getWithNewType(b.getFloatTy());
  auto word = [&](uint32_t bits) { return llvm::ConstantInt::get(words, bits); };
  Value *bits = b.CreateZExt(value, words);
  Value *moved = b.CreateShl(b.CreateAnd(bits, 0x7FFF), 13);
  Value *subnormal = b.CreateFSub(b.CreateBitCast(b.CreateAdd(moved, word(113 << 23)), floats),
                                  llvm::ConstantFP::get(floats, 0x1p-14));
  Value *bias = b.CreateSelect(b.CreateICmpSLT(moved, word(31 << 23)), word(112 << 23), word(224 << 23));
  Value *magnitude = b.CreateSelect(b.CreateICmpSLT(moved, word(1 << 23)), b.CreateBitCast(subnormal, words),
                                    b.CreateAdd(moved, bias));
  return b.CreateBitCast(b.CreateOr(magnitude, b.CreateShl(b.CreateAnd(bits, 0x8000), 16)), floats);
}

} // namespace

llvm::Type *registerType(Builder &builder, ElementType type) {
  return type == ElementType::Bool ? builder.getInt1Ty() : memoryType(builder, type);
}

llvm::Type *memoryType(Builder &builder, ElementType type) {
  if (isFloat(type) && !isHalf(type))
    return type == ElementType::F32 ? builder.getFloatTy() : builder.getDoubleTy();
  return builder.getIntNTy(8 * sizeInBytes(type));
}

llvm::Constant *emitConstant(Builder &builder, Scalar value) {
  llvm::Type *type = registerType(builder, value.type);
  if (uint16_t bits = 0; isHalf(value.type)) {
    value.store(&bits);
    return builder.getInt16(bits);
  }
  return isFloat(value.type) ? llvm::ConstantFP::get(type, value.real)
                             : llvm::ConstantInt::get(type, value.integer, isSigned(value.type));
}

Value *emitOp(Builder &builder, ScalarOp op, ElementType type, llvm::ArrayRef<Value *> arguments) {
  if (op == ScalarOp::Select)
    return builder.CreateSelect(arguments[0], arguments[1], arguments[2]);
  if (isFloat(type))
    return emitFloatOp(builder, op, arguments);
  return emitIntegerOp(builder, op, isSigned(type), arguments.front(), arguments.back());
}

Value *emitCast(Builder &builder, Value *value, ElementType from, ElementType to) {
  llvm::Type *type = value->getType()->getWithNewType(registerType(builder, to));
  Value *zero = llvm::Constant::getNullValue(value->getType());
  if (from == to)
    return value;
  if (to == ElementType::BF16)
    return emitNarrowing(builder, value);
  if (from == ElementType::BF16)
    return emitWidening(builder, value);
  if (from == ElementType::F16)
    return emitHalfWidening(builder, value);
  if (to == ElementType::Bool)
    return isFloat(from) ? builder.CreateFCmpUNE(value, zero) : builder.CreateICmpNE(value, zero);
  if (isFloat(from) && isFloat(to))
    return builder.CreateFPCast(value, type);
  if (isFloat(from))
    return builder.CreateIntrinsic(type, isSigned(to) ? intrinsic::fptosi_sat : intrinsic::fptoui_sat,
                                   {value});
  if (!isFloat(to))
    return builder.CreateIntCast(value, type, isSigned(from));
  if (from == ElementType::Bool)
    return builder.CreateSelect(value, llvm::ConstantFP::get(type, 1), llvm::ConstantFP::get(type, 0));
  return isSigned(from) ? builder.CreateSIToFP(value, type) : builder.CreateUIToFP(value, type);
}

} // namespace allot::cpu
