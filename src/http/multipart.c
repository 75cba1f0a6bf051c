#include "http/multipart.h"

#include <string.h>

enum { BOUNDARY_MAX = 200 };

/* Browsers escape three characters in a quoted value with %, and other clients with a backslash. */
static const char *take_quoted(const char *text, Buffer *out)
{
    static const char *const escapes[][2] = {
        { "%22", "\"" }, { "%0A", "\n" }, { "%0D", "\r" }, { "\\\"", "\"" }, { "\\\\", "\\" },
    };

    while (*text && *text != '"') {
        size_t i = 0;
        while (i < COUNT_OF(escapes) && !text_after(text, escapes[i][0]))
            i++;
        buffer_add(out, i < COUNT_OF(escapes) ? escapes[i][1] : text, 1);
        text += i < COUNT_OF(escapes) ? strlen(escapes[i][0]) : 1;
    }
    return text;
}

/* Of a header's value. For the caller to free, or NULL. */
static char *parameter(const char *text, const char *wanted)
{
    while ((text = strchr(text, ';'))) {
        AUTO_BUFFER Buffer value = { 0 };
        text += 1 + strspn(text + 1, " \t");
        size_t len = strcspn(text, "=;");
        bool is_wanted = len == strlen(wanted) && strncasecmp(text, wanted, len) == 0;
        text += len + (text[len] == '=');
        if (*text == '"')
            text = take_quoted(text + 1, &value);
        else
            buffer_add(&value, text, strcspn(text, "; \t"));
        if (is_wanted)
            return xstrdup(buffer_text(&value));
    }
    return NULL;
}

bool multipart_begin(Multipart *parser, const char *content_type, Error **err)
{
    AUTO_FREE char *boundary = parameter(content_type, "boundary");

    if (!boundary || !*boundary || strlen(boundary) > BOUNDARY_MAX)
        return error_set(err, ERR_INVALID, "a form needs a boundary of 1 to %d bytes",
                         BOUNDARY_MAX);
    buffer_printf(&parser->delimiter, "\r\n--%s", boundary);
    /* The first delimiter may lack its line end. */
    buffer_add_text(&parser->input, "\r\n");
    return true;
}

void multipart_free(Multipart *parser)
{
    buffer_free(&parser->delimiter);
    buffer_free(&parser->input);
    free(parser->name);
    free(parser->filename);
}

void multipart_add(Multipart *parser, Bytes piece)
{
    buffer_consume(&parser->input, parser->spent);
    parser->spent = 0;
    buffer_add(&parser->input, piece.data, piece.len);
}

static Bytes unread(const Multipart *parser)
{
    return (Bytes){ parser->input.data + parser->spent, parser->input.len - parser->spent };
}

static MultipartEvent refuse(const char *problem, Error **err)
{
    error_fill(err, ERR_INVALID, "the form is broken: %s", problem);
    return MULTIPART_BROKEN;
}

/* From just after a delimiter. */
static MultipartEvent read_head(Multipart *parser, Error **err)
{
    Bytes rest = unread(parser);
    const uint8_t *end = memmem(rest.data, MIN_OF(rest.len, MULTIPART_HEAD_MAX), "\r\n\r\n", 4);

    if (rest.len >= 2 && memcmp(rest.data, "--", 2) == 0) {
        parser->place = MULTIPART_AT_END;
        return MULTIPART_END;
    }
    if (!end)
        return rest.len < MULTIPART_HEAD_MAX ? MULTIPART_NEEDS_MORE
                                             : refuse("a part's head is over 32 KiB", err);

    size_t len = (size_t)(end - rest.data);
    AUTO_FREE char *head = xstrndup((const char *)rest.data, len);
    const char *after_padding = head + strspn(head, " \t");
    if (strlen(head) != len || (*after_padding && !text_after(after_padding, "\r\n")))
        return refuse("its boundary is inside a part, or a part's head holds a NUL", err);
    const char *line = strcasestr(head, "\r\nContent-Disposition:");
    AUTO_FREE char *disposition =
        xstrndup(line ? line + 2 : "", line ? strcspn(line + 2, "\r") : 0);
    free(parser->name);
    free(parser->filename);
    parser->name = parameter(disposition, "name");
    parser->filename = parameter(disposition, "filename");
    parser->spent += len + 4;
    parser->place = MULTIPART_IN_BODY;
    return MULTIPART_PART;
}

MultipartEvent multipart_next(Multipart *parser, Bytes *data, Error **err)
{
    const Buffer *delimiter = &parser->delimiter;

    while (parser->place == MULTIPART_IN_PREAMBLE || parser->place == MULTIPART_IN_BODY) {
        Bytes rest = unread(parser);
        const uint8_t *found = memmem(rest.data, rest.len, delimiter->data, delimiter->len);
        /* The end may be the start of a delimiter. */
        size_t len =
            found ? (size_t)(found - rest.data) : rest.len - MIN_OF(rest.len, delimiter->len - 1);
        *data = (Bytes){ rest.data, len };
        parser->spent += len;
        if (len && parser->place == MULTIPART_IN_BODY)
            return MULTIPART_DATA;
        if ((parser->skipped += len) > MULTIPART_HEAD_MAX)
            return refuse("its boundary is not in its first 32 KiB", err);
        if (!found)
            return MULTIPART_NEEDS_MORE;
        parser->spent += delimiter->len;
        parser->place = MULTIPART_IN_HEAD;
    }
    return parser->place == MULTIPART_AT_END ? MULTIPART_END : read_head(parser, err);
}
