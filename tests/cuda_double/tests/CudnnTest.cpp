#include "tests/cuda_double/tests/DoubleTest.h"

#include <cudnn.h>

#include <numeric>
#include <set>

namespace allot::test {
namespace {

using Sizes = std::vector<int64_t>;
using Handle = cudnnBackendDescriptor_t;

/// Builds a descriptor.
struct Make {
  explicit Make(cudnnBackendDescriptorType_t type) { EXPECT_OK(cudnnBackendCreateDescriptor(type, &handle)); }

  template <typename T> Make &list(int name, cudnnBackendAttributeType_t type, const std::vector<T> &values) {
    EXPECT_OK(cudnnBackendSetAttribute(handle, cudnnBackendAttributeName_t(name), type, values.size(),
                                       values.data()));
    return *this;
  }
  template <typename T> Make &set(int name, cudnnBackendAttributeType_t type, T value) {
    return list(name, type, std::vector{value});
  }
  Make &set(int name, const Sizes &values) { return list(name, CUDNN_TYPE_INT64, values); }
  Make &child(int name, Handle value) { return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, value); }
  cudnnStatus_t finalize() const { return cudnnBackendFinalize(handle); }
  Handle done() const {
    EXPECT_OK(finalize());
    return handle;
  }

  Handle handle = nullptr;
};

int64_t countOf(const Sizes &dims) {
  return std::accumulate(dims.begin(), dims.end(), 1L, std::multiplies());
}

/// In the order N, C, then space, which is also their order in memory.
struct Shape {
  Sizes dims[3], strides, dilations, before, after;
};

enum Direction { BackwardData, BackwardFilter, Forward };

/// Computes the tensor with the direction's index from the other two, by the definition.
Floats reference(const Shape &s, Direction direction, const Floats (&data)[3]) {
  const auto &[x, w, y] = s.dims;
  Floats result(data[direction].size());
  int64_t taps = countOf(w) / w[0] / w[1], outputs = countOf(y) / y[0] / y[1],
          inputs = countOf(x) / x[0] / x[1];
  for (int64_t iy = 0; iy < countOf(y); ++iy)
    for (int64_t term = 0; term < w[1] * taps; ++term) {
      int64_t filter = iy / outputs % y[1], channel = filter / (y[1] * w[1] / x[1]) * w[1] + term / taps;
      int64_t ix = (iy / outputs / y[1] * x[1] + channel) * inputs, iw = filter * w[1] * taps + term;
      bool isInside = true;
      for (int64_t axis = x.size() - 1, o = iy, t = term, step = 1; axis >= 2; --axis) {
        int64_t at =
            o % y[axis] * s.strides[axis - 2] + t % w[axis] * s.dilations[axis - 2] - s.before[axis - 2];
        isInside &= at >= 0 && at < x[axis];
        ix += at * step;
        step *= x[axis];
        o /= y[axis];
        t /= w[axis];
      }
      int64_t index[] = {ix, iw, iy}, a = (direction + 1) % 3, b = (direction + 2) % 3;
      if (isInside)
        result[index[direction]] += data[a][index[a]] * data[b][index[b]];
    }
  return result;
}

class Cudnn : public DoubleTest {
protected:
  Cudnn() {
    EXPECT_OK(cudnnCreate(&handle));
    EXPECT_OK(cudnnSetStream(handle, streams[0]));
  }

  static Make tensor(int64_t id, const Sizes &dims, bool isVirtual = false) {
    Sizes strides(dims.size(), 1);
    for (size_t axis = dims.size() - 1; axis > 0; --axis)
      strides[axis - 1] = strides[axis] * dims[axis];
    return Make(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, dims)
        .set(CUDNN_ATTR_TENSOR_STRIDES, strides)
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, {id})
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {16})
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, static_cast<char>(isVirtual));
  }

  /// x, w and y get the ids 0, 1 and 2.
  static Make convolution(const Shape &s, Direction direction, bool isVirtual = false) {
    Handle geometry =
        Make(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
            .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
            .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
            .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {static_cast<int64_t>(s.strides.size())})
            .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, s.strides)
            .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, s.dilations)
            .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, s.before)
            .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, s.after)
            .done();
    constexpr cudnnBackendDescriptorType_t types[] = {
        CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
        CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
        CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR};
    // Each direction's attributes are numbered in a row: alpha, beta, geometry, w, x and y.
    constexpr int alphas[] = {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA};
    int first = alphas[direction];
    return Make(types[direction])
        .set(first, CUDNN_TYPE_FLOAT, 1.0f)
        .set(first + 1, CUDNN_TYPE_FLOAT, 0.0f)
        .child(first + 2, geometry)
        .child(first + 3, tensor(1, s.dims[1]).done())
        .child(first + 4, tensor(0, s.dims[0]).done())
        .child(first + 5, tensor(2, s.dims[2], isVirtual).done());
  }

  static Make pointwise(cudnnPointwiseMode_t mode, const Make &x, const Make &y) {
    Handle function = Make(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
                          .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
                          .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
                          .done();
    return Make(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
        .child(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function)
        .child(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x.done())
        .child(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y.done());
  }

  /// The bias has id 3, and the result id 5.
  static std::vector<Handle> withBiasAndRelu(const Shape &s) {
    const Sizes &y = s.dims[2];
    return {pointwise(CUDNN_POINTWISE_RELU_FWD, tensor(4, y, true), tensor(5, y)).done(),
            convolution(s, Forward, true).done(),
            pointwise(CUDNN_POINTWISE_ADD, tensor(2, y, true), tensor(4, y, true))
                .child(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, tensor(3, {1, y[1], 1, 1}).done())
                .done()};
  }

  Handle graphOf(const std::vector<Handle> &operations) {
    return Make(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
        .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
        .list(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, operations)
        .done();
  }

  struct Plan {
    Handle handle;
    int note = -1;
    int64_t workspaceBytes = 0;
  };

  /// The plans that can be made, and the number of configurations offered.
  std::pair<std::vector<Plan>, int64_t> plans(const std::vector<Handle> &operations,
                                              cudnnBackendHeurMode_t mode) {
    Handle heuristics = Make(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                            .child(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graphOf(operations))
                            .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
                            .done();
    Handle configurations[8];
    for (Handle &configuration : configurations)
      configuration = Make(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).handle;
    int64_t offered = 0, count = 0;
    EXPECT_OK(cudnnBackendGetAttribute(heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                       CUDNN_TYPE_BACKEND_DESCRIPTOR, 8, &offered, configurations));
    std::vector<Plan> made;
    for (int64_t i = 0; i < offered; ++i) {
      Make plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR), engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
      plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle);
      if (plan.child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configurations[i]).finalize())
        continue;
      Plan &result = made.emplace_back(plan.handle);
      EXPECT_OK(cudnnBackendGetAttribute(configurations[i], CUDNN_ATTR_ENGINECFG_ENGINE,
                                         CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count, &engine.handle));
      EXPECT_OK(cudnnBackendGetAttribute(engine.handle, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                         CUDNN_TYPE_NUMERICAL_NOTE, 1, &count, &result.note));
      EXPECT_OK(cudnnBackendGetAttribute(plan.handle, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                         CUDNN_TYPE_INT64, 1, &count, &result.workspaceBytes));
    }
    return {made, offered};
  }

  Plan fallback(const std::vector<Handle> &operations) {
    return plans(operations, CUDNN_HEUR_MODE_FALLBACK).first.at(0);
  }

  cudnnStatus_t execute(const Plan &plan, const std::vector<float *> &pointers, float *workspace = nullptr,
                        const Sizes &ids = {0, 1, 2}) {
    return cudnnBackendExecute(handle, plan.handle,
                               Make(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
                                   .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
                                   .list(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers)
                                   .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
                                   .done());
  }

  cudnnHandle_t handle = nullptr;
  const Shape plain = {{{2, 3, 5, 4}, {4, 3, 3, 3}, {2, 4, 5, 4}}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};
  const Shape grouped = {{{2, 4, 7, 6}, {6, 2, 3, 2}, {2, 6, 4, 5}}, {2, 1}, {1, 2}, {2, 0}, {1, 1}};
  const Shape volume = {
      {{1, 2, 3, 4, 5}, {3, 2, 2, 1, 3}, {1, 3, 3, 2, 2}}, {1, 2, 2}, {1, 1, 1}, {1, 0, 0}, {0, 0, 1}};
};

TEST_F(Cudnn, ConvolvesInAllDirections) {
  for (const Shape &s : {plain, grouped, volume})
    for (Direction direction : {Forward, BackwardData, BackwardFilter}) {
      Floats data[3];
      std::vector<float *> pointers;
      for (int i = 0; i < 3; ++i) {
        data[i] = pattern(countOf(s.dims[i]));
        pointers.push_back(i == direction ? fresh(data[i].size()) : upload(data[i]));
      }
      EXPECT_OK(execute(fallback({convolution(s, direction).done()}), pointers));
      EXPECT_EQ(download(pointers[direction], data[direction].size()), reference(s, direction, data))
          << direction;
    }
}

TEST_F(Cudnn, FusesSomeEpilogues) {
  Floats data[] = {pattern(120), pattern(108), Floats(160)}, bias = {3, -20, 0, 7};
  Floats expected = reference(plain, Forward, data);
  for (size_t i = 0; i < expected.size(); ++i)
    expected[i] = std::max(0.0f, expected[i] + bias[i / 20 % 4]);
  float *y = fresh(160);
  EXPECT_OK(execute(fallback(withBiasAndRelu(plain)), {upload(data[0]), upload(data[1]), upload(bias), y},
                    nullptr, {0, 1, 3, 5}));
  EXPECT_EQ(download(y, 160), expected);
  EXPECT_EQ(plans(withBiasAndRelu(grouped), CUDNN_HEUR_MODE_FALLBACK).second, 0);
}

TEST_F(Cudnn, EnginesDoWhatTheirNotesSay) {
  Floats x = pattern(120);
  for (float &value : x)
    value /= 7;
  std::vector<float *> pointers = {upload(x), upload(pattern(108)), fresh(160)};
  auto results = [&](const Plan &plan) {
    std::set<Floats> seen;
    for (int i = 0; i < 4; ++i) {
      EXPECT_OK(execute(plan, pointers, fresh(plan.workspaceBytes / 4)));
      seen.insert(download(pointers[2], 160));
    }
    return seen;
  };
  std::vector<Handle> operations = {convolution(plain, Forward).done()};
  std::set<Floats> strict = results(fallback(operations));
  auto [made, offered] = plans(operations, CUDNN_HEUR_MODE_A);
  ASSERT_EQ(made.size(), 4u);
  EXPECT_EQ(offered, 5);
  EXPECT_EQ(strict.size(), 1u);
  EXPECT_EQ(made[0].note, CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  EXPECT_NE(results(made[0]), strict);
  EXPECT_THAT(*results(made[0]).begin(), testing::Pointwise(testing::FloatNear(0.02), *strict.begin()));
  EXPECT_EQ(made[1].note, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC);
  EXPECT_GT(results(made[1]).size(), 1u);
  EXPECT_EQ(made[3].note, -1);
  EXPECT_EQ(results(made[3]), strict);
  EXPECT_BREACH(execute(made[3], pointers, fresh(made[3].workspaceBytes / 4 - 1)),
                "the workspace is out of bounds");
  allotDoubleInject("no-engines");
  EXPECT_EQ(plans(operations, CUDNN_HEUR_MODE_A).second + plans(operations, CUDNN_HEUR_MODE_FALLBACK).second,
            0);
}

TEST_F(Cudnn, RebuildsAnEngineFromItsIndexAndKnobs) {
  Handle engine = Make(CUDNN_BACKEND_ENGINE_DESCRIPTOR)
                      .child(CUDNN_ATTR_ENGINE_OPERATION_GRAPH, graphOf({convolution(plain, Forward).done()}))
                      .set(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, {1})
                      .done();
  auto configure = [&](cudnnBackendKnobType_t knob, int64_t value) {
    Handle choice = Make(CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR)
                        .set(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, knob)
                        .set(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, {value})
                        .done();
    return Make(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR)
        .child(CUDNN_ATTR_ENGINECFG_ENGINE, engine)
        .child(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, choice)
        .finalize();
  };
  EXPECT_OK(configure(CUDNN_KNOB_TYPE_TILE_SIZE, 1));
  EXPECT_EQ(configure(CUDNN_KNOB_TYPE_TILE_SIZE, 9), CUDNN_STATUS_NOT_SUPPORTED);
  EXPECT_EQ(configure(CUDNN_KNOB_TYPE_STAGES, 1), CUDNN_STATUS_NOT_SUPPORTED);
}

TEST_F(Cudnn, RefusesBadDescriptors) {
  EXPECT_BREACH(tensor(0, {0, 1, 1, 1}).finalize(), "below 1");
  EXPECT_BREACH(tensor(0, {1, 1, 1}).finalize(), "4 or 5 dimensions");
  EXPECT_BREACH(Make(CUDNN_BACKEND_TENSOR_DESCRIPTOR).finalize(), "TENSOR_DATA_TYPE is not set");
  Make unfinished = tensor(0, {1, 1, 1, 1});
  int32_t narrow = 1;
  EXPECT_BREACH(
      cudnnBackendSetAttribute(unfinished.handle, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT32, 1, &narrow),
      "has attribute type");
  EXPECT_BREACH(cudnnBackendSetAttribute(convolution(plain, Forward).handle,
                                         CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
                                         CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &unfinished.handle),
                "not finalised");
  Shape wrong = plain;
  wrong.after[1] = 0;
  EXPECT_BREACH(convolution(wrong, Forward).finalize(), "size 4 on spatial axis 1, not 3");
  wrong = grouped;
  wrong.dims[1][0] = wrong.dims[2][1] = 5;
  EXPECT_BREACH(convolution(wrong, Forward).finalize(), "do not divide into groups");
}

TEST_F(Cudnn, RefusesBadOperands) {
  float *far = fresh(160, 1), *x = fresh(160), *w = fresh(108), *y = fresh(160);
  Plan plan = fallback({convolution(plain, Forward).done()});
  EXPECT_BREACH(execute(plan, {x + 1, w, y}), "not aligned to 16");
  EXPECT_BREACH(execute(plan, {x, w, far}), "memory of device 1");
  EXPECT_BREACH(execute(plan, {x, w, x}), "the result overlaps");
  EXPECT_BREACH(execute(plan, {x, w}, nullptr, {0, 1}), "lacks tensor 2");
  EXPECT_OK(execute(plan, {x, w, y}));
  EXPECT_OK(cudnnSetStream(handle, newStream(0)));
  EXPECT_BREACH(execute(plan, {x, w, fresh(160)}), "in use on another stream");
  EXPECT_BREACH(cudnnSetStream(handle, streams[1]), "belongs to device 0");
  EXPECT_OK(cudnnCreate(&handle));
  EXPECT_BREACH(execute(plan, {x, w, y}), "default stream");
}

} // namespace
} // namespace allot::test
