// Messages in OpenAI's form. `Chat::from_json` and the server read them with this, and so give the same
// prompt.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/json_text.hpp"
#include "ingot/message.hpp"

namespace ingot {

/// Reads `messages[index]`. Its images are left empty, and the URL of each is appended to `image_urls`. What
/// the fields of `Message` cannot hold exactly goes into `extra`, so the template gets it as it was sent.
Message read_message(const Json& json, size_t index, std::vector<std::string>& image_urls);

/// Calls `next` for each image of `messages[index]`, in order. If that throws, the error names the place.
void fill_images(Message& message, size_t index, const std::function<Image()>& next);

}  // namespace ingot
