cmake_minimum_required(VERSION 3.16)
project(Client LANGUAGES CXX)

find_package(Ingot 0.1 REQUIRED)
add_executable(client client.cpp)
target_link_libraries(client PRIVATE Ingot::onnx)
