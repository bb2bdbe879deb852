// Loads a plan, and classifies three points with it.
#include <allot/runtime.hpp>

#include <cstdio>

static int fail(const allot::Status &status) {
  std::fprintf(stderr, "%s\n", status.message().c_str());
  return 1;
}

int main(int argc, char **argv) {
  allot::Result<allot::Session> session = allot::Session::open(argc > 1 ? argv[1] : "ring.allot");
  if (!session)
    return fail(session);

  // Any batch up to the plan's will do.
  const float points[3][2] = {{0.1F, -0.2F}, {0.9F, 0.9F}, {-1.0F, 0.5F}};
  allot::Result<allot::Run> run = session->run("infer", {{"point", &points[0][0], {3, 2}}});
  if (!run)
    return fail(run);

  const float *scores = run->output<float>("scores");
  for (const float *point : points) {
    std::printf("(%g, %g) is %s\n", point[0], point[1], scores[0] > scores[1] ? "inside" : "outside");
    scores += 2;
  }
  return 0;
}
