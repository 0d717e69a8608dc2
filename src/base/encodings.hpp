#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace ingot {

std::string encode_base64(std::string_view bytes);
/// Either alphabet will do, with or without padding and line breaks. Unset for anything else.
std::optional<std::string> decode_base64(std::string_view text);

/// Changes ASCII letters alone, whatever the locale.
std::string lower_case(std::string text);

/// `scheme` is given with its colon, as in "data:". Case does not count.
bool has_scheme(std::string_view url, std::string_view scheme);
/// The bytes of a `data:...;base64,...` URI, whatever its media type. Throws `ErrorCode::invalid_argument`
/// for anything else.
std::string decode_data_uri(std::string_view uri);

/// Escapes all but letters, digits and "-._~".
std::string percent_encode(std::string_view text);
/// A '%' without two hexadecimal digits stays as it is.
std::string percent_decode(std::string_view text);

/// Text from a file, made fit for a message: short, and with control characters escaped.
std::string printable(std::string_view text);

}  // namespace ingot
