#include "tools/report/Trace.h"

#include "codegen/report/Report.h"
#include "ir/support/Units.h"
#include "tools/report/StepFacts.h"

#include <llvm/Support/FormatVariadic.h>
#include <llvm/Support/JSON.h>

#include <cmath>
#include <set>

namespace allot {
namespace {
namespace json = llvm::json;

/// Whole nanoseconds, so that rounding cannot make a span overlap the next.
void writeMicroseconds(json::OStream &out, llvm::StringRef key, int64_t nanoseconds) {
  out.attributeBegin(key);
  out.rawValue(llvm::formatv("{0:F3}", static_cast<double>(nanoseconds) / 1e3).str());
  out.attributeEnd();
}

void writeName(json::OStream &out, llvm::StringRef kind, int process, int thread, const std::string &name) {
  out.value(json::Object{{"ph", "M"},
                         {"name", kind},
                         {"pid", process},
                         {"tid", thread},
                         {"args", json::Object{{"name", name}}}});
}

void writeTimeline(json::OStream &out, const plan::Plan &plan, const plan::Program &program, int64_t batch,
                   int process, const NamedTimeline &named) {
  writeName(out, "process_name", process, 0, asUtf8(named.name));
  std::set<int> threads;
  for (const SimulatedStep &span : named.timeline.steps) {
    const plan::Step &step = program.steps[span.step];
    std::optional<int64_t> bytes = transferredBytes(plan, program, step, batch);
    bool isTransfer = bytes || span.queue == SimulatedStep::Transfer;
    // Perfetto wants thread numbers that differ between processes, and are not 0.
    int thread = 2 * (process * plan.deviceCount() + span.device) + isTransfer + 1;
    if (threads.insert(thread).second)
      writeName(out, "thread_name", process, thread,
                llvm::formatv("device {0} {1}", span.device, isTransfer ? "transfers" : "compute"));
    out.object([&] {
      out.attribute("ph", "X");
      out.attribute("name", asUtf8(step.label));
      out.attribute("cat", bytes ? "transfer" : "compute");
      out.attribute("pid", process);
      out.attribute("tid", thread);
      writeMicroseconds(out, "ts", toNanoseconds(span.beginSeconds));
      writeMicroseconds(out, "dur", toNanoseconds(span.endSeconds) - toNanoseconds(span.beginSeconds));
      out.attributeObject("args", [&] {
        out.attribute("step", span.step);
        if (bytes)
          out.attribute("bytes", *bytes);
      });
    });
  }
}

} // namespace

void writeTrace(const plan::Plan &plan, const plan::Program &program, int64_t batch,
                llvm::ArrayRef<NamedTimeline> timelines, llvm::raw_ostream &out) {
  json::OStream events(out);
  events.object([&] {
    events.attribute("displayTimeUnit", "ms");
    events.attribute("otherData", json::Object{{"version", 1}, {"program", asUtf8(program.name)}});
    events.attributeArray("traceEvents", [&] {
      for (auto [index, named] : llvm::enumerate(timelines))
        writeTimeline(events, plan, program, batch, static_cast<int>(index) + 1, named);
    });
  });
  out << "\n";
}

} // namespace allot
