# Builds AddScalarPlugin.so in the current folder: make INGOT=/where/ingot/is/installed
# Without nvcc the plugin has only its host path.

INGOT ?= /usr/local
INCLUDE ?= $(INGOT)/include
LIB ?= $(INGOT)/lib
NVCC ?= $(shell command -v nvcc)
VPATH := $(dir $(lastword $(MAKEFILE_LIST)))

ifeq ($(NVCC),)
AddScalarPlugin.so: plugin.cpp kernel.h
	$(CXX) -std=c++17 -O2 -shared -fPIC -I"$(INCLUDE)" $< -L"$(LIB)" -lingot -o $@
else
AddScalarPlugin.so: plugin.cpp kernel.cu kernel.h
	"$(NVCC)" -std=c++17 -O2 -shared -Xcompiler -fPIC -DWITH_CUDA -I"$(INCLUDE)" $(filter-out %.h,$^) -L"$(LIB)" -lingot -o $@
endif
