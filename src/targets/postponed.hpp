// Device memory that was dropped at a time when it could not be freed waits here for the next allocation.
#pragma once

#include <memory>

namespace microtile {

void postpone(std::shared_ptr<void> memory);
/// For a graph to call as it is destroyed, from a thread on which the driver may not be called back. Takes a
/// `std::shared_ptr<void>` that was made with new.
void postpone_share(void* share);
void free_postponed();

}  // namespace microtile
