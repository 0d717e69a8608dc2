// The ways in which a user may name a model of the hub.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "hub/model_id.hpp"
#include "ingot/hub.hpp"

namespace ingot {

struct ModelName {
  ModelId id;
  bool has_revision = false;  // the user named one
  bool is_bare_id = false;    // "owner/name", which could as well be a path
};

/// Which cached models a short name may mean.
enum class Among { whole_if_any, all };

/// Reads an id, the address of a model's page or of one of its files, or the name of a cached model without
/// its owner. Nothing if `text` is none of those. Throws for any other address, and for a name that several
/// models have. It needs no network.
std::optional<ModelName> read_model_name(std::string_view text, const HubOptions& hub,
                                         Among among = Among::whole_if_any);

/// Such as "; the cache has owner/name", if some cached ids hold `text`. Otherwise empty.
std::string hint_at_cached(std::string_view text, const HubOptions& hub);

}  // namespace ingot
