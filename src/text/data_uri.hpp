#pragma once

#include <string>
#include <string_view>

namespace ingot {

/// The bytes of a `data:...;base64,...` URI, whatever its media type. Either alphabet will do, with or
/// without padding and line breaks. Throws `ErrorCode::invalid_argument` for anything else.
std::string decode_data_uri(std::string_view uri);

}  // namespace ingot
