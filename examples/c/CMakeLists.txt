# cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(nearwire_examples C)

find_package(nearwire 0.1 REQUIRED)

add_executable(ping_pong ping_pong.c)
target_link_libraries(ping_pong PRIVATE nearwire::nearwire)

add_executable(ranks ranks.c runtime.c)
target_link_libraries(ranks PRIVATE nearwire::static)
