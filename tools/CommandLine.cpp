#include "tools/CommandLine.h"

#include "ir/support/Units.h"
#include "tools/Commands.h"
#include "tools/Diagnostics.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <llvm/ADT/StringExtras.h>

#include <cmath>

namespace allot {
namespace {

using llvm::Error;
using llvm::StringRef;
/// Takes one value of a flag.
using Reader = std::function<Error(StringRef)>;
using Command = Error (*)(const Flags &);

Error badValue(StringRef flag, StringRef text, const llvm::Twine &wanted) {
  return userError(flag, "cannot use '" + text + "'", "give " + wanted);
}

template <class Target> Reader readInteger(StringRef flag, Target &target, int64_t least, int64_t most) {
  return [=, &target](StringRef text) -> Error {
    int64_t value = 0;
    if (text.getAsInteger(10, value) || value < least || value > most)
      return badValue(flag, text, "a whole number from " + llvm::Twine(least) + " to " + llvm::Twine(most));
    target = value;
    return Error::success();
  };
}

template <class Target> Reader readCount(StringRef flag, Target &target) {
  return readInteger(flag, target, 1, INT32_MAX);
}

template <class Target> Reader readRate(StringRef flag, Target &target) {
  return [=, &target](StringRef text) -> Error {
    double value = 0;
    if (!llvm::to_float(text, value) || !std::isfinite(value) || value < 0)
      return badValue(flag, text, "a number that is 0 or more, such as 0.01 or 1e-3");
    target = value;
    return Error::success();
  };
}

template <class Value>
Reader readChoice(StringRef flag, Value &target, std::vector<std::pair<StringRef, Value>> choices) {
  return [flag, &target, choices = std::move(choices)](StringRef text) -> Error {
    for (const auto &[name, value] : choices) {
      if (name == text) {
        target = value;
        return Error::success();
      }
    }
    return badValue(flag, text, llvm::join(llvm::make_first_range(choices), " or "));
  };
}

template <class Target, class Value>
Reader readParsed(Target &target, llvm::Expected<Value> (*parse)(StringRef)) {
  return [&target, parse](StringRef text) -> Error {
    ALLOT_ASSIGN(target, parse(text));
    return Error::success();
  };
}

Reader readText(std::string &target) {
  return [&target](StringRef text) {
    target = text;
    return Error::success();
  };
}

Reader readList(std::vector<std::string> &target) {
  return [&target](StringRef text) {
    target.push_back(text.str());
    return Error::success();
  };
}

/// Declares flags on one command. A flag may repeat: lists grow, and otherwise the last value wins.
class Declarer {
public:
  Declarer(CLI::App &app, Flags &flags) : app(app), flags(flags) {}

  CLI::Option *value(const std::string &name, const std::string &valueName, const std::string &help,
                     Reader read) {
    auto readAll = [name, read = std::move(read)](const CLI::results_t &values) {
      for (const std::string &text : values)
        if (Error failure = text.empty() ? userError(name, "the value is empty", "give one") : read(text))
          throw CLI::ValidationError(llvm::toString(std::move(failure)));
      return true;
    };
    return app.add_option(name, CLI::callback_t(readAll), help)->type_name(valueName)->take_all();
  }
  void toggle(const std::string &name, const std::string &help, bool &target) {
    app.add_flag_callback(name, [&target] { target = true; }, help);
  }

  CLI::Option *sources(const std::string &name, const std::string &help) {
    return value(name, "", help, readList(flags.import.models))->expected(1, -1)->allow_extra_args();
  }
  void planOrModels() {
    sources("SOURCE", "A plan, or model files to compile with the flags below")->required();
    compileFlags();
  }
  void models() {
    sources("MODEL", "ONNX, layer descriptions or textual IR, chained in order; NAME=FILE prefixes names")
        ->required();
  }
  CLI::Option *output(const std::string &valueName, const std::string &help) {
    return value("-o", valueName, help, readText(flags.outputPath));
  }
  void data(const std::string &help) { value("--data", "FILE", help, readText(flags.dataPath))->required(); }
  void sessionFlags() {
    value("--weights", "FILE", "Start from these weights (safetensors)", readText(flags.weightsPath));
    value("--backend", "B", "Run on cpu or cuda, whatever the plan was made for",
          readChoice<std::string>("--backend", flags.backend, {{"cpu", "cpu"}, {"cuda", "cuda"}}));
  }
  void importFlags();
  void compileFlags();

private:
  /// A flag whose choice a plan has already made.
  void compileValue(const std::string &name, const std::string &valueName, const std::string &help,
                    Reader read) {
    value(name, valueName, help,
          [&given = flags.compileFlagsGiven, name, read = std::move(read)](StringRef text) {
            given.push_back(name);
            return read(text);
          });
  }
  void trainingFlags();
  void placementFlags();

  CLI::App &app;
  Flags &flags;
};

void Declarer::importFlags() {
  app.option_defaults()->group("Model");
  compileValue("--dim", "NAME=N", "The size of a symbolic dimension",
               [&dims = flags.import.dims](StringRef text) {
                 auto [name, size] = text.rsplit('=');
                 if (name.empty() || size.empty())
                   return badValue("--dim", text, "NAME=N, such as seq=128");
                 return readCount("--dim", dims[name.str()])(size);
               });
  compileValue("--connect", "A.OUT=B.IN", "Wire two models, in place of their order",
               readList(flags.import.connections));
}

void Declarer::trainingFlags() {
  OptimizerOptions &optimizer = flags.compile.optimizer;
  app.option_defaults()->group("Training");
  compileValue("--loss", "L",
               "cross-entropy, mse, l1, bce, bce-logits or output:NAME; without it, inference only",
               readParsed(flags.compile.loss, parseLoss));
  compileValue("--optimizer", "O", "sgd (default), adam or adamw",
               readParsed(optimizer.kind, parseOptimizer));
  value("--lr", "X", "The learning rate (default 0.001, or the plan's)",
        readRate("--lr", flags.learningRate));
  compileValue("--momentum", "X", "For sgd (default 0)", readRate("--momentum", optimizer.momentum));
  compileValue("--weight-decay", "X", "Default 0, or 0.01 for adamw",
               readRate("--weight-decay", optimizer.weightDecay));
  compileValue("--freeze", "GLOB", "Leave matching parameters untrained",
               readList(flags.compile.freezeGlobs));
}

void Declarer::placementFlags() {
  CompileOptions &options = flags.compile;
  app.option_defaults()->group("Placement");
  compileValue("--cluster", "SPEC",
               "cuda, cuda:2,3, cpu, cpu:N, or a machine such as 4xrtx2080ti:pcie3-nop2p (default " +
                   (flags.cluster.empty() ? "the GPUs, else the CPU" : flags.cluster) + ")",
               readText(flags.cluster));
  compileValue("--strategy", "S", "auto (default), single, ddp, dataparallel or random:SEED",
               readParsed(options.strategy, parseStrategy));
  compileValue(
      "--pin", "GLOB=P", "Fix what matches: device:N, data-parallel, broadcast or model-parallel",
      [&options](StringRef text) { return readParsed(options.pins.emplace_back(), parsePin)(text); });
  auto skipMerging = [&flags = flags] {
    flags.compile.mergeRegions = false;
    flags.compileFlagsGiven.emplace_back("--no-merge");
  };
  app.add_flag_callback("--no-merge", skipMerging, "Keep parallel regions apart, to show what merging saves");
  compileValue("--memory", "SIZE", "The most that the plan may use on each device",
               [&options](StringRef text) -> Error {
                 options.memoryCapBytes = parseBytes(text);
                 if (!options.memoryCapBytes)
                   return badValue("--memory", text, "a size such as 1.5GiB or 512MB");
                 return Error::success();
               });
  compileValue("--precision", "P", "fp32 (default) or tf32",
               readChoice("--precision", options.precision,
                          {{"fp32", plan::Precision::Fp32}, {"tf32", plan::Precision::Tf32}}));
  compileValue(
      "--batch-norm", "B", "Statistics that are global (default) or per-device",
      readChoice("--batch-norm", options.perDeviceBatchNorm, {{"global", false}, {"per-device", true}}));
}

void Declarer::compileFlags() {
  std::string group = app.option_defaults()->get_group();
  importFlags();
  value("--batch", "N", "The rows in a step, over all devices", readCount("--batch", flags.batch));
  value("--seed", "N", "For initial weights, shuffling and dropout (default 0)",
        readInteger("--seed", flags.import.seed, 0, INT64_MAX));
  trainingFlags();
  placementFlags();
  app.option_defaults()->group(group);
}

void declareCommands(CLI::App &app, Flags &flags, Command &chosen) {
  auto command = [&](const std::string &name, const std::string &help, Command function) {
    return Declarer(*app.add_subcommand(name, help)->callback([&chosen, function] { chosen = function; }),
                    flags);
  };

  Declarer compile = command("compile", "Place a model, and write a plan", compileCommand);
  compile.models();
  compile.output("PLAN", "Where to write the plan")->required();
  compile.compileFlags();

  Declarer explain =
      command("explain", "Show the placement, and what it is predicted to cost", explainCommand);
  explain.toggle("--json", "Print JSON", flags.json);
  explain.planOrModels();

  Declarer train = command("train", "Train on data", trainCommand);
  train.data("Safetensors, with a tensor for each input, and `target`");
  train.value("--validate", "FILE", "Data to evaluate on after each epoch", readText(flags.validationPath));
  train.output("WEIGHTS", "Where to write the trained weights");
  train.value("--epochs", "N", "Passes over the data (default 1, or enough for --steps)",
              readCount("--epochs", flags.epochs));
  train.value("--steps", "N", "Stop after this many steps", readCount("--steps", flags.steps));
  train.toggle("--no-shuffle", "Keep the rows in the file's order", flags.noShuffle);
  train.value("--log", "FILE", "Write a line of JSON for each step", readText(flags.logPath));
  train.sessionFlags();
  train.planOrModels();

  Declarer run = command("run", "Infer, with dropout off and running statistics in use", runCommand);
  run.data("Safetensors, with a tensor for each input");
  run.output("FILE", "Where to write the outputs (safetensors)")->required();
  run.value("--output", "NAME", "Write this named value, in place of the outputs",
            readList(flags.import.outputs));
  run.sessionFlags();
  run.planOrModels();

  Declarer bench = command("bench", "Time steps on random data", benchCommand);
  bench.value("--steps", "N", "The steps to time, after warming up (default 20)",
              readCount("--steps", flags.steps));
  bench.toggle("--json", "Print JSON", flags.json);
  bench.toggle("--compare", "Time the baselines too", flags.compare);
  bench.sessionFlags();
  bench.planOrModels();

  Declarer inspect =
      command("inspect", "Show a model's inputs, outputs, modules and weights", inspectCommand);
  inspect.models();
  inspect.importFlags();

  Declarer selftest = command("selftest", "Check this machine's devices and links", selftestCommand);
  selftest.value("--cluster", "SPEC", "cuda, cuda:2,3, cpu or cpu:N (default the GPUs, else the CPU)",
                 readText(flags.cluster));
  selftest.toggle("--quick", "Run a few checks of each group", flags.quick);
}

/// `command` is read after parsing, which may set it.
int parseAndRun(CLI::App &app, int argc, char **argv, Flags &flags, const Command &command) {
  app.set_version_flag("--version", app.get_name() + " " ALLOT_VERSION);
  flags.import.warn = [](StringRef message) { warn(message); };
  return exitStatusOf([&]() -> Error {
    std::string problem = "there is no command";
    try {
      app.parse(argc, argv);
      if (command)
        return command(flags);
    } catch (const CLI::Success &request) {
      app.exit(request);
      return Error::success();
    } catch (const CLI::ValidationError &fault) {
      return usageError("", fault.what(), "");
    } catch (const CLI::ParseError &fault) {
      problem = fault.what();
    }
    std::string name = app.get_name();
    for (const CLI::App *subcommand : app.get_subcommands())
      name += " " + subcommand->get_name();
    return usageError(name, problem, "see `" + name + " --help`");
  });
}

} // namespace

int allotMain(int argc, char **argv) {
  CLI::App app("Decides which devices run each part of a neural network, and trains or runs it that way.",
               "allot");
  app.require_subcommand(0, 1);
  Flags flags;
  Command command = nullptr;
  declareCommands(app, flags, command);
  return parseAndRun(app, argc, argv, flags, command);
}

int allotOptMain(int argc, char **argv) {
  CLI::App app("Runs passes on a model or on textual IR, and prints IR.", "allot-opt");
  Flags flags;
  flags.cluster = "cpu:1";
  flags.batch = 8;
  Declarer opt(app, flags);
  opt.sources("FILE", "Textual IR, - for standard input, or model files");
  opt.value("--passes", "A,B", "The passes to run, in order", [&flags](StringRef text) {
    for (StringRef name : llvm::split(text, ','))
      flags.passes.push_back(name.trim().str());
    return Error::success();
  });
  opt.toggle("--list-passes", "List the passes, and stop", flags.listPasses);
  opt.toggle("--no-weights", "Leave out the variables' values", flags.noWeights);
  opt.toggle("--no-origins", "Leave out where nodes come from", flags.noOrigins);
  opt.toggle("--plan", "Compile the result, and print the plan's steps", flags.printPlan);
  opt.compileFlags();
  return parseAndRun(app, argc, argv, flags, optCommand);
}

} // namespace allot
