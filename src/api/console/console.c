#include "api/console/console.h"

#include <string.h>

#include "api/call.h"
#include "base/embed.h"
#include "store/digest.h"

#define HTML "text/html; charset=utf-8"

/* Empty if the program was built without the bundle. */
extern const EmbeddedFile console_files[];

static const char absent_page[] =
    "<!doctype html>\n<html lang=\"en\">\n<title>Berth</title>\n"
    "<h1>This build of Berth has no console</h1>\n"
    "<p>Run <code>make console build</code> in the source tree, which needs Node.js, and restart "
    "the server. The API and the command line work without it.</p>\n</html>\n";

static const struct {
    const char *name;
    const char *value;
} guards[] = {
    { "Content-Security-Policy",
      "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
      "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
      "require-trusted-types-for 'script'; trusted-types 'none'" },
    { "X-Content-Type-Options", "nosniff" },
    { "X-Frame-Options", "DENY" },
    { "Referrer-Policy", "no-referrer" },
    { "Cross-Origin-Resource-Policy", "same-origin" },
    { "Cache-Control", "no-cache" }, /* so that an upgrade shows at the next load */
};

static const char *type_of(const char *name)
{
    static const struct {
        const char *suffix;
        const char *type;
    } types[] = {
        { ".html", HTML },
        { ".js", "text/javascript; charset=utf-8" },
        { ".css", "text/css; charset=utf-8" },
        { ".svg", "image/svg+xml" },
    };

    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (text_equal(strrchr(name, '.'), types[i].suffix))
            return types[i].type;
    }
    return "text/plain; charset=utf-8";
}

static bool reply_with(ApiCall *call, const char *type, Bytes content)
{
    const char *known = http_header(call->http, "If-None-Match") ?: "";
    char digest[DIGEST_TEXT_SIZE];

    digest_text(content, digest);
    AUTO_FREE char *tag = xasprintf("\"%.32s\"", digest);
    http_add_header(call->http, "ETag", tag);
    for (size_t i = 0; i < COUNT_OF(guards); i++)
        http_add_header(call->http, guards[i].name, guards[i].value);

    /* A search also finds it in a list, and after the W/ that a proxy may add. */
    if (strstr(known, tag) || text_equal(known, "*"))
        http_reply(call->http, 304, NULL, bytes_of_text(""));
    else
        http_reply(call->http, 200, type, content);
    return true;
}

static bool get_page(ApiCall *call, Error **err)
{
    const EmbeddedFile *page = embedded_find(console_files, "index.html");

    (void)err;
    return reply_with(call, HTML, page ? page->content : bytes_of_text(absent_page));
}

static bool get_file(ApiCall *call, Error **err)
{
    const EmbeddedFile *file = embedded_find(console_files, api_param(call, "file"));

    if (!file)
        return error_set(err, ERR_NOT_FOUND, "the console has no such file");
    return reply_with(call, type_of(file->name), file->content);
}

static bool redirect_to_page(ApiCall *call, Error **err)
{
    (void)err;
    http_add_header(call->http, "Location", "console/");
    http_reply(call->http, 308, NULL, bytes_of_text(""));
    return true;
}

static const ApiRoute routes[] = {
    { "GET", "/console", API_PUBLIC, API_FLAT, redirect_to_page },
    { "GET", "/console/", API_PUBLIC, API_FLAT, get_page },
    { "GET", "/console/{file}", API_PUBLIC, API_FLAT, get_file },
};

void console_add_routes(Api *api)
{
    api_add_routes(api, "", routes, COUNT_OF(routes), NULL);
}
