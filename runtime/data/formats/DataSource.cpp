#include "runtime/data/formats/DataSource.h"

#include "ir/support/LossOptions.h"
#include "ir/support/Names.h"
#include "ir/support/Text.h"
#include "runtime/data/formats/Output.h"

#include <llvm/ADT/DenseSet.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Path.h>

namespace allot {
namespace fs = llvm::sys::fs;

static std::vector<std::string> namesIn(const TensorFile &file) {
  auto names = llvm::make_first_range(file.shapes());
  return {names.begin(), names.end()};
}

/// The name of the tensor that an argument means, where it means one.
static llvm::Expected<std::string> chooseTensor(const TensorFile &file, const DataArgument &argument) {
  if (argument.part.empty() && file.shapes().size() == 1)
    return file.shapes().begin()->first;
  std::string name = argument.part.empty() ? argument.input : argument.part;
  if (file.shapes().contains(name))
    return name;
  if (file.shapes().contains(""))
    return userError(file.path(), "its one array has no name", "leave out ':" + name + "'");
  return userError(file.path(),
                   "there is no tensor '" + name + "'; the file holds " + quotedList(namesIn(file)),
                   "choose one as INPUT=" + file.path() + ":TENSOR");
}

DataArgument DataArgument::parse(llvm::StringRef text) {
  DataArgument argument;
  auto [input, rest] = text.split('=');
  auto isFile = [](llvm::StringRef name) { return fs::exists(name) || fs::exists(name.split(':').first); };
  if (!input.empty() && !rest.empty() && !isFile(text) && (isFile(rest) || !input.contains('/'))) {
    argument.input = input;
    text = rest;
  }
  argument.path = text;
  for (size_t colon = text.find(':'); colon < text.size() && !fs::exists(argument.path);
       colon = text.find(':', colon + 1))
    if (fs::is_regular_file(text.take_front(colon))) {
      argument.path = text.take_front(colon);
      argument.part = text.drop_front(colon + 1);
    }
  return argument;
}

/// By input. Two for one input may be shards to join, or a default and its override, so neither is assumed.
static llvm::Expected<std::map<std::string, DataArgument>> parseArguments(llvm::ArrayRef<std::string> texts,
                                                                          const std::string &flag) {
  std::map<std::string, DataArgument> arguments;
  for (const std::string &text : texts) {
    DataArgument argument = DataArgument::parse(text);
    const DataArgument &first = arguments.try_emplace(argument.input, argument).first->second;
    if (first.path != argument.path || first.part != argument.part)
      return userError(
          flag + " " + text,
          (argument.input.empty() ? "it names no input, and neither does "
                                  : "'" + argument.input + "' already has its data from ") +
              first.path,
          "join the rows of the two in one file; or, if they feed different inputs, say which, as in " +
              flag + " target=" + argument.path);
  }
  return arguments;
}

llvm::Expected<DataSource> DataSource::open(llvm::ArrayRef<std::string> arguments,
                                            const DataOptions &options) {
  DataSource source;
  source.flag = options.purpose == DataOptions::Validation ? "--validate" : "--data";
  source.options = options;
  source.images = withDefaults(options.images, options.trained.images);
  ALLOT_ASSIGN(auto byInput, parseArguments(arguments, source.flag));

  // The first part names the data set in messages, and its folder decides the order of the rows.
  auto parts = llvm::to_vector_of<DataArgument>(llvm::make_second_range(byInput));
  std::ranges::stable_partition(parts, [](const DataArgument &part) { return part.input != targetName; });
  source.path = parts.front().path;
  for (const DataArgument &part : parts)
    if (!fs::is_directory(part.path))
      ALLOT_TRY(source.addFile(part));
  bool lacksTarget = !byInput.contains(targetName) && options.purpose != DataOptions::Inference &&
                     !(source.namedTensors && source.namedTensors->shapes().contains(targetName));
  for (const DataArgument &part : parts)
    if (fs::is_directory(part.path))
      ALLOT_TRY(source.addFolder(part, lacksTarget));
  // Inference too must know the target's column, to leave it out of the inputs.
  if (!byInput.contains(targetName) && (lacksTarget || !source.namedTensors))
    ALLOT_TRY(source.findTarget());

  std::optional<Feed> target = source.feedOf(targetName);
  if (target && target->isClasses) {
    for (const std::string &name : target->folder->classes)
      source.classes.push_back(asRecorded(name));
  } else if (target && target->table && options.purpose != DataOptions::Inference) {
    if (CsvTable::Columns columns = source.columnsOf(targetName, *target); columns.size() == 1) {
      ALLOT_ASSIGN(source.classes, target->table->classesIn(columns.front()));
    }
  }
  return source;
}

llvm::Error DataSource::addFile(const DataArgument &argument) {
  if (!opened.contains(argument.path)) {
    ALLOT_ASSIGN(opened[argument.path], DataFile::open(argument.path));
  }
  Feed feed{opened.at(argument.path)};
  if (feed.table && !argument.part.empty()) {
    ALLOT_ASSIGN(feed.columns, feed.table->select(argument.part));
  } else if (feed.table && argument.input == targetName) {
    feed.columns = targetColumns(*feed.table);
  } else if (feed.tensors) {
    if (argument.input.empty() && argument.part.empty() &&
        !(feed.tensors->shapes().size() == 1 && feed.tensors->shapes().contains(""))) {
      namedTensors = feed.tensors;
      return llvm::Error::success();
    }
    ALLOT_ASSIGN(feed.tensor, chooseTensor(*feed.tensors, argument));
  }
  feeds[argument.input] = std::move(feed);
  return llvm::Error::success();
}

llvm::Error DataSource::addFolder(const DataArgument &argument, bool suppliesTarget) {
  ALLOT_ASSIGN(ImageFolder scanned, ImageFolder::scan(argument.path));
  suppliesTarget &= !scanned.classes.empty();
  if (suppliesTarget)
    for (const std::string &file : scanned.dropImagesWithoutClass())
      imagesWithoutClass.push_back(scanned.path + "/" + file);
  if (!folders.empty())
    ALLOT_TRY(scanned.pairWith(*folders.front()));
  folders.push_back(std::make_shared<const ImageFolder>(std::move(scanned)));
  feeds[argument.input] = {.folder = folders.back()};
  if (suppliesTarget)
    feeds.try_emplace(targetName, Feed{.folder = folders.back(), .isClasses = true});
  return llvm::Error::success();
}

llvm::Error DataSource::findTarget() {
  for (const auto &[input, feed] : feeds) {
    if (feeds.contains(targetName))
      break;
    if (feed.isIdx)
      ALLOT_TRY(addLabelsBeside(feed.path()));
    else if (feed.table && !targetColumns(*feed.table).empty())
      feeds[targetName] = {DataFile(feed), "", targetColumns(*feed.table)};
  }
  return llvm::Error::success();
}

/// MNIST and the sets made like it pair "train-images-idx3-ubyte" with "train-labels-idx1-ubyte".
llvm::Error DataSource::addLabelsBeside(llvm::StringRef imagesPath) {
  llvm::StringRef name = llvm::sys::path::filename(imagesPath);
  auto [before, after] = name.rsplit("images");
  auto [separator, ending] = after.split("idx3");
  if (!after.contains("idx3"))
    return llvm::Error::success();
  ending.consume_back(".gz");
  std::string labels =
      (imagesPath.drop_back(name.size()) + before + "labels" + separator + "idx1" + ending).str();
  for (const std::string &candidate : {labels, labels + ".gz"})
    if (fs::is_regular_file(candidate))
      return addFile({targetName, candidate});
  return llvm::Error::success();
}

llvm::Error DataSource::defaultLabelsToTokens() {
  std::vector<std::string> names = fedNames();
  if (llvm::is_contained(names, tokenLabelsInput))
    return llvm::Error::success();
  if (llvm::is_contained(names, targetName))
    return userError(path, "it has a 'target', which --loss next-token does not read",
                     "name it 'labels', with each label level with its own token; or leave it out");
  if (std::optional<Feed> tokens = feedOf(tokensInput.str()))
    feeds[tokenLabelsInput.str()] = *tokens;
  return llvm::Error::success();
}

std::vector<std::string> DataSource::fedNames() const {
  std::vector<std::string> names = namedTensors ? namesIn(*namedTensors) : std::vector<std::string>();
  llvm::append_range(names, llvm::make_first_range(feeds));
  if (feeds.contains("") && feeds.at("").table)
    for (const std::string &name : llvm::make_first_range(options.trained.columns))
      if (name != targetName)
        names.push_back(name);
  return names;
}

std::optional<DataSource::Feed> DataSource::feedOf(const std::string &input) const {
  if (auto found = feeds.find(input); found != feeds.end())
    return found->second;
  if (namedTensors)
    return Feed{{.tensors = namedTensors}, input};
  if (auto found = feeds.find(""); found != feeds.end() && input != targetName)
    return found->second;
  return std::nullopt;
}

bool DataSource::Feed::couldBeImages() const {
  return tensors && tensors->typeOf(tensor) == StoredType::U8 &&
         hasShapeOfImages(tensors->shapes().at(tensor));
}

/// Bytes keep their values unless their format, a flag or training says that they are images. A mask of
/// labels always keeps them.
bool DataSource::isImages(const std::string &input, const Feed &feed) const {
  if (!feed.couldBeImages())
    return feed.folder && !feed.isClasses;
  return feed.isIdx || (!options.images.mean.empty() && input != targetName) ||
         options.trained.scaleOf(input) == PixelScale::Scaled;
}

CsvTable::Columns DataSource::trainedColumns(const std::string &input, const CsvTable &table) const {
  CsvTable::Columns columns;
  auto trained = options.trained.columns.find(input);
  if (trained == options.trained.columns.end() || !table.hasHeader())
    return columns;
  for (const std::string &name : trained->second) {
    std::optional<size_t> column = table.find(name);
    if (!column)
      return {};
    columns.push_back(*column);
  }
  return columns;
}

CsvTable::Columns DataSource::targetColumns(const CsvTable &table) const {
  CsvTable::Columns columns = trainedColumns(targetName, table);
  if (std::optional<size_t> named = table.find(targetName); named && columns.empty())
    columns.push_back(*named);
  return columns;
}

CsvTable::Columns DataSource::columnsOf(const std::string &input, const Feed &feed) const {
  CsvTable::Columns columns = feed.columns.empty() ? trainedColumns(input, *feed.table) : feed.columns;
  if (!columns.empty())
    return columns;
  columns = feed.table->dataColumns();
  for (const Feed &other : llvm::make_second_range(feeds))
    if (other.table == feed.table) {
      llvm::DenseSet<size_t> taken(llvm::from_range, other.columns);
      llvm::erase_if(columns, [&](size_t column) { return taken.contains(column); });
    }
  return columns;
}

std::map<std::string, std::vector<int64_t>> DataSource::shapes() const {
  std::map<std::string, std::vector<int64_t>> shapes;
  for (const std::string &input : fedNames()) {
    Feed feed = *feedOf(input);
    if (feed.table)
      shapes[input] = {feed.table->rowCount(), std::ssize(columnsOf(input, feed))};
    else if (feed.tensors && !isImages(input, feed))
      shapes[input] = feed.tensors->shapes().at(feed.tensor);
  }
  return shapes;
}

std::map<std::string, std::vector<double>> DataSource::smallTensors() const {
  std::map<std::string, std::vector<double>> tensors;
  for (const auto &[input, shape] : shapes()) {
    Feed feed = *feedOf(input);
    if (!feed.tensors || byteCount(shape, 1).value_or(INT64_MAX) > 64)
      continue;
    std::optional<StoredTensor> stored =
        llvm::expectedToOptional(feed.tensors->get(feed.tensor, ElementType::F64));
    if (!stored || llvm::errorToBool(stored->loadIntoMemory()))
      continue;
    HostTensor tensor = stored->as(ElementType::F64);
    std::vector<double> &values = tensors[input];
    for (int64_t position = 0; position < tensor.elementCount(); ++position)
      values.push_back(tensor.at(position).real);
  }
  return tensors;
}

std::optional<int64_t> DataSource::defaultBatch() const {
  auto getsImages = [&](const std::string &input) { return isImages(input, *feedOf(input)); };
  return llvm::any_of(fedNames(), getsImages) ? std::optional(32) : std::nullopt;
}

std::vector<std::string> DataSource::files() const {
  auto names = llvm::make_first_range(opened);
  std::vector<std::string> paths(names.begin(), names.end());
  for (const ImageFolder &folder : llvm::make_pointee_range(folders))
    for (size_t row = 0; row < folder.files.size(); ++row)
      paths.push_back(folder.pathOf(row));
  return paths;
}

std::vector<std::string> DataSource::warnings() const {
  std::vector<std::string> lines;
  for (const ImageFolder &folder : llvm::make_pointee_range(folders))
    if (folder.skippedCount > 0)
      lines.push_back(folder.path + ": skipped " + formatCount(folder.skippedCount, "stray file") +
                      ", such as '" + folder.firstSkipped + "'; only images that are not hidden are read");
  if (!imagesWithoutClass.empty())
    lines.push_back("skipped " + formatCount(std::ssize(imagesWithoutClass), "image") +
                    " in no class's folder, such as " + imagesWithoutClass.front());
  return lines;
}

Metadata DataSource::rowNotes() const {
  Metadata notes = Preprocessing{.classes = options.trained.classes}.toMetadata();
  if (folder())
    notes[filesKey] = jsonListOf(folder()->files);
  return notes;
}

} // namespace allot
