#include <curl/curl.h>
#include <fcntl.h>
#include <locale.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/program.h"
#include "launcher/launcher.h"
#include "template/workshop/parts.h"
#include "template/workshop/workshop.h"

void workshop_say(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    AUTO_FREE char *text = xvasprintf(format, args);
    va_end(args);
    dprintf(STDOUT_FILENO, "%s\n", text);
}

static _Noreturn void report(const json_t *outcome)
{
    static pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER;

    pthread_mutex_lock(&first);
    _exit(json_dumpfd(outcome, WORKSHOP_FD_REPORT, JSON_COMPACT) < 0);
}

_Noreturn void workshop_fail(const Error *error)
{
    report(json_pack("{so}", "error", json_text(error->text)));
}

bool workshop_refuse_size(int64_t limit, Error **err)
{
    return error_set(err, ERR_TOO_LARGE,
                     "it unpacks to more than the %lld MiB that --max-template-mib allows",
                     (long long)(limit / MIB));
}

/* Not compressed, because an emulated guest would pay for that on every read. */
static bool pack(Error **err)
{
    const char *const argv[] = { "mkfs.erofs",      "--quiet", "--preserve-mtime",
                                 PROGRAM_LENT_PATH, ROOT_DIR,  NULL };

    workshop_say("packing the template");
    return program_run(argv, WORKSHOP_FD_PRODUCT, NO_DEADLINE, NULL, err);
}

typedef struct {
    int64_t room;
    Error *failure;
} Fetch;

static size_t keep_fetched(char *data, size_t size, size_t count, void *context)
{
    Fetch *fetch = context;

    fetch->room -= (int64_t)(size * count);
    return fetch->room >= 0 &&
                   fd_write_all(WORKSHOP_FD_PRODUCT, data, size * count, &fetch->failure)
               ? size * count
               : 0;
}

static bool fetch_url(const char *url, int64_t limit, Error **err)
{
    char problem[CURL_ERROR_SIZE] = "";
    Fetch fetch = { limit, NULL };
    CURL *curl = curl_easy_init();

    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "berth");
    curl_easy_setopt(curl, CURLOPT_CAINFO, getenv("SSL_CERT_FILE"));
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, problem);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, keep_fetched);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &fetch);
    CURLcode result = curl_easy_perform(curl);
    curl_easy_cleanup(curl);
    if (fetch.failure)
        return error_move(err, &fetch.failure);
    if (fetch.room < 0)
        return workshop_refuse_size(limit, err);
    return result == CURLE_OK ||
           error_set(err, ERR_INVALID, "%s", *problem ? problem : curl_easy_strerror(result));
}

/* The host's authorities, and those that the gateway has guests trust. */
static bool trust(const char *authorities, Error **err)
{
    AUTO_BUFFER Buffer bundle = { 0 };
    AUTO_CLOSE int dir = file_open(AT_FDCWD, ".", O_RDONLY | O_DIRECTORY, err);

    file_read(AT_FDCWD, "/etc/ssl/certs/ca-certificates.crt", 16 * MIB, &bundle, NULL);
    buffer_printf(&bundle, "\n%s", authorities);
    setenv("SSL_CERT_FILE", WORKSHOP_DIR "/authorities.pem", true);
    return dir >= 0 && file_replace(dir, "authorities.pem", buffer_bytes(&bundle), 0644, err);
}

static json_t *carry_out(const json_t *order, Error **err)
{
    const char *kind = json_get_text(order, "kind");
    const char *authorities = json_get_text(order, "authorities");
    int64_t limit = json_get_int(order, "limit");
    bool is_done;

    if (authorities && !trust(authorities, err))
        return NULL;
    if (text_equal(kind, "pull") || text_equal(kind, "load")) {
        AUTO_JSON json_t *image = (*kind == 'p' ? source_pull : source_load)(order, err);
        AUTO_JSON json_t *outcome = image ? layers_unpack(image, limit, err) : NULL;
        return outcome && pack(err) ? TAKE(outcome) : NULL;
    }
    if (text_equal(kind, "pack"))
        is_done = archive_extract(STDIN_FILENO, ROOT_DIR, true, limit, err) && pack(err);
    else if (text_equal(kind, "fetch"))
        is_done = fetch_url(json_get_text(order, "url"), limit, err);
    else
        is_done = archive_expand(STDIN_FILENO, WORKSHOP_FD_PRODUCT, limit, err);
    return is_done ? json_object() : NULL;
}

_Noreturn void workshop_main(void)
{
    json_t *order = json_loadfd(WORKSHOP_FD_ORDER, 0, NULL);
    Error *failure = NULL;

    close(WORKSHOP_FD_ORDER);
    fcntl(WORKSHOP_FD_PRODUCT, F_SETFD, FD_CLOEXEC);
    fcntl(WORKSHOP_FD_REPORT, F_SETFD, FD_CLOEXEC);
    setlocale(LC_CTYPE, "C.UTF-8");
    if (!order || chdir(WORKSHOP_DIR) < 0)
        _exit(EXIT_FAILURE);

    json_t *outcome = carry_out(order, &failure);
    if (outcome)
        report(outcome);
    if (!failure)
        _exit(EXIT_FAILURE);
    if (strcasestr(failure->text, "no space left on device"))
        error_prefix(&failure, "the host's disk is full, or it is far above --max-template-mib");
    workshop_fail(failure);
}
