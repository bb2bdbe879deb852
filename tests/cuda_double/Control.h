#pragma once

/// What a test can ask of the CUDA double, from the library `allot_cuda_double`. See docs/cuda.md.

#ifdef __cplusplus
extern "C" {
#endif

/// Forgets all memory, handles, work, faults and counts, and reads the environment again. Breaches that
/// nobody has claimed stay. No other thread may be inside the double.
void allotDoubleReset(void);

/// Replaces the faults with a list such as "drop-wait=3,zero-link=0:1", which counts calls from now on.
void allotDoubleInject(const char *faults);

/// How often a fault of the current list has taken effect.
long allotDoubleFired(const char *fault);

/// Returns the breaches since the last claim, one a line, and stops them from failing the process. The text
/// lasts until this thread's next claim.
const char *allotDoubleClaimBreaches(void);

/// A bit for each GPU that has a context, numbered as if CUDA_VISIBLE_DEVICES were not set.
unsigned allotDoubleTouchedGpus(void);

/// How often a function, such as "cudaGraphLaunch", has been called.
long allotDoubleCalls(const char *function);

/// The device and pinned memory that has not been freed.
long allotDoubleLiveBytes(void);

/// The bytes in use on the fullest GPU, NCCL's included.
long allotDoubleLargestUse(void);

#ifdef __cplusplus
}
#endif
