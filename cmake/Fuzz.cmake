# The whole of a build with ALLOT_FUZZ: the readers of files, instrumented by Clang, and a fuzzer for each.
# Abseil's tables and mangled names must stay as they are in the libraries that GCC built.
add_compile_options(-fsanitize=fuzzer-no-link,address,undefined -fno-sanitize=vptr,function -fno-sanitize-recover=all
                    -gline-tables-only -DNDEBUG_SANITIZER -fclang-abi-compat=17)
add_link_options(-fsanitize=address,undefined)

add_subdirectory(ir)
add_subdirectory(frontend)
add_subdirectory(tests/fuzz)

# Most of the time goes on these headers.
set(common <llvm/ADT/StringExtras.h> <llvm/ADT/StringSet.h> <llvm/Support/FormatVariadic.h> <map> <set>)
target_precompile_headers(allot_graph PRIVATE ${common} ${PROJECT_SOURCE_DIR}/ir/graph/Builder.h)
target_precompile_headers(allot_frontend PRIVATE ${common} ${PROJECT_SOURCE_DIR}/ir/graph/Builder.h <onnx/onnx_pb.h>)
foreach(library allot_cluster allot_plan allot_support)
  target_precompile_headers(${library} PRIVATE ${common} <llvm/Support/Error.h>)
endforeach()
