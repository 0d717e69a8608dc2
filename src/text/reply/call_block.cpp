#include "text/reply/call_block.hpp"

#include "text/reply/call_markers.hpp"

namespace ingot {

CallBlock::CallBlock(const CallSite& site, bool parallel, std::string_view name)
    : site_(site), parallel_(parallel) {
  if (!name.empty()) reader_ = make_named_call_reader(site, name);
}

void CallBlock::step(ReplyInput& input) {
  if (!reader_) return read_between(input);
  reader_->step(input);
  if (reader_->ended()) end_call(input);
}

void CallBlock::close(ReplyInput& input) {
  if (reader_) {
    reader_->close();
    end_call(input);
  }
  ended_ = true;
}

void CallBlock::cut() {
  if (reader_ && reader_->begun()) reader_->cut();
}

void CallBlock::end_call(ReplyInput& input) {
  if (reader_->begun()) {
    ++calls_;
    complete_ = complete_ && reader_->complete();
  } else {
    tried_ = input.place();
    if (calls_ > 0) input.seek(call_start_);
    ended_ = true;
  }
  reader_.reset();
}

bool CallBlock::eat_punctuation(ReplyInput& input) {
  const auto toggle = [&](bool& open, std::string_view marker) {
    if (open != (calls_ > 0) || !input.eat(marker)) return false;
    open = !open;
    return true;
  };
  if (is_one_of(input.front(), kSpaces) || (calls_ > 0 && is_one_of(input.front(), ",;}"))) {
    input.skip(1);
    return true;
  }
  if (is_deepseek(site_.syntax) && calls_ > 0 && (input.eat("```") || input.eat(kDeepSeekCallEnd)))
    return true;
  return (calls_ == 0 && toggle(fenced_, "```json")) || toggle(fenced_, "```") ||
         toggle(listed_, calls_ == 0 ? "[" : "]");
}

/// Any word might begin a call of these forms, so they count only in their own syntax, where a call is due.
std::unique_ptr<CallReader> CallBlock::reader_at_name(ReplyInput& input) const {
  const bool is_due = calls_ == 0 && site_.after_marker;
  if (site_.syntax == CallSyntax::lfm2 && (is_due || (listed_ && !fenced_)))
    return make_python_call_reader(site_);
  if (is_glm(site_.syntax) && is_due) return make_glm_call_reader(site_);
  const bool is_marked = is_deepseek(site_.syntax) && site_.after_marker && input.at(kDeepSeekCall);
  return (is_due || is_marked) && !input.waiting() ? make_named_call_reader(site_) : nullptr;
}

void CallBlock::read_between(ReplyInput& input) {
  if (eat_punctuation(input)) return;
  const bool has_room = parallel_ || calls_ == 0;
  call_start_ = input.place();
  if (input.at(site_.closer)) {
    // Harmony's closer is only how its markers begin.
    if (site_.closer.ends_with('>')) input.skip(site_.closer.size());
  } else if (has_room && input.at("{")) {
    reader_ = make_json_call_reader(site_);
  } else if (has_room && input.at("<function=")) {
    reader_ = make_xml_call_reader(site_);
  } else if (has_room && !input.waiting()) {
    reader_ = reader_at_name(input);
  }
  ended_ = !reader_ && !input.waiting();
}

}  // namespace ingot
