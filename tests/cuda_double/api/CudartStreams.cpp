// The runtime's streams, events and graphs.
#include "tests/cuda_double/api/Cudart.h"

#include <algorithm>

using namespace allot::cuda_double;

namespace {

struct Event {
  static constexpr const char *kind = "event";

  int device;
  bool isTimed;
  /// Of the latest record, which is either queued or captured.
  History history;
  std::shared_ptr<double> seconds;
  std::shared_ptr<Capture> capture;
  size_t captureStep = 0;
};

struct GraphExec {
  static constexpr const char *kind = "executable graph";

  std::vector<Capture::Step> steps;
  int device;
  /// A stream for each lane. A launch puts its own first.
  std::vector<Stream *> lanes;
  Mark lastLaunch;
};

void createStreamInto(cudaStream_t *stream, unsigned flags) {
  require(flags == cudaStreamNonBlocking, "use only non-blocking streams");
  machine().publish(stream, createStream(machine().useCurrentDevice()));
}

Event &findQueuedEvent(cudaEvent_t handle) {
  requireNoCapture();
  Event &event = *machine().lookup<Event>(handle);
  require(!event.capture, "the event was last recorded in a capture");
  return event;
}

void captureWait(Stream &stream, const Event &event) {
  require(event.capture != nullptr, "a capturing stream waits for an event from outside its capture");
  Capture &capture = *event.capture;
  require(capture.lanes[0]->capture == event.capture, "the event was last recorded in a finished capture");
  if (!stream.capture) {
    require(stream.device == capture.lanes[0]->device, "a capture spans devices; capture each by itself");
    stream.capture = event.capture;
    stream.captureLane = capture.lanes.size();
    capture.lanes.push_back(&stream);
  }
  require(stream.capture == event.capture, "the stream and the event are in different captures");
  capture.steps.push_back({stream.captureLane, nullptr, event.captureStep});
}

/// Whether lane 0 ends after all the work of the other lanes.
bool isJoined(const Capture &capture) {
  // For each lane, the number of the capture's steps up to which lane 0 follows it.
  std::vector<size_t> followed(capture.lanes.size());
  followed[0] = capture.steps.size();
  for (size_t i = capture.steps.size(); i-- > 0;) {
    const Capture::Step &step = capture.steps[i];
    if (i >= followed[step.lane]) {
      if (step.work)
        return false;
    } else if (step.awaitedStep) {
      size_t &count = followed[capture.steps[*step.awaitedStep].lane];
      count = std::max(count, *step.awaitedStep + 1);
    }
  }
  return true;
}

void instantiate(cudaGraphExec_t *handle, cudaGraph_t graph, unsigned long long flags) {
  require(flags == 0, "the double does not model flags");
  const Capture &capture = *machine().lookup<Capture>(graph);
  GraphExec exec{capture.steps, capture.lanes[0]->device, {nullptr}};
  while (exec.lanes.size() < capture.lanes.size())
    exec.lanes.push_back(createStream(exec.device).get());
  machine().publish(handle, std::make_shared<GraphExec>(std::move(exec)));
}

} // namespace

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags) {
  return cudartCall([&] { createStreamInto(pStream, flags); });
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned flags, int) {
  return cudartCall([&] { createStreamInto(pStream, flags); });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority) {
  return cudartCall([&] {
    machine().useCurrentDevice();
    if (leastPriority)
      *leastPriority = 0;
    if (greatestPriority)
      *greatestPriority = -5;
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return cudartCall([&] {
    require(!findStream(stream).capture, "the stream is capturing; end the capture even after an error");
    machine().retire<Stream>(stream);
  });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return cudartCall([&] {
    Stream &queue = findStream(stream);
    if (queue.capture)
      queue.capture->isInvalid = true;
    require(!queue.capture, "the stream is capturing");
    requireNoCapture();
    requireSettled(queue);
    if (!poll(queue.fullHistory()))
      throw Outcome{cudaErrorNotReady};
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return cudartCall([&] {
    require(flags == 0, "the double does not model flags");
    Stream &queue = findStream(stream);
    const Event &awaited = *machine().lookup<Event>(event);
    if (queue.capture || awaited.capture)
      return captureWait(queue, awaited);
    // Dropping a wait that orders nothing new would be no bug.
    bool ordersMore = !std::ranges::all_of(awaited.history, [&](Mark mark) { return queue.follows(mark); });
    if (!ordersMore || !machine().faults.strikes("drop-wait"))
      submitWait(queue, awaited.history);
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
  return cudartCall([&] {
    machine().publish(
        event, std::make_shared<Event>(machine().useCurrentDevice(), !(flags & cudaEventDisableTiming)));
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return cudartCall([&] { machine().retire<Event>(event); });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return cudartCall([&] {
    Stream &queue = findStream(stream);
    Event &recorded = *machine().lookup<Event>(event);
    int device = recorded.device;
    require(device == queue.device, "the event belongs to device ", device, ", the stream to device ",
            queue.device);
    recorded.capture = queue.capture;
    if (queue.capture) {
      recorded.captureStep = queue.capture->steps.size();
      queue.capture->steps.push_back({queue.captureLane});
      return;
    }
    auto seconds = std::make_shared<double>();
    submit(queue, {"an event record", {}, [=] { *seconds = machine().device(device).busySeconds += 1e-6; }});
    recorded.seconds = seconds;
    recorded.history = queue.fullHistory();
  });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return cudartCall([&] {
    if (!poll(findQueuedEvent(event).history))
      throw Outcome{cudaErrorNotReady};
  });
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
  return cudartCall([&] {
    const Event &first = findQueuedEvent(start), &last = findQueuedEvent(end);
    require(first.device == last.device, "the events belong to different devices");
    for (const Event *event : {&first, &last}) {
      require(event->isTimed && event->seconds, "an event has timing disabled, or was never recorded");
      if (!event->history.back().hasPassed())
        throw Outcome{cudaErrorNotReady};
    }
    out(ms) = (*last.seconds - *first.seconds) * 1e3;
  });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return cudartCall([&] {
    Stream &queue = findLaunchStream(stream);
    require(mode == cudaStreamCaptureModeThreadLocal, "capture in thread-local mode");
    require(!queue.capture, "the stream is capturing already");
    requireNoCapture();
    queue.capture = thisThread().capture = std::make_shared<Capture>(std::vector{&queue});
    queue.captureLane = 0;
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus *pCaptureStatus) {
  return cudartCall([&] {
    out(pCaptureStatus) =
        findStream(stream).capture ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph) {
  return cudartCall([&] {
    Stream &queue = findStream(stream);
    std::shared_ptr<Capture> capture = queue.capture;
    out(pGraph) = nullptr;
    require(capture && queue.captureLane == 0, "no capture began on this stream");
    require(capture == thisThread().capture, "the capture began on another thread");
    thisThread().capture = nullptr;
    for (Stream *lane : capture->lanes)
      lane->capture = nullptr;
    if (capture->isInvalid)
      throw Outcome{cudaErrorStreamCaptureInvalidated};
    require(isJoined(*capture), "a stream that joined the capture has not rejoined its origin");
    machine().publish(pGraph, capture);
  });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *pGraphExec, cudaGraph_t graph, unsigned long long flags) {
  return cudartCall([&] { instantiate(pGraphExec, graph, flags); });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *pGraphExec, cudaGraph_t graph,
                                          unsigned long long flags) {
  return cudartCall([&] { instantiate(pGraphExec, graph, flags); });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  return cudartCall([&] {
    GraphExec &exec = *machine().lookup<GraphExec>(graphExec);
    Stream &queue = findLaunchStream(stream);
    require(!queue.capture, "the stream is capturing");
    require(exec.device == queue.device, "the graph was captured on device ", exec.device);
    if (machine().faults.strikesDevice("fail-launch", queue.device))
      throw Outcome{cudaErrorLaunchFailure};
    if (!queue.follows(exec.lastLaunch))
      submitWait(queue, {exec.lastLaunch});
    exec.lanes[0] = &queue;
    std::map<size_t, History> records;
    for (size_t i = 0; i < exec.steps.size(); ++i) {
      const Capture::Step &step = exec.steps[i];
      Stream &lane = *exec.lanes[step.lane];
      if (step.work)
        submit(lane, step.work);
      else if (step.awaitedStep)
        submitWait(lane, records[*step.awaitedStep]);
      else
        records[i] = lane.fullHistory();
    }
    exec.lastLaunch = queue.end();
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return cudartCall([&] { machine().retire<Capture>(graph); });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
  return cudartCall([&] { machine().retire<GraphExec>(graphExec); });
}
