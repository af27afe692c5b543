#pragma once

#include "microtile/error.hpp"
#include "microtile/export.hpp"
#include "microtile/kernel.hpp"
#include "microtile/language.hpp"
#include "microtile/ops.hpp"
#include "microtile/report.hpp"
#include "microtile/tensor.hpp"
#include "microtile/types.hpp"
