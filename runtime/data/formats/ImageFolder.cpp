#include "runtime/data/formats/ImageFolder.h"

#include "ir/support/Names.h"

#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Path.h>

namespace allot {
namespace {
namespace fs = llvm::sys::fs;

bool isImageName(llvm::StringRef name) {
  return llvm::is_contained({".jpg", ".jpeg", ".jpe", ".jfif", ".png"},
                            llvm::sys::path::extension(name).lower());
}

/// Such as the "._cat.jpg" that macOS leaves beside an image, and Jupyter's ".ipynb_checkpoints".
bool isHidden(llvm::StringRef name) {
  return name.starts_with(".") || name == "__MACOSX" || name == "@eaDir";
}

/// What one folder holds, sorted, as paths from the root.
struct Listing {
  std::vector<std::string> images, folders;
};

class Scanner {
public:
  explicit Scanner(ImageFolder &result) : result(result) {}

  void skip(const std::string &file) {
    if (result.skippedCount++ == 0 || file < result.firstSkipped)
      result.firstSkipped = file;
  }

  /// `prefix` is empty, or ends in a slash.
  llvm::Expected<Listing> list(const std::string &prefix) {
    Listing listing;
    std::error_code code;
    std::string folder = result.path + "/" + prefix;
    for (fs::directory_iterator entry(folder, code), end; entry != end && !code; entry.increment(code)) {
      llvm::StringRef name = llvm::sys::path::filename(entry->path());
      fs::file_type type = entry->type();
      if (type == fs::file_type::symlink_file || type == fs::file_type::type_unknown)
        type = fs::get_file_type(entry->path());
      // A link to a missing image is kept, so that reading it fails by name.
      if (!isHidden(name) && type == fs::file_type::directory_file)
        listing.folders.push_back(prefix + name.str());
      else if (!isHidden(name) && isImageName(name))
        listing.images.push_back(prefix + name.str());
      else
        skip(prefix + name.str());
    }
    if (code)
      return userError(folder, "cannot list the folder: " + code.message(), "make it readable, or remove it");
    llvm::sort(listing.images);
    llvm::sort(listing.folders);
    return listing;
  }

  /// Follows links, but not one back to a folder that is being listed.
  llvm::Error addImagesUnder(const std::string &folder) {
    if (!enter(result.path + "/" + folder))
      return llvm::Error::success();
    ALLOT_ASSIGN(Listing listing, list(folder + "/"));
    llvm::append_range(result.files, listing.images);
    for (const std::string &inner : listing.folders)
      ALLOT_TRY(addImagesUnder(inner));
    entered.pop_back();
    return llvm::Error::success();
  }

  bool enter(const std::string &path) {
    fs::UniqueID id{};
    if (!fs::getUniqueID(path, id) && llvm::is_contained(entered, id))
      return false;
    entered.push_back(id);
    return true;
  }

private:
  ImageFolder &result;
  std::vector<fs::UniqueID> entered;
};

} // namespace

llvm::Expected<ImageFolder> ImageFolder::scan(const std::string &path, std::vector<std::string> classes) {
  ImageFolder result{.path = llvm::StringRef(path).rtrim('/').str(), .classes = std::move(classes)};
  bool hasGivenClasses = !result.classes.empty();
  Scanner scanner(result);
  scanner.enter(path);
  ALLOT_ASSIGN(Listing top, scanner.list(""));
  for (const std::string &name : top.folders) {
    ALLOT_TRY(scanner.addImagesUnder(name));
    if (result.files.size() == result.labels.size()) {
      scanner.skip(name + "/");
      continue;
    }
    if (!hasGivenClasses)
      result.classes.push_back(name);
    auto found = llvm::lower_bound(result.classes, name);
    if (found == result.classes.end() || *found != name)
      return userError(result.path + "/" + name,
                       "the training data has no such class, only " + quotedList(result.classes),
                       "name the class's folder as it is named there, or remove it");
    result.labels.resize(result.files.size(), found - result.classes.begin());
  }
  if (result.files.empty())
    result.files = std::move(top.images);
  else
    llvm::for_each(top.images, [&](const std::string &file) { scanner.skip(file); });
  if (result.files.empty())
    return userError(path, "the folder holds no JPEG or PNG image",
                     "give a folder that has a folder of .jpg or .png files for each class, or a data file");
  return result;
}

} // namespace allot
