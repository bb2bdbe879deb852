# The programs go to bin/ and the backends to lib/. The environment's libraries that they load are copied to
# lib/allot/, so that an installation outlives the checkout and shadows nothing else under its prefix.
set(installed allot allot-opt allot-cpu)
# The compiler adds the environment's lib/ itself. CMake would pad a path that it had to change on installing with
# empty entries, which make the loader search the current folder.
set_target_properties(${installed} PROPERTIES INSTALL_RPATH "$ORIGIN/../lib/allot" BUILD_WITH_INSTALL_RPATH ON)
install(TARGETS ${installed} RUNTIME_DEPENDENCY_SET loaded RUNTIME DESTINATION bin LIBRARY DESTINATION lib)
install(CODE "if(POLICY CMP0207)\n  cmake_policy(SET CMP0207 NEW)\nendif()")
install(RUNTIME_DEPENDENCY_SET loaded DESTINATION lib/allot
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|dl|m|pthread|rt)\\.so")
# CUDA's own libraries are gigabytes, so they stay where they were found. LD_LIBRARY_PATH can choose others.
if(ALLOT_CUDA)
  set(folders "$ORIGIN/../lib/allot")
  foreach(library cudart nvrtc cublasLt cudnn nccl)
    get_target_property(file Cuda::${library} IMPORTED_LOCATION)
    cmake_path(GET file PARENT_PATH folder)
    list(APPEND folders ${folder})
  endforeach()
  list(REMOVE_DUPLICATES folders)
  set_target_properties(allot-cuda PROPERTIES INSTALL_RPATH "${folders}" BUILD_WITH_INSTALL_RPATH ON)
  install(TARGETS allot-cuda LIBRARY DESTINATION lib)
endif()
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION share/doc/allot)
