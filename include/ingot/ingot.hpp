#pragma once

#include "ingot/chat.hpp"
#include "ingot/engine.hpp"
#include "ingot/error.hpp"
#include "ingot/generation.hpp"
#include "ingot/hub.hpp"
#include "ingot/model.hpp"
#include "ingot/progress.hpp"
#include "ingot/quantize.hpp"
#include "ingot/sampling.hpp"
#include "ingot/session.hpp"
#include "ingot/token.hpp"
#include "ingot/tokenizer.hpp"
