/* The runtime of a create that names none: the setting, else STATE/runtime.json, else fc. */
#pragma once

#include "cli/state.h"

typedef enum { DEFAULT_BUILT_IN, DEFAULT_STORED, DEFAULT_FROM_SETTING } DefaultOrigin;

typedef struct {
    EngineKind kind;
    DefaultOrigin origin;
} DefaultRuntime;

/* The state directory need not exist. */
bool default_runtime_find(const Settings *settings, DefaultRuntime *out, Error **err);
/* Adds to the refusal in *err where this default comes from, and how to change it. Always false. */
bool default_runtime_explain(const DefaultRuntime *chosen, Error **err);

bool settings_allow_containers(const Settings *settings);
