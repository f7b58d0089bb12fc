#pragma once

// Each macro implements an interface's setNAME and getNAME over the variable `field`, and calls the class's `changed()`
// after a change.

#define INGOT_PROPERTY(Type, NAME, field) INGOT_ACCESSORS(Type, Type, NAME, field, field)
#define INGOT_DIMS_PROPERTY(NAME, field) INGOT_ACCESSORS(const nvinfer1::Dims&, nvinfer1::Dims, NAME, field, field)
/// For a field that is optional.
#define INGOT_DEFAULTED_PROPERTY(Type, NAME, field, fallback) \
  INGOT_ACCESSORS(Type, Type, NAME, field, (field) ? *(field) : (fallback))

#define INGOT_ACCESSORS(Argument, Type, NAME, field, current) \
  void set##NAME(Argument value) noexcept override {          \
    (field) = value;                                          \
    this->changed();                                          \
  }                                                           \
  Type get##NAME() const noexcept override { return static_cast<Type>(current); }
