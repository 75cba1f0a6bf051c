/* One line a message, on standard error. Control characters and bad UTF-8 are escaped, so text
 * from a user or a guest can neither forge a line nor drive a terminal. */
#pragma once

#include <stdbool.h>

#include "base/memory.h"

typedef enum { LOG_DEBUG, LOG_INFO, LOG_WARNING, LOG_ERROR } LogLevel;

void log_set_level(LogLevel least);
/* For a person at a terminal: lines start with the program's name instead of the time. */
void log_set_brief(bool brief);
/* Each line is an object with "time", "level", "message" and its fields. */
void log_set_json(bool json);
bool log_is_json(void);
/* Until it is set to NULL, this thread's lines have the field request_id. It is not copied. */
void log_set_request(const char *request_id);

/* One with a NULL or empty text is left out. A list ends with { 0 }. */
typedef struct {
    const char *key;
    const char *text;
    bool is_number;
} LogField;

bool log_is_wanted(LogLevel level);
PRINTF_LIKE(3) void log_fields(LogLevel level, const LogField *fields, const char *format, ...);

#define log_write(level, ...) log_fields(level, NULL, __VA_ARGS__)
#define log_debug(...) log_write(LOG_DEBUG, __VA_ARGS__)
#define log_info(...) log_write(LOG_INFO, __VA_ARGS__)
#define log_warning(...) log_write(LOG_WARNING, __VA_ARGS__)
#define log_error(...) log_write(LOG_ERROR, __VA_ARGS__)
