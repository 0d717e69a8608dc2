#pragma once

#include <utility>

namespace ingot {

/// The engine's way into the public classes, which name it as their friend.
struct Internals {
  template <class Public>
  using Impl = typename Public::Impl;

  template <class Public>
  static auto& of(const Public& object) {
    return *object.impl_;
  }

  template <class Public, class Pointer>
  static Public wrap(Pointer impl) {
    return Public(std::move(impl));
  }
};

}  // namespace ingot
