#include "codegen/cuda/Syntax.h"
#include "codegen/cuda/Writers.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/MathExtras.h>

#include <set>

namespace allot::cuda {
namespace {

using plan::Instruction;
using plan::Stage;

/// The error of an F32 sum grows with its terms. So a thread adds at most this many trips in F32, and then
/// adds their sum to a total. If that has more terms too, it is an F64, which most GPUs add too slowly to use
/// for each element.
constexpr int64_t blockTrips = 64;
/// The registers that a thread may spend on keeping its part of a row from one stage to the next.
constexpr int64_t maxKeptRegisters = 64;
/// In the units of `workOf`.
constexpr int64_t maxUnrolledWork = 1000;
/// The registers that the loads of a loop's unrolled trips may fill, and those of one that is unrolled whole.
constexpr int64_t maxLoadedRegisters = 32;
constexpr int64_t maxUnrolledRegisters = 96;

/// The running result of a reduction in one thread.
struct Accumulator {
  std::string type;
  std::string identity;
  /// The preamble's operation.
  const char *op = "";
};

Accumulator accumulatorFor(const plan::Kernel &kernel, int id) {
  static constexpr std::array<const char *, reduceKindCount> ops = {"Sum", "Product", "Max",
                                                                    "Min", "ArgMax",  "ArgMin"};
  ReduceKind kind = kernel.instructions[id].reduction;
  ElementType type = kernel.instructions[kernel.instructions[id].arguments[0]].type;
  Accumulator result{type == ElementType::U8 ? "int" : storedType(type).str(),
                     literal(Scalar::identity(kind, type)), ops[static_cast<int>(kind)]};
  if (isArgReduction(kind)) {
    result.type = "Best<" + result.type + ">";
    // The identity can only win if every term equals it, and then position 0 is right.
    result.identity = "{" + result.identity + ", 0}";
  } else if ((kind == ReduceKind::Sum || kind == ReduceKind::Product) && !isFloat(type)) {
    result.type = type == ElementType::I64 ? "u64" : "u32";
  }
  return result;
}

class TeamWriter {
public:
  TeamWriter(const Teams &teams, int64_t blockThreads, Scope scope)
      : teams(teams), blockThreads(blockThreads), scope(std::move(scope)), analysis(this->scope.analysis),
        kernel(analysis.kernel), out(this->scope.out) {}

  void write() {
    findKeptValues();
    enterPoint();
    for (size_t stage = 0; stage < kernel.stages.size(); ++stage)
      writeStage(stage);
  }

private:
  /// What each trip of a stage does, besides its reductions and stores.
  struct Trip {
    llvm::BitVector evaluated;
    /// Values that it leaves in registers for later stages, and values that earlier ones left for it.
    std::set<int> saved;
    std::set<int> restored;
    /// What all kept values take when the stage ends.
    int64_t keptRegisters = 0;
  };

  bool isCut(size_t stage) const { return stage == 0 && teams.pieces.count > 1; }
  int64_t tripCount(size_t stage) const {
    return llvm::divideCeilSigned(isCut(stage) ? teams.pieces.steps : teams.stages[stage].steps, teams.lanes);
  }
  int widthOf(size_t stage) const { return teams.points.width * teams.stages[stage].width; }

  bool unrollsFully(size_t stage) const {
    int64_t work = 1;
    llvm::BitVector needed = plan::neededBy(kernel.stages[stage], kernel);
    for (unsigned id : needed.set_bits())
      work += workOf(kernel.instructions[id]);
    return !isCut(stage) && !teams.stages[stage].rowStart &&
           tripCount(stage) <= (teams.lanes == 1 ? 32 : 8) &&
           tripCount(stage) * widthOf(stage) * work <= maxUnrolledWork &&
           tripCount(stage) * loadedRegisters(stage) <= maxUnrolledRegisters;
  }

  /// What the loads of one trip fill.
  int64_t loadedRegisters(size_t stage) const {
    int64_t registers = 0;
    for (const Stream &stream : analysis.streamsOf(kernel.stages[stage]))
      if (!stream.isStore() && stream.loops.anyCommon(analysis.setOf(teams.stages[stage].loops)))
        registers += registersOf(kernel.instructions[stream.load].type, widthOf(stage));
    return registers;
  }

  /// Enough trips at a time to keep several loads in flight.
  int64_t partialUnroll(size_t stage) const {
    return static_cast<int64_t>(std::bit_floor<uint64_t>(
        std::clamp<int64_t>(maxLoadedRegisters / std::max<int64_t>(loadedRegisters(stage), 1), 1,
                            8 / std::min(widthOf(stage), 2))));
  }

  /// The earlier stage that evaluates `id` in the same trips of the same thread as `stage` would.
  std::optional<size_t> stageThatHas(int id, size_t stage) const {
    const Walk &walk = teams.stages[stage];
    if (!isFloat(kernel.instructions[id].type) || !analysis.loopsOf(id).anyCommon(analysis.setOf(walk.loops)))
      return std::nullopt;
    for (size_t earlier = 0; earlier < stage; ++earlier)
      if (teams.stages[earlier].loops == walk.loops && teams.stages[earlier].width == walk.width &&
          trips[earlier].evaluated[id] && unrollsFully(earlier))
        return earlier;
    return std::nullopt;
  }

  /// Holds `id` in registers until `stage`, if an earlier stage has it and there is room.
  bool keepUntil(int id, size_t stage) {
    std::optional<size_t> keeper = stageThatHas(id, stage);
    if (!keeper || !unrollsFully(stage))
      return false;
    size_t from = stage - 1;
    while (from > *keeper && !trips[from].restored.contains(id))
      --from;
    auto crossed = llvm::MutableArrayRef(trips).slice(from, stage - from);
    int64_t registers = tripCount(stage) * widthOf(stage) * registersOf(kernel.instructions[id].type, 1);
    if (llvm::any_of(crossed,
                     [&](const Trip &trip) { return trip.keptRegisters + registers > maxKeptRegisters; }))
      return false;
    for (Trip &trip : crossed)
      trip.keptRegisters += registers;
    trips[*keeper].saved.insert(id);
    return true;
  }

  /// Lets a softmax or a layer norm read its row once, and take each exponential once.
  void findKeptValues() {
    for (auto [index, stage] : llvm::enumerate(kernel.stages)) {
      Trip trip{llvm::BitVector(kernel.instructions.size())};
      llvm::SmallVector<int> pending;
      for (int id : stage.reductions)
        pending.push_back(kernel.instructions[id].arguments[0]);
      for (const plan::Store &store : stage.stores) {
        pending.push_back(store.value);
        llvm::append_range(pending, plan::inputsOf({.access = store.access}));
      }
      while (!pending.empty()) {
        int id = pending.pop_back_val();
        if (trip.evaluated[id] || trip.restored.contains(id) ||
            kernel.instructions[id].kind == Instruction::Reduce)
          continue;
        if (keepUntil(id, index)) {
          trip.restored.insert(id);
        } else {
          trip.evaluated.set(id);
          llvm::append_range(pending, plan::inputsOf(kernel.instructions[id]));
        }
      }
      trips.push_back(std::move(trip));
    }
  }

  void enterPoint() {
    const char *counter = scope.counterType();
    int64_t blockTeams = blockThreads / teams.lanes;
    Count points = stepsOf(teams.points, kernel);
    Count perPiece = teamsPerPiece(teams, blockThreads, kernel);
    std::string inBlock = "threadIdx.x";
    if (teams.lanes > 1) {
      bool hasRows = teams.stride == 1;
      inBlock += hasRows ? text(" / {0}", teams.lanes) : text(" % {0}", teams.stride);
      out.line("const u32 lane = threadIdx.x{0} % {1};", hasRows ? "" : text(" / {0}", teams.stride),
               teams.lanes);
    }
    const char *team = teams.pieces.count > 1 ? "team" : "point";
    out.line("const {0} {1} = block * {2} + {3};", counter, team, blockTeams, inBlock);
    if (Count all = perPiece * teams.pieces.count; teams.lanes == 1 && !all.isMultipleOf(blockTeams))
      out.line("if ({0} >= {1}) return;", team, out.number(all));
    if (teams.pieces.count > 1) {
      out.line("const {0} piece = team / {1};", counter, out.number(perPiece));
      out.line("const {0} point = team % {1};", counter, out.number(perPiece));
      enterPiece(teams.pieces, teams.stages[0], scope);
    }
    // Idle teams stay for the barriers and shuffles.
    if (teams.lanes > 1 && !points.isMultipleOf(blockTeams))
      isActive = text("point < {0}", out.number(points));
    scope.enter(teams.points, "point");

    if (teams.lanes * teams.stride > warpThreads &&
        llvm::any_of(kernel.stages, [](const Stage &stage) { return !stage.reductions.empty(); })) {
      exchange = "exchange";
      out.line("__shared__ Best<double> exchange[{0}];", blockThreads);
    }
  }

  /// Whether another lane may have loaded or stored an element that `stage` stores.
  bool needsBarrier(size_t stage) const {
    return teams.lanes > 1 &&
           llvm::any_of(analysis.streamsOf(llvm::ArrayRef(kernel.stages).take_front(stage)),
                        [&](const Stream &stream) {
                          return llvm::any_of(kernel.stages[stage].stores, [&](const plan::Store &store) {
                            return store.access.operand == stream.access->operand;
                          });
                        });
  }

  Scope::Names variablesFor(const char *prefix, int id) const {
    Scope::Names names;
    for (int element = 0; element < teams.points.width; ++element)
      names.push_back(teams.points.width == 1 ? text("{0}{1}", prefix, id)
                                              : text("{0}{1}_{2}", prefix, id, element));
    return names;
  }

  void writeStage(size_t index) {
    const Stage &stage = kernel.stages[index];
    if (needsBarrier(index))
      out.line("__syncthreads();");
    for (int id : trips[index].saved)
      out.line("{0} kept{1}[{2}][{3}];", valueType(analysis, id), id, tripCount(index), widthOf(index));
    for (int id : stage.reductions) {
      Accumulator accumulator = accumulatorFor(kernel, id);
      for (const std::string &name : variablesFor("a", id))
        out.line("{0} {1} = {2};", accumulator.type, name, accumulator.identity);
    }

    if (teams.stages[index].loops.empty()) {
      out.openIf(teams.lanes == 1 ? "" : isActive.empty() ? "lane == 0" : isActive + " && lane == 0");
      writeTrip(index, scope, "0");
    } else {
      out.openIf(isActive);
      writeLoop(index);
    }
    out.close();

    for (int id : stage.reductions) {
      Scope::Names results = variablesFor("v", id);
      for (auto [result, partial] : llvm::zip_equal(results, variablesFor("a", id))) {
        std::string total = teams.lanes == 1
                                ? partial
                                : text("combined<{0}, {1}, {2}>({3}, {4})", accumulatorFor(kernel, id).op,
                                       teams.lanes, teams.stride, partial, exchange);
        out.line("const {0} {1} = {2}{3};", valueType(analysis, id), result, total,
                 isArgReduction(kernel.instructions[id].reduction) ? ".position" : "");
      }
      scope.define(id, results);
    }
  }

  void writeLoop(size_t index) {
    const Walk &walk = teams.stages[index];
    Scope inner = scope;
    inner.hoist(trips[index].evaluated, analysis.setOf(walk.loops));
    std::string lane = teams.lanes == 1 ? "0" : "lane";
    if (walk.rowStart) {
      writePeeledLoop(index, inner);
    } else if (unrollsFully(index)) {
      out.line("#pragma unroll");
      out.open("for (u32 trip = 0; trip < {0}; ++trip)", tripCount(index));
      out.line("const u32 step = {0};", teams.lanes == 1 ? "trip" : text("lane + trip * {0}", teams.lanes));
      if (Count steps = stepsOf(walk, kernel); !steps.isConstant() || walk.steps % teams.lanes != 0)
        out.line("if (step >= {0}) continue;", out.number(steps));
      writeStep(index, inner);
      out.close();
    } else if (isCut(index)) {
      writeSteps(index, inner, "begin + " + lane, "end");
    } else {
      writeSteps(index, inner, lane, out.number(stepsOf(walk, kernel)));
    }
  }

  /// A lane takes its elements in order, as an `ArgMax` needs. There are more lanes than peeled elements.
  void writePeeledLoop(size_t index, const Scope &inner) {
    const Walk &walk = teams.stages[index];
    const char *counter = scope.counterType();
    std::string extent = inner.number(kernel.loops[walk.loops[0]]);
    std::string start = inner.sum(*walk.rowStart);
    out.line("const u32 head = (0 - (u32)({0})) % {1};", start.empty() ? "0" : start, walk.width);
    out.line("const {0} steps = ({1} - head) / {2}, tail = head + steps * {2};", counter, extent, walk.width);
    auto writeSingle = [&](const std::string &position, const std::string &end) {
      out.open("if ({0} < {1})", position, end);
      Scope single = inner;
      single.defineLoop(walk.loops[0], position);
      writeTrip(index, single, position);
      out.close();
    };
    writeSingle("lane", "head");
    writeSteps(index, inner, "lane", "steps");
    writeSingle("tail + lane", extent);
  }

  /// A loop over this lane's steps, from `first` up to `end`.
  void writeSteps(size_t index, const Scope &inner, std::string first, std::string end) {
    const char *counter = scope.counterType();
    Scope::Names sums;
    for (int id : kernel.stages[index].reductions)
      if (const Instruction &reduce = kernel.instructions[id]; reduce.reduction == ReduceKind::Sum &&
                                                               reduce.type == ElementType::F32 &&
                                                               tripCount(index) > 2 * blockTrips)
        llvm::append_range(sums, variablesFor("a", id));
    if (!sums.empty()) {
      for (const std::string &sum : sums)
        out.line("{0} {1}Total = 0;", tripCount(index) > blockTrips * blockTrips ? "double" : "float", sum);
      int64_t blockSteps = blockTrips * teams.lanes;
      out.open("for ({0} from = {1}; from < {2}; from += {3})", counter, first, end, blockSteps);
      out.line("const {0} to = from + {1} < {2} ? from + {1} : {2};", counter, blockSteps, end);
      first = "from";
      end = "to";
    }
    out.line("#pragma unroll {0}", partialUnroll(index));
    out.open("for ({0} step = {1}; step < {2}; step += {3})", counter, first, end, teams.lanes);
    writeStep(index, inner);
    out.close();
    if (sums.empty())
      return;
    for (const std::string &sum : sums)
      out.line("{0}Total += {0}, {0} = 0;", sum);
    out.close();
    for (const std::string &sum : sums)
      out.line("{0} += {0}Total;", sum);
  }

  void writeStep(size_t index, Scope inner) {
    const Walk &walk = teams.stages[index];
    inner.enter(walk, "step");
    std::string position = walk.width == 1 ? "step" : text("step * {0}", walk.width);
    writeTrip(index, inner, walk.rowStart ? "head + " + position : position);
  }

  /// `position` counts the stage's iterations before this trip's first.
  void writeTrip(size_t index, Scope inner, const std::string &position) {
    const Trip &trip = trips[index];
    for (int id : trip.restored) {
      Scope::Names names;
      for (int element = 0; element < inner.width(); ++element)
        names.push_back(text("kept{0}[trip][{1}]", id, element));
      inner.define(id, names);
    }
    inner.load(trip.evaluated);
    for (int id : trip.saved)
      for (int element = 0; element < inner.width(); ++element)
        out.line("kept{0}[trip][{1}] = {2};", id, element, inner.value(id, element));
    for (int id : kernel.stages[index].reductions)
      accumulate(id, accumulatorFor(kernel, id), inner, position);
    for (const plan::Store &store : kernel.stages[index].stores)
      inner.store(store);
  }

  void accumulate(int id, const Accumulator &accumulator, Scope &inner, const std::string &position) {
    const Instruction &reduce = kernel.instructions[id];
    Scope::Names partials = variablesFor("a", id);
    Scope::Names terms;
    for (int element = 0; element < inner.width(); ++element)
      terms.push_back(inner.value(reduce.arguments[0], element));
    if (reduce.reduction == ReduceKind::Sum && isFloat(reduce.type) && partials.size() == 1) {
      out.line("{0} += {1};", partials[0], llvm::join(terms, " + "));
      return;
    }
    for (auto [element, term] : llvm::enumerate(terms)) {
      const std::string &partial = partials[element % partials.size()];
      if (reduce.reduction == ReduceKind::Sum)
        out.line("{0} += {1};", partial, term);
      else if (isArgReduction(reduce.reduction))
        out.line("{0} = {1}::then({0}, {2}{{{3}, (int)({4} + {5})});", partial, accumulator.op,
                 accumulator.type, term, position, element / partials.size());
      else
        out.line("{0} = {1}::of<{2}>({0}, {3});", partial, accumulator.op, accumulator.type, term);
    }
  }

  const Teams &teams;
  int64_t blockThreads;
  Scope scope;
  const AccessAnalysis &analysis;
  const Kernel &kernel;
  Source &out;
  /// One for each stage.
  std::vector<Trip> trips;
  /// The condition that the team has a point; empty if all have.
  std::string isActive;
  /// The shared memory through which warps combine their results.
  std::string exchange = "nullptr";
};

} // namespace

void enterPiece(const Pieces &pieces, const Walk &walk, Scope &scope) {
  Source &out = scope.out;
  Count steps = stepsOf(walk, scope.analysis.kernel);
  std::string length = out.number(stepsPerPiece(pieces, walk, scope.analysis.kernel));
  std::string end = "begin + " + length;
  if (!steps.isMultipleOf(pieces.steps) || !steps.isConstant())
    end = text("{0} < {1} ? {0} : {1}", end, out.number(steps));
  out.line("const {0} begin = piece * {1}, end = {2};", scope.counterType(), length, end);
  if (pieces.loop >= 0)
    scope.defineLoop(pieces.loop, "piece");
}

void writePass(const Teams &teams, int64_t blockThreads, Scope scope) {
  TeamWriter(teams, blockThreads, std::move(scope)).write();
}

} // namespace allot::cuda
