#include "cli/json_input.h"

#include <string.h>

#include "base/file.h"

#define INPUT_MAX (8 * MIB)
#define MARK "\xef\xbb\xbf"

Bytes json_input_without_mark(Bytes text)
{
    Bytes mark;

    if (text.len >= strlen(MARK) && memcmp(text.data, MARK, strlen(MARK)) == 0)
        bytes_take(&text, strlen(MARK), &mark);
    return text;
}

json_t *json_input_read(int fd, Error **err)
{
    AUTO_BUFFER Buffer content = { 0 };
    json_error_t problem;

    if (!fd_read_rest(fd, INPUT_MAX, &content, err))
        return NULL;
    Bytes text = json_input_without_mark(buffer_bytes(&content));
    AUTO_JSON json_t *document = json_loadb(text.len ? (const char *)text.data : "", text.len,
                                            JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &problem);

    if (json_is_object(document))
        return TAKE(document);
    if (text.len && memchr(text.data, 0, text.len))
        error_fill(err, ERR_INVALID, "it holds a NUL, as UTF-16 does; save it as UTF-8");
    else if (document)
        error_fill(err, ERR_INVALID, "it must be a JSON object");
    else
        error_fill(err, ERR_INVALID, "line %d, column %d: %s", problem.line, problem.column,
                   problem.text);
    return NULL;
}
