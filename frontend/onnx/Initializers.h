#pragma once

#include "frontend/onnx/OnnxFile.h"

namespace allot::frontend {

/// A model's initializers, sorted into variables and constants.
class Initializers {
public:
  /// Adds the variables to `module`, in the file's order.
  static llvm::Expected<Initializers> read(OnnxFile &file, Module &module);

  /// The initializer that `name` stands for through Identity nodes, or else `name`.
  llvm::StringRef resolve(llvm::StringRef name) const;
  /// These take resolved names, and give null for any other kind of value.
  const Variable *findVariable(llvm::StringRef name) const { return module->findVariable(name); }
  const StoredTensor *findConstant(llvm::StringRef name) const;
  bool contains(llvm::StringRef name) const { return findVariable(name) || findConstant(name); }

  llvm::ArrayRef<Variable> variables() const { return module->variables(); }

private:
  const Module *module = nullptr;
  llvm::StringMap<std::string> aliases;
  llvm::StringMap<StoredTensor> constants;
};

} // namespace allot::frontend
