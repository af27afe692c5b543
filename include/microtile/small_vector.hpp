#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <stdexcept>
#include <type_traits>
#include <utility>
#include <vector>

namespace microtile {

/// A vector of plain values that holds up to `Inline` of them without the heap. It converts to and from
/// std::vector. Unlike that, it invalidates its iterators when it is moved.
template <class T, std::size_t Inline>
class SmallVector {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  using value_type = T;
  using size_type = std::size_t;
  using iterator = T*;
  using const_iterator = const T*;

  // NOLINTNEXTLINE(modernize-use-equals-default): `SmallVector{}` would then zero the storage.
  SmallVector() {}
  explicit SmallVector(std::size_t count, T value = {}) { resize(count, value); }
  template <std::input_iterator Iterator>
  SmallVector(Iterator first, Iterator last) {
    if constexpr (std::random_access_iterator<Iterator>) {
      const auto count = static_cast<std::size_t>(last - first);
      reserve(count);
      for (std::size_t index = 0; index < count; ++index) std::construct_at(data_ + index, first[index]);
      size_ = count;
    } else {
      for (; first != last; ++first) push_back(*first);
    }
  }
  SmallVector(std::initializer_list<T> values) : SmallVector(values.begin(), values.end()) {}
  SmallVector(const std::vector<T>& values) : SmallVector(values.begin(), values.end()) {}
  SmallVector(const SmallVector& other) { copy(other); }
  SmallVector(SmallVector&& other) noexcept { take(other); }
  ~SmallVector() { release(); }

  SmallVector& operator=(const SmallVector& other) {
    if (this != &other) copy(other);
    return *this;
  }
  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this != &other) take(other);
    return *this;
  }

  operator std::vector<T>() const { return {begin(), end()}; }

  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  const T* begin() const { return data_; }
  T* end() { return data_ + size_; }
  const T* end() const { return data_ + size_; }
  auto rbegin() { return std::reverse_iterator(end()); }
  auto rbegin() const { return std::reverse_iterator(end()); }
  auto rend() { return std::reverse_iterator(begin()); }
  auto rend() const { return std::reverse_iterator(begin()); }

  T& operator[](std::size_t index) { return data_[asserted(index)]; }
  const T& operator[](std::size_t index) const { return data_[asserted(index)]; }
  T& at(std::size_t index) { return data_[checked(index)]; }
  const T& at(std::size_t index) const { return data_[checked(index)]; }
  T& front() { return (*this)[0]; }
  const T& front() const { return (*this)[0]; }
  T& back() { return (*this)[size_ - 1]; }
  const T& back() const { return (*this)[size_ - 1]; }

  void reserve(std::size_t count) {
    if (count > capacity_) grow(std::max(count, 2 * capacity_));
  }
  void resize(std::size_t count, T value = {}) {
    reserve(count);
    for (std::size_t index = size_; index < count; ++index) std::construct_at(data_ + index, value);
    size_ = count;
  }
  void clear() { size_ = 0; }
  void push_back(T value) {
    reserve(size_ + 1);
    std::construct_at(data_ + size_++, value);
  }
  void pop_back() { size_ = asserted(size_ - 1); }

  T* insert(const T* position, T value) { return insert(position, {value}); }
  T* insert(const T* position, std::initializer_list<T> values) {
    return insert(position, values.begin(), values.end());
  }
  /// The values must not be this vector's own.
  template <std::input_iterator Iterator>
  T* insert(const T* position, Iterator first, Iterator last) {
    const std::ptrdiff_t index = position - data_;
    const std::size_t old_size = size_;
    for (; first != last; ++first) push_back(*first);
    std::rotate(data_ + index, data_ + old_size, end());
    return data_ + index;
  }
  T* erase(const T* position) { return erase(position, position + 1); }
  T* erase(const T* first, const T* last) {
    T* const gap = data_ + (first - data_);
    size_ = std::copy(gap + (last - first), end(), gap) - data_;
    return gap;
  }

  friend bool operator==(const SmallVector& a, const SmallVector& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }
  friend bool operator<(const SmallVector& a, const SmallVector& b) {
    return std::lexicographical_compare(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  std::size_t checked(std::size_t index) const {
    if (index >= size_) throw std::out_of_range("an index is past the end of a vector");
    return index;
  }
  /// A sanitizer cannot see an overrun of the inline storage.
  std::size_t asserted(std::size_t index) const {
#ifdef _GLIBCXX_ASSERTIONS
    return checked(index);
#else
    return index;
#endif
  }

  T* inline_data() { return reinterpret_cast<T*>(storage_); }
  void release() {
    if (capacity_ > Inline) std::allocator<T>().deallocate(data_, capacity_);
  }
  [[gnu::noinline]] void grow(std::size_t capacity) {
    T* const larger = std::allocator<T>().allocate(capacity);
    std::uninitialized_copy_n(data_, size_, larger);
    release();
    data_ = larger;
    capacity_ = capacity;
  }
  void copy(const SmallVector& other) {
    if (other.size_ <= Inline) {
      // A constant length takes a few moves, and any other a call.
      std::memcpy(data_, other.data_, sizeof storage_);
    } else {
      reserve(other.size_);
      std::uninitialized_copy_n(other.data_, other.size_, data_);
    }
    size_ = other.size_;
  }
  void take(SmallVector& other) {
    if (other.capacity_ > Inline) {
      release();
      data_ = std::exchange(other.data_, other.inline_data());
      capacity_ = std::exchange(other.capacity_, Inline);
    } else {
      std::memcpy(data_, other.data_, sizeof storage_);
    }
    size_ = std::exchange(other.size_, 0);
  }

  T* data_ = inline_data();
  std::size_t size_ = 0;
  std::size_t capacity_ = Inline;
  alignas(T) std::byte storage_[Inline * sizeof(T)];
};

}  // namespace microtile
