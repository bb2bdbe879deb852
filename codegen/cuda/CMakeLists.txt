allot_library(allot_cuda_emitter CudaEmitter.cpp Count.cpp Launches.cpp Mapping.cpp Pass.cpp Preamble.cpp Scope.cpp
              Syntax.cpp WriteOwners.cpp WriteTeams.cpp WriteTiles.cpp LINK allot_kernel_simplify)
