#include "ir/plan/SizeSolver.h"
#include "ir/support/Names.h"
#include "ir/support/ProgramName.h"
#include "ir/support/Text.h"
#include "runtime/data/formats/DataSource.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FormatVariadic.h>

// Matches a DataSource to a model's inputs.
namespace allot {
namespace {

int64_t rowWidthOf(const plan::Signature &input) { return *byteCount(shapeAt(input, 1), 1); }

llvm::Error addValues(Dataset &dataset, const plan::Signature &input, const std::string &path,
                      ElementType type, llvm::ArrayRef<int64_t> shape, const StoredBytes &values) {
  TensorFile file(path);
  file.add("", nameOf(storedTypeOf(type)).str(), shape, [values] { return values; });
  return dataset.addTensor(input, file, "");
}

/// Sorted by name, 10 comes before 2. Labels that are bare numbers could then mean either order.
llvm::Error checkOneOrder(llvm::ArrayRef<std::string> classes, const std::string &place) {
  std::vector<uint64_t> numbers;
  for (const std::string &name : classes)
    if (!llvm::to_integer(name, numbers.emplace_back(), 10))
      return llvm::Error::success();
  if (llvm::is_sorted(numbers))
    return llvm::Error::success();
  return userError(place,
                   "the classes' folders go in the order " + quotedList(classes) +
                       ", so a label that is a number could be a folder's name or its place",
                   "pad the folders' names with zeros, as in 02; or give both data sets as folders");
}

std::optional<int64_t> classCountOf(const plan::Plan &plan) {
  const plan::Program *infer = plan.findProgram(inferProgram);
  if (!infer || infer->outputs.empty())
    return std::nullopt;
  // One score tells two classes apart.
  llvm::SmallVector<int64_t, 4> shape = shapeAt(infer->outputs.front().signature, 1);
  return shape.size() < 2 ? 2 : std::max<int64_t>(shape[1], 2);
}

llvm::Error checkOptionalInputs(const DataSource &source, const plan::Plan &plan,
                                const plan::Program &program) {
  auto listed = plan.metadata.find(optionalInputsKey);
  if (listed == plan.metadata.end())
    return llvm::Error::success();
  std::map<std::string, std::vector<int64_t>> given = source.shapes();
  for (const plan::Input &input : program.inputs)
    given.erase(input.signature.name);
  for (llvm::StringRef name : llvm::split(listed->second, ' '))
    if (given.contains(name.str()))
      return userError("the data's '" + name + "'",
                       "it changes the model's result, and the plan does not take it",
                       "give the model in place of the plan, or compile it with --attention-mask");
  return llvm::Error::success();
}

} // namespace

llvm::Error DataSource::missingFeedError(const std::string &input) const {
  if (folder() && input == targetName)
    return userError(folder()->path, "the images have no classes",
                     "put each class's images in a folder of its own");
  const auto &[name, first] = *feeds.begin();
  if (first.table && input == targetName)
    return userError(first.path(), "no column is named 'target'",
                     "say which is the target, as in " + flag + " target=" + first.path() + ":" +
                         first.table->namesOf(first.table->dataColumns()).back());
  return userError(path, "there is no data for '" + input + "'", "add " + flag + " " + input + "=FILE");
}

llvm::Error DataSource::checkFeeds(llvm::ArrayRef<plan::Signature> inputs) const {
  std::vector<std::string> names, unnamed;
  bool areColumnsKnown = true;
  for (const plan::Signature &input : inputs) {
    names.push_back(input.name);
    if (feeds.contains(input.name) || input.name == targetName)
      continue;
    unnamed.push_back(input.name);
    std::optional<Feed> feed = feedOf(input.name);
    areColumnsKnown &=
        feed && feed->table && !ownColumns(input, *feed->table).empty() && feed->columns.empty();
  }
  for (const std::string &name : llvm::make_first_range(feeds))
    if (!name.empty() && name != targetName && !llvm::is_contained(names, name))
      return userError(flag + " " + name + "=...", "the model has no input '" + name + "'",
                       "choose from " + quotedList(names));
  if (feeds.contains("") && unnamed.size() > 1 && !areColumnsKnown)
    return userError(path, "it has no name, so it could feed any of " + quotedList(unnamed),
                     "say which, as in " + flag + " " + unnamed.front() + "=" + path);
  std::optional<Feed> target = feedOf(targetName);
  bool givesTarget =
      target && target->path() == path && (!namedTensors || namedTensors->shapes().contains(targetName));
  if ((feeds.contains("") || namedTensors) && unnamed.empty() && !inputs.empty() && !givesTarget)
    return userError(path, "it would feed nothing, since every input has other data",
                     "leave it out; or, if it is the target, write " + flag + " target=" + path);
  for (const std::string &name : names)
    if (!feedOf(name))
      return missingFeedError(name);
  if (!imagesWithoutClass.empty() && options.purpose == DataOptions::Training &&
      !llvm::is_contained(names, targetName))
    return userError(imagesWithoutClass.front(), "it lies beside the folders that hold the other images",
                     "move it into one of them");
  return llvm::Error::success();
}

PixelScale DataSource::scaleOfImages(const std::string &input) const {
  return images.mean.empty() ? options.trained.scaleOf(input).value_or(PixelScale::Scaled)
                             : PixelScale::Scaled;
}

llvm::Error DataSource::addImages(Dataset &dataset, const plan::Signature &input, const Feed &feed) const {
  ImageInput taken{images, scaleOfImages(input.name) == PixelScale::Scaled,
                   options.trained.scaleOf(input.name).has_value()};
  if (feed.folder) {
    ALLOT_ASSIGN(Dataset::RowMaker make, imageRows(input, taken, loaderOf(feed.folder), feed.path()));
    std::string names = llvm::join(feed.folder->files, "/");
    return dataset.addRows(input,
                           {std::ssize(feed.folder->files), make,
                            StoredBytes(Blob::copyOf(names.data(), names.size())), /*hasFileForEach=*/true});
  }
  ALLOT_ASSIGN(StoredTensor tensor, feed.tensors->get(feed.tensor, ElementType::U8));
  ALLOT_TRY(tensor.loadIfSmall());
  ALLOT_ASSIGN(Dataset::RowMaker make, imageRows(input, taken, tensor, feed.tensors->placeOf(feed.tensor)));
  return dataset.addRows(input, {tensor.shape.front(), make, StoredBytes(tensor)});
}

llvm::Error DataSource::addClasses(Dataset &dataset, const plan::Signature &input, const ImageFolder &folder,
                                   std::optional<int64_t> classCount) const {
  const std::vector<std::string> &trained = options.trained.classes,
                                 &known = trained.empty() ? classes : trained;
  if (trained.empty() && options.purpose == DataOptions::Validation) {
    if (classCount && *classCount != std::ssize(classes))
      return userError(
          folder.path,
          llvm::formatv("it has {0} but the model scores {1}, and the training data does not name them",
                        formatCount(std::ssize(classes), "folder") + " of classes,", *classCount),
          "give it a folder for every class, in the order of their numbers; a folder may be empty");
    ALLOT_TRY(checkOneOrder(classes, folder.path));
  }
  std::vector<bool> hasImages(classes.size());
  for (int64_t label : folder.labels)
    hasImages[label] = true;
  std::map<llvm::StringRef, int64_t> numbers;
  for (auto [number, name] : llvm::enumerate(known))
    numbers[name] = number;
  for (auto [label, name] : llvm::enumerate(classes)) {
    std::string place = folder.path + "/" + folder.classes[label];
    if (hasImages[label] && !numbers.contains(name))
      return userError(place, "the training data has no such class, only " + quotedList(known),
                       options.purpose == DataOptions::Training
                           ? "to train on other classes than the weights had, add --ignore-metadata"
                           : "name the class's folder as it is named there, or remove it");
    if (!hasImages[label] && trained.empty() && options.purpose == DataOptions::Training)
      return userError(place, "the folder holds no image, so it may or may not count as a class",
                       "put the class's images in it, or remove it");
    if (label > 0 && name == classes[label - 1])
      return userError(place, "the name is not UTF-8", "rename the folder");
  }
  std::vector<int64_t> labels;
  for (int64_t label : folder.labels)
    labels.push_back(numbers.at(classes[label]));
  return addValues(dataset, input, folder.path, ElementType::I64, {std::ssize(labels)},
                   StoredBytes(Blob::copyOf(labels)));
}

CsvTable::Columns DataSource::ownColumns(const plan::Signature &input, const CsvTable &table) const {
  CsvTable::Columns columns = trainedColumns(input.name, table);
  if (std::optional<size_t> named = table.find(input.name);
      named && columns.empty() && rowWidthOf(input) == 1)
    columns.push_back(*named);
  return columns;
}

CsvTable::Columns DataSource::columnsOf(const plan::Signature &input, const Feed &feed) const {
  CsvTable::Columns columns = feed.columns.empty() ? ownColumns(input, *feed.table) : feed.columns;
  return columns.empty() ? columnsOf(input.name, feed) : columns;
}

llvm::Error DataSource::addColumns(Dataset &dataset, const plan::Signature &input, const Feed &feed) const {
  const CsvTable &table = *feed.table;
  std::string choose = flag + " " + input.name + "=" + table.path() + ":";
  if (auto trained = options.trained.columns.find(input.name);
      trained != options.trained.columns.end() && feed.columns.empty() && table.hasHeader())
    for (const std::string &name : trained->second)
      if (!table.find(name))
        return userError(table.path(),
                         "training read the column '" + name + "' for '" + input.name +
                             "', but this table has " + quotedList(table.namesOf(table.dataColumns())),
                         "name the columns as they were named then, or choose them as in " + choose +
                             "1,3..5");

  CsvTable::Columns columns = columnsOf(input, feed);
  llvm::SmallVector<int64_t, 4> shape = {table.rowCount(), std::ssize(columns)};
  if (hasPlainRows(input) && rowWidthOf(input) != std::ssize(columns))
    return userError(table.path(),
                     llvm::formatv("'{0}' is {1} and so takes {2}, but it would get {3}: {4}", input.name,
                                   formatShape(input), formatCount(rowWidthOf(input), "column"),
                                   columns.size(), quotedList(table.namesOf(columns))),
                     "choose them by name or by number, as in " + choose + "1,3..5");
  if (hasPlainRows(input))
    shape = shapeAt(input, table.rowCount());

  llvm::ArrayRef<std::string> known;
  if (input.name == targetName && !classes.empty()) {
    known = options.trained.classes.empty() ? classes : options.trained.classes;
    std::string place = table.path() + ": column '" + table.namesOf(columns).front() + "'";
    if (options.trained.classes.empty() && options.purpose == DataOptions::Validation)
      return userError(place, "it names classes, but the training data only numbers them",
                       "number them here too");
    if (isFloat(input.type) && known.size() > 2)
      return userError(place, "it names the classes " + quotedList(known) + ", but the loss takes numbers",
                       "use --loss cross-entropy, or choose another column");
  }
  ALLOT_ASSIGN(StoredBytes values, table.read(columns, input.type, known));
  return addValues(dataset, input, table.path(), input.type, shape, values);
}

llvm::Error DataSource::addFeed(Dataset &dataset, const plan::Signature &input, const Feed &feed) const {
  // Scaling would blend labels, and a crop or a flip of the image alone would move it away from its mask.
  bool isTarget = input.name == targetName, isLabels = isTarget && !isFloat(input.type);
  if (feed.folder && isLabels)
    return userError(feed.path(), "images cannot serve as labels", "save the masks as one array of integers");
  if (isImages(input.name, feed) && !isLabels)
    return addImages(dataset, input, feed);
  if (isTarget && options.images.changesGeometry() && input.shape.size() > 2)
    return userError(path,
                     "--resize, --crop and --flip would change the images, but not the target of shape " +
                         formatShape(input),
                     "leave those flags out, and save the data at the model's size");
  if (isLabels && classes.empty() && options.purpose == DataOptions::Validation)
    ALLOT_TRY(checkOneOrder(options.trained.classes, feed.path()));
  return feed.table ? addColumns(dataset, input, feed) : dataset.addTensor(input, *feed.tensors, feed.tensor);
}

bool DataSource::givesImages(llvm::ArrayRef<plan::Signature> inputs) const {
  return llvm::any_of(inputs, [&](const plan::Signature &input) {
    std::optional<Feed> feed = feedOf(input.name);
    return feed && isImages(input.name, *feed);
  });
}

std::optional<PixelScale> DataSource::trainedScale(const plan::Signature &input,
                                                   llvm::ArrayRef<plan::Signature> inputs) const {
  auto isOther = [&](const plan::Signature &other) {
    return other.name != input.name && other.name != targetName;
  };
  if (llvm::any_of(inputs, isOther) && !options.trained.pixels.contains(input.name))
    return std::nullopt;
  return options.trained.scaleOf(input.name);
}

llvm::Expected<Dataset> DataSource::bind(llvm::ArrayRef<plan::Signature> inputs,
                                         std::optional<int64_t> classCount) const {
  ALLOT_TRY(checkFeeds(inputs));
  if ((options.images.changesGeometry() || !options.images.mean.empty()) && !givesImages(inputs))
    return userError(path, "it holds no images for --resize, --crop, --flip or --normalize to act on",
                     "leave those flags out; or, to take an array of bytes as images, add --normalize 0/1");
  Dataset dataset(path);
  for (const plan::Signature &input : inputs) {
    Feed feed = *feedOf(input.name);
    ALLOT_TRY(feed.isClasses ? addClasses(dataset, input, *feed.folder, classCount)
                             : addFeed(dataset, input, feed));
    if (!feed.folder && !isImages(input.name, feed) && isFloat(input.type) &&
        trainedScale(input, inputs) == PixelScale::Scaled) {
      ALLOT_ASSIGN(TensorMap sample, dataset.only(input.name).batch(evenlySpaced(dataset.rowCount(), 64)));
      ALLOT_TRY(checkLooksPreprocessed(sample.at(input.name), input.name, images, feed.path()));
    }
  }
  return dataset;
}

Preprocessing DataSource::preprocessing(llvm::ArrayRef<plan::Signature> inputs) const {
  Preprocessing result{.images = withDefaults({}, images),
                       .classes = options.trained.classes,
                       .columns = options.trained.columns};
  for (const plan::Signature &input : inputs) {
    Feed feed = *feedOf(input.name);
    bool isLabels = input.name == targetName && !isFloat(input.type);
    if (isImages(input.name, feed) && !isLabels)
      result.pixels[input.name] = scaleOfImages(input.name);
    else if (feed.couldBeImages() && !isLabels)
      result.pixels[input.name] = PixelScale::Unscaled;
    else if (std::optional<PixelScale> scale = trainedScale(input, inputs))
      result.pixels[input.name] = *scale;

    if (input.name == targetName && result.classes.empty())
      result.classes = classes;
    if (feed.table && feed.table->hasHeader()) {
      std::vector<std::string> names = feed.table->namesOf(columnsOf(input, feed));
      // A name that several columns share could not be found again.
      if (llvm::all_of(names, [&](const std::string &name) { return feed.table->find(name); }))
        result.columns[input.name] = std::move(names);
    }
  }
  return result;
}

static llvm::Expected<BoundProgram> bindVariant(const DataSource &source, const plan::Plan &plan,
                                                const plan::Program &program) {
  ALLOT_ASSIGN(plan::RunSizes lengths, plan::lengthsOfData(program, source.shapes()));
  std::vector<plan::Signature> inputs = dataInputsOf(program);
  for (plan::Signature &input : inputs)
    input = plan::withLengths(input, lengths);
  ALLOT_ASSIGN(Dataset data, source.bind(inputs, classCountOf(plan)));
  return BoundProgram{&program, std::move(data), lengths};
}

llvm::Expected<BoundProgram> bindProgram(const DataSource &source, const plan::Plan &plan,
                                         const plan::Program &program) {
  ALLOT_TRY(checkOptionalInputs(source, plan, program));
  for (const plan::Program &variant : plan.programs)
    if (&variant != &program && withoutVariant(variant.name) == program.name)
      if (std::optional<BoundProgram> bound = llvm::expectedToOptional(bindVariant(source, plan, variant)))
        return std::move(*bound);
  return bindVariant(source, plan, program);
}

} // namespace allot
