#include "allot/compiler.h"

#include "ir/support/Diagnostics.h"
#include "ir/support/Files.h"
#include "runtime/api/Outcome.h"
#include "runtime/api/Private.h"

#include <dlfcn.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/JSON.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/Program.h>
#include <unistd.h>

#include <array>
#include <cstring>

namespace allot::api {
namespace {

namespace fs = llvm::sys::fs;

/// Found as the library loads, since its path may be relative to the current folder.
const std::string ownFolder = [] {
  Dl_info info{};
  llvm::SmallString<256> path;
  if (dladdr(&ownFolder, &info) == 0 || fs::real_path(info.dli_fname, path))
    return std::string(".");
  return llvm::sys::path::parent_path(path).str();
}();

/// Ours, with `own` in place of those of the same names.
std::vector<llvm::StringRef> environmentWith(llvm::ArrayRef<std::string> own) {
  std::vector<llvm::StringRef> variables(own.begin(), own.end());
  for (char **variable = environ; variable && *variable; ++variable)
    if (llvm::none_of(own, [&](llvm::StringRef setting) {
          return setting.split('=').first == llvm::StringRef(*variable).split('=').first;
        }))
      variables.emplace_back(*variable);
  return variables;
}

/// One run of the `allot` program, with a temporary folder that lasts as long as this does.
class Command {
public:
  Command() = default;
  Command(const Command &) = delete;
  Command &operator=(const Command &) = delete;
  ~Command() {
    if (!folder.empty())
      std::ignore = fs::remove_directories(folder);
  }

  llvm::Error createFolder() {
    llvm::SmallString<128> created;
    if (std::error_code code = fs::createUniqueDirectory("allot", created))
      return userError(created, "cannot make a temporary folder: " + code.message(),
                       "set TMPDIR to a folder that is writable");
    folder = created.str();
    return llvm::Error::success();
  }

  std::string pathOf(llvm::StringRef name) const { return folder + "/" + name.str(); }

  /// `product` is a file in the folder that the command leaves only if it succeeds, or "output". The exit
  /// status cannot tell, since a process that ignores SIGCHLD never learns it.
  llvm::Error run(std::vector<llvm::StringRef> arguments, llvm::StringRef product) {
    std::string program = ownFolder + "/../bin/allot", output = pathOf("output"), log = pathOf("log"), reason;
    arguments.insert(arguments.begin(), program);
    // The child must stay out of an MPI job that this process is part of.
    std::array<std::string, 2> settings = {"ALLOT_MPI=off",
                                           diagnosticsVariable + ("=" + pathOf("diagnostics"))};
    bool didNotStart = false;
    int status = llvm::sys::ExecuteAndWait(program, arguments, environmentWith(settings), {"", output, log},
                                           0, 0, &reason, &didNotStart);
    if (didNotStart)
      return userError(program, "cannot run the compiler: " + reason,
                       "keep bin/allot beside the folder of Allot's libraries, as they were installed");
    ALLOT_TRY(readDiagnostics());
    uint64_t productBytes = 0;
    bool isKnownToFail = status > 0 || status == crashed;
    if (!isKnownToFail && !fs::file_size(pathOf(product), productBytes) && productBytes > 0)
      return llvm::Error::success();
    return failure(reason);
  }

  /// One on each line.
  const std::string &warnings() const { return warningLines; }

private:
  /// What `ExecuteAndWait` gives if a signal ended the program.
  static constexpr int crashed = -2;

  llvm::Error readDiagnostics() {
    if (!fs::exists(pathOf("diagnostics")))
      return llvm::Error::success();
    ALLOT_ASSIGN(std::string text, readTextFile(pathOf("diagnostics"), "compiler's diagnostics"));
    for (llvm::StringRef line : llvm::split(text, '\n')) {
      // A full disk may have cut the last line short.
      std::optional<llvm::json::Value> parsed = llvm::expectedToOptional(llvm::json::parse(line));
      const llvm::json::Object *record = parsed ? parsed->getAsObject() : nullptr;
      if (!record)
        continue;
      llvm::StringRef message = record->getString("message").value_or("");
      if (record->getString("severity") == "error")
        error = message;
      else
        warningLines += llvm::join(llvm::map_range(llvm::split(message, '\n'),
                                                   [](llvm::StringRef part) { return part.ltrim(); }),
                                   "; ") +
                        "\n";
    }
    return llvm::Error::success();
  }

  llvm::Error failure(const std::string &reason) const {
    if (!error.empty())
      return userError("", error, "");
    ALLOT_ASSIGN(std::string log, readTextFile(pathOf("log"), "compiler's log"));
    return userError(
        "allot", "the compiler gave no result: " + llvm::StringRef(reason + "\n" + log).trim(),
        "run the same arguments with `allot compile`, and check that the machine has memory for it");
  }

  std::string folder, warningLines, error;
};

/// The failure of a call of the runtime's library, if it failed.
llvm::Error passOn(AllotStatus status) { return errorOf({status, allotLastError()}); }

char *copyForCaller(llvm::StringRef text) {
  char *copy = new char[text.size() + 1]();
  llvm::copy(text, copy);
  return copy;
}

llvm::Error compile(llvm::ArrayRef<const char *> given, AllotPlan **plan, char **warnings) {
  Command command;
  ALLOT_TRY(command.createFolder());
  std::string path = command.pathOf("plan.allot");
  std::vector<llvm::StringRef> arguments = {"compile", "-o", path};
  for (const char *argument : given) {
    ALLOT_TRY(requireArgument(argument, "arguments"));
    if (llvm::StringRef(argument) == "-o")
      return userError("-o", "compiling gives the plan to the caller, and writes no file",
                       "leave the flag out, and save the plan afterwards");
    arguments.emplace_back(argument);
  }
  ALLOT_TRY(command.run(arguments, "plan.allot"));
  std::unique_ptr<char[]> text(warnings ? copyForCaller(command.warnings()) : nullptr);
  ALLOT_TRY(passOn(allotPlanRead(path.c_str(), plan)));
  if (warnings)
    *warnings = text.release();
  return llvm::Error::success();
}

llvm::Expected<std::string> explain(const AllotPlan &plan, AllotFormat format) {
  Command command;
  ALLOT_TRY(command.createFolder());
  std::string path = command.pathOf("plan.allot");
  std::vector<llvm::StringRef> arguments = {"explain", path};
  if (format == AllotFormatJson)
    arguments.emplace_back("--json");
  else if (format == AllotFormatHtml)
    arguments.insert(arguments.end(), {"--html", "-"});
  else if (format != AllotFormatText)
    return userError("format " + llvm::Twine(static_cast<int>(format)), "there is no such format",
                     "choose a value of AllotFormat");
  ALLOT_TRY(passOn(allotPrivateWriteOutline(&plan, path.c_str())));
  ALLOT_TRY(command.run(arguments, "output"));
  return readTextFile(command.pathOf("output"), "explanation");
}

} // namespace
} // namespace allot::api

using namespace allot::api;

AllotStatus allotCompile(const char *const *arguments, size_t argumentCount, AllotPlan **plan,
                         char **warnings) {
  if (warnings)
    *warnings = nullptr;
  return guard([&]() -> llvm::Error {
    ALLOT_TRY(requireResult(plan, "plan"));
    if (argumentCount > 0)
      ALLOT_TRY(requireArgument(arguments, "arguments"));
    return compile({arguments, argumentCount}, plan, warnings);
  });
}

AllotStatus allotExplain(const AllotPlan *plan, AllotFormat format, char **text) {
  return guard([&]() -> llvm::Error {
    ALLOT_TRY(requireResult(text, "text"));
    ALLOT_TRY(requireArgument(plan, "plan"));
    ALLOT_ASSIGN(std::string explanation, explain(*plan, format));
    *text = copyForCaller(explanation);
    return llvm::Error::success();
  });
}

// NOLINTNEXTLINE(readability-non-const-parameter): as free() has it.
void allotTextFree(char *text) { delete[] text; }
