#include "text/grammar/grammar.hpp"

#include <algorithm>

namespace ingot::grammar {

size_t Grammar::bytes() const {
  constexpr size_t kBlockOverhead = 16;  // of the allocator
  size_t total = edges_.capacity() * sizeof(std::vector<Edge>) + safe_counts_.capacity() * sizeof(int32_t);
  for (const std::vector<Edge>& edges : edges_) total += kBlockOverhead + edges.capacity() * sizeof(Edge);
  return total;
}

void Grammar::set_safe_count(Node node, int32_t count) {
  safe_counts_.resize(edges_.size());
  safe_counts_[node] = count;
}

Node Grammar::add() {
  work_.spend(12);
  edges_.emplace_back();
  return size() - 1;
}

Node Grammar::add(Edge edge) {
  const Node node = add();
  link(node, edge);
  return node;
}

void Grammar::link(Node from, Edge edge) {
  work_.spend(6);
  edges_[from].push_back(edge);
  opens_texts_ |= edge.kind == Edge::Kind::open_text;
}

void Grammar::link(Node from, int low, int high, Node to) {
  link(from, {Edge::Kind::bytes, static_cast<uint8_t>(low), static_cast<uint8_t>(high), 0, to});
}

Node Grammar::choice(std::initializer_list<Node> nodes) {
  const Node from = add();
  for (const Node node : nodes) link(from, node);
  return from;
}

Node Grammar::text(std::string_view bytes, Node next) {
  for (size_t i = bytes.size(); i-- > 0;) {
    const Node from = add();
    link(from, bytes[i], bytes[i], next);
    next = from;
  }
  return next;
}

Node Grammar::padding(std::string_view bytes, Node next) {
  for (size_t i = bytes.size(); i-- > 0;) {
    const auto byte = static_cast<uint8_t>(bytes[i]);
    next = add({Edge::Kind::bytes, byte, byte, Edge::kPadding, next});
  }
  return next;
}

Node Grammar::one_of(std::vector<std::string> texts, Node next) {
  std::sort(texts.begin(), texts.end());
  std::vector<Node> path{add()};  // of the text before
  std::string_view before;
  for (const std::string_view text : texts) {
    path.resize(1 + std::mismatch(text.begin(), text.end(), before.begin(), before.end()).first -
                text.begin());
    for (const char byte : text.substr(path.size() - 1)) {
      const Node to = add();
      link(path.back(), byte, byte, to);
      path.push_back(to);
    }
    link(path.back(), next);
    before = text;
  }
  return path.front();
}

Node Grammar::marker(const Marker& marker, Node next) {
  if (marker.token < 0) return text(marker.spelling, next);
  return add({.kind = Edge::Kind::token, .value = marker.token, .to = next});
}

void Grammar::trim(Node first) {
  std::vector<bool> live(size() - first);
  const auto leads_on = [&](Node node) { return node < first ? is_live(node) : live[node - first]; };
  const auto passes = [&](const Edge& edge) {
    return leads_on(edge.to) && (!edge.needs_value() || leads_on(edge.value));
  };
  using Use = std::pair<Node, const Edge*>;
  std::vector<std::vector<Use>> uses(live.size());
  std::vector<Node> found;
  const auto examine = [&](const Use& use) {
    if (live[use.first - first] || !passes(*use.second)) return;
    live[use.first - first] = true;
    found.push_back(use.first);
  };
  for (Node node = first; node < size(); ++node) {
    for (const Edge& edge : edges_[node]) {
      if (!leads_on(edge.to) && edge.to >= first) uses[edge.to - first].emplace_back(node, &edge);
      if (edge.needs_value() && edge.value >= first) {
        uses[edge.value - first].emplace_back(node, &edge);
      }
      examine({node, &edge});
    }
  }
  while (!found.empty()) {
    const Node node = found.back();
    found.pop_back();
    for (const Use& use : uses[node - first]) examine(use);
  }
  for (Node node = first; node < size(); ++node) {
    std::erase_if(edges_[node], [&](const Edge& edge) { return !passes(edge); });
  }
}

}  // namespace ingot::grammar
