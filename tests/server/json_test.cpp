#include "base/json.hpp"

#include <gtest/gtest.h>

#include "server/request/body.hpp"
#include "support/failing_new.hpp"

namespace ingot::server {
namespace {

constexpr std::string_view document =
    R"({"b":[[],{},[1,-2,0.5,1e+100,{"a":"caf\u0001é\"\\"}]],"a":[true,null,-123456789012345678901234567890]})";

TEST(Json, WritesWhatItRead) {
  EXPECT_EQ(dump(parse_json(document)), document);
  EXPECT_EQ(quote("a\xFF"), "\"a\uFFFD\"");
}

TEST(Json, IsParsedAndFreedWhenMemoryRunsOut) {
  int failures = 0;
  for (bool done = false; !done;) {
    const FailingNew failing(failures, /*lasting=*/true);
    try {
      parse_body(document);
      done = true;
    } catch (const std::bad_alloc&) {
      ++failures;
    }
  }
  EXPECT_GT(failures, 10);
}

}  // namespace
}  // namespace ingot::server
