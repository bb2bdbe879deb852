# The Python package, which imports from build/python. One module serves every CPython from 3.12 on.
find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module Development.SABIModule)
find_package(nanobind 2 REQUIRED CONFIG PATHS ${Python_SITELIB}/nanobind/cmake)

set(package ${CMAKE_CURRENT_BINARY_DIR}/allot)
nanobind_add_module(allot_native STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN allot Native.cpp)
target_link_libraries(allot_native PRIVATE Allot::compiler)
allot_isolate(allot_native)
set_target_properties(allot_native PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package}
                                              INSTALL_RPATH "$ORIGIN/lib" BUILD_WITH_INSTALL_RPATH ON)

# An installed package holds bin/ and lib/. This one links to them and to its sources, so an edit needs no build.
file(MAKE_DIRECTORY ${package})
file(GLOB entries CONFIGURE_DEPENDS allot/*)
foreach(entry IN LISTS entries CMAKE_RUNTIME_OUTPUT_DIRECTORY CMAKE_LIBRARY_OUTPUT_DIRECTORY)
  cmake_path(GET entry FILENAME name)
  file(CREATE_LINK ${entry} ${package}/${name} SYMBOLIC)
endforeach()

add_custom_target(allot_python)
add_dependencies(allot_python allot_native allot)
