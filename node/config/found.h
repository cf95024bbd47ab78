// From a config to the spec of a run.
#pragma once

#include "node/config/config.h"

// Completes and checks config->spec, all but its owner: opens model.from and the tokenizer, takes the shape and
// defaults from them, and turns epochs into steps. The assets are copied into the new or empty folder `assets` and
// indexed, unless it is NULL: then no weights are fetched either. The caller removes that folder after a failure.
bool hs_config_resolve(hs_config *config, const char *assets, hs_error *err);

// The same, but `accepts` first sees the completed config, and may refuse it before any weights are fetched.
typedef bool hs_config_test(void *context, const hs_config *config, hs_error *err);
bool hs_config_resolve_if(hs_config *config, const char *assets, hs_config_test *accepts, void *context, hs_error *err);

// For a resumed run: refuses a config that does not describe `stored`, naming the first key that differs. Needs
// neither the hub nor model.from.
bool hs_config_matches(const hs_config *config, const hs_spec *stored, hs_error *err);
