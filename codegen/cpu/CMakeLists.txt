set(sources Arithmetic.cpp KernelArguments.cpp KernelCompiler.cpp KernelEmitter.cpp Lowering.cpp Memory.cpp Reducer.cpp
            LoopSchedule.cpp StageProfile.cpp Tile.cpp TileEvaluator.cpp VectorMath.cpp)
llvm_map_components_to_libnames(llvm_libraries OrcJIT ScalarOpts nativecodegen)
allot_library(allot_llvm_emitter ${sources} LINK allot_kernel_simplify ${llvm_libraries})

# The emitter's version is a digest of its sources, so that no change to it can meet stale code in a cache.
file(GLOB versioned_files *.h *.cpp ../kernel/*.h ../kernel/*.cpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${versioned_files})
set(version "")
foreach(file IN LISTS versioned_files)
  file(SHA256 ${file} digest)
  string(SHA256 version "${version}${digest}")
endforeach()
set_source_files_properties(KernelCompiler.cpp PROPERTIES COMPILE_DEFINITIONS ALLOT_EMITTER_VERSION="${version}")
