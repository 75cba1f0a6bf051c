#include "cli/request_handle.h"

#include <arpa/inet.h>
#include <string.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "cli/interrupt.h"

enum { CONNECT_SECONDS = 10, QUIET_SECONDS = 15, PROBE_SECONDS = 5 };

static bool is_loopback(const char *url)
{
    CURLU *parts = curl_url();
    char *host = NULL;
    struct in_addr address;

    bool loopback = curl_url_set(parts, CURLUPART_URL, url, 0) == CURLUE_OK &&
                    curl_url_get(parts, CURLUPART_HOST, &host, 0) == CURLUE_OK &&
                    (strcasecmp(host, "localhost") == 0 || text_equal(host, "[::1]") ||
                     (inet_pton(AF_INET, host, &address) == 1 &&
                      ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET));
    curl_free(host);
    curl_url_cleanup(parts);
    return loopback;
}

bool request_handle_open(RequestHandle *handle, const char *url, Error **err)
{
    const char *authorities = getenv("SSL_CERT_FILE");
    CURL *curl = curl_easy_init();

    *handle = (RequestHandle){ url, curl_multi_init(), curl, .deadline = NO_DEADLINE };
    if (!curl || !handle->multi)
        return error_set(err, ERR_INTERNAL, "libcurl does not start");
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "berth/" BERTH_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPIDLE, (long)QUIET_SECONDS);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPINTVL, (long)PROBE_SECONDS);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, handle->detail);
    if (is_loopback(url))
        curl_easy_setopt(curl, CURLOPT_PROXY, "");
    if (authorities && *authorities)
        curl_easy_setopt(curl, CURLOPT_CAINFO, authorities);
    curl_multi_add_handle(handle->multi, curl);
    return true;
}

void request_handle_free(RequestHandle *handle)
{
    curl_multi_remove_handle(handle->multi, handle->curl);
    curl_easy_cleanup(TAKE(handle->curl));
    curl_multi_cleanup(TAKE(handle->multi));
}

void request_handle_advance(RequestHandle *handle)
{
    int left;

    if (handle->has_ended || (curl_multi_perform(handle->multi, &left) == CURLM_OK && left))
        return;
    const CURLMsg *outcome = curl_multi_info_read(handle->multi, &left);
    handle->result = outcome ? outcome->data.result : CURLE_FAILED_INIT;
    handle->has_ended = true;
}

bool request_handle_wait(RequestHandle *handle, Error **err)
{
    struct curl_waitfd interrupt = { .fd = interrupt_fd(), .events = CURL_WAIT_POLLIN };

    if (!interrupt_check(err))
        return false;
    if (clock_monotonic() > handle->deadline)
        return error_set(err, ERR_UNAVAILABLE, "%s does not answer", handle->url);
    curl_multi_poll(handle->multi, &interrupt, interrupt.fd >= 0,
                    deadline_poll_ms(handle->deadline), NULL);
    return true;
}

bool request_handle_check(const RequestHandle *handle, Error **err)
{
    const char *cause = *handle->detail ? handle->detail : curl_easy_strerror(handle->result);

    if (handle->result == CURLE_PEER_FAILED_VERIFICATION ||
        handle->result == CURLE_SSL_CACERT_BADFILE)
        return error_set(err, ERR_PRECONDITION,
                         "%s: %s; SSL_CERT_FILE names the authorities to trust", handle->url,
                         cause);
    return handle->result == CURLE_OK ||
           error_set(err, ERR_UNAVAILABLE, "%s: %s", handle->url, cause);
}
