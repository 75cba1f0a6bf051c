/* A Dockerfile's syntax. No I/O. The result is
 *   {"escape": TEXT, "instructions": [{"line": N, "name": "RUN", "flags": {NAME: TEXT},
 *     "text": TEXT, "list"?: [TEXT],
 *     "heredocs": [{"marker", "name", "content", "expands", "is_apart"}]}]}
 * where "text" follows the flags, "list" is that text if it is in the JSON form, and a heredoc's
 * "marker" is the word that announces it, with its name in the next word if "is_apart". Variables
 * are not yet substituted. */
#pragma once

#include "base/bytes.h"
#include "base/json.h"

enum { DOCKERFILE_MAX = 1 << 20, INSTRUCTIONS_MAX = 1000 };

/* NULL on failure, which is ERR_INVALID and starts with "line N". */
json_t *dockerfile_parse(Bytes text, Error **err);
/* An array of strings in JSON's syntax, or NULL if the text is anything else. */
json_t *dockerfile_list(const char *text);
