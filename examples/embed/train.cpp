// Compiles a model, trains it on points that it draws itself, and saves a plan with the trained weights.
#include <allot/compiler.hpp>

#include <cstdio>
#include <random>

constexpr int batch = 64, stepCount = 200;

static int fail(const allot::Status &status) {
  std::fprintf(stderr, "%s\n", status.message().c_str());
  return 1;
}

int main(int argc, char **argv) {
  if (argc != 4) {
    std::fprintf(stderr, "usage: train MODEL CLUSTER PLAN\n");
    return 2;
  }
  // A model this small is fastest on one device. The pin keeps them all at work.
  allot::Result<allot::Plan> plan =
      allot::compile({argv[1], "--cluster", argv[2], "--batch", std::to_string(batch), "--loss",
                      "cross-entropy", "--optimizer", "adam", "--pin", "hidden=data-parallel"});
  if (!plan)
    return fail(plan);
  allot::Result<allot::Session> session = allot::Session::open(*plan);
  if (!session)
    return fail(session);

  std::mt19937 random;
  std::uniform_real_distribution<float> coordinate(-1, 1);
  float points[batch][2], loss = 0;
  int64_t labels[batch];
  for (int step = 0; step < stepCount; ++step) {
    for (int row = 0; row < batch; ++row) {
      float x = points[row][0] = coordinate(random), y = points[row][1] = coordinate(random);
      labels[row] = x * x + y * y > 0.6F;
    }
    if (allot::Status status = session->setControl("$lr", 0.05 * (stepCount - step) / stepCount); !status)
      return fail(status);
    allot::Result<allot::Run> run =
        session->run("train", {{"point", &points[0][0], {batch, 2}}, {"target", labels, {batch}}});
    if (!run)
      return fail(run);
    loss = *run->output<float>("loss");
    if (step % 50 == 0 || step == stepCount - 1)
      std::printf("step %d: loss %.3f\n", step, loss);
  }

  if (allot::Status status = session->save(AllotFilePlan, argv[3]); !status)
    return fail(status);
  return loss < 0.25F ? 0 : 1;
}
