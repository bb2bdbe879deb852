allot_library(allot_passes
  AddLoss.cpp AddOptimizer.cpp Analysis.cpp BucketGradients.cpp ClipGradients.cpp Differentiate.cpp
  FoldScales.cpp FormRegions.cpp Freeze.cpp Glob.cpp MergeRegions.cpp MixPrecision.cpp Objectives.cpp Options.cpp Partition.cpp Pipeline.cpp
  Recipe.cpp Regions.cpp Simplify.cpp Updater.cpp
  placement/Apply.cpp placement/Budget.cpp placement/Choices.cpp placement/Constraints.cpp placement/Decisions.cpp
  placement/Eliminate.cpp placement/LayoutTable.cpp placement/Narrow.cpp placement/Pins.cpp placement/Place.cpp
  placement/Prices.cpp placement/Problem.cpp placement/Spaces.cpp
  LINK allot_graph allot_cluster)
