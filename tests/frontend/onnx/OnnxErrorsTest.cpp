#include "tests/frontend/Models.h"

namespace allot {
namespace {

using testing::HasSubstr;
using OnnxErrors = ModelTest;

constexpr const char *operands =
    R"((float[batch,4] x, float[batch,2,4,4] image, int64[batch] ids, float[4] v, float s,
      float[2,2,2,2] w, float[batch,2,40,40] large, float[2,batch,3] turned, bool flag) => (y)
    <int64 zero = {0}, int64 nine = {9}, int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] i3 = {3}, int64[2] i14 = {1,4},
     int64[2] i11 = {1,1}, int64[2] rest3 = {-1,3}, int64[4] cut = {0,-3,0,-3}, int64[4] rows = {1,0,0,0},
     float[4] doubleRows = {2,1,1,1}, float[4] vanish = {1,1,0,0}, float[2] two = {1,1}>)";

struct Mistake {
  const char *nodes;
  const char *message;
  int opset = 18;
};

const Mistake mistakes[] = {
    // The graph.
    {"y = Relu(absent)", "uses 'absent', which is no input"},
    {"y = Relu(z) z = Relu(x)", "uses 'z'"},
    {"y = Relu(x) y = Relu(x)", "'y' is defined twice"},
    {"z = Relu(x)", "output 'y': is not a tensor that the model computes"},
    {"y = SequenceConstruct(x)", "output 'y': is not a tensor"},
    {"y = Relu(x, x)", "node 'y' (Relu): not valid ONNX"},
    {"y = Softmax<axis = 1.5>(x)", "not valid ONNX: Mismatched attribute type"},
    {R"(y = Sum(x, ""))", "one of its inputs has no name"},
    {"q = SequenceConstruct(x) y = Relu(q)", "input 'q' is a sequence"},
    {"y = SequenceAt(x, zero)", "input 'x' is a tensor"},
    // Attributes and configuration.
    {"y = Softmax<axis = 2>(x)", "axis 2 is out of range for 2 dimensions"},
    {"y = ReduceSum(x, i11)", "axis 1 is listed twice"},
    {R"(y = Pad<mode = "mirror">(x, cut))",
     "mode 'mirror' is not supported\n  fix: use one of constant, reflect"},
    {"y = Cast<to = 8>(x)", "element type STRING is not supported"},
    {"y = Reshape(x, ids)", "input 'ids' must be known when the model is imported"},
    {"n = Shape(x) m = Add(n, i11) y = Expand(s, m)", "input 'm' must be known"},
    {"y = Reshape(x, two)", "input 'two' is f32[2]\n  fix: give it as integers"},
    {"n = Shape(x) y = ReduceSum(x, n)", "input 'n' depends on the batch"},
    {"y = CumSum(x, i11)", "input 'i11' is not one fixed number"},
    {"y = Add<axis = 1, broadcast = 1>(x, v)", "broadcasting along an axis ended with opset 6", 6},
    // Sources.
    {R"(y = Constant<value_string = "a">())", "has no dense, numeric value"},
    {"y = ConstantOfShape<value = float[2] {1,2}>(i1)", "its value is f32[2]"},
    {"y = Range(zero, i11, nine)", "takes scalars, not i64[2]"},
    {"y = Range(zero, nine, zero)", "its length is neither fixed nor a multiple of the batch"},
    {"y = If(flag) <then_branch = a () => (t) { t = Relu(x) }, else_branch = b () => (e) { e = Relu(x) }>",
     "input 'flag' must be known"},
    {"c = Equal(zero, zero) y, z = If(c) <then_branch = a () => (t) { t = Relu(x) },"
     " else_branch = b () => (e) { e = Relu(x) }>",
     "its branch has 1 outputs"},
    {"y = Loop(nine, flag, x) <body = b (i, c, u) => (c, u) {}>", "its condition depends on the data"},
    {"y = Loop(nine, , x) <body = b (i, c) => (c, i) {}>", "its subgraph takes 2 inputs"},
    {"y = Loop(nine, , x) <body = b (i, c, u) => (c) {}>", "its body has 1 outputs"},
    {"z, y = Loop(zero, , x) <body = b (i, c, u) => (c, u, i) {}>", "runs no iteration"},
    {R"(y = Loop("", , x) <body = b (i, c, u) => (c, u) {}>)", "runs more than 65536 iterations"},
    {R"(e = SequenceEmpty() y = Loop("", , e) <body = b (i, c, u) => (c, g) { g = SequenceInsert(u, v) }>)",
     "the sequence grows past 4096 tensors"},
    {"y = EyeLike(v)", "takes a matrix, not f32[4]"},
    // Recurrence.
    {"y = RNN(x, w, w)", "cannot unroll over f32[B,4]"},
    {"y = GRU(turned, turned, turned)", "takes [1,9,3] where it has f32[2,B,3]"},
    {R"(y = LSTM<activations = ["Tanh"]>(turned, w, w))", "has 1 activations"},
    {R"(y = RNN<activations = ["Affine"]>(turned, w, w))", "the activation 'Affine' is not supported"},
    // Shapes.
    {"y = Add(x, two)", "f32[B,4]"},
    {"y = Reshape(x, i11)", "cannot reshape f32[B,4] to [1,1], which has one batch size baked in"},
    {"y = Reshape(x, rest3)", "cannot reshape f32[B,4] to [-1,3]"},
    {"y = Squeeze(x, i1)", "cannot squeeze axis 1 of f32[B,4]"},
    {"y = Expand(x, i3)", "cannot broadcast [B,4] with [3]"},
    {"y = Tile(x, i3)", "has 1 repeats for f32[B,4]"},
    {"y = DepthToSpace<blocksize = 2>(image)", "cannot move blocks of 2 in f32[B,2,4,4]"},
    {"y = Slice(x, i0, i1, i1, i0)", "a step is 0"},
    {"y = Slice(x, i1, i3)", "cannot take 1:3 of axis 0 of f32[B,4] at every batch"},
    {"y = Slice(x, i0, i11)", "differ in length"},
    {"y, z = Split<axis = 1>(x, i14)", "the parts [1,4] do not add up to axis 1 of f32[B,4]"},
    {"y, z = Split<num_outputs = 2>(x)", "cannot split B into 2 equal parts at every batch"},
    {"y, z = Split<axis = 1>(x, i3)", "has 1 lengths for 2 outputs"},
    {"y = SplitToSequence(x)", "cannot split B into parts of 1"},
    {"q = SequenceEmpty() y = ConcatFromSequence<axis = 0>(q)", "the sequence is empty"},
    {"q = SequenceConstruct(x) y = SequenceAt(q, nine)", "position 9 is outside a sequence of 1"},
    // Indexing and reductions.
    {"y = Gather(v, x)", "the indices are f32[B,4]"},
    {"y = Gather(v, nine)", "index 9 is out of range\n  fix: keep indices from -4 to 3"},
    {"y = GatherElements(x, ids)", "give both the same rank"},
    {"y = GatherND(v, i11)", "cannot index f32[4] by i64[2]"},
    {"y = ScatterElements(v, i11, v)", "its updates are f32[4], but its indices pick f32[2]"},
    {"y, z = TopK(x, i11)", "its K is [1,1]"},
    {"y = OneHot(ids, nine, v)", "its values are f32[4]"},
    {"y = LpNormalization<p = 3>(x)", "p is 3"},
    {"y = RotaryEmbedding(image, v, v, ids)", "cannot look up positions in f32[4]", 23},
    {"y = RotaryEmbedding(image, v, v)", "cannot rotate f32[B,2,4,4] by f32[4]", 23},
    {"y = Trilu(v)", "cannot take a triangle of f32[4]"},
    {"y = ArgMax<select_last_index = 1>(x)", "select_last_index is not supported along the batch"},
    {"y = CumSum(x, zero)", "a running sum along the batch"},
    // Products.
    {"y = MatMul(x, two)", "cannot multiply f32[B,4] by f32[2]"},
    {"y = Gemm(image, x)", "takes matrices"},
    {R"(y = Einsum<equation = "ijk->i">(x))", "the equation 'ijk->i' does not fit the inputs"},
    {R"(y = Einsum<equation = "ij->k">(x))", "does not fit the inputs"},
    {R"(y = Einsum<equation = "ii->i">(x))", "a repeated letter has two sizes"},
    {R"(y = Einsum<equation = "i,i">(v, two))", "a letter has the sizes 4 and 2"},
    {"y = Attention(turned, turned, turned)", "cannot divide f32[2,B,3] among 0 heads", 23},
    {"k = Transpose(x) y = Attention(k, k, k)", "the width of f32[4,B] is not fixed", 23},
    {"k = Concat<axis = 1>(image, image) y = Attention(image, k, k)", "cannot share 4 heads of keys among 2",
     23},
    {"y = Attention<qk_matmul_output_mode = 4>(image, image, image)", "qk_matmul_output_mode is out of range",
     23},
    // Windows.
    {"y = Conv(x, w)", "cannot take f32[B,4]\n  fix: give it [batch, channels, space...]"},
    {"y = Conv(image, v)", "the filter f32[4] does not fit the input"},
    {"y = Conv<group = 2>(image, w)", "takes 4 channels, but the input is f32[B,2,4,4]"},
    {"y = Conv<strides = [0,1]>(image, w)", "cannot use [0,1] as the strides"},
    {"y = Conv<pads = [1,1]>(image, w)", "cannot use [1] as the padding"},
    {"y = Conv(image, w, v)", "f32[4] does not hold one value for each channel of f32[B,2,3,3]"},
    {"y = ConvTranspose<group = 3>(image, w)", "in 3 groups does not fit the input"},
    {"y = ConvTranspose<pads = [3,3,3,3]>(image, w)", "the padding leaves nothing of the result"},
    {"y = ConvTranspose<output_shape = [5]>(image, w)", "its output_padding or output_shape does not fit"},
    {"y = MaxPool<kernel_shape = [5,5]>(image)", "a window of 5 does not fit in f32[B,2,4,4]"},
    {"t = Transpose<perm = [0,2,1]>(turned) y = GlobalAveragePool(t)", "the batch is a spatial dimension"},
    {"y = BatchNormalization(x, v, v, two, two)", "the statistics are f32[2], but the input is f32[B,4]"},
    {"y = GroupNormalization<num_groups = 3>(x, v, v)", "cannot divide 4 channels into 3 groups", 21},
    {"y = LRN<size = 0>(image)", "its size is 0"},
    // Resampling.
    {"y = Resize<antialias = 1>(image, , doubleRows)", "antialiasing is not supported"},
    {"y = Resize(image, , two)", "needs 4 scales or sizes"},
    {"y = Resize(image, , doubleRows)", "to a size that depends on the batch"},
    {"y = Resize(image, , vanish)", "cannot resample a dimension of 4 to 0"},
    {"y = GridSample(image, w)", "cannot sample f32[B,2,4,4] at f32[2,2,2,2]"},
    {"y = AffineGrid(turned, cut)", "cannot make a grid for [0,-3,0,-3] from f32[2,B,3]", 20},
    {"y = Pad(x, i11)", "cannot pad f32[B,4] by [1,1]"},
    {"y = Pad(x, cut)", "the negative pads remove more than f32[B,4] has"},
    {"y = Pad(x, rows)", "cannot pad the batch"},
    {R"(y = Pad<mode = "edge">(x, rows))", "cannot resample the batch of f32[B,4]"},
};

TEST_F(OnnxErrors, EachMistakeNamesTheFileThePlaceAndARemedy) {
  for (const Mistake &mistake : mistakes) {
    SCOPED_TRACE(mistake.nodes);
    std::string message = refusal(onnx(operands + ("{" + std::string(mistake.nodes) + "}"), mistake.opset));
    EXPECT_THAT(message, testing::ContainsRegex("^m.onnxtxt: (node|output) '"));
    EXPECT_THAT(message, HasSubstr(mistake.message));
  }
}

TEST_F(OnnxErrors, ListsEveryUnsupportedOperatorOnce) {
  EXPECT_THAT(
      refusal(onnx("(float[2] x) => (y) { a = NonZero(x) b = NonZero(a) c = Relu(b) y = local.Magic(c) }")),
      HasSubstr("m.onnxtxt: these operators are not supported:\n"
                "    NonZero, first in node 'a' (NonZero)\n"
                "    local.Magic, first in node 'y' (Magic)\n  fix: "));
}

TEST_F(OnnxErrors, RefusesAFunctionThatCallsItself) {
  EXPECT_THAT(refusal(onnx(R"((float[2] x) => (y) { y = local.Again(x) }
                              <domain: "local", opset_import: ["local" : 1]> Again (a) => (b) { b = local.Again(a) })")),
              HasSubstr("m.onnxtxt: the model nests more than 64 deep, or a function calls itself"));
}

} // namespace
} // namespace allot
