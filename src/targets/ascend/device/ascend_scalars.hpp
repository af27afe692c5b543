namespace mt {

template <class A, class B>
__aicore__ inline auto min(A a, B b) {
  return b < a ? b : a;
}
template <class A, class B>
__aicore__ inline auto max(A a, B b) {
  return a < b ? b : a;
}

}  // namespace mt
