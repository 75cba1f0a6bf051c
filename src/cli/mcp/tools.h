/* One table gives each tool its description, its schema and the check of its arguments. */
#pragma once

#include "base/json.h"

typedef enum {
    PARAMETER_TEXT,
    PARAMETER_DATA, /* a text that may hold NULs */
    PARAMETER_NUMBER,
    PARAMETER_SWITCH,
    PARAMETER_VARIABLES, /* an object of texts */
} ParameterType;

typedef struct {
    const char *name; /* NULL ends the list */
    ParameterType type;
    const char *description;
    bool is_required;
    int64_t min; /* these three are a number's */
    int64_t max;
    int64_t preset;
    const char *const *choices; /* of a text, ending with NULL; or NULL */
} Parameter;

typedef enum { EFFECT_READS, EFFECT_ADDS, EFFECT_DESTROYS } ToolEffect;

typedef struct ToolCall ToolCall;

enum { PARAMETERS_MAX = 5 };

typedef struct {
    const char *name; /* NULL ends the table */
    const char *title;
    bool (*run)(ToolCall *call, Error **err);
    ToolEffect effect;
    const char *description;
    Parameter parameters[PARAMETERS_MAX + 1];
    bool is_idempotent;
    bool uses_network;
} Tool;

/* tool_table.c */
extern const Tool tool_table[];

const Tool *tools_find(const char *name);
/* The array of tools/list. */
json_t *tools_describe(bool has_egress);
/* The arguments without nulls and with the presets, or NULL. `given` is an object or NULL. */
json_t *tool_check_arguments(const Tool *tool, json_t *given, Error **err);
/* The string, unless it is none or holds a NUL. */
const char *json_whole_text(const json_t *value);
