cmake_minimum_required(VERSION 3.22)
project(liefm LANGUAGES CXX)

option(LIEFM_WERROR "Treat compiler warnings as errors" OFF)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

# The kernel bodies are printed from liefm/formulas, again whenever a formula changes.
file(GLOB generator CONFIGURE_DEPENDS liefm/formulas/*.py liefm/codegen/*.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${generator})
execute_process(
  COMMAND ${Python_EXECUTABLE} -B -E -S -m liefm.codegen.cpp ${CMAKE_BINARY_DIR}/generated
  WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}
  OUTPUT_VARIABLE bodies
  COMMAND_ERROR_IS_FATAL ANY)

# Never -ffast-math: the formulas rely on NaN and on the order of their roundings.
set(arithmetic -fno-math-errno -ffp-contract=fast)
set(options ${arithmetic} -Wall -Wextra $<$<BOOL:${LIEFM_WERROR}>:-Werror>)

nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS csrc/module.cpp csrc/loop.cpp csrc/scan.cpp)
target_compile_options(_native PRIVATE ${options})
install(TARGETS _native LIBRARY DESTINATION liefm/kernels)
# Bodies that are compiled at run time, such as those of fused functions, include these.
install(FILES csrc/kernel.h csrc/simd.h csrc/transpose.h csrc/pieces.h csrc/ports.h
        DESTINATION liefm/kernels/include)

function(add_instruction_set name)
  add_library(${name} OBJECT ${bodies})
  target_include_directories(${name} PRIVATE csrc)
  string(JOIN " " flags ${arithmetic} ${ARGN})
  target_compile_definitions(${name} PRIVATE LIEFM_ISA=${name} LIEFM_FLAGS="${flags}")
  target_compile_options(${name} PRIVATE ${options} ${ARGN})
  target_link_libraries(_native PRIVATE ${name})
endfunction()

add_instruction_set(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(avx2 -mavx2 -mfma -mf16c)
  add_instruction_set(avx512 -mavx512f -mavx512dq -mavx512vl -mavx512bw -mfma -mf16c)
endif()
