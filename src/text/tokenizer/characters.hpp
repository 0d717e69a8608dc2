// Classes of characters, by utf8proc's tables.
#pragma once

#include <utf8proc.h>

namespace ingot::tokenizing {

inline utf8proc_category_t category_of(char32_t point) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(point));
}

inline bool is_space(char32_t point) {
  const auto category = category_of(point);
  return (point >= '\t' && point <= '\r') || point == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

}  // namespace ingot::tokenizing
