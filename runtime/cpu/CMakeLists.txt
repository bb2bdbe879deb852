find_package(dnnl 3.13.1 REQUIRED CONFIG)
find_package(OpenMP REQUIRED COMPONENTS CXX)

add_library(allot-cpu MODULE
  Barriers.cpp Collective.cpp Convolution.cpp CommunicationQueue.cpp CpuBackend.cpp Depthwise.cpp FilterGradient.cpp
  HostMemory.cpp InputGradient.cpp InstructionSet.cpp KeptWeights.cpp LibraryCalls.cpp Matmul.cpp
  MatmulExtras.cpp Move.cpp Primitives.cpp RankRoute.cpp Spinning.cpp
  Team.cpp Winograd.cpp WinogradFilterGradient.cpp WinogradTiles.cpp)
target_link_libraries(allot-cpu PRIVATE allot_backend allot_llvm_emitter DNNL::dnnl OpenMP::OpenMP_CXX)
# Its LLVM must not meet the one in the program that loads it.
target_link_options(allot-cpu PRIVATE LINKER:--exclude-libs,ALL LINKER:--gc-sections)
set_source_files_properties(Depthwise.cpp FilterGradient.cpp InputGradient.cpp LibraryCalls.cpp Move.cpp Primitives.cpp
  Winograd.cpp WinogradFilterGradient.cpp WinogradTiles.cpp
  PROPERTIES COMPILE_OPTIONS -O3)

# The functions of ir/plan/Functions.h.
target_sources(allot-cpu PRIVATE Attention.cpp AttentionTiles.cpp Sort.cpp)
set_source_files_properties(Attention.cpp AttentionTiles.cpp PROPERTIES COMPILE_OPTIONS -O3)

function(allot_vector_kernels isa)
  add_library(allot_${isa}_kernels OBJECT vector/Multiply.cpp vector/Softmax.cpp vector/Table.cpp vector/Taps.cpp
    vector/Transforms.cpp)
  target_link_libraries(allot_${isa}_kernels PRIVATE allot_backend)
  target_compile_definitions(allot_${isa}_kernels PRIVATE ALLOT_ISA=${isa})
  target_compile_options(allot_${isa}_kernels PRIVATE -O2 -ffp-contract=fast ${ARGN})
  target_link_libraries(allot-cpu PRIVATE allot_${isa}_kernels)
endfunction()
allot_vector_kernels(sse2)
allot_vector_kernels(avx2 -mavx2 -mfma)
allot_vector_kernels(avx512 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma)

# Whatever opens a session needs the plug-in.
add_dependencies(allot_runtime allot-cpu)
