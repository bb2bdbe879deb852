#include "runtime/data/formats/CsvTable.h"

#include "ir/support/Names.h"
#include "runtime/data/Dataset.h"
#include "runtime/data/Preprocessing.h"
#include "runtime/data/formats/CsvReader.h"

#include <llvm/ADT/Sequence.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FormatVariadic.h>

// The layout of a table. CsvValues.cpp turns its cells into values.
namespace allot {
namespace {

struct Row {
  int64_t line = 0;
  std::vector<std::string> cells;
};

bool isNumber(llvm::StringRef cell) { return parseCsvNumber(cell).has_value(); }
bool isText(llvm::StringRef cell) { return !isNumber(cell) && !isMissingValue(cell); }

template <class Cells> bool isComment(const Cells &cells) {
  return llvm::StringRef(cells.front()).split(' ').first == "#";
}

/// Without the blank cells at the end.
template <class Cells> size_t filledWidthOf(const Cells &cells) {
  size_t width = cells.size();
  while (width > 0 && cells[width - 1].empty())
    --width;
  return width;
}

/// The first rows. A row that cannot be split ends them, and is reported when the table is read.
std::vector<Row> sampleOf(const StoredBytes &text, char delimiter) {
  constexpr size_t sampleRows = 50;
  std::vector<Row> rows;
  CsvReader reader(text, delimiter, "");
  while (rows.size() < sampleRows && llvm::expectedToOptional(reader.next()).value_or(false))
    rows.push_back({reader.line(), {reader.cells().begin(), reader.cells().end()}});
  return rows;
}

/// The commonest width, and how many rows have it. Titles come first, so a tie goes to the later rows.
std::pair<size_t, size_t> usualWidthOf(llvm::ArrayRef<Row> rows, bool countsBlanks) {
  std::map<size_t, size_t> counts;
  size_t usual = 0;
  for (const Row &row : rows)
    if (size_t width = countsBlanks ? row.cells.size() : filledWidthOf(row.cells);
        ++counts[width] >= counts[usual])
      usual = width;
  return {usual, counts[usual]};
}

/// The one that splits the most rows alike. Commas may be decimal marks, so they lose a tie.
char findDelimiter(const StoredBytes &text) {
  char best = ',';
  size_t bestCount = 0;
  for (char delimiter : {'\t', ';', '|', ',', ' '}) {
    std::vector<Row> rows = sampleOf(text, delimiter);
    auto [width, count] = usualWidthOf(rows, /*countsBlanks=*/true);
    if (width < 2 || count <= bestCount)
      continue;
    // Spaces also part the words of one cell.
    if (delimiter == ' ' && (bestCount > 0 || llvm::none_of(rows[rows.size() / 2].cells, isNumber)))
      continue;
    best = delimiter;
    bestCount = count;
  }
  return best;
}

/// Whether the row's numbers are such as 0,1,2 or 2019,2020, which may be the names of columns.
bool numbersCountUp(const Row &row) {
  std::optional<int64_t> last;
  for (const std::string &cell : llvm::make_filter_range(row.cells, isNumber)) {
    int64_t value = 0;
    if (!llvm::to_integer(cell, value, 10) || (last && (*last == INT64_MAX || value != *last + 1)))
      return false;
    last = value;
  }
  return true;
}

/// Tells the titles and the header from the values below them.
class HeadingTest {
public:
  explicit HeadingTest(llvm::ArrayRef<Row> rows)
      : rows(rows), width(usualWidthOf(rows, /*countsBlanks=*/false).first), holdsNumbers(width) {
    // The later rows are values. Of those, any one may lack some.
    for (const Row &row : rows.drop_front(rows.size() / 2))
      for (auto [holds, cell] : llvm::zip(holdsNumbers, row.cells))
        holds |= isNumber(cell);
  }

  size_t usualWidth() const { return width; }

  bool isHeading(size_t position) const {
    const Row &row = rows[position];
    if (isComment(row.cells) && !isComment(rows[rows.size() / 2].cells))
      return true;
    int64_t numberCount = llvm::count_if(row.cells, isNumber);
    // A title, which a spreadsheet pads with blank cells.
    if (row.cells.size() < width || (filledWidthOf(row.cells) < width && numberCount == 0))
      return isText(*llvm::find_if(row.cells, [](const std::string &cell) { return !cell.empty(); }));
    if (!numbersCountUp(row))
      return false;
    if (const auto target = llvm::find(row.cells, targetName); target != row.cells.end())
      return !isRepeated(position, target - row.cells.begin());
    // With only text, such as the names of classes, a header is what no later row repeats.
    if (!llvm::is_contained(holdsNumbers, true))
      return position == 0 && !isRepeated(position, width - 1);
    bool hasTextOverNumbers = llvm::any_of(llvm::zip(holdsNumbers, row.cells), [](const auto &column) {
      return std::get<0>(column) && isText(std::get<1>(column));
    });
    if (numberCount == 0)
      return hasTextOverNumbers;
    // Only the first row may name columns by numbers. Further down, that would hide a row with a slip in it.
    bool startsWithIndex = width > 1 && row.cells[0].empty() && row.cells[1] == "0";
    return position == 0 && (startsWithIndex || (hasTextOverNumbers && numberCount > 1));
  }

private:
  bool isRepeated(size_t position, size_t column) const {
    return llvm::any_of(rows.drop_front(position + 1), [&](const Row &other) {
      return column < other.cells.size() && other.cells[column] == rows[position].cells[column];
    });
  }

  llvm::ArrayRef<Row> rows;
  size_t width;
  llvm::SmallVector<bool> holdsNumbers;
};

/// pandas numbers the columns that have no names, and that header looks like a row of values.
bool couldBeNumberedHeader(llvm::ArrayRef<Row> rows) {
  const Row &first = rows.front();
  if (first.cells.front() != "0" || !numbersCountUp(first))
    return false;
  auto hasFraction = [](const Row &row) { return llvm::StringRef(row.cells.front()).contains('.'); };
  return llvm::count_if(first.cells, isNumber) > 2 || llvm::any_of(rows, hasFraction);
}

/// numpy.savetxt writes "# " before its header.
void dropCommentMark(std::vector<std::string> &names, char delimiter) {
  if (names.front() == "#" && delimiter == ' ')
    names.erase(names.begin());
  else if (names.front().starts_with("# "))
    names.front().erase(0, 2);
}

} // namespace

llvm::Expected<CsvTable> CsvTable::open(const StoredBytes &bytes, const std::string &path) {
  CsvTable table;
  table.filePath = path;
  ALLOT_ASSIGN(table.text, decodeText(bytes, path));
  table.delimiter = findDelimiter(table.text);
  ALLOT_TRY(table.findHeader());
  ALLOT_TRY(table.countRows());
  return table;
}

llvm::Error CsvTable::findHeader() {
  std::vector<Row> sample = sampleOf(text, delimiter);
  HeadingTest test(sample);
  fewestCells = test.usualWidth();
  size_t position = 0;
  for (; position < sample.size() && test.isHeading(position); ++position)
    if (filledWidthOf(sample[position].cells) >= fewestCells)
      names = sample[position].cells;
  if (position == sample.size()) {
    // Reading on reports a row that cannot be split.
    firstLine = INT64_MAX;
    ALLOT_TRY(forEachRow([](auto, auto) { return llvm::Error::success(); }));
    return userError(filePath, "this is text, but no CSV table with rows of numbers",
                     "save a table with one row for each example, or tensors with numpy.savez");
  }
  firstLine = sample[position].line;
  isNamed = !names.empty();
  if (isNamed)
    dropCommentMark(names, delimiter);
  else if (couldBeNumberedHeader(llvm::ArrayRef(sample).drop_front(position)))
    return userError(filePath + ":" + llvm::Twine(firstLine),
                     "the row counts up from 0, so it could be values or the numbers of the columns",
                     "start the table with a header that names its columns");
  for (std::string &name : names)
    name = asRecorded(name);
  names.resize(isNamed ? std::max(filledWidthOf(names), fewestCells)
                       : usualWidthOf(sample, /*countsBlanks=*/true).first);
  return llvm::Error::success();
}

llvm::Error CsvTable::countRows() {
  llvm::SmallVector<bool> hasValue(names.size());
  int64_t totalLine = 0, firstRowLine = 0, lastLine = 0, spacing = 0;
  ALLOT_TRY(forEachRow([&](int64_t line, llvm::ArrayRef<llvm::StringRef> cells) -> llvm::Error {
    // With one column, a missing value looks like a blank line. Only even spacing shows that it is none.
    int64_t gap = line - std::exchange(lastLine, line);
    if (++rows == 1)
      firstRowLine = line;
    else if (rows == 2)
      spacing = gap;
    if (names.size() == 1 && rows > 2 && gap != spacing)
      return userError(filePath + ":" + llvm::Twine(gap > spacing ? line - 1 : firstRowLine + 1),
                       "this row is blank, which in a table of one column may be a missing value",
                       "fill it in, or remove it");
    for (auto [has, cell] : llvm::zip_equal(hasValue, cells))
      has |= !cell.empty();
    llvm::StringRef first = cells.front().rtrim("sS:");
    totalLine = first.equals_insensitive("total") || first.equals_insensitive("grand total") ? line : 0;
    return llvm::Error::success();
  }));
  if (totalLine > 0)
    return userError(filePath + ":" + llvm::Twine(totalLine), "the last row is a total, and no example",
                     "remove it");
  for (auto [column, name] : llvm::enumerate(names)) {
    bool isIndex = isNamed && column == 0 && (name.empty() || name == "Unnamed: 0");
    if (!isIndex && (hasValue[column] || !name.empty()))
      filled.push_back(column);
    if (name.empty())
      name = std::to_string(column + 1);
    byName[llvm::StringRef(name).lower()].push_back(column);
  }
  return llvm::Error::success();
}

llvm::Error CsvTable::forEachRow(RowVisitor visit) const {
  CsvReader reader(text, delimiter, filePath);
  std::vector<llvm::StringRef> padded;
  while (true) {
    ALLOT_ASSIGN(bool hasRow, reader.next());
    if (!hasRow)
      return llvm::Error::success();
    llvm::ArrayRef<llvm::StringRef> cells = reader.cells();
    if (reader.line() < firstLine || (cells.size() != names.size() && isComment(cells)))
      continue;
    if (cells.size() < fewestCells || filledWidthOf(cells) > names.size())
      return userError(
          filePath + ":" + llvm::Twine(reader.line()),
          llvm::formatv("the row has {0} of the table's {1} cells", filledWidthOf(cells), names.size()),
          "give every row of the CSV table a cell for each column, and put quotes around a cell that holds "
          "the delimiter");
    padded.assign(cells.begin(), cells.end());
    padded.resize(names.size());
    ALLOT_TRY(visit(reader.line(), padded));
  }
}

std::vector<std::string> CsvTable::namesOf(const Columns &columns) const {
  std::vector<std::string> chosen;
  for (size_t column : columns)
    chosen.push_back(names[column]);
  return chosen;
}

std::optional<size_t> CsvTable::find(llvm::StringRef name) const {
  Columns columns = byName.lookup(name.lower());
  if (columns.size() > 1)
    llvm::erase_if(columns, [&](size_t column) { return names[column] != name; });
  return columns.size() == 1 ? std::optional(columns.front()) : std::nullopt;
}

llvm::Expected<CsvTable::Columns> CsvTable::select(llvm::StringRef list) const {
  auto columnOf = [&](llvm::StringRef word) -> llvm::Expected<size_t> {
    if (std::optional<size_t> column = find(word))
      return *column;
    if (size_t number = 0; llvm::to_integer(word, number, 10) && number >= 1 && number <= names.size())
      return number - 1;
    return userError(filePath,
                     llvm::is_contained(names, word)
                         ? "several columns are named '" + word.str() + "'"
                         : "there is no column '" + word.str() + "'; the table has " + quotedList(names),
                     "choose columns by name, or by number from 1, as in " + filePath + ":1,3..5");
  };
  if (std::optional<size_t> column = find(list))
    return Columns{*column};
  Columns columns;
  for (llvm::StringRef word : llvm::split(list, ',')) {
    word = word.trim();
    auto [from, to] = find(word) || !word.contains("..") ? std::pair(word, word) : word.split("..");
    ALLOT_ASSIGN(size_t first, columnOf(from));
    ALLOT_ASSIGN(size_t last, columnOf(to));
    if (last < first)
      return userError(filePath, "column '" + from + "' comes after '" + to + "'",
                       "write the range as " + to + ".." + from);
    llvm::append_range(columns, llvm::seq_inclusive(first, last));
  }
  return columns;
}

std::string CsvTable::placeOf(int64_t line, size_t column) const {
  return llvm::formatv("{0}:{1}: column '{2}'", filePath, line, names[column]);
}

} // namespace allot
