# Built against an installed Tickwise: cmake -S examples -B /tmp/examples -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.25)
project(tickwise_examples LANGUAGES C CXX)

find_package(tickwise 0.1 REQUIRED)

add_executable(chat chat.cpp)
target_link_libraries(chat PRIVATE tickwise::tickwise)

add_executable(chat_c chat.c)
target_link_libraries(chat_c PRIVATE tickwise::tickwise)
