#pragma once

// Some programs include this header beside the parser's, and use nothing of its own.

#include "NvOnnxParser.h"
