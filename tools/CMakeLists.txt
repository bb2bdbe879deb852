add_subdirectory(report)
add_subdirectory(selftest)

find_package(CLI11 REQUIRED CONFIG)

allot_library(allot_tools
  commandline/FlagList.cpp commandline/Main.cpp Diagnostics.cpp Flags.cpp Opt.cpp Source.cpp
  Bench.cpp Compare.cpp Explain.cpp
  FrozenLayers.cpp Inspect.cpp Run.cpp
  JobCluster.cpp Machine.cpp Selftest.cpp
  machine/ClusterCommand.cpp machine/MeasureDevices.cpp machine/MeasureLinks.cpp machine/Overview.cpp
  machine/ProbeModels.cpp machine/SavedMeasurements.cpp machine/TimedRuns.cpp
  DataFlags.cpp Export.cpp Progress.cpp Stream.cpp Train.cpp Validation.cpp
  train/Checkpointer.cpp train/Loader.cpp train/Log.cpp train/Position.cpp train/Schedule.cpp train/Trainer.cpp
  LINK allot_codegen allot_data_formats allot_frontend allot_passes allot_plan_file allot_report allot_selftest CLI11::CLI11)
set_source_files_properties(commandline/Main.cpp PROPERTIES COMPILE_DEFINITIONS ALLOT_VERSION="${PROJECT_VERSION}")

add_executable(allot AllotMain.cpp)
target_link_libraries(allot PRIVATE allot_tools)
add_dependencies(allot allot-cpu)

add_executable(allot-opt AllotOptMain.cpp)
target_link_libraries(allot-opt PRIVATE allot_tools)
