/* What commands say to a person, and print for a program. */
#pragma once

#include "base/json.h"

/* "berth: TEXT" on standard error. Control characters other than line ends are escaped. */
PRINTF_LIKE(1) void say(const char *format, ...);
/* To standard output. A failed write is an error, so that cut output never passes for whole. */
bool print_text(const char *text, Error **err);
/* With its control characters escaped, and a line end. */
bool print_line(const char *text, Error **err);
/* Indented, with a line end and no raw control character. The caller frees. */
char *json_pretty(const json_t *value);
bool print_json(const json_t *value, Error **err);
/* One word for a POSIX shell, for the caller to free. */
char *shell_quote(const char *text);
