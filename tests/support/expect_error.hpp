#pragma once

#include <gtest/gtest.h>

#include <string_view>

#include "ingot/error.hpp"

namespace ingot {

template <class Action>
testing::AssertionResult throws_error(const Action& action, ErrorCode code, std::string_view text) {
  try {
    action();
  } catch (const Error& error) {
    if (error.code() == code && std::string_view(error.what()).find(text) != std::string_view::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure()
           << "expected code " << static_cast<int>(code) << " and \"" << text << "\", got code "
           << static_cast<int>(error.code()) << " and \"" << error.what() << '"';
  }
  return testing::AssertionFailure() << "nothing was thrown; expected \"" << text << '"';
}

}  // namespace ingot

/// Expects `statement` to throw an `ingot::Error` with `code` and a message that contains `text`:
///     EXPECT_ERROR(read_text_file("absent"), ErrorCode::not_found, "absent");
#define EXPECT_ERROR(statement, code, text) EXPECT_TRUE(::ingot::throws_error([&] { statement; }, code, text))
