#include "ir/cluster/import/Topology.h"

#include "ir/cluster/Gpus.h"
#include "ir/cluster/Links.h"
#include "ir/cluster/import/PastedText.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FormatVariadic.h>

namespace allot {
namespace {

constexpr llvm::StringLiteral pasteAgain =
    "save it again with `nvidia-smi topo -m > FILE`, so that no line is cut or wrapped";

struct Cell {
  LinkPath path = LinkPath::Memory;
  int nvlinkCount = 0;
  /// The driver's word, in upper case.
  std::string word;
};
using Matrix = std::vector<std::vector<Cell>>;

std::optional<int> numberAfter(llvm::StringRef prefix, llvm::StringRef word) {
  int number = 0;
  return word.consume_front(prefix) && !word.getAsInteger(10, number) ? std::optional(number) : std::nullopt;
}

/// Takes a cell from the front of `word`. A narrow terminal runs cells together, as in "NODENODE".
std::optional<Cell> takeCell(llvm::StringRef &word) {
  using enum LinkPath;
  constexpr std::pair<llvm::StringLiteral, LinkPath> kinds[] = {
      {"x", Memory},          {"pix", PcieSwitch},    {"pxb", PcieSwitch},   {"phb", WithinSocket},
      {"node", WithinSocket}, {"sys", AcrossSockets}, {"soc", AcrossSockets}};
  for (auto [kind, path] : kinds)
    if (word.consume_front(kind))
      return Cell{path, 0, kind.upper()};
  llvm::StringRef rest = word;
  int count = 0;
  if (!rest.consume_front("nv") || rest.consumeInteger(10, count) || count < 1 || count > mostNvLinks)
    return std::nullopt;
  word = rest;
  return Cell{NvLink, count, "NV" + std::to_string(count)};
}

/// The lines that name a GPU, each from that name on. The others are legends, prompts, the rows of network
/// cards, and the ends of lines that were wrapped.
std::vector<PastedLine> linesOfGpus(llvm::StringRef text) {
  std::vector<PastedLine> lines = splitPastedText(text);
  for (PastedLine &line : lines)
    line.words.erase(line.words.begin(), llvm::find_if(line.words, [](llvm::StringRef word) {
                       return numberAfter("gpu", word).has_value();
                     }));
  llvm::erase_if(lines, [](const PastedLine &line) { return line.words.empty(); });
  return lines;
}

bool isRow(const PastedLine &line) {
  llvm::StringRef second = line.words.size() > 1 ? llvm::StringRef(line.words[1]) : "";
  return takeCell(second).has_value();
}

/// The positions of the lines that name the columns of a matrix.
std::vector<size_t> headingsOf(llvm::ArrayRef<PastedLine> lines) {
  std::vector<size_t> headings, ofLinks;
  for (auto [position, line] : llvm::enumerate(lines.drop_back(lines.empty() ? 0 : 1))) {
    const PastedLine &next = lines[position + 1];
    if (line.words.front() != "gpu0" || isRow(line) || !isRow(next))
      continue;
    headings.push_back(position);
    // People often add the matrix of `nvidia-smi topo -p2p`, which has the same heading.
    if (llvm::none_of(std::array{"ok", "ns", "cns", "gns", "tns", "dr", "u"},
                      [&](const char *status) { return next.has(status); }))
      ofLinks.push_back(position);
  }
  return ofLinks.empty() ? headings : ofLinks;
}

/// The row's cells for the GPUs. What follows them is about network cards and processors.
llvm::Expected<std::vector<Cell>> parseRow(const PastedLine &line, llvm::StringRef name, size_t gpuCount) {
  std::vector<Cell> cells;
  for (llvm::StringRef word : llvm::drop_begin(line.words)) {
    llvm::StringRef rest = word;
    while (std::optional<Cell> cell = takeCell(rest))
      cells.push_back(*cell);
    if (rest.empty())
      continue;
    if (cells.size() < gpuCount && llvm::isAlpha(rest.front()) && rest != "n/a")
      return userError(
          line.place(name), "'" + word.upper() + "' is no kind of link",
          "give the matrix of `nvidia-smi topo -m`, whose cells are X, NV#, PIX, PXB, PHB, NODE and SYS");
    break;
  }
  if (cells.size() < gpuCount)
    return userError(
        line.place(name),
        llvm::formatv("the matrix is ragged: this row has {0} cells, and the heading has {1} GPUs",
                      cells.size(), gpuCount),
        pasteAgain);
  cells.resize(gpuCount);
  return cells;
}

/// A cell that was lost or repeated shifts those after it, so these checks catch that too.
llvm::Error checkRow(const Matrix &matrix, const PastedLine &line, llvm::StringRef name) {
  size_t row = matrix.size() - 1;
  for (auto [column, cell] : llvm::enumerate(matrix[row])) {
    if ((cell.word == "X") != (column == row))
      return userError(line.place(name),
                       llvm::formatv("GPU{0} to GPU{1} is {2}, but X belongs on the diagonal and only there",
                                     row, column, cell.word),
                       pasteAgain);
    if (column < row && cell.word != matrix[column][row].word)
      return userError(
          line.place(name),
          llvm::formatv("the matrix is asymmetric: GPU{0} to GPU{1} is {2}, but GPU{1} to GPU{0} is {3}", row,
                        column, cell.word, matrix[column][row].word),
          "correct one of the two, or save the output again");
  }
  return llvm::Error::success();
}

llvm::Expected<Matrix> parseMatrix(llvm::StringRef text, llvm::StringRef name) {
  std::vector<PastedLine> lines = linesOfGpus(text);
  std::vector<size_t> headings = headingsOf(lines);
  if (headings.empty())
    return userError(name, "there is no line that names the columns from GPU0 on, with rows below it",
                     "give the whole output of `nvidia-smi topo -m`");
  if (headings.size() > 1)
    return userError(lines[headings[1]].place(name), "a second matrix starts here",
                     "give one host's; a cluster file can then list more hosts");
  auto line = lines.begin() + static_cast<ptrdiff_t>(headings.front());
  llvm::ArrayRef<std::string> columns = line->words;
  size_t gpuCount = 0;
  while (gpuCount < columns.size() && numberAfter("gpu", columns[gpuCount]) == static_cast<int>(gpuCount))
    ++gpuCount;
  if (gpuCount > maxHostDevices)
    return userError(line->place(name), "there are too many devices",
                     "list at most " + llvm::Twine(maxHostDevices));

  Matrix matrix;
  for (++line; matrix.size() < gpuCount; ++line) {
    if (line == lines.end() || numberAfter("gpu", line->words.front()) != static_cast<int>(matrix.size()))
      return userError((line == lines.end() ? lines.back() : *line).place(name),
                       llvm::formatv("the matrix is ragged: the row of GPU{0} is missing", matrix.size()),
                       pasteAgain);
    ALLOT_ASSIGN(matrix.emplace_back(), parseRow(*line, name, gpuCount));
    ALLOT_TRY(checkRow(matrix, *line, name));
  }
  if (line != lines.end() && isRow(*line))
    return userError(line->place(name), "the matrix is ragged: this row has no column", pasteAgain);
  return matrix;
}

llvm::Expected<std::vector<const GpuSheet *>> presetsOf(const TopologyFacts &facts, size_t gpuCount,
                                                        llvm::StringRef name) {
  if (facts.gpus.size() != 1 && facts.gpus.size() != gpuCount)
    return userError(
        name, llvm::formatv("the matrix has {0} GPUs, and --gpu names {1}", gpuCount, facts.gpus.size()),
        "name one preset for all of them, or one for each");
  std::vector<const GpuSheet *> gpus;
  for (size_t position = 0; position < gpuCount; ++position) {
    ALLOT_ASSIGN(const GpuSheet &gpu, gpuPresetNamed("--gpu", facts.gpus[position % facts.gpus.size()]));
    gpus.push_back(&gpu);
  }
  return gpus;
}

Link nvLinkOf(const Matrix &matrix, int a, int b, const GpuSheet &gpu) {
  int count = matrix[a][b].nvlinkCount;
  return nvLinkToPeers(
      gpu, count, llvm::count_if(matrix[a], [&](const Cell &cell) { return cell.nvlinkCount == count; }));
}

bool sharesSwitch(llvm::ArrayRef<Cell> row) {
  return llvm::any_of(row, [](const Cell &cell) { return cell.path == LinkPath::PcieSwitch; });
}

} // namespace

llvm::Expected<Cluster> parseTopology(llvm::StringRef text, llvm::StringRef name,
                                      const TopologyFacts &facts) {
  ALLOT_ASSIGN(Matrix matrix, parseMatrix(text, name));
  ALLOT_ASSIGN(std::vector<const GpuSheet *> gpus, presetsOf(facts, matrix.size(), name));
  std::optional<PcieRoute> given = parsePcieName(llvm::StringRef(facts.pcie).lower());
  if (!facts.pcie.empty() && !given)
    return userError("--pcie " + facts.pcie, "this is no PCIe link",
                     "use pcie3, pcie4 or pcie5, each also with -nop2p");

  Cluster cluster = hostOfGpus(gpus);
  cluster.spec = name;
  auto network = std::make_shared<Network>(cluster.size(), Link());
  for (int a = 0; a < cluster.size(); ++a)
    for (int b = 0; b < a; ++b) {
      if (matrix[a][b].nvlinkCount == 0) {
        PcieRoute route =
            given.value_or(PcieRoute{.generation = std::min(gpus[a]->pcieGeneration, gpus[b]->pcieGeneration),
                                     .hasPeerAccess = gpus[a]->hasPeerAccess && gpus[b]->hasPeerAccess});
        route.path = matrix[a][b].path;
        route.sharesUplink = sharesSwitch(matrix[a]) || sharesSwitch(matrix[b]);
        network->connect(a, b, pcieLink(route));
        continue;
      }
      for (int end : {b, a})
        if (gpus[end]->nvlinkCount == 0)
          return userError(name,
                           llvm::formatv("GPU{0} to GPU{1} is {2}, but the {3} has no NVLink", b, a,
                                         matrix[a][b].word, gpus[end]->name),
                           "give --gpu the name that `nvidia-smi -L` shows");
      network->connect(a, b, nvLinkOf(matrix, a, b, *gpus[a]));
    }
  cluster.network = std::move(network);
  return cluster;
}

} // namespace allot
