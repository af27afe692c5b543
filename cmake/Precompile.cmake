# Each file would otherwise spend a second or more on parsing these.
set(common_headers <algorithm> <array> <cmath> <functional> <memory> <optional> <span> <string> <unordered_map>
                   <variant> <vector> <fmt/format.h> <fmt/ranges.h>)
target_precompile_headers(microtile PRIVATE ${common_headers})
if(MICROTILE_TESTS)
  target_precompile_headers(microtile_tests PRIVATE ${common_headers} <random> <gmock/gmock.h> <gtest/gtest.h>)
endif()
