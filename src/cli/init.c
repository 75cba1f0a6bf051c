#include <string.h>

#include "cli/commands.h"
#include "cli/egress/registries.h"
#include "cli/privilege.h"
#include "cli/runtime_install.h"
#include "cli/terminal.h"

static bool prepare(const Settings *settings, const char *name, Error **err)
{
    TemplateSource source = { settings->cache_dir, settings->mirror };
    AUTO_FREE char *bare = xstrdup(name);
    char *tag = strrchr(bare, ':');

    if (text_equal(tag, ":latest"))
        *tag = '\0';
    if (!template_prepare(&source, bare, err))
        return false;
    say("the template %s is ready in %s", bare, settings->cache_dir);
    return true;
}

int command_init(const Settings *settings, Error **err)
{
    const TextList *names = &settings->operands;
    bool done = privilege_gain(settings, "to build a root file system and to own the cache", err);

    if (done && !names->count)
        done = prepare(settings, DEFAULT_TEMPLATE, err);
    for (size_t i = 0; done && i < names->count; i++)
        done = prepare(settings, names->items[i], err);
    done = done && registries_derive(settings->cache_dir, settings->mirror, err);
    if (done)
        firecracker_provide(settings);
    return exit_status(done);
}
