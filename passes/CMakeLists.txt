allot_library(allot_passes
  AddLoss.cpp AddOptimizer.cpp Analysis.cpp BucketGradients.cpp Differentiate.cpp FormRegions.cpp Freeze.cpp Glob.cpp
  MergeRegions.cpp Options.cpp Partition.cpp Pipeline.cpp Regions.cpp Simplify.cpp
  placement/Apply.cpp placement/Choices.cpp placement/Constraints.cpp placement/Eliminate.cpp placement/Pins.cpp
  placement/Place.cpp placement/Prices.cpp
  LINK allot_graph allot_cluster)
