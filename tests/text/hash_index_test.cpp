#include "text/tokenizer/hash_index.hpp"

#include <gtest/gtest.h>

#include "support/expect_error.hpp"

namespace ingot::tokenizing {
namespace {

TEST(HashIndex, RefusesARunOfCollisionsAndKeepsWhatItHad) {
  HashIndex index(300);
  constexpr uint64_t kLastSlot = ~uint64_t{0};  // so that the run wraps around
  const auto is = [](int32_t wanted) { return [wanted](int32_t element) { return element == wanted; }; };
  for (int32_t element = 0; element < 256; ++element) index.assign(kLastSlot, is(element), element);
  EXPECT_ERROR(index.assign(kLastSlot, is(256), 256), ErrorCode::bad_checkpoint, "256 hash collisions");
  EXPECT_EQ(index.find(kLastSlot, is(255)), 255);
  EXPECT_EQ(index.find(kLastSlot, is(256)), HashIndex::absent);
}

}  // namespace
}  // namespace ingot::tokenizing
