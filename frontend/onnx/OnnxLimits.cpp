#include "frontend/onnx/OnnxLimits.h"

#include "frontend/Limits.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/LEB128.h>

namespace allot::frontend {
namespace {

/// A real model has up to thirty messages and names for each node. An empty one takes two bytes of a file,
/// and a hundred times that when parsed.
constexpr int64_t maxMessages = 32 * maxOnnxNodes;

llvm::Error tooDeep(llvm::StringRef path) {
  return userError(
      path, "the model nests more than " + llvm::Twine(maxOnnxNesting) + " deep, or a function calls itself",
      "flatten its subgraphs and functions, or export it again");
}

/// Counts down `left` for each message and string in the wire form of a message of `type`.
void countParts(llvm::ArrayRef<uint8_t> bytes, const google::protobuf::Descriptor &type, int depth,
                int64_t &left) {
  constexpr int protobufNesting = 100, longestVarint = 10;
  const char *damage = nullptr;
  auto varint = [&] {
    unsigned length = 0;
    uint64_t value =
        llvm::decodeULEB128(bytes.begin(), &length, bytes.take_front(longestVarint).end(), &damage);
    bytes = bytes.drop_front(std::min<size_t>(length, bytes.size()));
    return value;
  };
  while (!bytes.empty() && !damage && left >= 0 && depth < protobufNesting) {
    uint64_t tag = varint(), wireType = tag & 7, length = wireType == 1 ? 8 : wireType == 5 ? 4 : 0;
    if (wireType == 0)
      varint();
    if (wireType == 2) {
      length = varint();
      --left;
    }
    length = std::min<uint64_t>(length, bytes.size());
    const google::protobuf::FieldDescriptor *field =
        wireType == 2 ? type.FindFieldByNumber(static_cast<int>(tag >> 3)) : nullptr;
    if (field && field->message_type())
      countParts(bytes.take_front(length), *field->message_type(), depth + 1, left);
    bytes = bytes.drop_front(length);
  }
}

class NodeCounter {
public:
  explicit NodeCounter(const onnx::ModelProto &model) {
    for (const onnx::FunctionProto &function : model.functions())
      functions[{function.domain(), function.name(), function.overload()}] = &function;
  }

  /// Stops as soon as a limit is passed, so a few functions that each call the next twice cost little.
  void count(const google::protobuf::RepeatedPtrField<onnx::NodeProto> &nodes, int depth) {
    isTooDeep = isTooDeep || depth > maxOnnxNesting;
    for (const onnx::NodeProto &node : nodes) {
      if (isTooDeep || ++total > maxOnnxNodes)
        return;
      for (const onnx::AttributeProto &attribute : node.attribute())
        if (attribute.has_g())
          count(attribute.g().node(), depth + 1);
      if (auto called = functions.find({node.domain(), node.op_type(), node.overload()});
          called != functions.end())
        count(called->second->node(), depth + 1);
    }
  }

  int64_t total = 0;
  bool isTooDeep = false;

private:
  std::map<std::array<llvm::StringRef, 3>, const onnx::FunctionProto *> functions;
};

} // namespace

llvm::Error tooManyNodes(const llvm::Twine &place) {
  return userError(place,
                   "the model has more than " + llvm::Twine(maxOnnxNodes) + " nodes, tensors or inputs",
                   "export a smaller model, or a shorter loop");
}

llvm::Error checkBinaryLimits(llvm::StringRef bytes, llvm::StringRef path) {
  int64_t left = maxMessages;
  countParts(llvm::arrayRefFromStringRef(bytes), *onnx::ModelProto::descriptor(), 0, left);
  return left < 0 ? tooManyNodes(path) : llvm::Error::success();
}

llvm::Error checkTextLimits(llvm::StringRef text, llvm::StringRef path) {
  int depth = 0;
  int64_t groups = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    char c = text[at];
    if (c == '#') {
      at = std::min(text.find('\n', at), text.size());
    } else if (c == '"') {
      for (++at; at < text.size() && text[at] != '"'; ++at)
        at += text[at] == '\\' ? 1 : 0;
    } else if (llvm::is_contained({'(', '[', '{', '<'}, c)) {
      if (++depth > maxOnnxNesting)
        return tooDeep(path);
      if (++groups > maxMessages)
        return tooManyNodes(path);
    } else if (llvm::is_contained({')', ']', '}'}, c) || (c == '>' && at > 0 && text[at - 1] != '=')) {
      depth = std::max(depth - 1, 0);
    }
  }
  return llvm::Error::success();
}

llvm::Error checkModelLimits(const onnx::ModelProto &model, llvm::StringRef path) {
  const onnx::GraphProto &graph = model.graph();
  NodeCounter counter(model);
  counter.count(graph.node(), 0);
  if (counter.isTooDeep)
    return tooDeep(path);
  if (std::max<int64_t>({counter.total, graph.initializer_size(), graph.input_size(), graph.output_size(),
                         model.functions_size()}) > maxOnnxNodes)
    return tooManyNodes(path);
  return llvm::Error::success();
}

} // namespace allot::frontend
