#include "text/chat/image_margins.hpp"

namespace ingot {

jinja::Rendering with_image_margins(const jinja::Rendering& rendering, std::string_view marker) {
  constexpr std::string_view kMargin = "\n\n";
  jinja::Rendering result;
  size_t copied = 0;
  for (const Span span : rendering.trusted) {
    result.text += Span{copied, span.begin}.of(rendering.text);
    const size_t begin = result.text.size();
    std::string_view rest = span.of(rendering.text);
    for (size_t at = rest.find(marker); at != std::string_view::npos; at = rest.find(marker)) {
      result.text.append(rest.substr(0, at)).append(kMargin).append(marker).append(kMargin);
      rest.remove_prefix(at + marker.size());
    }
    result.text += rest;
    result.trusted.push_back({begin, result.text.size()});
    copied = span.end;
  }
  result.text.append(rendering.text, copied);
  return result;
}

}  // namespace ingot
