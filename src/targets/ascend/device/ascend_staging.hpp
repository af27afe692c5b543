namespace mt {

// Stands in for an array that the transfers cannot address, with a copy that they can. An array is runs of
// adjacent bytes, which up to four axes place.
class Staging {
 public:
  struct Axis {
    int64_t count;
    int64_t* stride;
  };
  struct Needs {
    // In bytes, of the address and of every stride.
    int64_t alignment;
    // Zeros follow each run, up to a multiple of the alignment.
    bool pads;
  };

  explicit Staging(aclrtStream stream) : stream_(stream) {}
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging() {
    if (copy_ == nullptr) return;
    aclrtSynchronizeStream(stream_);
    aclrtFree(copy_);
  }

  // If the array falls short, `data` and its strides become the copy's. The innermost axis comes first.
  aclError copy_in(uint8_t*& data, Needs needs, int64_t run_bytes, int64_t unit_bytes, Axis axis0 = {},
                   Axis axis1 = {}, Axis axis2 = {}, Axis axis3 = {}) {
    const Axis axes[] = {axis0, axis1, axis2, axis3};
    int64_t offsets = reinterpret_cast<int64_t>(data) | (needs.pads ? run_bytes : 0);
    int64_t bytes = (run_bytes + needs.alignment - 1) / needs.alignment * needs.alignment;
    for (int axis = 0; axis < 4 && axes[axis].stride != nullptr; ++axis) {
      counts_[axis] = axes[axis].count;
      pitches_[axis] = *axes[axis].stride * unit_bytes;
      copy_pitches_[axis] = bytes;
      offsets |= pitches_[axis];
      bytes *= counts_[axis];
    }
    if (bytes == 0 || offsets % needs.alignment == 0) return ACL_SUCCESS;

    void* memory = nullptr;
    if (aclError error = aclrtMalloc(&memory, bytes, ACL_MEM_MALLOC_HUGE_FIRST)) return error;
    array_ = data;
    data = copy_ = static_cast<uint8_t*>(memory);
    run_bytes_ = run_bytes;
    for (int axis = 0; axis < 4 && axes[axis].stride != nullptr; ++axis) {
      *axes[axis].stride = copy_pitches_[axis] / unit_bytes;
    }
    if (needs.pads) {
      if (aclError error = aclrtMemsetAsync(copy_, bytes, 0, bytes, stream_)) return error;
    }
    return move(3, copy_, copy_pitches_, array_, pitches_);
  }

  aclError copy_out() const {
    return copy_ == nullptr ? ACL_SUCCESS : move(3, array_, pitches_, copy_, copy_pitches_);
  }

 private:
  aclError move(int axis, uint8_t* to, const int64_t* to_pitches, const uint8_t* from,
                const int64_t* from_pitches) const {
    constexpr aclrtMemcpyKind kKind = ACL_MEMCPY_DEVICE_TO_DEVICE;
    constexpr int64_t kLongestSide = 5000000;
    if (axis < 0) return aclrtMemcpyAsync(to, run_bytes_, from, run_bytes_, kKind, stream_);
    const bool is_matrix = axis == 0 && pitches_[0] >= run_bytes_ && run_bytes_ <= kLongestSide;
    const int64_t step = is_matrix ? kLongestSide : 1;
    for (int64_t left = counts_[axis]; left > 0; left -= step) {
      const aclError error = is_matrix
                                 ? aclrtMemcpy2dAsync(to, to_pitches[0], from, from_pitches[0], run_bytes_,
                                                      left < step ? left : step, kKind, stream_)
                                 : move(axis - 1, to, to_pitches, from, from_pitches);
      if (error != ACL_SUCCESS) return error;
      to += step * to_pitches[axis];
      from += step * from_pitches[axis];
    }
    return ACL_SUCCESS;
  }

  aclrtStream stream_;
  uint8_t* array_ = nullptr;
  uint8_t* copy_ = nullptr;
  int64_t run_bytes_ = 0;
  int64_t counts_[4] = {1, 1, 1, 1};
  int64_t pitches_[4] = {};
  int64_t copy_pitches_[4] = {};
};

}  // namespace mt
