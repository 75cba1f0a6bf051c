#include "http/progress.h"

#include "base/clock.h"
#include "http/exchange.h"

static atomic_int connections;

int http_reply_status(const HttpRequest *request)
{
    return request->status;
}

int64_t http_reply_time(const HttpRequest *request)
{
    return request->replied_at;
}

size_t http_connection_count(void)
{
    return (size_t)connections;
}

void progress_note_reply(HttpRequest *request, int status)
{
    request->replied_at = clock_monotonic();
    request->status = status;
}

void progress_note_connections(int change)
{
    connections += change;
}
