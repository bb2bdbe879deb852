#pragma once

#include "runtime/data/Dataset.h"
#include "runtime/data/Preprocessing.h"
#include "runtime/data/formats/DataFile.h"
#include "runtime/data/formats/ImageFolder.h"

namespace allot {

/// One part of a data set as users write it: `[INPUT=]PATH[:PART]`.
struct DataArgument {
  /// A file that exists under the whole text is never taken apart.
  static DataArgument parse(llvm::StringRef text);

  /// `part` is a tensor's name, or a list of a table's columns.
  std::string input, path, part;
};

struct DataOptions {
  enum Purpose : uint8_t { Training, Validation, Inference };

  Purpose purpose = Training;
  /// What the flags gave. Each wins over its like in `trained`.
  ImageOptions images;
  /// What came with the weights or, for validation, what the training data gave.
  Preprocessing trained;
};

/// A data set in any of the formats, before it is matched to a model.
class DataSource {
public:
  static llvm::Expected<DataSource> open(llvm::ArrayRef<std::string> arguments, const DataOptions &options);

  /// Of the tensors that are not images, by input. The name "" is for the input that has no other.
  std::map<std::string, std::vector<int64_t>> shapes() const;
  /// The elements of each tensor that has at most 64, by input as in `shapes`. Those that cannot be read as
  /// numbers are left out.
  std::map<std::string, std::vector<double>> smallTensors() const;
  /// For images: they have no `shapes` to tell a model exported at one row that it needs a batch.
  std::optional<int64_t> defaultBatch() const;
  /// Null unless there is a folder of images. Of several, it is the one that the others are paired with.
  const ImageFolder *folder() const { return folders.empty() ? nullptr : folders.front().get(); }
  /// Every file that is read.
  std::vector<std::string> files() const;
  /// About the files in its folders that are not read.
  std::vector<std::string> warnings() const;
  /// What outputs record: the file of each row, and the classes.
  Metadata rowNotes() const;

  /// For `--loss next-token`: unless the data has labels, its tokens serve as those too.
  llvm::Error defaultLabelsToTokens();

  /// `classCount` is how many classes the model scores, if that is known.
  llvm::Expected<Dataset> bind(llvm::ArrayRef<plan::Signature> inputs,
                               std::optional<int64_t> classCount = std::nullopt) const;
  /// What weights that are trained on this data record, for inputs that `bind` accepts.
  Preprocessing preprocessing(llvm::ArrayRef<plan::Signature> inputs) const;

private:
  /// What feeds one input: a tensor of a file, columns of a table, or a folder's images or classes.
  struct Feed : DataFile {
    std::string tensor;
    /// Empty until they are chosen.
    CsvTable::Columns columns;
    std::shared_ptr<const ImageFolder> folder;
    bool isClasses = false;

    const std::string &path() const {
      return folder ? folder->path : table ? table->path() : tensors->path();
    }
    bool couldBeImages() const;
  };

  // Opening, in DataSource.cpp.
  llvm::Error addFile(const DataArgument &argument);
  llvm::Error addFolder(const DataArgument &argument, bool suppliesTarget);
  llvm::Error findTarget();
  llvm::Error addLabelsBeside(llvm::StringRef imagesPath);
  /// All that have a feed. Not all need be inputs of the model.
  std::vector<std::string> fedNames() const;
  std::optional<Feed> feedOf(const std::string &input) const;
  bool isImages(const std::string &input, const Feed &feed) const;
  /// The columns under the names that training read for the input, if the table has them all.
  CsvTable::Columns trainedColumns(const std::string &input, const CsvTable &table) const;
  CsvTable::Columns targetColumns(const CsvTable &table) const;
  /// Those that were chosen or trained on, or else all that no other input has.
  CsvTable::Columns columnsOf(const std::string &input, const Feed &feed) const;

  // Binding, in BindData.cpp.
  llvm::Error checkFeeds(llvm::ArrayRef<plan::Signature> inputs) const;
  bool givesImages(llvm::ArrayRef<plan::Signature> inputs) const;
  llvm::Error missingFeedError(const std::string &input) const;
  llvm::Error addFeed(Dataset &dataset, const plan::Signature &input, const Feed &feed) const;
  llvm::Error addImages(Dataset &dataset, const plan::Signature &input, const Feed &feed) const;
  llvm::Error addColumns(Dataset &dataset, const plan::Signature &input, const Feed &feed) const;
  llvm::Error addClasses(Dataset &dataset, const plan::Signature &input, const ImageFolder &folder,
                         std::optional<int64_t> classCount) const;
  /// Those that training read for the input, or else the one of its name if it takes just one.
  CsvTable::Columns ownColumns(const plan::Signature &input, const CsvTable &table) const;
  CsvTable::Columns columnsOf(const plan::Signature &input, const Feed &feed) const;
  PixelScale scaleOfImages(const std::string &input) const;
  /// Empty unless training is known to have given pixels to this one of the inputs.
  std::optional<PixelScale> trainedScale(const plan::Signature &input,
                                         llvm::ArrayRef<plan::Signature> inputs) const;

  std::string path, flag;
  DataOptions options;
  /// Those of the flags, and else those of training.
  ImageOptions images;
  /// By input, or under "" if it has no name.
  std::map<std::string, Feed> feeds;
  /// Feeds the other inputs by name.
  std::shared_ptr<const TensorFile> namedTensors;
  /// By path, so that a pipe is read once.
  std::map<std::string, DataFile> opened;
  std::vector<std::shared_ptr<const ImageFolder>> folders;
  /// Those that lie beside the classes' folders, where those give the target.
  std::vector<std::string> imagesWithoutClass;
  /// The names in the target, if it has names and not numbers.
  std::vector<std::string> classes;
};

struct BoundProgram {
  const plan::Program *program = nullptr;
  Dataset data;
  /// Those that the data has.
  plan::RunSizes lengths;
};

/// Binds the data to the variant of `program` that takes its shapes.
llvm::Expected<BoundProgram> bindProgram(const DataSource &source, const plan::Plan &plan,
                                         const plan::Program &program);

} // namespace allot
