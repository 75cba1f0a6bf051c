#include "base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/utf8.h"

enum { MESSAGE_MAX = 4096 };

static const char *const level_names[] = { "debug", "info", "warning", "error" };

static LogLevel least_level = LOG_INFO;
static _Atomic bool is_brief;
static bool is_json;
static _Thread_local const char *current_request;

void log_set_level(LogLevel least)
{
    least_level = least;
}

void log_set_brief(bool brief)
{
    is_brief = brief;
}

void log_set_json(bool json)
{
    is_json = json;
}

bool log_is_json(void)
{
    return is_json;
}

void log_set_request(const char *request_id)
{
    current_request = request_id;
}

bool log_is_wanted(LogLevel level)
{
    return level >= least_level;
}

/* Printable text needs no other escapes to be a JSON string. The agent has no JSON library. */
static void add_quoted(Buffer *line, const char *text)
{
    AUTO_BUFFER Buffer printable = { 0 };

    utf8_add_printable(&printable, bytes_of_text(text));
    buffer_add_text(line, "\"");
    for (const char *letter = buffer_text(&printable); *letter; letter++) {
        if (*letter == '"' || *letter == '\\')
            buffer_add_text(line, "\\");
        buffer_add(line, letter, 1);
    }
    buffer_add_text(line, "\"");
}

static void add_field(Buffer *line, const LogField *field)
{
    if (!field->text || !*field->text)
        return;
    buffer_printf(line, is_json ? ",\"%s\":" : " %s=", field->key);
    if (is_json ? field->is_number : !strpbrk(field->text, " \"="))
        utf8_add_printable(line, bytes_of_text(field->text));
    else
        add_quoted(line, field->text);
}

static void add_message(Buffer *line, LogLevel level, const char *message)
{
    char now[TIMESTAMP_SIZE];

    timestamp_format(clock_wall(), now);
    if (is_json) {
        buffer_printf(line, "{\"time\":\"%s\",\"level\":\"%s\",\"message\":", now,
                      level_names[level]);
        add_quoted(line, message);
        return;
    }
    if (is_brief && level == LOG_INFO)
        buffer_add_text(line, "berth: ");
    else
        buffer_printf(line, "%s %s: ", is_brief ? "berth:" : now, level_names[level]);
    utf8_add_printable(line, bytes_of_text(message));
}

void log_fields(LogLevel level, const LogField *fields, const char *format, ...)
{
    char message[MESSAGE_MAX];
    int saved_errno = errno;
    va_list args;

    if (!log_is_wanted(level))
        return;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);

    AUTO_BUFFER Buffer line = { 0 };
    add_message(&line, level, message);
    add_field(&line, &(LogField){ "request_id", .text = current_request });
    for (; fields && fields->key; fields++)
        add_field(&line, fields);
    buffer_add_text(&line, is_json ? "}\n" : "\n");
    fd_write_all(STDERR_FILENO, line.data, line.len, NULL);
    errno = saved_errno;
}
