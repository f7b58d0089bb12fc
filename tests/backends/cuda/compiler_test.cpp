#include "backends/cuda/compiler.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <random>
#include <thread>

#include "backends/cuda/source.h"

namespace ingot::cuda {
namespace {

TEST(Compiler, GivesTheSameCodeOnMoreThreadsThanOneNvrtcServes) {
  const auto compile_anew = [] {
    KernelWriter writer("backends/cuda/kernels/common.cuh");
    writer.line("// {}, which no cache has seen.", std::random_device()());
    const Launch launch = std::move(writer).finish({.name = "nothing", .threads = 32}, "wait_for_previous_kernel(p);");
    return std::string(compile(launch, Target::named("sm_90")).text());
  };
  const std::string alone = compile_anew();
  std::vector<std::string> together(20);
  {
    std::vector<std::jthread> threads;
    threads.reserve(together.size());
    for (std::string& code : together) threads.emplace_back([&] { code = compile_anew(); });
  }
  for (const std::string& code : together) EXPECT_TRUE(code == alone);
}

}  // namespace
}  // namespace ingot::cuda
