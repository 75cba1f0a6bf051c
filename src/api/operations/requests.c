#include "api/operations/requests.h"

#include <stdio.h>
#include <string.h>

#include "base/members.h"
#include "base/metrics.h"
#include "base/thread.h"
#include "http/progress.h"

static Metric requests = { "berth_http_requests_total", "Requests that have ended.",
                           .labels = { "method", "route", "status" } };
static Metric latencies = { "berth_http_request_duration_seconds",
                            "From a request's head to that of its reply.",
                            .labels = { "method", "route" }, .is_histogram = true };
static Metric forwarded = { .name = "berth_http_forwarded_total",
                            .help = "Requests that another node has answered." };

static LogLevel line_level = LOG_INFO;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, ApiTrace) in_flight;

void requests_set_log_level(LogLevel level)
{
    line_level = level;
}

/* Never the path, which is the client's to choose and may hold a secret. */
static const char *route_of(const ApiCall *call)
{
    if (call->pattern)
        return call->pattern;
    if (!call->route)
        return "(none)";
    return call->route->shape == API_E2B ? "(e2b-sandbox)" : "(port)";
}

static const char *method_of(const ApiCall *call)
{
    static const char *const known[] = { "GET",   "HEAD",   "POST",    "PUT",
                                         "PATCH", "DELETE", "OPTIONS", NULL };
    const char *method = http_method(call->http);

    return name_index(known, method) < 0 ? "OTHER" : method;
}

static bool is_probe(const char *route)
{
    static const char *const probes[] = { "/healthz", "/readyz", "/metrics", NULL };
    return name_index(probes, route) >= 0;
}

void trace_begin(ApiTrace *trace, const ApiCall *call)
{
    log_set_request(call->request_id);
    LOCK_SCOPE(&lock);
    *trace = (ApiTrace){ call, clock_monotonic(), .is_awaited = !api_is_draining(call->api) };
    LIST_INSERT_HEAD(&in_flight, trace, link);
}

bool trace_admit(const ApiTrace *trace, Error **err)
{
    const char *route = route_of(trace->call);

    return trace->is_awaited || is_probe(route) || strstr(route, "/operations/{operation_id}") ||
           error_set(err, ERR_UNAVAILABLE, "the server is stopping; try again shortly");
}

static void write_line(const ApiTrace *trace, const char *status)
{
    const ApiCall *call = trace->call;
    bool is_routine = is_probe(route_of(call)) && http_reply_status(call->http) == 200;
    LogLevel level = is_routine || call->is_forwarded ? LOG_DEBUG : line_level;
    char duration[32];

    if (!log_is_wanted(level))
        return;
    snprintf(duration, sizeof duration, "%.3f",
             (double)(clock_monotonic() - trace->began_at) / MILLISECOND);
    const LogField fields[] = {
        { "method", .text = method_of(call) },
        { "route", .text = route_of(call) },
        { "status", status, .is_number = true },
        { "duration_ms", duration, .is_number = true },
        { "org_id", .text = call->caller.org_id.text },
        { "user_id", .text = call->caller.user_id.text },
        { 0 },
    };
    log_fields(level, fields, "request");
}

void trace_end(ApiTrace *trace)
{
    const ApiCall *call = trace->call;
    char status[16];

    pthread_mutex_lock(&lock);
    LIST_REMOVE(trace, link);
    pthread_mutex_unlock(&lock);

    snprintf(status, sizeof status, "%d", http_reply_status(call->http));
    /* The other node counts what it has answered. */
    if (call->is_forwarded) {
        metric_count(&forwarded, LABEL_VALUES(NULL));
    } else {
        metric_count(&requests, LABEL_VALUES(method_of(call), route_of(call), status));
        metric_observe(&latencies, LABEL_VALUES(method_of(call), route_of(call)),
                       http_reply_time(call->http) - trace->began_at);
    }
    write_line(trace, status);
    log_set_request(NULL);
}

static size_t count_in_flight(bool only_unanswered)
{
    LOCK_SCOPE(&lock);
    size_t count = 0;

    for (const ApiTrace *trace = LIST_FIRST(&in_flight); trace; trace = LIST_NEXT(trace, link))
        count += !only_unanswered || (trace->is_awaited && !http_reply_status(trace->call->http));
    return count;
}

bool requests_await_replies(void)
{
    return count_in_flight(true) > 0;
}

void requests_write_metrics(Buffer *out)
{
    metric_write(&requests, out);
    metric_write(&latencies, out);
    metric_write(&forwarded, out);
    metric_write_gauge(out, "berth_http_requests_in_flight",
                       "Requests and streams that are being served.",
                       (double)count_in_flight(false));
    metric_write_gauge(out, "berth_http_connections", "Open connections, idle ones included.",
                       (double)http_connection_count());
}
