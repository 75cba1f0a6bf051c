#include "cli/egress/configuration.h"

#include <fcntl.h>

#include "api/space/network_request.h"
#include "base/file.h"
#include "base/log.h"
#include "cli/egress/registries.h"
#include "cli/egress/values.h"
#include "cli/json_input.h"
#include "http/certificate.h"

#define EXTRA_ROOTS_MAX MIB

typedef json_t *DocumentReader(const Fields *document, Error **err);

static json_t *read_document(int fd, const char *path, DocumentReader *read, Error **err)
{
    AUTO_CLOSE int owned = fd;
    AUTO_JSON json_t *document = fd < 0 ? NULL : json_input_read(fd, err);
    json_t *checked = document ? read(&(Fields){ document, "" }, err) : NULL;

    if (!checked)
        error_prefix(err, "%s", path);
    return checked;
}

/* The operator's take the place of derived ones with the same name. */
static json_t *gather_profiles(const EgressSetup *setup, int fd, Error **err)
{
    const char *path = setup->host->launches.profiles_file;
    AUTO_JSON json_t *own = path ? read_document(fd, path, read_profiles, err) : json_object();
    json_t *all = own ? json_copy(setup->derived_profiles) : NULL;

    json_object_update(all, own);
    return all;
}

static json_t *read_profiles_again(void *context, Error **err)
{
    const EgressSetup *setup = context;
    const Host *host = setup->host;

    return gather_profiles(
        setup, host->launches.profiles_file ? launcher_open_profiles(host->launcher, err) : -1,
        err);
}

/* A server is of use without them. */
static json_t *derived_profiles(const Settings *settings)
{
    AUTO_ERROR Error *failure = NULL;
    AUTO_JSON json_t *kept = registries_load(settings->cache_dir, &failure);

    if (!kept && failure->kind == ERR_NOT_FOUND &&
        registries_derive(settings->cache_dir, settings->mirror, &failure))
        kept = registries_load(settings->cache_dir, &failure);

    json_t *checked = kept ? read_profiles(&(Fields){ kept, "" }, &failure) : NULL;
    if (checked)
        return checked;
    log_warning("the egress profiles pip, npm and apt are missing until `berth init`: %s",
                failure->text);
    return json_object();
}

static bool open_profiles(EgressSetup *setup, const Settings *settings, Host *host, Error **err)
{
    const char *path = settings->egress.profiles;
    AUTO_FREE char *here = getcwd(NULL, 0);

    /* The launcher works in another directory. A link is followed anew each time. */
    if (path)
        host->launches.profiles_file =
            *path == '/' ? xstrdup(path) : xasprintf("%s/%s", here, path);
    setup->derived_profiles = derived_profiles(settings);
    setup->config.profiles =
        gather_profiles(setup, path ? file_open(AT_FDCWD, path, O_RDONLY, err) : -1, err);
    return setup->config.profiles || error_wrap(err, "--egress-profiles");
}

static bool open_ceiling(EgressConfig *config, const char *path, Error **err)
{
    if (path)
        config->ceiling =
            read_document(file_open(AT_FDCWD, path, O_RDONLY, err), path, read_egress_rules, err);
    return !path || config->ceiling || error_wrap(err, "--egress-ceiling");
}

/* Guests get these, so nothing but the certificates is taken from the file. */
static bool open_extra_roots(EgressSetup *setup, const char *path, Error **err)
{
    AUTO_BUFFER Buffer text = { 0 };

    if (!path)
        return true;
    if (!file_read(AT_FDCWD, path, EXTRA_ROOTS_MAX, &text, err))
        return error_wrap(err, "--egress-ca");
    if (pem_load_certificates(buffer_bytes(&text), NULL, &setup->extra_roots) < 1)
        return error_set(err, ERR_INVALID, "--egress-ca: %s is not certificates in PEM", path);
    setup->config.gateway.extra_roots = buffer_bytes(&setup->extra_roots);
    return true;
}

static json_t *json_of_list(const TextList *list, char *(*rewrite)(const char *text))
{
    json_t *array = json_array();

    for (size_t i = 0; i < list->count; i++) {
        AUTO_FREE char *text = rewrite(list->items[i]);
        json_array_append_new(array, json_text(text));
    }
    return array;
}

static bool open_aws(AwsConfig *aws, const Settings *settings, Error **err)
{
    *aws = settings->egress.aws;
    aws->prefixes = json_of_list(&settings->egress.aws_prefixes, xstrdup);
    return !aws->endpoint ||
           (aws->access_key_id && aws->secret_access_key && json_array_size(aws->prefixes)) ||
           error_set(err, ERR_INVALID,
                     "--aws-secrets-endpoint needs --aws-access-key-id, --aws-secret-access-key "
                     "and --aws-secret-prefix");
}

bool egress_setup_open(EgressSetup *setup, const Settings *settings, Host *host,
                       const HttpListener *listeners, size_t count, Error **err)
{
    json_t *own_ports = json_array();

    for (size_t i = 0; i < count; i++)
        json_array_append_new(own_ports, json_integer(listeners[i].port));
    *setup = (EgressSetup){
        .config = { .gateway = { .limits = settings->egress.limits,
                                 .permits = json_of_list(&settings->egress.permits, xstrdup),
                                 .resolvers =
                                     json_of_list(&settings->egress.resolvers, resolver_with_port),
                                 .own_ports = own_ports },
                    .is_public_by_default = text_equal(settings->egress.by_default, "public"),
                    .read_profiles = read_profiles_again,
                    .context = setup },
        .host = host,
    };
    return open_aws(&setup->config.aws, settings, err) &&
           open_ceiling(&setup->config, settings->egress.ceiling, err) &&
           open_extra_roots(setup, settings->egress.authorities, err) &&
           open_profiles(setup, settings, host, err);
}
