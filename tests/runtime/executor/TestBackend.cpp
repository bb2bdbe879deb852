#include "tests/runtime/executor/TestBackend.h"

#include "runtime/backend/BackendLoader.h"
#include "runtime/backend/Signal.h"
#include "runtime/executor/Executor.h"

#include <array>
#include <cstring>
#include <deque>
#include <thread>

namespace allot::test {
namespace {
using namespace runtime;

/// Runs jobs in order on a thread of its own. After one fails, it drops the rest.
class WorkQueue {
public:
  WorkQueue() = default;
  WorkQueue(const WorkQueue &) = delete;
  WorkQueue &operator=(const WorkQueue &) = delete;
  ~WorkQueue() {
    push(nullptr);
    thread.join();
  }

  void push(std::function<Status()> job) {
    std::scoped_lock lock(mutex);
    jobs.push_back(std::move(job));
    changed.notify_all();
  }
  void drain() {
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return jobs.empty(); });
  }
  Status status() {
    std::scoped_lock lock(mutex);
    return failure;
  }

private:
  void work() {
    for (std::unique_lock lock(mutex);; jobs.pop_front(), changed.notify_all()) {
      changed.wait(lock, [&] { return !jobs.empty(); });
      std::function<Status()> job = jobs.front();
      if (!job)
        return;
      lock.unlock();
      Status result = failure.ok() ? job() : failure;
      lock.lock();
      failure = result;
    }
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::function<Status()>> jobs;
  Status failure;
  std::thread thread{[this] { work(); }};
};

struct TestEvent : Event {
  uint64_t recorded = 0;
  std::atomic<uint64_t> completed = 0;
};

struct TestLaunch : Launch {
  std::function<Status(Queue)> run;
  std::unique_ptr<Launch> onCpu;
};

struct Shared {
  TestBackendOptions options;
  std::atomic<bool> aborted = false;
  Signal eventCompleted;
};

class TestDevice final : public Device {
public:
  TestDevice(int index, std::unique_ptr<Device> cpu, Shared &shared)
      : index(index), cpu(std::move(cpu)), shared(shared) {}

  bool isHost() const override { return !shared.options.queued; }

  Status allocate(MemoryKind kind, int64_t sizeBytes, std::unique_ptr<Memory> &memory) override {
    ALLOT_CHECK(cpu->allocate(kind, sizeBytes, memory));
    if (kind != MemoryKind::Store)
      std::memset(memory->address(), 0xFF, sizeBytes);
    return {};
  }

  Status prepare(const plan::Step &step, const Addresses &addresses,
                 std::unique_ptr<Launch> &launch) override {
    return wrap(step, launch,
                [&](std::unique_ptr<Launch> &onCpu) { return cpu->prepare(step, addresses, onCpu); });
  }

  Status prepareKernel(const plan::Step &step, const runtime::KernelBinding &binding,
                       const Addresses &addresses, std::unique_ptr<Launch> &launch) override {
    return wrap(step, launch, [&](std::unique_ptr<Launch> &onCpu) {
      return cpu->prepareKernel(step, binding, addresses, onCpu);
    });
  }

  Status wrap(const plan::Step &step, std::unique_ptr<Launch> &launch,
              llvm::function_ref<Status(std::unique_ptr<Launch> &)> prepareOnCpu) {
    // The CPU device may move its scratch.
    close();
    auto prepared = std::make_unique<TestLaunch>();
    ALLOT_CHECK(prepareOnCpu(prepared->onCpu));
    prepared->run = [this, label = step.label, onCpu = prepared->onCpu.get()](Queue queue) -> Status {
      if (shared.options.slowQueue == queue)
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      if (shared.options.beforeStep)
        ALLOT_CHECK(shared.options.beforeStep(index, label, shared.aborted));
      return cpu->submit(queue, *onCpu);
    };
    launch = std::move(prepared);
    return {};
  }

  Status combine(llvm::ArrayRef<Launch *> launches, std::unique_ptr<Launch> &combined) override {
    if (!shared.options.onCombine)
      return {};
    shared.options.onCombine(launches.size());
    auto sequence = std::make_unique<TestLaunch>();
    sequence->run = [parts = launches.vec()](Queue queue) -> Status {
      for (Launch *part : parts)
        ALLOT_CHECK(static_cast<TestLaunch *>(part)->run(queue));
      return {};
    };
    combined = std::move(sequence);
    return {};
  }

  Status submit(Queue queue, Launch &launch) override {
    auto job = [&launch, queue] { return static_cast<TestLaunch &>(launch).run(queue); };
    return isHost() ? job() : enqueue(queue, job);
  }

  Status copy(CopyDirection direction, uint8_t *onDevice, uint8_t *staged, int64_t sizeBytes) override {
    return enqueue(Queue::Compute, [=, in = direction == CopyDirection::ToDevice] {
      std::memcpy(in ? onDevice : staged, in ? staged : onDevice, sizeBytes);
      return Status{};
    });
  }

  Status createEvent(std::unique_ptr<Event> &event) override {
    event = std::make_unique<TestEvent>();
    return {};
  }

  Status record(Queue queue, Event &event) override {
    auto &own = static_cast<TestEvent &>(event);
    return enqueue(queue, [this, &own, count = ++own.recorded] {
      own.completed = count;
      shared.eventCompleted.notify();
      return Status{};
    });
  }

  Status await(Queue queue, Event &event) override {
    auto &own = static_cast<TestEvent &>(event);
    return enqueue(queue, [this, &own, count = shared.options.ignoresWaits ? 0 : own.recorded] {
      shared.eventCompleted.wait([&] { return own.completed >= count || shared.aborted; });
      return shared.aborted ? Status{.problem = "stopped"} : Status{};
    });
  }

  Status poll(Event &event, bool &complete) override {
    auto &own = static_cast<TestEvent &>(event);
    complete = own.completed == own.recorded;
    ALLOT_CHECK(queues[0].status());
    return queues[1].status();
  }

  void close() override {
    for (WorkQueue &queue : queues)
      queue.drain();
  }

private:
  Status enqueue(Queue queue, std::function<Status()> job) {
    queues[static_cast<size_t>(queue)].push(std::move(job));
    return {};
  }

  int index;
  std::unique_ptr<Device> cpu;
  Shared &shared;
  std::array<WorkQueue, 2> queues;
};

class TestBackend final : public Backend {
public:
  TestBackend(std::unique_ptr<Backend> cpu, TestBackendOptions options) : cpu(std::move(cpu)) {
    shared.options = std::move(options);
  }

  Status open(int index, std::unique_ptr<Device> &device) override {
    if (shared.options.beforeOpen)
      ALLOT_CHECK(shared.options.beforeOpen(index));
    ALLOT_CHECK(cpu->open(index, device));
    device = std::make_unique<TestDevice>(index, std::move(device), shared);
    return {};
  }

  void abort() override {
    shared.aborted = true;
    shared.eventCompleted.notify();
    cpu->abort();
  }

private:
  std::unique_ptr<Backend> cpu;
  Shared shared;
};

} // namespace

llvm::Expected<std::unique_ptr<Session>> openOnTestBackend(plan::Plan plan, TestBackendOptions behaviour,
                                                           const SessionOptions &options) {
  auto shared = std::make_shared<const plan::Plan>(std::move(plan));
  ALLOT_ASSIGN(std::unique_ptr<Backend> cpu, loadBackend("cpu", *shared, {}));
  return openSession(shared, options, std::make_unique<TestBackend>(std::move(cpu), std::move(behaviour)));
}

} // namespace allot::test
