#include "runtime/backend/Signal.h"

#include <algorithm>
#include <thread>
#include <utility>

namespace allot::runtime {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

bool spinUntil(llvm::function_ref<bool()> ready) {
  constexpr int spinCount = 24;
  for (int spin = 0; spin < spinCount; ++spin) {
    if (ready())
      return true;
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }
  return false;
}

/// On a free core a yield is a spin, and on a shared one it runs the thread that we wait for. But beside an
/// unrelated busy thread it costs a whole time slice, where a sleeper would be woken at once. So after two
/// slow yields close together, this thread goes straight to sleep for a while. One alone is any passing
/// interruption.
bool yieldUntil(llvm::function_ref<bool()> ready) {
  // The patience outlasts the Python that runs between two calls of a small model, since a wake-up costs more
  // than such a call.
  constexpr Clock::duration patience = 500us, slowYield = 500us, longestRest = 200ms;
  constexpr int restPerLoss = 30;
  thread_local Clock::time_point restUntil, waryUntil;
  Clock::time_point now = Clock::now(), end = now + patience;
  while (now >= restUntil && now < end) {
    std::this_thread::yield();
    Clock::time_point before = std::exchange(now, Clock::now());
    if (now - before > slowYield) {
      Clock::duration rest = std::min((now - before) * restPerLoss, longestRest);
      restUntil = before < waryUntil ? now + rest : now;
      waryUntil = restUntil + rest;
    }
    if (ready())
      return true;
  }
  return false;
}

} // namespace

void Signal::notify() {
  if (sleepers == 0)
    return;
  // A sleeper holds the lock from its last test of the condition until it is asleep.
  mutex.lock();
  mutex.unlock();
  wakeUp.notify_all();
}

bool Signal::waitFor(llvm::function_ref<bool()> ready, std::chrono::microseconds timeout) {
  if (spinUntil(ready) || yieldUntil(ready))
    return true;
  std::unique_lock lock(mutex);
  ++sleepers;
  bool result = wakeUp.wait_for(lock, timeout, ready);
  --sleepers;
  return result;
}

void Signal::wait(llvm::function_ref<bool()> ready) {
  while (!waitFor(ready, 1h)) {
  }
}

void pollUntil(llvm::function_ref<bool()> ready) {
  // `ready` is not asked again once it has held.
  for (bool isReady = spinUntil(ready) || yieldUntil(ready); !isReady; isReady = ready() || yieldUntil(ready))
    std::this_thread::sleep_for(50us);
}

void pollPatiently(llvm::function_ref<bool()> ready) {
  // A network's buffers last for about the longest sleep.
  constexpr Clock::duration shortestSleep = 20us, longestSleep = 500us;
  constexpr int waitPerSleep = 32;
  Clock::time_point start = Clock::now();
  for (bool isReady = spinUntil(ready) || yieldUntil(ready); !isReady; isReady = ready())
    std::this_thread::sleep_for(
        std::clamp((Clock::now() - start) / waitPerSleep, shortestSleep, longestSleep));
}

} // namespace allot::runtime
