/* Templates that come out of a workshop. */
#include <arpa/inet.h>
#include <string.h>

#include "sandbox/build/inside.h"

/* Without a configuration, that of the report. */
static const Template *finish(Workshop *workshop, json_t *config, Error **err)
{
    Build *build = workshop->build;
    AUTO_JSON json_t *report = workshop_finish(workshop, err);
    AUTO_JSON json_t *manifest =
        report ? json_pack("{ss so}", "org_id", build->org_id.text, "config",
                           config ? json_deep_copy(config)
                                  : config_from_image(json_object_get(report, "config"), err))
               : NULL;

    return manifest ? build_keep(build, library_add_image(build->service, workshop->product,
                                                          workshop->product_name, manifest, err))
                    : NULL;
}

static const Template *remember(Build *build, const char *key, const Template *template,
                                Error **err)
{
    return template && library_remember(build->service, build->org_id, key, template, err)
               ? template
               : NULL;
}

static bool is_loopback(const char *registry)
{
    AUTO_FREE char *host = xstrndup(registry, strcspn(registry, ":"));
    struct in_addr address;

    return text_equal(host, "localhost") || (inet_pton(AF_INET, host, &address) == 1 &&
                                             ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET);
}

static bool is_trusted(const Build *build, const char *registry)
{
    const ServiceSettings *settings = &build->service->settings;

    for (size_t i = 0; i < settings->trusted_registry_count; i++) {
        if (text_equal(settings->trusted_registries[i], registry) ||
            text_equal(settings->trusted_registries[i], "*"))
            return true;
    }
    return is_loopback(registry) && json_get_bool(build->order, "is_operator");
}

static const Template *pull(Build *build, const char *reference, Error **err)
{
    AUTO_FREE char *registry =
        xstrndup(reference, strchr(reference, '/') ? strcspn(reference, "/") : 0);
    AUTO_WORKSHOP Workshop workshop = WORKSHOP_INIT(build);
    /* A registry sends its clients on to other hosts, for tokens and for layers. */
    AUTO_SANDBOX_RECORD SandboxRecord anywhere = {
        .org_id = build->org_id,
        .network_policy = json_pack("{s{ss}}", "egress", "default_action", "allow"),
    };
    /* skopeo takes a tag or a digest, but not both. */
    const char *digest = strchrnul(reference, '@');
    const char *last_part = strrchr(reference, '/') ?: reference;
    int len =
        (int)(*digest ? last_part + strcspn(last_part, ":@") - reference : digest - reference);
    json_t *order = json_pack("{ss so sO* sb}", "kind", "pull", "image",
                              json_sprintf("%.*s%s", len, reference, digest), "auth",
                              json_object_get(build->order, "auth"), "insecure",
                              is_loopback(registry) || json_get_bool(build->order, "insecure"));

    build_say(build, "pulling %s", reference);
    return workshop_start(&workshop, order, -1,
                          is_trusted(build, registry) ? WORKSHOP_ON_HOST : WORKSHOP_BEHIND_GATEWAY,
                          &anywhere, err)
               ? finish(&workshop, NULL, err)
               : NULL;
}

const Template *image_pull(Build *build, const char *reference, bool may_reuse, Error **err)
{
    AUTO_FREE char *key = xasprintf("image:%s", reference);
    const Template *template =
        may_reuse ? build_keep(build, library_recall(build->service, build->org_id, key)) : NULL;

    if (!template && image_reference_check(reference, err))
        template = remember(build, key, pull(build, reference, err), err);
    if (!template)
        error_prefix(err, "pull %.300s", reference);
    return template;
}

const Template *image_load(Build *build, Error **err)
{
    AUTO_WORKSHOP Workshop workshop = WORKSHOP_INIT(build);
    json_t *order =
        json_pack("{ss ss*}", "kind", "load", "image", json_get_text(build->order, "image"));

    return workshop_start(&workshop, order, build->upload, WORKSHOP_OFFLINE, NULL, err)
               ? finish(&workshop, NULL, err)
               : NULL;
}

static const Template *image_of_nothing(Build *build, Error **err)
{
    const Template *template =
        build_keep(build, library_recall(build->service, build->org_id, "scratch"));
    AUTO_WORKSHOP Workshop workshop = WORKSHOP_INIT(build);

    if (template || !workshop_start(&workshop, json_pack("{ss}", "kind", "pack"), -1,
                                    WORKSHOP_OFFLINE, NULL, err))
        return template;
    return remember(build, "scratch", finish(&workshop, NULL, err), err);
}

const Template *image_find(Build *build, const char *reference, Error **err)
{
    AUTO_ERROR Error *failure = NULL;
    TemplateReference name;

    if (text_equal(reference, "scratch"))
        return image_of_nothing(build, err);
    if (template_reference_parse(reference, &name, NULL)) {
        const Template *template =
            build_keep(build, library_resolve(build->service, build->org_id, &name, &failure));
        if (template)
            return template;
        if (library_is_builtin(name.name) ||
            (failure->kind != ERR_NOT_FOUND && failure->kind != ERR_PRECONDITION)) {
            error_move(err, &failure);
            return NULL;
        }
    }
    return image_pull(build, reference, !json_get_bool(build->order, "pull"), err);
}

const Template *image_export(Build *build, const FileAccess *access, json_t *config, Error **err)
{
    const FileRequest everything = { .verb = FILE_PACK, .flags = FILE_EXACT, .path = "/" };
    AUTO_WORKSHOP Workshop workshop = WORKSHOP_INIT(build);
    AUTO_DOWNLOAD Download download = { 0 };
    AUTO_ERROR Error *failure = NULL;
    Bytes piece;

    build_say(build, "exporting the files");
    if (!workshop_start(&workshop, json_pack("{ss}", "kind", "pack"), -1, WORKSHOP_OFFLINE, NULL,
                        err) ||
        !download_begin(&download, access, &everything, err))
        return NULL;
    while (download_next(&download, &piece, &failure) && piece.len &&
           workshop_feed(&workshop, piece, &failure))
        continue;
    if (!failure)
        return finish(&workshop, config, err);
    error_move(err, &failure);
    return NULL;
}
