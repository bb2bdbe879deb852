#include "tests/cuda_double/device/HostKernels.h"

#include "tests/cuda_double/device/HostCompiler.h"
#include "tests/cuda_double/device/Threads.h"

#include <dlfcn.h>
#include <llvm/ADT/StringExtras.h>

#include <map>

namespace allot::test {
namespace {

using llvm::StringRef;

constexpr uint64_t maxBlockThreads = 1024;
constexpr HostEntry::Dimensions maxGrid = {INT32_MAX, 65535, 65535};
constexpr HostEntry::Dimensions maxBlock = {1024, 1024, 64};
constexpr size_t maxSharedBytes = 48 * 1024;
constexpr llvm::StringLiteral entryMarker = "extern \"C\" __global__";

/// What the text says about an entry.
struct Signature {
  std::string name;
  std::vector<std::string> parameterTypes;
  /// From `__launch_bounds__`.
  uint64_t maxThreads = maxBlockThreads;
};

/// What the code that `bindingFor` writes holds for an entry.
struct Binding {
  void (*run)(void **);
  char *sharedBegin;
  char *sharedEnd;
};

bool isNameCharacter(char character) { return llvm::isAlnum(character) || character == '_'; }

/// Splits a declaration into what comes before its last name, and that name.
std::pair<StringRef, StringRef> splitOffName(StringRef text) {
  text = text.trim();
  size_t start = text.size();
  while (start > 0 && isNameCharacter(text[start - 1]))
    --start;
  return {text.take_front(start), text.drop_front(start)};
}

/// `text` follows an `entryMarker`. Parameters have names, and no brackets or commas in their types.
Signature parseSignature(StringRef text) {
  Signature signature;
  auto [head, rest] = text.split('(');
  if (splitOffName(head).second == "__launch_bounds__") {
    rest.consumeInteger(10, signature.maxThreads);
    std::tie(head, rest) = rest.split('(');
  }
  signature.name = splitOffName(head).second;
  for (StringRef parameter : llvm::split(rest.split(')').first, ','))
    if (!parameter.trim().empty())
      signature.parameterTypes.push_back(splitOffName(parameter).first.str());
  return signature;
}

std::string bindingFor(const Signature &signature) {
  const std::string &name = signature.name;
  std::string arguments;
  std::string sizes;
  for (auto [position, type] : llvm::enumerate(signature.parameterTypes)) {
    arguments += (position > 0 ? ", *(" : "*(") + type + "*)a[" + std::to_string(position) + "]";
    sizes += "sizeof(" + type + "), ";
  }
  std::string bounds = "__start_shared_" + name + ", __stop_shared_" + name;
  return "static void run_" + name + "(void **a) { " + name + "(" + arguments + "); }\n" +
         "extern \"C\" {\nextern __attribute__((weak)) char __start_shared_" + name + "[], __stop_shared_" +
         name + "[];\nvoid *binding_" + name + "[] = {(void *)run_" + name + ", " + bounds +
         "};\nunsigned long sizes_" + name + "[] = {" + sizes + "0};\n}\n";
}

/// `source` as C++. Each entry's shared variables get a section of their own, so that they can be poisoned.
std::string translate(StringRef source, std::vector<Signature> &signatures) {
  std::string text = std::string(sharedDeclarations) + std::string(hostPrelude);
  size_t line = 1;
  for (size_t start = source.find(entryMarker); start != StringRef::npos;
       start = source.find(entryMarker, 1)) {
    text += source.take_front(start);
    line += source.take_front(start).count('\n');
    source = source.drop_front(start);
    signatures.push_back(parseSignature(source));
    text += "\n#undef HOST_SHARED_SECTION\n#define HOST_SHARED_SECTION \"shared_" + signatures.back().name +
            "\"\n#line " + std::to_string(line) + "\n";
  }
  text += source.str() + "\n";
  for (const Signature &signature : signatures)
    text += bindingFor(signature);
  return text;
}

class Entry : public HostEntry {
public:
  Entry(const Signature &signature, void *library) : name(signature.name), maxThreads(signature.maxThreads) {
    const auto *binding = static_cast<const Binding *>(dlsym(library, ("binding_" + name).c_str()));
    code = {binding->run, static_cast<HostGpu *>(dlsym(library, "hostGpu")),
            std::span(binding->sharedBegin, binding->sharedEnd)};
    const auto *sizes = static_cast<const size_t *>(dlsym(library, ("sizes_" + name).c_str()));
    for (StringRef type : signature.parameterTypes) {
      bool isPointer = type.contains('*');
      list.push_back({*sizes++, isPointer, isPointer && !type.rsplit('*').first.contains("const")});
    }
  }

  const std::vector<Parameter> &parameters() const override { return list; }

  std::string launch(Dimensions grid, Dimensions block, void **arguments, uint64_t seed) const override {
    std::string problem = checkLimits(grid, block);
    if (problem.empty())
      problem = runGrid(code, grid, block, arguments, seed);
    return problem.empty() ? problem : name + ": " + problem;
  }

private:
  std::string checkLimits(Dimensions grid, Dimensions block) const {
    for (size_t axis = 0; axis < grid.size(); ++axis) {
      if (grid[axis] == 0 || block[axis] == 0)
        return "the grid or the block is empty";
      if (grid[axis] > maxGrid[axis] || block[axis] > maxBlock[axis])
        return "a dimension of the grid or the block is too large";
    }
    if (uint64_t limit = std::min(maxThreads, maxBlockThreads);
        uint64_t{block[0]} * block[1] * block[2] > limit)
      return "the block has more than " + std::to_string(limit) + " threads";
    if (code.sharedMemory.size() > maxSharedBytes)
      return "it declares more than 48 KiB of shared memory";
    return {};
  }

  std::string name;
  uint64_t maxThreads;
  HostCode code;
  std::vector<Parameter> list;
};

class Library : public HostKernels {
public:
  Library(void *handle, const std::vector<Signature> &signatures) : handle(handle, dlclose) {
    for (const Signature &signature : signatures)
      entries.try_emplace(signature.name, signature, handle);
  }

  const HostEntry *find(std::string_view name) const override {
    auto found = entries.find(name);
    return found == entries.end() ? nullptr : &found->second;
  }

private:
  std::unique_ptr<void, int (*)(void *)> handle;
  std::map<std::string, Entry, std::less<>> entries;
};

} // namespace

std::unique_ptr<HostKernels> HostKernels::compile(std::string_view source, std::string &log) {
  std::vector<Signature> signatures;
  std::string path = compileSharedObject(translate(source, signatures), log);
  if (path.empty())
    return nullptr;
  void *handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!handle) {
    log = dlerror();
    return nullptr;
  }
  return std::make_unique<Library>(handle, signatures);
}

} // namespace allot::test
