#pragma once

#include "plan/trace.h"
