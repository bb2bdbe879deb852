/* Allot's C API for running plans. See docs/library.md.
 *
 * Any thread may call any function, on any object, until the object is freed. No function prints, exits or
 * installs a signal handler. A function that fails sets its results to null. */
#ifndef ALLOT_RUNTIME_H
#define ALLOT_RUNTIME_H

/* NOLINTBEGIN(modernize-*): this is C. */
#include "dlpack/dlpack.h"

#define ALLOT_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* Later versions may add codes. Treat one that you do not know as a failure. */
typedef enum AllotStatus {
  AllotOk = 0,
  /* A bad argument, tensor or file. Nothing has changed. */
  AllotRefused = 1,
  /* The plan does not fit on its devices, or the host has no memory for the call. */
  AllotOutOfMemory = 2,
  /* A training run met a bad index that it had computed itself, and has updated the variables all the same.
   */
  AllotBadUpdate = 3,
  /* A device failed, and the variables are gone. All that is left to do with the session is to close it. */
  AllotSessionLost = 4
} AllotStatus;

/* The place, the problem and the remedy of this thread's latest failure. It lasts until the next one. */
ALLOT_API const char *allotLastError(void);
/* Such as "0.1.0". */
ALLOT_API const char *allotVersion(void);

/* ---- Plans */

/* A compiled model, with its initial weights. It never changes. */
typedef struct AllotPlan AllotPlan;

typedef enum AllotRole {
  AllotRoleInput = 0,
  AllotRoleOutput = 1,
  AllotRoleParameter = 2,
  /* Moved by training without a gradient, as BatchNorm's running mean is. */
  AllotRoleStatistic = 3,
  AllotRoleBuffer = 4,
  AllotRoleOptimizerState = 5
} AllotRole;

/* The plan owns the four kinds of description. Later versions may add members at their ends. */
typedef struct AllotTensorInfo {
  const char *name;
  AllotRole role;
  DLDataType dtype;
  int32_t ndim;
  /* At the largest batch, and with each length at its greatest. */
  const int64_t *shape;
  /* Each extent is proportional to this power of the batch. */
  const int32_t *batchPowers;
  /* Each extent as text, such as "64", "batch" or "seq-1". A division rounds down. */
  const char *const *formulas;
} AllotTensorInfo;

/* A size other than the batch that each run takes from the shapes of its inputs, such as a sequence's length.
 * It may be any multiple of `step` from `least` to `greatest`. */
typedef struct AllotLengthInfo {
  const char *name;
  int64_t least, greatest, step;
} AllotLengthInfo;

typedef struct AllotProgramInfo {
  const char *name;
  const AllotTensorInfo *const *inputs;
  size_t inputCount;
  const AllotTensorInfo *const *outputs;
  size_t outputCount;
} AllotProgramInfo;

typedef struct AllotPlanInfo {
  /* What the plan was compiled to run on, in the form of AllotSessionOptions.devices. */
  const char *devices;
  /* Programs run at any batch from 1 to this. */
  int64_t maxBatch;
  const AllotProgramInfo *const *programs;
  size_t programCount;
  const AllotTensorInfo *const *variables;
  size_t variableCount;
  const char *const *controls;
  size_t controlCount;
  const AllotLengthInfo *const *lengths;
  size_t lengthCount;
} AllotPlanInfo;

/* The weights stay mapped from the file, which may be replaced or removed but not written over. */
ALLOT_API AllotStatus allotPlanRead(const char *path, AllotPlan **plan);
ALLOT_API AllotStatus allotPlanWrite(const AllotPlan *plan, const char *path);
ALLOT_API const AllotPlanInfo *allotPlanInfo(const AllotPlan *plan);
/* Its sessions carry on. */
ALLOT_API void allotPlanFree(AllotPlan *plan);

/* ---- Sessions */

/* A plan on its devices, with one current value of each variable. Calls take effect whole, one after another,
 * in the order that they were made. */
typedef struct AllotSession AllotSession;

/* In every structure of options, set `size` to its sizeof, and leave the members that you do not need zero. A
 * null pointer stands for all the defaults. */
typedef struct AllotSessionOptions {
  size_t size;
  /* "cpu"; "cuda"; or a list such as "cuda:2,3", with a GPU for each device that the plan uses. */
  const char *devices;
  /* A safetensors file to take the weights from, in place of the plan. */
  const char *weights;
  /* Of dropout and other random ops. */
  int64_t seed;
  /* How long devices may do nothing but wait for each other. The default is 120. */
  double deadlineSeconds;
  /* Nonzero to treat the plan and the weights as if they did not record how training read its images. */
  int64_t ignoresMetadata;
} AllotSessionOptions;

/* Takes the memory for the largest batch now, so a plan that will not fit is refused here. */
ALLOT_API AllotStatus allotSessionOpen(const AllotPlan *plan, const AllotSessionOptions *options,
                                       AllotSession **session);
/* Waits for its runs. Their results stay valid. */
ALLOT_API void allotSessionClose(AllotSession *session);

/* ---- Runs */

/* With any strides in host memory, or dense and row-major in a GPU's.
 * The GPU tensors of one call are all on one GPU. */
typedef struct AllotTensor {
  const char *name;
  DLTensor tensor;
} AllotTensor;

/* A run that is under way or over, and its outputs. That of a "forward" program also keeps its activations on
 * the devices, until it is freed. */
typedef struct AllotRun AllotRun;

typedef struct AllotCallOptions {
  size_t size;
  /* A cudaStream_t on the GPU of the call's tensors; null is the default stream. The call uses those tensors
   * after the work that is already on the stream, and before any that is added once it has returned. */
  void *stream;
  /* For a run: your own buffers for some or all of the outputs, in the shapes that this batch gives. */
  const AllotTensor *outputs;
  size_t outputCount;
  /* For a run of "backward": the run of "forward", in the same session, to differentiate. It may serve
   * several. */
  AllotRun *forward;
} AllotCallOptions;

/* Runs a program, such as "infer" or "train", at the sizes that the inputs' shapes give, and waits for it.
 * Inputs that it does not take are ignored. `run` may be null. */
ALLOT_API AllotStatus allotRun(AllotSession *session, const char *program, const AllotTensor *inputs,
                               size_t inputCount, const AllotCallOptions *options, AllotRun **run);
/* Returns once the run has been checked and handed to the devices, which take two at a time. Leave the
 * elements of host tensors alone until you have waited for it. */
ALLOT_API AllotStatus allotStart(AllotSession *session, const char *program, const AllotTensor *inputs,
                                 size_t inputCount, const AllotCallOptions *options, AllotRun **run);
/* Nonzero if allotRunWait would return at once. It never blocks. */
ALLOT_API int allotRunIsDone(AllotRun *run);
/* Gives all the outputs, in the program's order, until the run is freed. Those that had no buffer are in host
 * memory. Either result may be null. */
ALLOT_API AllotStatus allotRunWait(AllotRun *run, const AllotTensor **outputs, size_t *outputCount);
/* Waits first. */
ALLOT_API void allotRunFree(AllotRun *run);

/* ---- State */

/* Fills your buffers with whole variables, whatever their placement, all from between the same two runs. */
ALLOT_API AllotStatus allotReadVariables(AllotSession *session, const AllotTensor *variables, size_t count,
                                         const AllotCallOptions *options);
/* A run sees all of these values or none. */
ALLOT_API AllotStatus allotWriteVariables(AllotSession *session, const AllotTensor *variables, size_t count,
                                          const AllotCallOptions *options);

/* Controls are the plan's settings that need no new compile, such as the learning rate, "$lr". */
ALLOT_API AllotStatus allotGetControl(AllotSession *session, const char *name, double *value);
ALLOT_API AllotStatus allotSetControl(AllotSession *session, const char *name, double value);

typedef enum AllotCounter {
  /* The training runs so far. With the seed, it fixes the random values of the runs that follow. Each run
   * of another program draws fresh ones, in a sequence that starts again when either counter changes. */
  AllotCounterStep = 0,
  AllotCounterSeed = 1
} AllotCounter;

ALLOT_API AllotStatus allotGetCounter(AllotSession *session, AllotCounter counter, int64_t *value);
ALLOT_API AllotStatus allotSetCounter(AllotSession *session, AllotCounter counter, int64_t value);

typedef enum AllotFileKind {
  /* The plan, with the current variables and controls as its initial ones. */
  AllotFilePlan = 0,
  /* Parameters, statistics and buffers, as safetensors. */
  AllotFileWeights = 1,
  /* All that training needs to carry on, under any placement. */
  AllotFileCheckpoint = 2
} AllotFileKind;

/* Each kind of file gets the session's metadata. It fails if training has diverged. On failure, whatever was
 * at `path` is still there. */
ALLOT_API AllotStatus allotSave(AllotSession *session, AllotFileKind kind, const char *path);
ALLOT_API AllotStatus allotLoadCheckpoint(AllotSession *session, const char *path);

/* What came with the weights, such as "classes", a JSON list of names; empty if nothing did under this key.
 * The text lasts until this thread calls the function again. */
ALLOT_API AllotStatus allotGetMetadata(AllotSession *session, const char *key, const char **value);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
