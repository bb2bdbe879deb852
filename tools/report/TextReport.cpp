#include "ir/support/Text.h"
#include "ir/support/Units.h"
#include "tools/report/Explanation.h"
#include "tools/report/Findings.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FormatVariadic.h>

namespace allot {
namespace {

constexpr size_t pageWidth = 100, moduleColumnWidth = 52;

std::vector<std::string> allPrintable(llvm::ArrayRef<std::string> names) {
  std::vector<std::string> shown;
  llvm::transform(names, std::back_inserter(shown), printable);
  return shown;
}

void printSegments(const Report &report, llvm::raw_ostream &out) {
  Table table({"modules", "placement", "devices", ">parameters"});
  for (const Report::Segment &segment : report.segments) {
    std::vector<std::string> lines =
        wrapList(allPrintable(abbreviateModules(segment.modules)), moduleColumnWidth);
    table.add({lines.front().empty() ? "(top level)" : lines.front(), describe(segment),
               formatDevices(segment.devices), formatBytes(segment.parameterBytes)});
    for (const std::string &line : llvm::drop_begin(lines))
      table.add({"  " + line});
  }
  out << "\nPlacement\n";
  table.print(out);
}

void printTimes(const Report &report, llvm::raw_ostream &out) {
  Table table({"strategy", ">step", ">relative", ">memory", ""});
  for (const Alternative &row : alternativesOf(report)) {
    llvm::SmallVector<llvm::StringRef> remarks = {row.fits ? "" : "does not fit in memory", row.caution,
                                                  row.remark};
    llvm::erase(remarks, "");
    table.add(
        {row.label, formatMilliseconds(row.stepMs),
         row.fits ? llvm::formatv("{0:F2}x", report.stepMs > 0 ? row.stepMs / report.stepMs : 1).str() : "",
         row.peakBytes > 0 ? formatBytes(row.peakBytes) : "", llvm::join(remarks, "; ")});
  }
  out << "\nTime (predicted)\n";
  table.print(out);
  if (report.precision == "fp32" && !report.find(Report::tf32) && !report.find(Report::bf16))
    out << "  tf32 and bf16 are not known to be faster on these devices.\n";
}

void printStages(const Report &report, llvm::raw_ostream &out) {
  Table table({">stage", "devices", ">computing", ">bubble", "modules"});
  for (auto [index, stage] : llvm::enumerate(report.stages)) {
    std::vector<std::string> lines =
        wrapList(allPrintable(abbreviateModules(stage.modules)), moduleColumnWidth);
    table.add({std::to_string(index), formatDevices(stage.devices), formatMilliseconds(stage.computeMs),
               llvm::formatv("{0:P0}", stage.bubbleMs / report.stepMs), lines.front()});
    for (const std::string &line : llvm::drop_begin(lines))
      table.add({"", "", "", "", "  " + line});
  }
  out << "\nStages (predicted)\n";
  table.print(out);
}

void printMemory(const Report &report, llvm::raw_ostream &out) {
  // The report of an older plan has only the peak.
  bool hasParts = report.fullest().memory.total() > 0;
  std::vector<llvm::StringRef> headings = {"devices", ">peak", ">capacity", ">full"};
  if (hasParts)
    headings.insert(headings.end(), {">weights", ">optimizer", ">gradients", ">activations", ">scratch"});
  Table table(headings);
  std::vector<std::pair<std::vector<std::string>, std::vector<int>>> rows;
  for (const Report::Device &device : report.devices) {
    std::vector<std::string> cells = {"", "unused", formatBytes(device.capacityBytes)};
    if (device.peakBytes > 0) {
      cells[1] = formatBytes(device.peakBytes);
      cells.push_back(llvm::formatv("{0:P0}", static_cast<double>(device.peakBytes) /
                                                  static_cast<double>(device.capacityBytes)));
      const auto &[weights, optimizer, gradients, activations, scratch] = device.memory;
      if (hasParts)
        llvm::transform(std::array{weights, optimizer, gradients, activations, scratch},
                        std::back_inserter(cells), formatBytes);
    }
    auto row = llvm::find_if(rows, [&](const auto &known) { return known.first == cells; });
    (row == rows.end() ? rows.emplace_back(cells, std::vector<int>()) : *row).second.push_back(device.id);
  }
  for (auto &[cells, devices] : rows) {
    constexpr size_t widestList = 24;
    cells.front() = formatDevices(devices);
    if (cells.front().size() > widestList)
      cells.front() = llvm::formatv("{0} and {1:N} more", devices.front(), devices.size() - 1);
    table.add(cells);
  }
  out << "\nMemory of each device (predicted)\n";
  table.print(out);
}

void printNotes(llvm::ArrayRef<Note> notes, llvm::raw_ostream &out) {
  for (const Note &note : notes) {
    out << "\n" << note.heading << "\n ";
    std::string text = printable(note.text);
    size_t column = 1;
    for (llvm::StringRef word : llvm::split(text, ' ')) {
      if (column > 1 && column + word.size() >= pageWidth) {
        out << "\n ";
        column = 1;
      }
      out << " " << word;
      column += word.size() + 1;
    }
    out << "\n";
  }
}

void printList(llvm::StringRef heading, llvm::ArrayRef<std::string> items, llvm::raw_ostream &out) {
  out << "\n" << heading << "\n";
  for (const std::string &line : wrapList(allPrintable(items), pageWidth - 2))
    out << "  " << (line.empty() ? "none" : line) << "\n";
}

void printPrograms(const Report &report, llvm::raw_ostream &out) {
  std::vector<std::string> times;
  for (const Report::Program &program : report.programs)
    times.push_back(program.name + " " + formatMilliseconds(program.stepMs));
  if (times.size() > 1)
    printList("Programs (predicted; all else above is for the first)", times, out);
}

} // namespace

std::string explainAsText(const Report &report) {
  std::string text;
  llvm::raw_string_ostream out(text);
  out << verdictOf(report) << "\nCluster " << printable(llvm::join(settingsOf(report), ", ")) << ".\nThat is "
      << llvm::join(ratesOf(report), ", and ") << ".\n";
  printNotes(factsOf(report), out);
  if (report.stages.empty())
    printSegments(report, out);
  else
    printStages(report, out);
  printTimes(report, out);
  printMemory(report, out);
  printNotes(notesOf(report), out);
  printList("Collectives in each step", listCollectives(report.collectives), out);
  printPrograms(report, out);
  if (!report.untrained.empty())
    printList("Untrained parameters (frozen, or outside the loss)", report.untrained, out);
  return text;
}

} // namespace allot
