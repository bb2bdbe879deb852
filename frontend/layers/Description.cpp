#include "frontend/layers/Description.h"

#include "ir/support/Files.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>
#include <llvm/ADT/StringExtras.h>

namespace allot::frontend {
namespace {

namespace pb = google::protobuf;

constexpr int64_t formatVersion = 1;
constexpr int maxNesting = 64;

struct FirstError : pb::io::ErrorCollector {
  void RecordError(int atLine, pb::io::ColumnNumber, absl::string_view text) override {
    if (message.empty()) {
      line = atLine + 1;
      message = text;
    }
  }

  int line = 0;
  std::string message;
};

/// Lists the fields that exist, where the message is about one that does not.
std::string remedyFor(llvm::StringRef message) {
  if (message.consume_front("Message type \"") && message.contains("has no field"))
    if (const pb::Descriptor *type =
            pb::DescriptorPool::generated_pool()->FindMessageTypeByName(message.split('"').first.str())) {
      std::vector<std::string> names;
      for (int field = 0; field < type->field_count(); ++field)
        names.emplace_back(type->field(field)->name());
      return names.empty() ? "this kind of layer has no fields"
                           : "the fields here are " + llvm::join(names, ", ");
    }
  return "correct it; docs/layers.md describes the format";
}

void recordLines(const pb::Message &message, const pb::TextFormat::ParseInfoTree &tree, int outerLine,
                 llvm::DenseMap<const pb::Message *, int> &lines) {
  const pb::Descriptor &type = *message.GetDescriptor();
  for (int position = 0; position < type.field_count(); ++position) {
    const pb::FieldDescriptor *field = type.field(position);
    if (!field->is_repeated() || !field->message_type())
      continue;
    int line = outerLine;
    for (int index = 0; index < message.GetReflection()->FieldSize(message, field); ++index) {
      // The elements of a list in brackets share one location.
      if (auto location = tree.GetFieldLocation(field, index); location.ok())
        line = location->full.start.line + 1;
      const pb::Message &part = message.GetReflection()->GetRepeatedMessage(message, field, index);
      lines[&part] = line;
      if (const pb::TextFormat::ParseInfoTree *nested = tree.GetTreeForNested(field, index))
        recordLines(part, *nested, line, lines);
    }
  }
}

} // namespace

llvm::Expected<std::unique_ptr<Description>> Description::load(const std::string &path) {
  ALLOT_ASSIGN(std::string text, readTextFile(path, "layer description"));
  auto description = std::make_unique<Description>();
  description->path = path;
  layers::Model &model = description->parsed;

  FirstError error;
  pb::TextFormat::ParseInfoTree tree;
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.WriteLocationsTo(&tree);
  parser.SetRecursionLimit(maxNesting);
  bool parsed = parser.ParseFromString(text, &model);
  // A later version's new fields are no mistake, so the version is judged first.
  if (model.has_version() && model.version() != formatVersion)
    return userError(path,
                     "this is version " + llvm::Twine(model.version()) +
                         " of the layer description, and Allot reads version " + llvm::Twine(formatVersion),
                     "use a later release of Allot, or correct the version");
  if (!parsed)
    return userError(path + ": line " + llvm::Twine(error.line), llvm::StringRef(error.message).rtrim('.'),
                     remedyFor(error.message));
  if (!model.has_version())
    return userError(path, "the layer description states no version",
                     "start the file with: version: " + llvm::Twine(formatVersion));
  recordLines(model, tree, 1, description->lines);
  return description;
}

Origin Description::originOf(const pb::Message &part, llvm::StringRef what, llvm::StringRef name) const {
  return {path, (what + " '" + name + "' (line " + llvm::Twine(lines.lookup(&part)) + ")").str()};
}

} // namespace allot::frontend
