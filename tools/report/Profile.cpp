#include "tools/report/Profile.h"

#include "codegen/simulate/StepWork.h"
#include "ir/plan/Printer.h"
#include "ir/support/Text.h"
#include "tools/report/StepFacts.h"

#include <llvm/ADT/MapVector.h>
#include <llvm/Support/FormatVariadic.h>

#include <map>

namespace allot {
namespace {

constexpr size_t printedRows = 25;

/// The tensors of a library call on its first device; the op that a kernel starts with.
std::string shapeOf(const plan::Step &symbolic, const plan::Binding &binding) {
  if (std::holds_alternative<plan::Collective>(symbolic.work))
    return "";
  if (std::holds_alternative<plan::Kernel>(symbolic.work))
    return nameOf(symbolic).work.str();
  plan::Step step = plan::bind(symbolic, binding);
  if (const auto *matmul = std::get_if<plan::Matmul>(&step.work))
    return plan::shapeStr(matmul->lhs.extents) + " x " + plan::shapeStr(matmul->rhs.extents);
  if (const auto *call = std::get_if<plan::Call>(&step.work))
    return call->function + " " + plan::shapeStr(call->operands.front().extents);
  const auto &conv = std::get<plan::Convolution>(step.work);
  return plan::shapeStr(conv.input.extents) + " * " + plan::shapeStr(conv.filter.extents);
}

double medianSeconds(llvm::ArrayRef<Timeline> runs, size_t span) {
  std::vector<double> times;
  for (const Timeline &run : runs)
    times.push_back(run.steps[span].endSeconds - run.steps[span].beginSeconds);
  llvm::sort(times);
  return times[times.size() / 2];
}

double rateOf(double amount, double seconds) { return seconds > 0 ? amount / seconds : 0; }

std::string formatGiga(double rate) { return rate == 0 ? "" : llvm::formatv("{0:F1}", rate / 1e9).str(); }

} // namespace

Profile::Profile(const plan::Plan &plan, const plan::Program &program, int64_t batch,
                 llvm::ArrayRef<Timeline> runs)
    : deviceCount(static_cast<double>(plan::usedDevices(plan).size())) {
  std::map<int, Row> byStep;
  for (auto [index, span] : llvm::enumerate(runs.front().steps)) {
    const plan::Step &step = program.steps[span.step];
    plan::Binding binding{std::min(batch, plan.rowsAtOnce(program)), span.device, plan.splits};
    Row &row = byStep[span.step];
    if (!row.step)
      row = {.name = nameOf(step).layer.str(), .step = span.step, .shape = shapeOf(step, binding)};
    row.seconds += medianSeconds(runs, index);
    if (const auto *collective = std::get_if<plan::Collective>(&step.work)) {
      row.kind = nameOf(collective->kind);
      row.bytes += static_cast<double>(transferredBytes(plan, program, step, batch).value_or(0));
      continue;
    }
    Work work = StepWork(plan, program, step).on(span.device, binding.batch);
    const auto *conv = std::get_if<plan::Convolution>(&step.work);
    row.kind = nameOf(work.kind);
    row.flops += conv ? directFlopsOf(*conv, binding) : work.flops;
    row.bytes += work.bytes;
  }
  llvm::append_range(steps, llvm::make_second_range(byStep));
}

std::vector<Profile::Row> Profile::totalsBy(std::string Row::*key) const {
  llvm::MapVector<llvm::StringRef, Row> totals;
  for (const Row &step : steps) {
    Row &total = totals[step.*key];
    total.name = step.*key;
    total.seconds += step.seconds;
    total.flops += step.flops;
    total.bytes += step.bytes;
  }
  auto rows = llvm::make_second_range(totals);
  return {rows.begin(), rows.end()};
}

void Profile::printTable(llvm::StringRef heading, std::vector<Row> rows, llvm::raw_ostream &out) const {
  llvm::stable_sort(rows, [](const Row &a, const Row &b) { return a.seconds > b.seconds; });
  double allSeconds = 0;
  for (const Row &row : rows)
    allSeconds += row.seconds;
  if (rows.size() > printedRows + 1) {
    Row rest{.name = formatCount(static_cast<int64_t>(rows.size() - printedRows), "other")};
    for (const Row &row : llvm::drop_begin(rows, printedRows))
      rest.seconds += row.seconds;
    rows.resize(printedRows);
    rows.push_back(std::move(rest));
  }
  Table table({">time", ">share", ">GFLOP/s", ">GB/s", heading});
  for (const Row &row : rows)
    table.add({formatMilliseconds(millisecondsOf(row)),
               llvm::formatv("{0:P1}", rateOf(row.seconds, allSeconds)),
               formatGiga(rateOf(row.flops, row.seconds)), formatGiga(rateOf(row.bytes, row.seconds)),
               row.step ? llvm::formatv("{0} {1}: {2} {3}", *row.step, row.name, row.kind, row.shape).str()
                        : row.name});
  out << "\n";
  table.print(out);
}

void Profile::print(llvm::raw_ostream &out) const {
  out << "\nProfile. Times are means over the devices, and rates are for one device. A collective's time "
         "includes\n"
         "waiting for the others, and a convolution's operations are those of the direct method.\n";
  printTable("kind", totalsBy(&Row::kind), out);
  printTable("module", totalsBy(&Row::name), out);
  printTable("step", steps, out);
}

void Profile::writeJson(llvm::json::OStream &json) const {
  auto writeRows = [&](llvm::StringRef list, llvm::StringRef nameKey, llvm::ArrayRef<Row> rows) {
    json.attributeArray(list, [&] {
      for (const Row &row : rows)
        json.object([&] {
          json.attribute(nameKey, llvm::json::isUTF8(row.name) ? row.name : llvm::json::fixUTF8(row.name));
          if (row.step) {
            json.attribute("step", *row.step);
            json.attribute("kind", row.kind);
          }
          json.attribute("ms", millisecondsOf(row));
          json.attribute("flops_per_second", rateOf(row.flops, row.seconds));
          json.attribute("bytes_per_second", rateOf(row.bytes, row.seconds));
        });
    });
  };
  json.object([&] {
    writeRows("kinds", "kind", totalsBy(&Row::kind));
    writeRows("modules", "module", totalsBy(&Row::name));
    writeRows("steps", "module", steps);
  });
}

} // namespace allot
