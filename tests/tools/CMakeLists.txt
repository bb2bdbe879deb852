allot_test(tools_tests MachineTest.cpp ReportTest.cpp TextTest.cpp LINK allot_tools)

file(GLOB scripts CONFIGURE_DEPENDS test_*.py)
foreach(script ${scripts})
  cmake_path(GET script STEM name)
  add_test(NAME ${name} COMMAND Python::Interpreter -B -m unittest ${name}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT ALLOT_BUILD=${PROJECT_BINARY_DIR})
endforeach()
