# An application that links an installed Allot. Copy this folder anywhere; see docs/library.md.
cmake_minimum_required(VERSION 3.20)
project(AllotEmbed LANGUAGES C CXX)

find_package(Allot 0.1 REQUIRED)
set(CLUSTER cpu:2 CACHE STRING "The devices to train and infer on, as for allot --cluster")
set(CMAKE_CXX_STANDARD 17)

add_executable(train train.cpp)
target_link_libraries(train PRIVATE Allot::compiler)
add_executable(infer infer.cpp)
target_link_libraries(infer PRIVATE Allot::runtime)
add_executable(finetune finetune.c)
target_link_libraries(finetune PRIVATE Allot::runtime)

enable_testing()
add_test(NAME train COMMAND train ${PROJECT_SOURCE_DIR}/ring.pbtxt ${CLUSTER} ring.allot)
add_test(NAME infer COMMAND infer ring.allot)
add_test(NAME finetune COMMAND finetune ring.allot ring.checkpoint)
set_tests_properties(train PROPERTIES FIXTURES_SETUP plan)
set_tests_properties(infer finetune PROPERTIES FIXTURES_REQUIRED plan)
set_tests_properties(infer PROPERTIES PASS_REGULAR_EXPRESSION "inside\n[^\n]*outside\n[^\n]*outside\n$")
