#pragma once

// Shapes of a fixed rank.

#include "NvInferRuntimeBase.h"

namespace nvinfer1 {

class Dims2 : public Dims {
 public:
  Dims2() : Dims2(0, 0) {}
  Dims2(int64_t d0, int64_t d1) : Dims{2, {d0, d1}} {}
};

class Dims3 : public Dims {
 public:
  Dims3() : Dims3(0, 0, 0) {}
  Dims3(int64_t d0, int64_t d1, int64_t d2) : Dims{3, {d0, d1, d2}} {}
};

class Dims4 : public Dims {
 public:
  Dims4() : Dims4(0, 0, 0, 0) {}
  Dims4(int64_t d0, int64_t d1, int64_t d2, int64_t d3) : Dims{4, {d0, d1, d2, d3}} {}
};

class DimsHW : public Dims2 {
 public:
  DimsHW() = default;
  DimsHW(int64_t height, int64_t width) : Dims2(height, width) {}
  int64_t& h() { return d[0]; }
  int64_t h() const { return d[0]; }
  int64_t& w() { return d[1]; }
  int64_t w() const { return d[1]; }
};

class DimsCHW : public Dims3 {
 public:
  DimsCHW() = default;
  DimsCHW(int64_t channels, int64_t height, int64_t width) : Dims3(channels, height, width) {}
  int64_t& c() { return d[0]; }
  int64_t c() const { return d[0]; }
  int64_t& h() { return d[1]; }
  int64_t h() const { return d[1]; }
  int64_t& w() { return d[2]; }
  int64_t w() const { return d[2]; }
};

class DimsNCHW : public Dims4 {
 public:
  DimsNCHW() = default;
  DimsNCHW(int64_t batch, int64_t channels, int64_t height, int64_t width) : Dims4(batch, channels, height, width) {}
  int64_t& n() { return d[0]; }
  int64_t n() const { return d[0]; }
  int64_t& c() { return d[1]; }
  int64_t c() const { return d[1]; }
  int64_t& h() { return d[2]; }
  int64_t h() const { return d[2]; }
  int64_t& w() { return d[3]; }
  int64_t w() const { return d[3]; }
};

}  // namespace nvinfer1
