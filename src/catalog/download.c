#include "catalog/download.h"

#include <curl/curl.h>

enum { CONNECT_SECONDS = 15, STALL_SECONDS = 30, TOTAL_SECONDS = 600, REDIRECTS_MAX = 5 };

typedef struct {
    Buffer *body;
    size_t max;
    bool overflowed;
} Sink;

static size_t receive(char *data, size_t size, size_t count, void *context)
{
    Sink *sink = context;
    size_t len = size * count;

    sink->overflowed = len > sink->max - sink->body->len;
    if (sink->overflowed)
        return 0;
    buffer_add(sink->body, data, len);
    return len;
}

static void set_limits(CURL *curl, const char *url, size_t max)
{
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR,
                     text_after(url, "http://") ? "http,https" : "https");
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)REDIRECTS_MAX);
    curl_easy_setopt(curl, CURLOPT_MAXFILESIZE_LARGE, (curl_off_t)max);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, (long)KIB);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)TOTAL_SECONDS);
}

bool download(const char *url, size_t max, Buffer *out, Error **err)
{
    const char *authorities = getenv("SSL_CERT_FILE");
    char detail[CURL_ERROR_SIZE] = "";
    Sink sink = { .body = out, .max = max };
    CURL *curl = curl_easy_init();
    long status = 0;

    if (!curl)
        return error_set(err, ERR_INTERNAL, "libcurl does not start");
    set_limits(curl, url, max);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "berth/" BERTH_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &sink);
    if (authorities && *authorities)
        curl_easy_setopt(curl, CURLOPT_CAINFO, authorities);
    CURLcode code = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_cleanup(curl);

    if (sink.overflowed || code == CURLE_FILESIZE_EXCEEDED)
        return error_set(err, ERR_TOO_LARGE, "%s is larger than %zu bytes", url, max);
    if (code == CURLE_UNSUPPORTED_PROTOCOL && status / 100 == 3)
        return error_set(err, ERR_PRECONDITION, "%s redirects to a scheme that is refused: %s", url,
                         detail);
    if (code != CURLE_OK && code != CURLE_HTTP_RETURNED_ERROR)
        return error_set(err, ERR_UNAVAILABLE, "%s: %s", url,
                         *detail ? detail : curl_easy_strerror(code));
    return status == 200 || error_set(err, ERR_UNAVAILABLE, "%s: HTTP status %ld", url, status);
}
