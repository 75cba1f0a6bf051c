#include "cli/egress/registries.h"

#include <fcntl.h>

#include "base/embed.h"
#include "base/file.h"
#include "base/log.h"
#include "base/program.h"
#include "cli/host.h"

#define ASKING_TIME MINUTE

enum { DERIVED_FORMAT = 1 };

extern const EmbeddedFile registry_scripts[];

/* The image is Berth's own, and the mount ends with its namespace. */
static bool ask_template(const char *cache_dir, const char *script, Buffer *out, Error **err)
{
    static const char enter[] =
        "mount -t erofs -o ro,loop " PROGRAM_LENT_PATH " /mnt && mount -t tmpfs none /mnt/tmp && "
        "mount --bind /dev/null /mnt/dev/null && mount -t proc none /mnt/proc && "
        "exec chroot /mnt env -i HOME=/tmp PATH=/usr/bin:/bin sh -c \"$0\" - template";
    const char *const argv[] = { "unshare", "--mount", "--net", "sh", "-c", enter, script, NULL };
    Host host = { .catalog = template_catalog_open(cache_dir, -1, err) };
    const Template *template = host.catalog ? host_default_template(&host, err) : NULL;
    bool has_answered =
        template && program_run(argv, template->image, deadline_in(ASKING_TIME), out, err);

    template_catalog_free(host.catalog);
    return has_answered;
}

bool registries_derive(const char *cache_dir, const char *mirror, Error **err)
{
    AUTO_FREE char *script =
        xasprintf("%s%s", (const char *)embedded_find(registry_scripts, "mirrors.sh")->content.data,
                  (const char *)embedded_find(registry_scripts, "registries.sh")->content.data);
    const char *const argv[] = { "sh", "-c", script, "-", "host", mirror, NULL };
    AUTO_BUFFER Buffer on_host = { 0 };
    AUTO_BUFFER Buffer in_template = { 0 };
    AUTO_ERROR Error *failure = NULL;

    if (!program_run(argv, -1, deadline_in(ASKING_TIME), &on_host, err))
        return error_wrap(err, "ask the host's package managers for their registries");
    if (!ask_template(cache_dir, script, &in_template, &failure))
        log_warning("the egress profiles go by the host's package managers alone: %s",
                    failure->text);

    AUTO_JSON json_t *document =
        json_pack("{si so}", "format", DERIVED_FORMAT, "profiles",
                  registries_to_profiles(buffer_text(&on_host), buffer_text(&in_template)));
    AUTO_CLOSE int cache = file_open(AT_FDCWD, cache_dir, O_RDONLY | O_DIRECTORY, err);
    return cache >= 0 && json_file_write(cache, DERIVED_PROFILES, document, 0644, err);
}

json_t *registries_load(const char *cache_dir, Error **err)
{
    AUTO_FREE char *path = xasprintf("%s/" DERIVED_PROFILES, cache_dir);
    AUTO_JSON json_t *document = json_file_read(AT_FDCWD, path, DERIVED_FORMAT, err);

    return document ? json_or_null(json_object_get(document, "profiles")) : NULL;
}
