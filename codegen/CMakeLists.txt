add_subdirectory(kernel)
add_subdirectory(llvm)
add_subdirectory(cuda)

allot_library(allot_codegen
  AssignBuffers.cpp Assignments.cpp AssignStrides.cpp Compile.cpp Describe.cpp Driver.cpp Fusion.cpp
  InputBounds.cpp KernelBuilder.cpp Layers.cpp Lower.cpp NodeRoles.cpp Report.cpp Schedule.cpp Scratch.cpp
  Segments.cpp SetupSteps.cpp Simulate.cpp SizeTable.cpp Store.cpp Strided.cpp
  Evidence.cpp StepWork.cpp
  Candidate.cpp Contest.cpp Replicas.cpp
  LINK allot_passes)
