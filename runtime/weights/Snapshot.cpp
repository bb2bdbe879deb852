#include "runtime/weights/Snapshot.h"

#include "runtime/data/Dataset.h"
#include "runtime/weights/Weights.h"

#include <cmath>
#include <cstring>

namespace allot {
namespace {

/// No model that learns has weights near this, and a product of four of them overflows.
constexpr double hugeParameter = 1e12;

struct Extremes {
  bool hasNaN = false;
  double largest = 0;
};

template <class Real> Extremes extremesOf(llvm::ArrayRef<uint8_t> bytes) {
  Extremes found;
  for (size_t offset = 0; offset < bytes.size(); offset += sizeof(Real)) {
    Real value;
    std::memcpy(&value, bytes.data() + offset, sizeof(value));
    found.hasNaN |= std::isnan(value);
    found.largest = std::max<double>(found.largest, std::abs(value));
  }
  return found;
}

std::optional<llvm::StringRef> findDivergence(const plan::Variable &variable, const HostTensor &value) {
  // No step writes a two-byte variable that is saved.
  if (!isFloat(value.type) || isHalf(value.type) || variable.role == VariableRole::Buffer)
    return std::nullopt;
  auto scan = value.type == ElementType::F32 ? extremesOf<float> : extremesOf<double>;
  auto isHuge = [&](const Extremes &found) {
    return variable.role == VariableRole::Parameter ? found.largest > hugeParameter
                                                    : std::isinf(found.largest);
  };
  Extremes found = scan(value.data.bytes());
  if (!found.hasNaN && !isHuge(found))
    return std::nullopt;
  Extremes atFirst = scan(llvm::expectedToOptional(variable.initial.load()).value_or(Blob()).bytes());
  if (found.hasNaN && !atFirst.hasNaN)
    return "NaN";
  if (isHuge(found) && !isHuge(atFirst))
    return std::isinf(found.largest) ? "infinity" : "values beyond 1e12";
  return std::nullopt;
}

// The first rank's words to the others begin with one of these.
constexpr llvm::StringLiteral readRequest = "read ", doneNotice = "done ";

} // namespace

llvm::Expected<HostTensor> readForSaving(Session &session, const plan::Variable &variable) {
  ALLOT_ASSIGN(HostTensor value, session.readVariable(variable.signature.name));
  if (std::optional<llvm::StringRef> found = findDivergence(variable, value))
    return userError(
        "variable '" + variable.signature.name + "'",
        "training left " + *found + " in it, so nothing was written",
        "lower the learning rate, and check the data for values where the model has no gradient");
  return value;
}

llvm::Expected<TensorMap> readWeights(Session &session) {
  TensorMap weights;
  for (const plan::Variable &variable : session.plan().variables)
    if (isWeight(variable.role)) {
      ALLOT_ASSIGN(weights[variable.signature.name], readForSaving(session, variable));
    }
  return weights;
}

HostTensor viewVariable(Session &session, const plan::Variable &variable) {
  HostTensor view{variable.signature.type, shapeAt(variable.signature, 1)};
  view.data = Blob::stored(view.elementCount() * sizeInBytes(view.type),
                           [&session, &name = variable.signature.name]() -> llvm::Expected<Blob> {
                             ALLOT_TRY(job::gather(readRequest.str() + name).takeError());
                             ALLOT_ASSIGN(HostTensor value, session.readVariable(name));
                             return value.data;
                           });
  return view;
}

llvm::Expected<TensorMap> viewWeights(Session &session) {
  TensorMap weights;
  for (const plan::Variable &variable : session.plan().variables)
    if (isWeight(variable.role)) {
      ALLOT_TRY(readForSaving(session, variable).takeError());
      weights[variable.signature.name] = viewVariable(session, variable);
    }
  return weights;
}

llvm::Expected<std::string> onFirstRank(Session &session, llvm::function_ref<llvm::Error()> write) {
  std::string own = job::isFirstRank() ? doneNotice.str() + llvm::toString(write()) : "";
  while (true) {
    ALLOT_ASSIGN(std::vector<std::string> all, job::gather(own));
    llvm::StringRef words = all.front();
    if (words.consume_front(doneNotice))
      return words.str();
    ALLOT_TRY(session.readVariable(words.drop_front(readRequest.size())).takeError());
  }
}

llvm::Error storeState(Session &session, plan::Plan &plan) {
  for (auto [own, stored] : llvm::zip_equal(session.plan().variables, plan.variables))
    if (own.role != VariableRole::Constant) {
      ALLOT_ASSIGN(HostTensor value, readForSaving(session, own));
      stored.initial = value.data;
    }
  plan.controls.clear();
  for (const auto &[name, value] : session.controls())
    plan.controls.push_back({name, value});
  plan.metadata.erase(untrainedKey);
  return llvm::Error::success();
}

} // namespace allot
