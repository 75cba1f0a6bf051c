#include "cli/terminal.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/utf8.h"

void say(const char *format, ...)
{
    AUTO_BUFFER Buffer out = { 0 };
    va_list args;

    va_start(args, format);
    AUTO_FREE char *text = xvasprintf(format, args);
    va_end(args);

    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        buffer_add_text(&out, line == text ? "berth: " : "  ");
        utf8_add_printable(&out, bytes_of_text(line));
        buffer_add_text(&out, "\n");
    }
    fd_write_all(STDERR_FILENO, out.data, out.len, NULL);
}

bool print_text(const char *text, Error **err)
{
    return fd_write_all(STDOUT_FILENO, text, strlen(text), err) ||
           error_wrap(err, "standard output");
}

bool print_line(const char *text, Error **err)
{
    AUTO_BUFFER Buffer line = { 0 };

    utf8_add_printable(&line, bytes_of_text(text));
    buffer_add_text(&line, "\n");
    return print_text(buffer_text(&line), err);
}

char *json_pretty(const json_t *value)
{
    AUTO_FREE char *text = json_dumps(value, JSON_INDENT(2));
    Buffer out = { 0 };

    if (!text)
        abort();
    /* jansson leaves DEL and the C1 controls as they are, and a terminal obeys them. */
    for (const uint8_t *next = (const uint8_t *)text; *next; next++) {
        bool is_c1 = next[0] == 0xc2 && next[1] >= 0x80 && next[1] <= 0x9f;
        next += is_c1;
        if (is_c1 || *next == 0x7f)
            buffer_printf(&out, "\\u%04X", *next);
        else
            buffer_add(&out, next, 1);
    }
    buffer_add_text(&out, "\n");
    return buffer_take_text(&out);
}

bool print_json(const json_t *value, Error **err)
{
    AUTO_FREE char *text = json_pretty(value);
    return print_text(text, err);
}

char *shell_quote(const char *text)
{
    Buffer word = { 0 };
    bool is_plain = *text;

    for (const char *next = text; *next; next++)
        is_plain &= isalnum((unsigned char)*next) || strchr("_-./:@%+,", *next);
    if (is_plain)
        return xstrdup(text);

    buffer_add_text(&word, "'");
    for (; *text; text++) {
        if (*text == '\'')
            buffer_add_text(&word, "'\\''");
        else
            buffer_add(&word, text, 1);
    }
    buffer_add_text(&word, "'");
    return buffer_take_text(&word);
}
