#include "cli/tunnel.h"

#include "cli/request_handle.h"

struct Tunnel {
    RequestHandle handle;
    curl_socket_t fd;
};

static bool connect_to(Tunnel *tunnel, const char *url, Error **err)
{
    RequestHandle *handle = &tunnel->handle;

    if (!request_handle_open(handle, url, err))
        return false;
    curl_easy_setopt(handle->curl, CURLOPT_CONNECT_ONLY, 1L);
    curl_easy_setopt(handle->curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(handle->curl, CURLOPT_HTTPPROXYTUNNEL, 1L);
    do
        request_handle_advance(handle);
    while (!handle->has_ended && request_handle_wait(handle, err));
    return handle->has_ended && request_handle_check(handle, err) &&
           (curl_easy_getinfo(handle->curl, CURLINFO_ACTIVESOCKET, &tunnel->fd) == CURLE_OK ||
            error_set(err, ERR_UNAVAILABLE, "%s: the connection is gone", url));
}

Tunnel *tunnel_open(const char *url, Error **err)
{
    Tunnel *tunnel = xcalloc(1, sizeof *tunnel);

    if (connect_to(tunnel, url, err))
        return tunnel;
    tunnel_close(tunnel);
    return NULL;
}

int tunnel_fd(const Tunnel *tunnel)
{
    return tunnel->fd;
}

ssize_t tunnel_read(Tunnel *tunnel, void *out, size_t size)
{
    size_t got = 0;
    CURLcode result = curl_easy_recv(tunnel->handle.curl, out, size, &got);

    return result == CURLE_AGAIN ? 0 : result == CURLE_OK && got ? (ssize_t)got : -1;
}

ssize_t tunnel_write(Tunnel *tunnel, Bytes data)
{
    size_t wrote = 0;
    CURLcode result = curl_easy_send(tunnel->handle.curl, data.data, data.len, &wrote);

    return result == CURLE_AGAIN ? 0 : result == CURLE_OK ? (ssize_t)wrote : -1;
}

void tunnel_close(Tunnel *tunnel)
{
    if (tunnel)
        request_handle_free(&tunnel->handle);
    free(tunnel);
}
