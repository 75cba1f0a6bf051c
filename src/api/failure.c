#include "api/failure.h"

#include "api/call.h"
#include "base/log.h"

#define RETRYABLE_DETAIL "retryable"
#define RETRY_AFTER_DETAIL "retry_after"

typedef struct {
    int status;
    bool retryable;
    const char *retry_after;
    const char *code; /* NULL: the kind's own */
} Wording;

static const Wording management[ERR_KIND_COUNT] = {
    [ERR_INTERNAL] = { .status = 500, .retryable = true },
    [ERR_INVALID] = { .status = 400 },
    [ERR_MALFORMED] = { .status = 422 },
    [ERR_TOO_LARGE] = { .status = 413 },
    [ERR_MEDIA_TYPE] = { .status = 415 },
    [ERR_METHOD] = { .status = 405 },
    [ERR_TIMEOUT] = { .status = 408 },
    [ERR_UNAUTHORIZED] = { .status = 401 },
    [ERR_FORBIDDEN] = { .status = 403 },
    [ERR_NOT_FOUND] = { .status = 404 },
    [ERR_CONFLICT] = { .status = 409 },
    [ERR_IDEMPOTENCY] = { .status = 409 },
    [ERR_PRECONDITION] = { .status = 412 },
    [ERR_RATE_LIMITED] = { .status = 429, .retryable = true, .retry_after = "1" },
    [ERR_CAPACITY] = { .status = 503, .retryable = true, .retry_after = "5" },
    [ERR_NOT_READY] = { .status = 503, .retryable = true, .retry_after = "2" },
    [ERR_UNAVAILABLE] = { .status = 503, .retryable = true, .retry_after = "1" },
    [ERR_QUOTA] = { .status = 429 },
};

/* Where the data plane differs. It has fewer codes. */
static const Wording data_plane[ERR_KIND_COUNT] = {
    [ERR_INTERNAL] = { .status = 500 },
    [ERR_MALFORMED] = { .status = 400 },
    [ERR_IDEMPOTENCY] = { .status = 409, .code = "conflict" },
    [ERR_PRECONDITION] = { .status = 409, .code = "conflict" },
    [ERR_CAPACITY] = { 503, true, "5", "service_unavailable" },
    [ERR_NOT_READY] = { 503, true, "2", "not_ready" },
};

static Wording wording_of(const Error *error, ApiShape shape)
{
    bool differs = shape == API_NESTED && data_plane[error->kind].status;
    Wording wording = differs ? data_plane[error->kind] : management[error->kind];

    if (shape == API_E2B && (error->kind == ERR_MALFORMED || error->kind == ERR_PRECONDITION))
        wording.status = 400;
    if (!wording.code)
        wording.code = error_kind_code(error->kind);
    wording.retry_after = error_get_detail(error, RETRY_AFTER_DETAIL) ?: wording.retry_after;
    for (size_t i = 0; i < error->detail_count; i++) {
        if (text_equal(error->details[i].key, RETRYABLE_DETAIL))
            wording.retryable = text_equal(error->details[i].value, "true");
    }
    return wording;
}

bool api_failure_is_retryable(const Error *error, ApiShape shape)
{
    return wording_of(error, shape).retryable;
}

int api_failure_status(const Error *error, ApiShape shape)
{
    return wording_of(error, shape).status;
}

static json_t *details_of(const Error *error)
{
    json_t *details = json_array();

    for (size_t i = 0; i < error->detail_count; i++) {
        if (!text_equal(error->details[i].key, RETRYABLE_DETAIL))
            json_array_append_new(details,
                                  json_pack("{so so}", "key", json_text(error->details[i].key),
                                            "value", json_text(error->details[i].value)));
    }
    return details;
}

json_t *api_failure_json(const Error *error, ApiShape shape, const char *request_id)
{
    if (shape == API_E2B)
        return json_pack("{si so}", "code", api_failure_status(error, shape), "message",
                         json_text(error->text));
    if (shape == API_PLAIN)
        return json_pack("{so}", "error", json_text(error->text));

    Wording wording = wording_of(error, shape);
    AUTO_JSON json_t *details = details_of(error);
    if (shape == API_FLAT)
        return json_pack("{ss so so sb sO}", "code", wording.code, "message",
                         json_text(error->text), "request_id", json_text(request_id), "retryable",
                         wording.retryable, "details", details);
    return json_pack("{s{ss so sb sO*}}", "error", "code", wording.code, "message",
                     json_text(error->text), "retryable", wording.retryable, "details",
                     json_array_size(details) ? details : NULL);
}

void api_failure_reply(ApiCall *call, int status, ApiShape shape, const Error *error)
{
    Wording wording = wording_of(error, shape);

    if (wording.status >= 500)
        log_write(status == 500 ? LOG_ERROR : LOG_WARNING, "%s %.256s: %d: %s",
                  http_method(call->http), http_path(call->http), status, error->text);
    if (wording.retryable && wording.retry_after)
        http_add_header(call->http, "Retry-After", wording.retry_after);
    if (status == 401)
        http_add_header(call->http, "WWW-Authenticate", "Bearer");
    json_t *body = api_failure_json(error, shape, call->request_id);
    if (shape == API_E2B)
        json_object_set_new(body, "code", json_integer(status));
    api_reply(call, status, body);
}
