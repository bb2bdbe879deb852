#pragma once

#include "codegen/report/Report.h"
#include "ir/graph/Graph.h"
#include "passes/placement/Mesh.h"

// How the compile driver fills a report, in the order that it calls these.
namespace allot {

/// Whether it has a BatchNorm in training mode.
bool takesBatchStatistics(const Graph &graph);

/// Sets all that does not depend on the placement: the settings but for `strategy`, the model's operations,
/// and the devices' capacities.
void describeSettings(Report &report, const Module &module, const CompileOptions &options);

/// For options in which the search has settled the degrees and all that goes with them.
Report::Degrees describeDegrees(const Graph &graph, const CompileOptions &options);

/// Sets `files`, `degrees`, `segments` and `layers`, from a placed module that has its regions and is not yet
/// partitioned. `mesh` is null for a free placement.
void describePlacement(Report &report, const Module &module, const CompileOptions &options, const Mesh *mesh);

/// Sets the main program's time, collectives and memory.
void describePlan(Report &report, const plan::Plan &plan, const CompileOptions &options);

/// Adds what only the chosen plan needs (its other programs, other precisions, its traffic and the machine),
/// and stores the report in the plan.
void finishReport(Report &report, plan::Plan &plan, const CompileOptions &options);

} // namespace allot
