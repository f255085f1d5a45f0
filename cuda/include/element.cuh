// An element of WIDTH bytes, for kernels that move data without knowing its type.
#pragma once

#include "numbers.cuh"

using Element =
    Packet<std::conditional_t<WIDTH == 1, uint8_t, std::conditional_t<WIDTH == 2, uint16_t, uint32_t>>,
           (WIDTH + 3) / 4>;
