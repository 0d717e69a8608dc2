#include "base/current_error.hpp"

#include <new>

namespace ingot {
namespace {

// Copies of an exception share its message.
const Error kOutOfMemory(ErrorCode::out_of_memory, "the system ran out of memory");

Error translate(ErrorCode otherwise) {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return kOutOfMemory;
  } catch (const std::exception& error) {
    return {otherwise, error.what()};
  } catch (...) {
    return {otherwise, "an unknown exception was thrown"};
  }
}

}  // namespace

Error current_error(ErrorCode otherwise) noexcept {
  try {
    return translate(otherwise);
  } catch (const std::bad_alloc&) {
    return kOutOfMemory;
  }
}

}  // namespace ingot
