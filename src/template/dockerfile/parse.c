#include "template/dockerfile/parse.h"

#include <ctype.h>
#include <string.h>

#include "base/members.h"
#include "base/utf8.h"
#include "template/dockerfile/words.h"

#define BLANKS " \t\v\f\r"

enum { TAKES_LIST = 1, TAKES_HEREDOCS = 2 };

typedef struct {
    const char *name;
    unsigned forms;
    const char *const flags[6];
} Syntax;

static const Syntax syntaxes[] = {
    { "ADD", TAKES_LIST | TAKES_HEREDOCS, { "checksum", "chmod", "chown", "link" } },
    { .name = "ARG" },
    { "CMD", .forms = TAKES_LIST },
    { "COPY", TAKES_LIST | TAKES_HEREDOCS, { "chmod", "chown", "from", "link" } },
    { "ENTRYPOINT", .forms = TAKES_LIST },
    { .name = "ENV" },
    { .name = "EXPOSE" },
    { "FROM", .flags = { "platform" } },
    { "HEALTHCHECK",
      .flags = { "interval", "retries", "start-interval", "start-period", "timeout" } },
    { .name = "LABEL" },
    { .name = "MAINTAINER" },
    { "RUN", .forms = TAKES_LIST | TAKES_HEREDOCS },
    { "SHELL", .forms = TAKES_LIST },
    { .name = "STOPSIGNAL" },
    { .name = "USER" },
    { "VOLUME", .forms = TAKES_LIST },
    { .name = "WORKDIR" },
};

typedef struct {
    char *rest; /* of a copy that has only "\n" between its lines; NULL at its end */
    size_t line;
    size_t first_line; /* of the instruction at hand */
    char escape;
    Error **err;
} Parser;

static char *next_line(Parser *parser)
{
    char *line = parser->rest && *parser->rest ? strsep(&parser->rest, "\n") : NULL;

    parser->line += line != NULL;
    return line;
}

static bool normalize(Parser *parser, Bytes text, Buffer *out)
{
    Bytes letter;

    if (text.len >= 3 && memcmp(text.data, "\xef\xbb\xbf", 3) == 0)
        bytes_take(&text, 3, &letter);
    if (text.len && !memchr(text.data, '\n', text.len) && memchr(text.data, '\r', text.len - 1))
        return error_set(parser->err, ERR_INVALID,
                         "lines must end with LF or CRLF, not with CR alone");
    for (parser->first_line = 1; text.len; parser->first_line += *letter.data == '\n') {
        size_t len = *text.data ? utf8_character_len(text) : 0;
        if (!len)
            return error_set(parser->err, ERR_INVALID, "it is not text in UTF-8");
        bytes_take(&text, len, &letter);
        if (*letter.data != '\r' || (text.len && *text.data != '\n'))
            buffer_add(out, letter.data, len);
    }
    return true;
}

static char *trim(char *text)
{
    text += strspn(text, BLANKS);
    for (size_t len = strlen(text); len && strchr(BLANKS, text[len - 1]);)
        text[--len] = '\0';
    return text;
}

/* They end at the first line that is anything else. */
static bool read_directives(Parser *parser)
{
    while (parser->rest) {
        AUTO_FREE char *line = xstrndup(parser->rest, strcspn(parser->rest, "\n"));
        char *value = trim(line);
        if (*value++ != '#')
            break;
        const char *key = trim(strsep(&value, "="));
        if (!value || (strcasecmp(key, "escape") != 0 && strcasecmp(key, "syntax") != 0 &&
                       strcasecmp(key, "check") != 0))
            break;
        value = trim(value);
        next_line(parser);
        parser->first_line = parser->line;
        if (strcasecmp(key, "syntax") == 0 && !strstr(value, "/dockerfile"))
            return error_set(parser->err, ERR_INVALID, "the syntax %s is not supported", value);
        if (strcasecmp(key, "escape") != 0)
            continue;
        if (!text_equal(value, "\\") && !text_equal(value, "`"))
            return error_set(parser->err, ERR_INVALID, "the escape must be \\ or `");
        parser->escape = *value;
    }
    return true;
}

/* False at the end of the file. */
static bool join_lines(Parser *parser, Buffer *out)
{
    for (const char *line; (line = next_line(parser));) {
        const char *start = line + strspn(line, BLANKS);
        size_t len = strlen(line);
        if (!*start || *start == '#')
            continue;
        if (!out->len)
            parser->first_line = parser->line;
        while (line[len - 1] == ' ' || line[len - 1] == '\t')
            len--;
        bool goes_on =
            line[len - 1] == parser->escape && (len < 2 || line[len - 2] != line[len - 1]);
        buffer_add(out, line, len - goes_on);
        if (!goes_on)
            break;
    }
    return out->len && out->data[strspn(buffer_text(out), BLANKS)];
}

json_t *dockerfile_list(const char *text)
{
    /* Only a flat list is worth parsing, however deep the text would nest. */
    const char *inside = *text == '[' ? text + 1 + strspn(text + 1, BLANKS) : "";
    AUTO_JSON json_t *list = *inside == '"' || *inside == ']' ? json_loads(text, 0, NULL) : NULL;

    for (size_t i = 0; i < json_array_size(list); i++) {
        if (!json_is_string(json_array_get(list, i)))
            return NULL;
    }
    return TAKE(list);
}

static bool read_flags(Parser *parser, const Syntax *syntax, char **text, json_t *flags)
{
    while (text_after(*text, "--")) {
        char *value = strsep(text, BLANKS) + strlen("--");
        const char *name = strsep(&value, "=");

        *text = *text ? trim(*text) : "";
        if (!*name && !value)
            break;
        if (name_index(syntax->flags, name) < 0)
            return error_set(parser->err, ERR_INVALID, "%s --%s is not supported", syntax->name,
                             name);
        if (json_object_get(flags, name))
            return error_set(parser->err, ERR_INVALID, "--%s is given twice", name);
        if ((!value || !*value) && !text_equal(name, "link"))
            return error_set(parser->err, ERR_INVALID, "--%s needs a value, after =", name);
        json_object_set_new(flags, name, json_string(value ? value : ""));
    }
    return true;
}

static bool read_heredoc(Parser *parser, const char *marker, const char *word, bool drops_tabs,
                         bool is_apart, json_t *heredocs)
{
    const Lexicon plain = { .escape = '\\' };
    AUTO_FREE char *name = words_expand(&plain, word, parser->err);
    AUTO_BUFFER Buffer content = { 0 };

    if (!name)
        return false;
    for (const char *line; (line = next_line(parser));) {
        line += drops_tabs ? strspn(line, "\t") : 0;
        if (text_equal(line, name))
            return json_array_append_new(
                       heredocs, json_pack("{ss ss ss sb sb}", "marker", marker, "name", name,
                                           "content", buffer_text(&content), "expands",
                                           text_equal(name, word), "is_apart", is_apart)) == 0;
        buffer_printf(&content, "%s\n", line);
    }
    return error_set(parser->err, ERR_INVALID, "no line ends the heredoc %s", name);
}

static bool read_heredocs(Parser *parser, const char *text, json_t *heredocs)
{
    AUTO_JSON json_t *words = words_split(text, '\\');
    bool has_expression = strstr(text, "((");

    for (size_t i = 0; i < json_array_size(words); i++) {
        const char *marker = json_string_value(json_array_get(words, i));
        const char *word = text_after(marker + strspn(marker, "0123456789"), "<<");
        bool drops_tabs = word && *word == '-';
        if (!word)
            continue;
        word += drops_tabs;
        /* Apart, it may as well be a shift in an expression. */
        bool is_apart = !*word && !has_expression && i + 1 < json_array_size(words);
        if (is_apart)
            word = json_string_value(json_array_get(words, i + 1));
        if (*word && !strchr(word, '<') && !isdigit((uint8_t)*word) &&
            !read_heredoc(parser, marker, word, drops_tabs, is_apart, heredocs))
            return false;
    }
    return true;
}

static const Syntax *find_syntax(const char *name, Error **err)
{
    for (size_t i = 0; i < COUNT_OF(syntaxes); i++) {
        if (strcasecmp(name, syntaxes[i].name) == 0)
            return &syntaxes[i];
    }
    error_fill(err, ERR_INVALID,
               strcasecmp(name, "ONBUILD") == 0 ? "%.40s is not supported"
                                                : "%.40s is no instruction",
               name);
    return NULL;
}

static json_t *read_instruction(Parser *parser, char *line)
{
    char *text = trim(line);
    const Syntax *syntax = find_syntax(strsep(&text, BLANKS), parser->err);
    AUTO_JSON json_t *flags = json_object();
    AUTO_JSON json_t *heredocs = json_array();

    text = text ? trim(text) : "";
    if (!syntax || !read_flags(parser, syntax, &text, flags))
        return NULL;
    if (!*text) {
        error_fill(parser->err, ERR_INVALID, "%s needs an argument", syntax->name);
        return NULL;
    }
    AUTO_JSON json_t *list = syntax->forms & TAKES_LIST ? dockerfile_list(text) : NULL;
    if (!list && syntax->forms & TAKES_HEREDOCS && !read_heredocs(parser, text, heredocs))
        return NULL;
    return json_pack("{sI ss sO ss sO* sO}", "line", (json_int_t)parser->first_line, "name",
                     syntax->name, "flags", flags, "text", text, "list", list, "heredocs",
                     heredocs);
}

static bool read_instructions(Parser *parser, json_t *instructions)
{
    for (bool has_stage = false;;) {
        AUTO_BUFFER Buffer line = { 0 };
        if (!join_lines(parser, &line))
            return has_stage || error_set(parser->err, ERR_INVALID, "the Dockerfile has no FROM");
        json_t *instruction = read_instruction(parser, (char *)line.data);
        const char *name = json_get_text(instruction, "name");
        if (json_array_append_new(instructions, instruction) < 0)
            return false;
        has_stage |= text_equal(name, "FROM");
        if (!has_stage && !text_equal(name, "ARG"))
            return error_set(parser->err, ERR_INVALID, "only ARG can come before the first FROM");
        if (json_array_size(instructions) > INSTRUCTIONS_MAX)
            return error_set(parser->err, ERR_INVALID, "a Dockerfile can have %d instructions",
                             INSTRUCTIONS_MAX);
    }
}

json_t *dockerfile_parse(Bytes text, Error **err)
{
    Parser parser = { .first_line = 1, .escape = '\\', .err = err };
    AUTO_JSON json_t *instructions = json_array();
    AUTO_BUFFER Buffer copy = { 0 };

    if (text.len > DOCKERFILE_MAX) {
        error_fill(err, ERR_INVALID, "a Dockerfile can have %d KiB", DOCKERFILE_MAX >> 10);
    } else if (normalize(&parser, text, &copy)) {
        parser.rest = (char *)copy.data;
        parser.first_line = 1;
        if (read_directives(&parser) && read_instructions(&parser, instructions))
            return json_pack("{ss# sO}", "escape", &parser.escape, 1, "instructions", instructions);
    }
    error_prefix(err, "line %zu", parser.first_line);
    return NULL;
}
