#include "cli/mcp/tools.h"

#include <string.h>

#include "base/buffer.h"
#include "base/members.h"

static const char *const schema_types[] = {
    [PARAMETER_TEXT] = "string",      [PARAMETER_DATA] = "string",
    [PARAMETER_NUMBER] = "integer",   [PARAMETER_SWITCH] = "boolean",
    [PARAMETER_VARIABLES] = "object",
};

const char *json_whole_text(const json_t *value)
{
    const char *text = json_string_value(value);
    return text && strlen(text) == json_string_length(value) ? text : NULL;
}

const Tool *tools_find(const char *name)
{
    for (const Tool *tool = tool_table; tool->name; tool++) {
        if (text_equal(tool->name, name))
            return tool;
    }
    return NULL;
}

static json_t *schema_of(const Parameter *parameter)
{
    json_t *schema = json_pack("{ss ss}", "type", schema_types[parameter->type], "description",
                               parameter->description);

    if (parameter->type == PARAMETER_NUMBER)
        json_object_update_new(schema, json_pack("{sI sI}", "minimum", (json_int_t)parameter->min,
                                                 "maximum", (json_int_t)parameter->max));
    if (parameter->preset)
        json_object_set_new(schema, "default", json_integer(parameter->preset));
    if (parameter->type == PARAMETER_VARIABLES)
        json_object_set_new(schema, "additionalProperties", json_pack("{ss}", "type", "string"));
    if (parameter->choices)
        json_object_set_new(schema, "enum", json_array());
    for (const char *const *choice = parameter->choices; choice && *choice; choice++)
        json_array_append_new(json_object_get(schema, "enum"), json_string(*choice));
    return schema;
}

static json_t *describe(const Tool *tool, bool has_egress)
{
    json_t *properties = json_object();
    json_t *required = json_array();

    for (const Parameter *parameter = tool->parameters; parameter->name; parameter++) {
        json_object_set_new(properties, parameter->name, schema_of(parameter));
        if (parameter->is_required)
            json_array_append_new(required, json_string(parameter->name));
    }
    json_t *schema = json_pack("{ss so so sb}", "type", "object", "properties", properties,
                               "required", required, "additionalProperties", false);
    json_t *hints =
        json_pack("{ss sb sb sb sb}", "title", tool->title, "readOnlyHint",
                  tool->effect == EFFECT_READS, "destructiveHint", tool->effect == EFFECT_DESTROYS,
                  "idempotentHint", tool->is_idempotent || tool->effect == EFFECT_READS,
                  "openWorldHint", tool->uses_network && has_egress);
    return json_pack("{ss ss ss so so}", "name", tool->name, "title", tool->title, "description",
                     tool->description, "inputSchema", schema, "annotations", hints);
}

json_t *tools_describe(bool has_egress)
{
    json_t *all = json_array();

    for (const Tool *tool = tool_table; tool->name; tool++)
        json_array_append_new(all, describe(tool, has_egress));
    return all;
}

/* JSON Schema counts 5.0 as an integer. */
static bool is_in_range(const Parameter *parameter, const json_t *value)
{
    double number = json_number_value(value);

    return json_is_number(value) && number >= (double)parameter->min &&
           number <= (double)parameter->max && number == (double)(int64_t)number;
}

static bool has_only_texts(json_t *object)
{
    const char *key;
    json_t *value;

    json_object_foreach (object, key, value) {
        if (!json_whole_text(value))
            return false;
    }
    return json_is_object(object);
}

static bool fits(const Parameter *parameter, json_t *value)
{
    const char *text = json_whole_text(value);

    switch (parameter->type) {
    case PARAMETER_TEXT:
        return text && (!parameter->choices || name_index(parameter->choices, text) >= 0);
    case PARAMETER_DATA:
        return json_is_string(value);
    case PARAMETER_NUMBER:
        return is_in_range(parameter, value);
    case PARAMETER_SWITCH:
        return json_is_boolean(value);
    case PARAMETER_VARIABLES:
        return has_only_texts(value);
    }
    return false;
}

static bool take_argument(const Parameter *parameter, json_t *value, json_t *checked, Error **err)
{
    bool is_absent = !value || json_is_null(value);

    if (is_absent ? parameter->is_required : !fits(parameter, value)) {
        AUTO_JSON json_t *schema = schema_of(parameter);
        AUTO_FREE char *wanted = json_compact(schema);
        return error_set(err, ERR_INVALID, "the argument %s %s; it takes %s", parameter->name,
                         is_absent                                          ? "is missing"
                         : json_is_string(value) && !json_whole_text(value) ? "holds a NUL"
                                                                            : "does not fit",
                         wanted);
    }
    if (parameter->type == PARAMETER_NUMBER)
        json_object_set_new(
            checked, parameter->name,
            json_integer(is_absent ? parameter->preset : (int64_t)json_number_value(value)));
    else if (!is_absent)
        json_object_set(checked, parameter->name, value);
    return true;
}

json_t *tool_check_arguments(const Tool *tool, json_t *given, Error **err)
{
    AUTO_JSON json_t *checked = json_object();
    AUTO_JSON json_t *unknown = json_copy(given);
    AUTO_BUFFER Buffer names = { 0 };

    for (const Parameter *parameter = tool->parameters; parameter->name; parameter++) {
        json_object_del(unknown, parameter->name);
        buffer_printf(&names, "%s%s", names.len ? ", " : "", parameter->name);
    }
    if (json_object_size(unknown)) {
        error_fill(err, ERR_INVALID, "%s has no argument \"%.100s\"; it takes %s", tool->name,
                   json_object_iter_key(json_object_iter(unknown)),
                   names.len ? buffer_text(&names) : "none");
        return NULL;
    }
    for (const Parameter *parameter = tool->parameters; parameter->name; parameter++) {
        if (!take_argument(parameter, json_object_get(given, parameter->name), checked, err))
            return NULL;
    }
    return TAKE(checked);
}
