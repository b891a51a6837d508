# qkern generate -o build/qkern
# cmake -S examples -B build/example -DQKERN_DIR="$PWD/build/qkern"
# cmake --build build/example
cmake_minimum_required(VERSION 3.16)
project(conv_block LANGUAGES C)

set(QKERN_DIR "${PROJECT_SOURCE_DIR}/../build/qkern" CACHE PATH "Written by `qkern generate -o`")
add_subdirectory("${QKERN_DIR}" qkern)

add_executable(conv_block conv_block.c)
target_link_libraries(conv_block PRIVATE qkern::qkern)
