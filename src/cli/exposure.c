#include "cli/exposure.h"

#include <curl/curl.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <string.h>

#include "api/ports/domain.h"
#include "base/file.h"
#include "base/log.h"
#include "cli/local_ca.h"

#define PEM_MAX MIB
#define HOST_NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-"

/* The launcher works in another directory. Links stay, since a renewal moves them. */
static char *absolute(const char *path)
{
    AUTO_FREE char *here = getcwd(NULL, 0);
    return *path == '/' || !here ? xstrdup(path) : xasprintf("%s/%s", here, path);
}

/* Without brackets, for the caller to free; NULL unless it is a plain http or https URL. */
static char *host_of(const char *url)
{
    CURLU *parsed = curl_url();
    char *found = NULL;
    char *host = NULL;

    if ((text_after(url, "http://") || text_after(url, "https://")) && !strpbrk(url, "?#@\"<>\\") &&
        curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK &&
        curl_url_get(parsed, CURLUPART_HOST, &found, 0) == CURLUE_OK)
        host = *found == '[' ? xstrndup(found + 1, strlen(found) - 2) : xstrdup(found);
    curl_free(found);
    curl_url_cleanup(parsed);
    return host;
}

static bool read_public_url(Exposure *exposure, const char *url, Error **err)
{
    if (!url)
        return true;
    AUTO_FREE char *host = host_of(url);
    if (!host)
        return error_set(err, ERR_INVALID,
                         "--public-url: \"%s\" is not an http:// or https:// URL with no user, "
                         "query or fragment",
                         url);
    size_t len = strlen(url);
    while (url[len - 1] == '/')
        len--;
    exposure->public_url = xstrndup(url, len);
    return true;
}

static bool read_domain(const Settings *settings, Error **err)
{
    AUTO_FREE char *public_host = settings->public_url ? host_of(settings->public_url) : NULL;

    if (!domain_set(settings->domain, err) ||
        (public_host && !domain_check_apart(public_host, err)))
        return false;
    for (size_t i = 0; i < settings->listen.count; i++) {
        if (!domain_check_apart(settings->listen.items[i], err))
            return false;
    }
    return true;
}

static void add_own_addresses(TextList *names)
{
    struct ifaddrs *all = NULL;
    char address[NI_MAXHOST];

    getifaddrs(&all);
    for (const struct ifaddrs *each = all; each; each = each->ifa_next) {
        int family = each->ifa_addr ? each->ifa_addr->sa_family : AF_UNSPEC;
        socklen_t size =
            family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
        if ((family == AF_INET || family == AF_INET6) &&
            getnameinfo(each->ifa_addr, size, address, sizeof address, NULL, 0, NI_NUMERICHOST) ==
                0 &&
            !strchr(address, '%'))
            text_list_add(names, address);
    }
    freeifaddrs(all);
}

static bool use_local_ca(Exposure *exposure, const Settings *settings, const State *state,
                         Error **err)
{
    AUTO_FREE char *public_host = exposure->public_url ? host_of(exposure->public_url) : NULL;
    AUTO_FREE char *wildcard = settings->domain ? xasprintf("*.%s", settings->domain) : NULL;
    AUTO_BUFFER Buffer chain = { 0 };
    AUTO_BUFFER Buffer key = { 0 };
    char own_name[HOST_NAME_MAX + 1] = "";
    TextList names = { 0 };

    text_list_add(&names, "localhost");
    gethostname(own_name, sizeof own_name - 1);
    if (*own_name && !own_name[strspn(own_name, HOST_NAME_LETTERS)])
        text_list_add(&names, own_name);
    add_own_addresses(&names);
    if (public_host)
        text_list_add(&names, public_host);
    text_list_add(&names, "*." LOCAL_DOMAIN);
    if (wildcard)
        text_list_add(&names, wildcard);

    if (local_ca_issue(state, &names, &chain, &key, err))
        exposure->tls = tls_new(buffer_bytes(&chain), buffer_bytes(&key), err);
    text_list_free(&names);
    AUTO_FREE char *bundle = xasprintf("%s/" STATE_TLS "/" LOCAL_CA_BUNDLE, state->path);
    exposure->bundle = absolute(bundle);
    return exposure->tls != NULL;
}

/* Some E2B clients reach a sandbox's ports only over TLS. */
static Tls *offer_on_the_side(Exposure *exposure, const Settings *settings, const State *state)
{
    AUTO_ERROR Error *failure = NULL;
    Exposure side = { 0 };

    if (!use_local_ca(&side, settings, state, &failure)) {
        log_warning("the ports speak no TLS: %s", failure->text);
        free(TAKE(side.bundle));
    }
    exposure->side_bundle = side.bundle;
    return side.tls;
}

static void warn_if_out_of_date(Tls *tls)
{
    if (tls_is_out_of_date(tls))
        log_warning("the certificate has expired or is not valid yet, so clients will refuse it");
}

static bool use_operators(Exposure *exposure, const Settings *settings, Host *host, Error **err)
{
    AUTO_BUFFER Buffer chain = { 0 };
    AUTO_BUFFER Buffer key = { 0 };

    if (!file_read(AT_FDCWD, settings->tls_cert, PEM_MAX, &chain, err))
        return error_wrap(err, "--tls-cert");
    if (!file_read(AT_FDCWD, settings->tls_key, PEM_MAX, &key, err))
        return error_wrap(err, "--tls-key");
    exposure->tls = tls_new(buffer_bytes(&chain), buffer_bytes(&key), err);
    if (!exposure->tls)
        return error_wrap(err, "%s and %s", settings->tls_cert, settings->tls_key);
    warn_if_out_of_date(exposure->tls);
    host->launches.certificate_files[0] = absolute(settings->tls_cert);
    host->launches.certificate_files[1] = absolute(settings->tls_key);
    return true;
}

static bool check_listener(const HttpListener *listener, const Settings *settings, Error **err)
{
    if (text_after(listener->host, "127.") || text_equal(listener->host, "[::1]"))
        return true;
    if (settings->allow_plain_http)
        log_warning("%s:%d takes plain HTTP from other hosts: tokens and output travel unencrypted",
                    listener->host, listener->port);
    return settings->allow_plain_http || settings->tls_local_ca || settings->tls_cert ||
           error_set(
               err, ERR_INVALID,
               "%s can be reached from other hosts, and tokens would travel unencrypted: give "
               "--tls-cert and --tls-key, or --tls-local-ca, or behind a proxy that does TLS "
               "--allow-plain-http",
               listener->host);
}

bool exposure_open(Exposure *exposure, const Settings *settings, const State *state, Host *host,
                   HttpListener *listeners, size_t count, Error **err)
{
    if (!settings->tls_cert != !settings->tls_key)
        return error_set(err, ERR_INVALID, "--tls-cert and --tls-key go together");
    if (settings->tls_cert && settings->tls_local_ca)
        return error_set(err, ERR_INVALID, "--tls-local-ca cannot go with --tls-cert");
    if (!read_public_url(exposure, settings->public_url, err) || !read_domain(settings, err) ||
        (settings->tls_cert && !use_operators(exposure, settings, host, err)) ||
        (settings->tls_local_ca && !use_local_ca(exposure, settings, state, err)))
        return false;

    for (size_t i = 0; i < count; i++) {
        if (!check_listener(&listeners[i], settings, err))
            return false;
    }
    Tls *tls = exposure->tls || exposure->public_url || !exposure->is_for_others
                   ? exposure->tls
                   : offer_on_the_side(exposure, settings, state);
    for (size_t i = 0; i < count; i++) {
        listeners[i].tls = tls;
        listeners[i].requires_tls = exposure->tls && !settings->allow_plain_http;
    }
    return true;
}

static bool reload(Tls *tls, Launcher *launcher, Error **err)
{
    AUTO_BUFFER Buffer chain = { 0 };
    AUTO_BUFFER Buffer key = { 0 };
    int files[2];

    if (!launcher_open_certificate(launcher, files, err))
        return false;
    bool is_read =
        fd_read_rest(files[0], PEM_MAX, &chain, err) && fd_read_rest(files[1], PEM_MAX, &key, err);
    close(files[0]);
    close(files[1]);
    return is_read && tls_replace(tls, buffer_bytes(&chain), buffer_bytes(&key), err);
}

void exposure_reload(const Exposure *exposure, const Host *host)
{
    AUTO_ERROR Error *failure = NULL;

    if (exposure->bundle) {
        log_info("the local authority's certificate is renewed at each start, and not reloaded");
    } else if (reload(exposure->tls, host->launcher, &failure)) {
        log_info("reloaded the certificate");
        warn_if_out_of_date(exposure->tls);
    } else {
        log_error("the earlier certificate stays in use: %s", failure->text);
    }
}
