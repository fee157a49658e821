# The build for sanitizers and clang-tidy, run through cmake-js: `npm run build:cmake`.
# Sources, defines and include directories are listed in deps/build-inputs.mjs.
cmake_minimum_required(VERSION 3.19)
project(nats_native LANGUAGES C CXX)

set(SANITIZE "" CACHE STRING "Sanitizers for the addon and cnats, such as address,undefined or thread")
find_program(NODE_EXECUTABLE node REQUIRED)
if(NOT CMAKE_JS_INC)
  message(FATAL_ERROR "Run this through cmake-js, which finds Node's headers and OpenSSL's among them.")
endif()

get_filename_component(root "${CMAKE_CURRENT_SOURCE_DIR}" DIRECTORY)
if(WIN32)
  set(os win)
elseif(APPLE)
  set(os mac)
else()
  set(os linux)
endif()

foreach(name cnats_sources cnats_defines cnats_includes addon_sources addon_defines addon_includes)
  execute_process(
    COMMAND "${NODE_EXECUTABLE}" "${root}/deps/print-build-inputs.mjs" ${name} ${os}
    OUTPUT_VARIABLE lines OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  string(REPLACE "\n" ";" ${name} "${lines}")
  if(NOT name MATCHES "_defines$")
    list(TRANSFORM ${name} PREPEND "${root}/")
  endif()
endforeach()

set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
find_package(Threads REQUIRED)

if(NOT MSVC)
  add_compile_options(-ffunction-sections -fdata-sections)
endif()
if(SANITIZE)
  add_compile_options(-fsanitize=${SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g -O1)
  add_link_options(-fsanitize=${SANITIZE})
endif()

add_library(cnats STATIC ${cnats_sources})
target_compile_definitions(cnats PUBLIC ${cnats_defines})
target_include_directories(cnats SYSTEM PUBLIC ${cnats_includes} ${CMAKE_JS_INC})
target_link_libraries(cnats PUBLIC Threads::Threads)

add_library(nats_native MODULE ${addon_sources})
set_target_properties(nats_native PROPERTIES PREFIX "" SUFFIX ".node")
target_compile_definitions(nats_native PRIVATE ${addon_defines})
target_include_directories(nats_native PRIVATE ${addon_includes})
# As a system directory, node-addon-api stays out of clang-tidy's reports wherever the checkout is.
list(GET addon_includes -1 addon_api)
target_include_directories(nats_native SYSTEM PRIVATE ${addon_api})
target_link_libraries(nats_native PRIVATE cnats ${CMAKE_DL_LIBS})

if(MSVC)
  target_compile_options(cnats PRIVATE /w)
else()
  # cnats's parsers let signed integers overflow on outsized input; -fwrapv defines the result.
  target_compile_options(cnats PRIVATE -fwrapv -w)
  target_compile_options(nats_native PRIVATE -Wall -Wextra -Wno-unused-parameter)
endif()

if(WIN32)
  target_link_libraries(cnats PUBLIC ws2_32)
elseif(APPLE)
  target_link_options(nats_native PRIVATE LINKER:-undefined,dynamic_lookup)
else()
  target_link_options(nats_native PRIVATE LINKER:--gc-sections)
endif()

if(SANITIZE)
  add_library(probe MODULE test/probe.cc)
  set_target_properties(probe PROPERTIES PREFIX "" SUFFIX ".node")
  target_compile_definitions(probe PRIVATE ${addon_defines})
  target_include_directories(probe PRIVATE ${addon_includes} ${CMAKE_JS_INC})
endif()
