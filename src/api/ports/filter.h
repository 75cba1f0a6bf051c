/* What crosses between a client and a guest's web server. No I/O. */
#pragma once

#include "base/buffer.h"
#include "http/url.h"

/* Berth's own headers, cookies and query keys begin with "berth" and a dash or an underscore. */
#define PORT_TOKEN_HEADER "Berth-Token"
#define PORT_TOKEN_KEY "berth_token"
#define PORT_COOKIE "berth_port"
#define HOST_ONLY_PREFIX "__Host-"

typedef struct {
    bool (*holds_credential)(void *context, const char *text);
    void *context;
    int64_t port;
    /* Such as /v1/sessions/ID/proxy, on the API's origin; NULL under a host name of its own. */
    const char *prefix;
    bool is_cdp;
    bool drops_authorization;
} Filter;

typedef struct {
    HttpPair *items;
    size_t count;
} Headers;

/* The first value, or NULL. */
const char *headers_get(Headers headers, const char *name);
/* Consumes the next item, without the blanks around it. The caller frees; NULL at the end. */
char *list_take(const char **list, char separator);

/* Appends "?" and the pairs that may pass, as they were sent, if there are any. */
void filter_query(const Filter *filter, const char *query, Buffer *out);
/* Appends the lines of those that may pass. Host, framing and X-Forwarded-* are the caller's. */
void filter_request(const Filter *filter, Headers headers, Buffer *out);

typedef void HeaderSink(void *context, const char *name, const char *value);
/* Gives `add` those that may pass, and those that confine the page. Framing is the caller's. */
void filter_reply(const Filter *filter, Headers headers, HeaderSink *add, void *context);
