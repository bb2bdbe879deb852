// NVRTC, whose output is the source itself.
#include "tests/cuda_double/core/Image.h"
#include "tests/cuda_double/core/Machine.h"

#include <cuda_runtime_api.h>
#include <nvrtc.h>

#include <algorithm>
#include <cstring>

using namespace allot::cuda_double;

namespace {

struct Program {
  static constexpr const char *kind = "NVRTC program";

  std::string source, log, cubin, ptx;
};

constexpr int architectures[] = {75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121};

nvrtcResult call(const std::function<void()> &body, const char *function = __builtin_FUNCTION()) {
  return nvrtcResult(runCall(function, {NVRTC_ERROR_INVALID_INPUT}, body));
}

/// With its terminator, except that a missing cubin has no bytes at all.
size_t outputSize(nvrtcProgram handle, std::string Program::*output) {
  const std::string &bytes = (*machine().lookup<Program>(handle)).*output;
  return bytes.empty() && output == &Program::cubin ? 0 : bytes.size() + 1;
}

void copyOutput(nvrtcProgram handle, std::string Program::*output, char *destination) {
  if (size_t size = outputSize(handle, output))
    std::memcpy(&out(destination), ((*machine().lookup<Program>(handle)).*output).c_str(), size);
}

[[noreturn]] void failCompilation(Program &program, const std::string &log, nvrtcResult result) {
  program.log = log;
  throw Outcome{result};
}

/// Reads the target from the options. Without one, it is the oldest virtual architecture.
Image readTarget(Program &program, int count, const char *const *options) {
  Image image{true, architectures[0], program.source};
  for (std::string_view option : std::vector(options, options + count)) {
    if (!option.starts_with("-arch=") && !option.starts_with("--gpu-architecture="))
      continue;
    std::string_view target = option.substr(option.find('=') + 1);
    image.isPtx = target.starts_with("compute_");
    const int *known = std::ranges::find_if(
        architectures, [&](int number) { return target == text(image.isPtx ? "compute_" : "sm_", number); });
    if (known == std::end(architectures))
      failCompilation(program, "nvrtc: error: invalid value for --gpu-architecture (-arch)",
                      NVRTC_ERROR_INVALID_OPTION);
    image.architecture = *known;
  }
  return image;
}

bool includesHeader(const std::string &source) {
  std::istringstream lines(source);
  for (std::string line; std::getline(lines, line);) {
    std::erase(line, ' ');
    if (line.starts_with("#include"))
      return true;
  }
  return false;
}

} // namespace

const char *nvrtcGetErrorString(nvrtcResult result) {
  switch (result) {
  case NVRTC_SUCCESS:
    return "NVRTC_SUCCESS";
  case NVRTC_ERROR_INVALID_INPUT:
    return "NVRTC_ERROR_INVALID_INPUT";
  case NVRTC_ERROR_INVALID_OPTION:
    return "NVRTC_ERROR_INVALID_OPTION";
  case NVRTC_ERROR_COMPILATION:
    return "NVRTC_ERROR_COMPILATION";
  default:
    return "NVRTC_ERROR unknown";
  }
}

/// No release has this minor version, so a cache keyed on it keeps the double's images apart.
nvrtcResult nvrtcVersion(int *major, int *minor) {
  return call([&] {
    out(major) = CUDART_VERSION / 1000;
    out(minor) = 99;
  });
}

nvrtcResult nvrtcGetNumSupportedArchs(int *numArchs) {
  return call([&] { out(numArchs) = std::size(architectures); });
}

nvrtcResult nvrtcGetSupportedArchs(int *supportedArchs) {
  return call([&] { std::ranges::copy(architectures, &out(supportedArchs)); });
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *prog, const char *src, const char *, int numHeaders,
                               const char *const *, const char *const *) {
  return call([&] {
    require(numHeaders == 0, "the double does not model headers");
    machine().publish(prog, std::make_shared<Program>(&out(src)));
  });
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *prog) {
  return call([&] {
    machine().retire<Program>(out(prog));
    *prog = nullptr;
  });
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram prog, int numOptions, const char *const *options) {
  std::shared_ptr<Program> program;
  Image image;
  nvrtcResult result = call([&] {
    program = machine().lookup<Program>(prog);
    image = readTarget(*program, numOptions, options);
    if (includesHeader(image.source))
      failCompilation(*program, "catastrophic error: cannot open source file", NVRTC_ERROR_COMPILATION);
  });
  if (result != NVRTC_SUCCESS)
    return result;
  if (!compileForHost(image.source, program->log))
    return NVRTC_ERROR_COMPILATION;
  program->cubin = image.isPtx ? "" : image.encode();
  image.isPtx = true;
  program->ptx = image.encode();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram prog, size_t *logSizeRet) {
  return call([&] { out(logSizeRet) = outputSize(prog, &Program::log); });
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram prog, char *log) {
  return call([&] { copyOutput(prog, &Program::log, log); });
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram prog, size_t *cubinSizeRet) {
  return call([&] { out(cubinSizeRet) = outputSize(prog, &Program::cubin); });
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram prog, char *cubin) {
  return call([&] { copyOutput(prog, &Program::cubin, cubin); });
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram prog, size_t *ptxSizeRet) {
  return call([&] { out(ptxSizeRet) = outputSize(prog, &Program::ptx); });
}

nvrtcResult nvrtcGetPTX(nvrtcProgram prog, char *ptx) {
  return call([&] { copyOutput(prog, &Program::ptx, ptx); });
}
