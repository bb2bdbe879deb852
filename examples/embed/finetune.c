/* In C: teaches a trained plan that one more point is outside, and saves a checkpoint. */
#include <allot/runtime.h>
#include <stdio.h>
#include <stdlib.h>

static void check(AllotStatus status) {
  if (status != AllotOk) {
    fprintf(stderr, "%s\n", allotLastError());
    exit(1);
  }
}

static AllotTensor tensor(const char *name, void *data, DLDataType dtype, int ndim, int64_t *shape) {
  return (AllotTensor){name,
                       {.data = data, .device = {kDLCPU, 0}, .ndim = ndim, .dtype = dtype, .shape = shape}};
}

int main(int argc, char **argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: finetune PLAN CHECKPOINT\n");
    return 2;
  }
  AllotPlan *plan;
  AllotSession *session;
  check(allotPlanRead(argv[1], &plan));
  check(allotSessionOpen(plan, NULL, &session));
  allotPlanFree(plan);

  const DLDataType f32 = {kDLFloat, 32, 1}, i64 = {kDLInt, 64, 1};
  float point[] = {0.5F, 0.0F}, loss = 0, firstLoss = 0, bias[2];
  int64_t label = 1, shape[] = {1, 2};
  AllotTensor inputs[] = {tensor("point", point, f32, 2, shape), tensor("target", &label, i64, 1, shape)};
  AllotTensor output = tensor("loss", &loss, f32, 0, NULL);
  AllotCallOptions options = {.size = sizeof(options), .outputs = &output, .outputCount = 1};

  check(allotSetControl(session, "$lr", 0.01));
  for (int step = 0; step < 20; ++step) {
    check(allotRun(session, "train", inputs, 2, &options, NULL));
    firstLoss = step == 0 ? loss : firstLoss;
  }
  AllotTensor variable = tensor("head.bias", bias, f32, 1, &shape[1]);
  check(allotReadVariables(session, &variable, 1, NULL));
  printf("the loss went from %.3f to %.3f, and head.bias is [%.3f, %.3f]\n", firstLoss, loss, bias[0],
         bias[1]);

  check(allotSave(session, AllotFileCheckpoint, argv[2]));
  allotSessionClose(session);
  return loss < firstLoss ? 0 : 1;
}
