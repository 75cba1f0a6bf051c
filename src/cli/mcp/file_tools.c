#include <string.h>

#include "api/base64.h"
#include "base/utf8.h"
#include "cli/mcp/excerpt.h"
#include "cli/mcp/tool_call.h"

/* Read beyond a part, to finish its last character and to see whether more follows. */
enum { LOOKAHEAD = 4, NAME_SHOWN_MAX = 400 };

/* One attempt, since an append must not happen twice. Takes the body. */
static bool send_verb(ToolCall *call, const char *verb, json_t *body, Reply *reply, Error **err)
{
    AUTO_FREE char *url = xasprintf("/v1/sandboxes/%s/files:%s", call->sandbox_id, verb);
    AUTO_JSON json_t *request = body;

    json_object_set_new(request, "path",
                        json_string(json_get_text(call->arguments, "path") ?: "."));
    return client_send(call->client, (Transfer){ "POST", url, .body = request }, reply, err);
}

static json_t *ask(ToolCall *call, const char *verb, json_t *body, Error **err)
{
    AUTO_REPLY Reply reply = { 0 };

    if (!send_verb(call, verb, body, &reply, err))
        return NULL;
    return json_loads(buffer_text(&reply.body), 0, NULL) ?: json_object();
}

static bool read_part(ToolCall *call, json_int_t offset, size_t length, Reply *reply, Error **err)
{
    return send_verb(call, "read",
                     json_pack("{sI sI}", "offset", offset, "length", (json_int_t)length), reply,
                     err);
}

static bool read_image(ToolCall *call, Error **err)
{
    AUTO_REPLY Reply reply = { 0 };

    return read_part(call, 0, IMAGE_MAX + 1, &reply, err) &&
           (tool_call_show(call, buffer_bytes(&reply.body)) ||
            error_set(err, ERR_INVALID,
                      "the image is larger than %lld MiB; scale it down in the sandbox first",
                      IMAGE_MAX / MIB));
}

static void say_where_next(ToolCall *call, long long offset, long long end)
{
    AUTO_JSON json_t *found = ask(call, "stat", json_object(), NULL);
    const json_t *entry = json_object_get(found, "entry");
    long long size = json_get_int(entry, "size_bytes");
    /* A link has a size of its own, and a file in /proc has none. */
    bool is_known = text_equal(json_get_text(entry, "file_type"), "file") && size > end;
    AUTO_FREE char *total = is_known ? xasprintf(" of %lld", size) : xstrdup("");

    tool_call_say(call, "[Bytes %lld to %lld%s. For more, call read_file with offset=%lld.]",
                  offset, end, total, end);
}

/* `length` bytes, and the rest of a character that they end in. */
static Bytes whole_characters(Bytes data, size_t length)
{
    Bytes part = { data.data, MIN_OF(data.len, length) };

    while (part.len < data.len && utf8_unfinished_len(part))
        part.len++;
    return part;
}

bool tool_read_file(ToolCall *call, Error **err)
{
    const char *encoding = json_get_text(call->arguments, "encoding");
    bool as_base64 = text_equal(encoding, "base64");
    size_t most = as_base64 ? call->budget / 4 * 3 : call->budget;
    size_t wanted = (size_t)json_get_int(call->arguments, "length") ?: most;
    size_t length = MIN_OF(wanted, most);
    long long offset = json_get_int(call->arguments, "offset");
    AUTO_BUFFER Buffer text = { 0 };
    AUTO_REPLY Reply reply = { 0 };

    if (!read_part(call, offset, length + LOOKAHEAD, &reply, err))
        return false;
    Bytes data = buffer_bytes(&reply.body);
    if (!data.len) {
        tool_call_say(call, "[%s]",
                      offset ? "The file ends before this offset." : "The file is empty.");
        return true;
    }
    if (!encoding && !offset && image_type_of(data))
        return read_image(call, err);
    if (!encoding && memchr(data.data, '\0', data.len))
        return error_set(err, ERR_INVALID,
                         "the file is binary; pass encoding \"base64\" for its bytes, or examine "
                         "it with run_command");

    Bytes rest = whole_characters(data, length);
    size_t taken = as_base64 ? MIN_OF(data.len, length) : rest.len;
    if (as_base64) {
        base64_encode((Bytes){ data.data, taken }, &text);
    } else {
        readable_take(&rest, call->budget, &text);
        taken -= rest.len;
    }
    tool_call_say(call, "%s", buffer_text(&text));
    if (!as_base64 && text.len != taken)
        tool_call_say(call,
                      "[Control characters and bytes that are not UTF-8 are shown as \\xNN.]");
    if (taken < data.len)
        say_where_next(call, offset, offset + (long long)taken);
    return true;
}

bool tool_write_file(ToolCall *call, Error **err)
{
    const json_t *content = json_object_get(call->arguments, "content");
    Bytes data = { (const uint8_t *)json_string_value(content), json_string_length(content) };
    AUTO_BUFFER Buffer decoded = { 0 };
    AUTO_BUFFER Buffer encoded = { 0 };

    if (text_equal(json_get_text(call->arguments, "encoding"), "base64")) {
        if (!base64_decode(data, &decoded))
            return error_set(err, ERR_INVALID,
                             "content is not base64; give it with padding and without line ends");
        data = buffer_bytes(&decoded);
    }
    base64_encode(data, &encoded);
    AUTO_JSON json_t *written =
        ask(call, "write",
            json_pack("{ss sb sb}", "data_base64", buffer_text(&encoded), "parents", true, "append",
                      json_get_bool(call->arguments, "append")),
            err);
    if (written)
        tool_call_say(call, "Wrote %zu bytes.", data.len);
    return written != NULL;
}

/* A line end in a name must not pass for another entry. */
static void add_name(const char *name, Buffer *line)
{
    AUTO_BUFFER Buffer escaped = { 0 };

    utf8_add_printable(&escaped, bytes_of_text(name ?: ""));
    Bytes rest = buffer_bytes(&escaped);
    readable_take(&rest, NAME_SHOWN_MAX, line);
    buffer_add_text(line, rest.len ? "[...]" : "");
}

static void add_entry(const json_t *entry, Buffer *text)
{
    const char *type = json_get_text(entry, "file_type");

    add_name(json_get_text(entry, "path"), text);
    if (text_equal(type, "directory")) {
        buffer_add_text(text, "/");
    } else if (text_equal(type, "symlink")) {
        buffer_add_text(text, " -> ");
        add_name(json_get_text(entry, "symlink_target"), text);
    } else if (text_equal(type, "file")) {
        buffer_printf(text, " (%lld bytes)", (long long)json_get_int(entry, "size_bytes"));
    }
    buffer_add_text(text, "\n");
}

bool tool_list_files(ToolCall *call, Error **err)
{
    AUTO_JSON json_t *listing = ask(
        call, "list", json_pack("{sO}", "depth", json_object_get(call->arguments, "depth")), err);
    const json_t *entries = json_object_get(listing, "entries");
    size_t count = json_array_size(entries);
    size_t next = (size_t)json_get_int(call->arguments, "offset");
    AUTO_BUFFER Buffer text = { 0 };

    if (!listing)
        return false;
    for (; next < count; next++) {
        size_t before = text.len;
        add_entry(json_array_get(entries, next), &text);
        if (text.len > call->budget) {
            buffer_truncate(&text, before);
            break;
        }
    }
    tool_call_say(call, "%s",
                  text.len ? buffer_text(&text)
                  : count  ? "[The list ends before this offset.]"
                           : "[The directory is empty.]");
    if (next < count)
        tool_call_say(call, "[%zu more entries. For them, call list_files with offset=%zu.]",
                      count - next, next);
    return true;
}
