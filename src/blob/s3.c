#include "blob/s3.h"

#include <curl/curl.h>
#include <openssl/sha.h>
#include <stdatomic.h>
#include <string.h>

#include "base/thread.h"

#define LOWER_AND_DIGITS "abcdefghijklmnopqrstuvwxyz0123456789"
#define UNRESERVED LOWER_AND_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZ-._"
#define RETRY_TIME (20 * SECOND)

enum {
    ATTEMPTS = 4,
    IDLE_MAX = 32,
    CONNECT_SECONDS = 5,
    STALL_SECONDS = 15,
    STALL_RATE = 1024,
    REFUSAL_MAX = 64 << 10,
    LISTING_MAX = 4 << 20,
    PREFIX_MAX = 512,
};

struct S3 {
    char *bucket_url;
    char *prefix; /* empty, or it ends with a slash */
    char *scope;
    char *access_key_id;
    char *secret_access_key;
    _Atomic int64_t sent_bytes;
    _Atomic int64_t fetched_bytes;
    _Atomic int64_t failed_requests;
    atomic_bool is_failing;

    pthread_mutex_t lock;
    CURL *idle[IDLE_MAX]; /* each with its connection */
    size_t idle_count;
};

typedef struct {
    const char *method;
    const char *key; /* NULL for the bucket */
    const char *query;
    const char *range;
    Bytes body;
    size_t max;
    Buffer *reply;
} Request;

static bool is_made_of(const char *text, const char *letters)
{
    return !text[strspn(text, letters)];
}

static bool check_settings(const BlobConfig *config, const char *region, Error **err)
{
    const char *path = config->url ? text_after(config->url, "s3://") : NULL;
    const char *host = config->endpoint ? text_after(config->endpoint, "https://")
                                              ?: text_after(config->endpoint, "http://")
                                        : "default";

    if (!path || !*path || strchr("/.", *path) || !is_made_of(path, UNRESERVED "/") ||
        strstr(path, "//") || strstr(path, "/.") || strlen(path) > PREFIX_MAX)
        return error_set(err, ERR_INVALID,
                         "--object-store must be s3://BUCKET[/PREFIX], in at most %d letters, "
                         "digits and -._/",
                         PREFIX_MAX);
    if (!host || !*host || *host == '/' || !is_made_of(host, UNRESERVED "/:[]"))
        return error_set(err, ERR_INVALID, "--s3-endpoint must be http[s]://HOST[:PORT]");
    if (!*region || !is_made_of(region, LOWER_AND_DIGITS "-"))
        return error_set(err, ERR_INVALID, "--s3-region must be a name such as us-east-1");
    if (!config->access_key_id || !config->secret_access_key)
        return error_set(err, ERR_INVALID,
                         "--object-store needs --s3-access-key-id and --s3-secret-access-key");
    return true;
}

static int len_without_slash(const char *text)
{
    size_t len = strlen(text);
    return (int)(len && text[len - 1] == '/' ? len - 1 : len);
}

S3 *s3_open(const BlobConfig *config, Error **err)
{
    const char *region = config->region ?: "us-east-1";

    if (!check_settings(config, region, err))
        return NULL;
    const char *bucket = text_after(config->url, "s3://");
    int bucket_len = (int)strcspn(bucket, "/");
    const char *prefix = bucket + bucket_len + (bucket[bucket_len] == '/');
    AUTO_FREE char *endpoint =
        xstrdup(config->endpoint) ?: xasprintf("https://s3.%s.amazonaws.com", region);
    S3 *s3 = xcalloc(1, sizeof *s3);

    *s3 = (S3){
        .bucket_url =
            xasprintf("%.*s/%.*s", len_without_slash(endpoint), endpoint, bucket_len, bucket),
        .prefix = xasprintf("%.*s%s", len_without_slash(prefix), prefix, *prefix ? "/" : ""),
        .scope = xasprintf("aws:amz:%s:s3", region),
        .access_key_id = xstrdup(config->access_key_id),
        .secret_access_key = xstrdup(config->secret_access_key),
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    return s3;
}

void s3_close(S3 *s3)
{
    if (!s3)
        return;
    while (s3->idle_count)
        curl_easy_cleanup(s3->idle[--s3->idle_count]);
    free(s3->bucket_url);
    free(s3->prefix);
    free(s3->scope);
    free(s3->access_key_id);
    free(s3->secret_access_key);
    free(s3);
}

static CURL *take_handle(S3 *s3)
{
    LOCK_SCOPE(&s3->lock);
    return s3->idle_count ? s3->idle[--s3->idle_count] : curl_easy_init();
}

static void keep_handle(S3 *s3, CURL *curl)
{
    curl_easy_reset(curl);
    LOCK_SCOPE(&s3->lock);
    if (s3->idle_count < IDLE_MAX)
        s3->idle[s3->idle_count++] = curl;
    else
        curl_easy_cleanup(curl);
}

static size_t receive(char *data, size_t size, size_t count, void *context)
{
    const Request *request = context;

    if (request->reply->len + size * count > MAX_OF(request->max, REFUSAL_MAX))
        return 0;
    buffer_add(request->reply, data, size * count);
    return size * count;
}

/* S3 wants the body's digest in a header, which older versions of libcurl do not add. */
static struct curl_slist *make_headers(const Request *request)
{
    uint8_t digest[SHA256_DIGEST_LENGTH];
    char hex[2 * sizeof digest + 1];

    SHA256(request->body.data, request->body.len, digest);
    hex_encode(digest, sizeof digest, hex);
    AUTO_FREE char *line = xasprintf("x-amz-content-sha256: %s", hex);
    struct curl_slist *headers = curl_slist_append(NULL, line);
    return request->body.len ? curl_slist_append(headers, "Content-Type: application/octet-stream")
                             : headers;
}

static CURLcode perform(S3 *s3, const Request *request, long *status)
{
    CURL *curl = take_handle(s3);
    if (!curl)
        return CURLE_FAILED_INIT;
    AUTO_FREE char *url = request->key
                              ? xasprintf("%s/%s%s", s3->bucket_url, s3->prefix, request->key)
                              : xasprintf("%s?%s", s3->bucket_url, request->query);
    struct curl_slist *headers = make_headers(request);

    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_NOPROXY, text_after(url, "http://") ? "*" : NULL);
    curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, s3->scope);
    curl_easy_setopt(curl, CURLOPT_USERNAME, s3->access_key_id);
    curl_easy_setopt(curl, CURLOPT_PASSWORD, s3->secret_access_key);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_RANGE, request->range);
    if (request->body.len) {
        curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body.len);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request->body.data);
    }
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, (long)STALL_RATE);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, request);

    CURLcode code = curl_easy_perform(curl);
    curl_off_t sent = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, status);
    curl_easy_getinfo(curl, CURLINFO_SIZE_UPLOAD_T, &sent);
    s3->sent_bytes += sent;
    s3->fetched_bytes += (int64_t)request->reply->len;
    keep_handle(s3, curl);
    curl_slist_free_all(headers);
    return code;
}

/* The text after the next `tag`, for the caller to free; or NULL. */
static char *next_element(const char **xml, const char *tag)
{
    const char *start = strstr(*xml, tag);

    if (!start)
        return NULL;
    *xml = start + strlen(tag);
    return xstrndup(*xml, strcspn(*xml, "<"));
}

/* Only the code is quoted: a message about a signature repeats the request. */
static bool explain(const S3 *s3, long status, const char *xml, Error **err)
{
    AUTO_FREE char *code = next_element(&xml, "<Code>");
    const char *advice = "";

    if (text_equal(code, "NoSuchKey"))
        return error_set(err, ERR_NOT_FOUND, "it is not in the bucket");
    if (status >= 500 || status == 408 || status == 409 || status == 429 ||
        text_equal(code, "RequestTimeout") || text_equal(code, "IncompleteBody"))
        return error_set(err, ERR_UNAVAILABLE, "the object store is unavailable: status %ld %.60s",
                         status, code ?: "");
    if (text_equal(code, "NoSuchBucket"))
        return error_set(err, ERR_FORBIDDEN, "the bucket %s does not exist",
                         strrchr(s3->bucket_url, '/') + 1);
    if (text_equal(code, "RequestTimeTooSkewed"))
        advice = "; check this host's clock";
    else if (status == 401 || status == 403)
        advice = "; check --s3-access-key-id, --s3-secret-access-key and what they may do";
    else
        advice = "; check --s3-endpoint and --s3-region";
    return error_set(err, ERR_FORBIDDEN, "the object store refuses: status %ld %.60s%s", status,
                     code ?: "", advice);
}

static bool try_once(S3 *s3, const Request *request, Error **err)
{
    long status = 0;

    buffer_truncate(request->reply, 0);
    CURLcode code = perform(s3, request, &status);
    if (code == CURLE_WRITE_ERROR && status / 100 == 2)
        return error_set(err, ERR_TOO_LARGE, "it is larger than %zu bytes", request->max);
    if (code == CURLE_PEER_FAILED_VERIFICATION)
        return error_set(err, ERR_FORBIDDEN, "the object store's certificate is not trusted");
    if (code != CURLE_OK)
        return error_set(err, ERR_UNAVAILABLE, "the object store is unavailable: %s",
                         curl_easy_strerror(code));
    /* No range fits an empty object. */
    if (status == 416)
        buffer_truncate(request->reply, 0);
    return status / 100 == 2 || status == 416 ||
           explain(s3, status, buffer_text(request->reply), err);
}

static bool send_request(S3 *s3, Request request, Error **err)
{
    AUTO_BUFFER Buffer unwanted = { 0 };
    int64_t deadline = deadline_in(RETRY_TIME);
    int64_t pause = 50 * MILLISECOND;

    request.reply = request.reply ?: &unwanted;
    for (int attempt = 1;; attempt++, pause *= 3) {
        AUTO_ERROR Error *failure = NULL;
        uint8_t jitter;

        bool has_failed = !try_once(s3, &request, &failure) && failure->kind != ERR_NOT_FOUND;
        s3->is_failing = has_failed;
        s3->failed_requests += has_failed;
        if (!failure)
            return true;
        if (failure->kind != ERR_UNAVAILABLE || attempt == ATTEMPTS || clock_monotonic() > deadline)
            return error_move(err, &failure);
        random_fill(&jitter, sizeof jitter);
        clock_sleep(pause + pause * jitter / UINT8_MAX);
    }
}

bool s3_put(S3 *s3, const char *key, Bytes content, Error **err)
{
    return send_request(s3, (Request){ "PUT", key, .body = content }, err);
}

bool s3_get(S3 *s3, const char *key, size_t max, Buffer *out, Error **err)
{
    return send_request(s3, (Request){ "GET", key, .max = max, .reply = out }, err);
}

bool s3_get_start(S3 *s3, const char *key, size_t len, Buffer *out, Error **err)
{
    AUTO_FREE char *range = xasprintf("0-%zu", len - 1);
    return send_request(s3, (Request){ "GET", key, .range = range, .max = len, .reply = out }, err);
}

bool s3_delete(S3 *s3, const char *key, Error **err)
{
    AUTO_ERROR Error *failure = NULL;
    return send_request(s3, (Request){ "DELETE", .key = key }, &failure) ||
           failure->kind == ERR_NOT_FOUND || error_move(err, &failure);
}

json_t *s3_list(S3 *s3, const char *folder, const char *after, Error **err)
{
    AUTO_FREE char *prefix = xasprintf("%s%s/", s3->prefix, folder);
    AUTO_FREE char *start = xasprintf("%s%s", prefix, after);
    char *escaped[] = { curl_easy_escape(NULL, prefix, 0), curl_easy_escape(NULL, start, 0) };
    /* Sorted and escaped as a signature wants it, since older versions sign it as it stands. */
    AUTO_FREE char *query =
        xasprintf("list-type=2&prefix=%s&start-after=%s", escaped[0], escaped[1]);
    AUTO_BUFFER Buffer reply = { 0 };

    curl_free(escaped[0]);
    curl_free(escaped[1]);
    if (!send_request(s3, (Request){ "GET", .query = query, .max = LISTING_MAX, .reply = &reply },
                      err))
        return NULL;

    json_t *names = json_array();
    const char *xml = buffer_text(&reply);
    for (char *key; (key = next_element(&xml, "<Key>")); free(key)) {
        const char *name = text_after(key, prefix);
        if (name && is_made_of(name, UNRESERVED))
            json_array_append_new(names, json_string(name));
    }
    return names;
}

bool s3_is_failing(const S3 *s3)
{
    return s3->is_failing;
}

void s3_count(const S3 *s3, BlobCounts *counts)
{
    counts->sent_bytes = s3->sent_bytes;
    counts->fetched_bytes = s3->fetched_bytes;
    counts->failed_requests = s3->failed_requests;
}
