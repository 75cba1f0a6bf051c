#include "cli/default_runtime.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>

#include "base/file.h"
#include "cli/commands.h"
#include "cli/privilege.h"
#include "cli/terminal.h"

enum { RUNTIME_FORMAT = 1 };

static const char *const origins[] = {
    [DEFAULT_BUILT_IN] = "Berth's own default",
    [DEFAULT_STORED] = "stored by `berth runtime default`",
    [DEFAULT_FROM_SETTING] = "set by --default-runtime, its variable or the config file",
};

bool settings_allow_containers(const Settings *settings)
{
    return text_list_has(&settings->enable_runtime, runtime_names[ENGINE_CONTAINER]);
}

bool default_runtime_find(const Settings *settings, DefaultRuntime *out, Error **err)
{
    AUTO_FREE char *path = xasprintf("%s/" STATE_RUNTIME, settings->state_dir);

    *out = (DefaultRuntime){ ENGINE_FIRECRACKER, DEFAULT_BUILT_IN };
    if (settings->default_runtime) {
        out->origin = DEFAULT_FROM_SETTING;
        return runtime_parse(settings->default_runtime, &out->kind, err);
    }
    if (access(path, F_OK) < 0 && errno == ENOENT)
        return true;

    AUTO_JSON json_t *stored = json_file_read(AT_FDCWD, path, RUNTIME_FORMAT, err);
    const char *name = json_get_text(stored, "default");
    out->origin = DEFAULT_STORED;
    return (stored && runtime_parse(name ? name : "", &out->kind, err)) ||
           error_wrap(err, "the stored default runtime (`berth runtime default NAME` replaces it)");
}

bool default_runtime_explain(const DefaultRuntime *chosen, Error **err)
{
    return error_wrap(err, "the default runtime is %s (%s), and nothing takes its place",
                      runtime_names[chosen->kind], origins[chosen->origin]);
}

static bool show(const Settings *settings, Error **err)
{
    DefaultRuntime chosen;

    if (!default_runtime_find(settings, &chosen, err))
        return false;
    AUTO_FREE char *line = xasprintf("%s\n", runtime_names[chosen.kind]);
    if (chosen.origin == DEFAULT_FROM_SETTING)
        say("this is %s", origins[chosen.origin]);
    return print_text(line, err);
}

static bool store(State *state, const Settings *settings, EngineKind kind, Error **err)
{
    AUTO_JSON json_t *stored =
        json_pack("{si ss}", "format", RUNTIME_FORMAT, "default", runtime_names[kind]);

    if (!state_prepare(state, settings->config, err))
        return false;
    /* Against others who store one. A server's locks are of another kind. */
    if (TEMP_FAILURE_RETRY(flock(state->lock, LOCK_EX)) < 0)
        return error_errno(err, "lock %s", state->path);
    return (file_exists(state->dir, STATE_MARKER) ||
            (state_lock(state, LOCK_OWNER, err) && state_mark(state, err))) &&
           json_file_write(state->dir, STATE_RUNTIME, stored, 0644, err);
}

static void say_effects(const State *state, const Settings *settings, EngineKind kind)
{
    say("the default runtime of %s is now %s", state->path, runtime_names[kind]);
    if (kind == ENGINE_CONTAINER)
        say("containers share the host's kernel, and a server starts with this default only if it "
            "also has --enable-runtime container");
    if (settings->default_runtime && !text_equal(settings->default_runtime, runtime_names[kind]))
        say("but %s is %s, which wins", settings->default_runtime, origins[DEFAULT_FROM_SETTING]);
    if (lock_holder(state->lock, LOCK_SERVER).type == F_WRLCK)
        say("restart the running server for it to take effect");
}

int command_runtime_default(const Settings *settings, Error **err)
{
    AUTO_STATE State state = STATE_AT(settings->state_dir);
    EngineKind kind;

    if (!settings->operands.count)
        return exit_status(show(settings, err));
    if (!runtime_parse(settings->operands.items[0], &kind, err))
        return EXIT_USAGE;
    if (!privilege_gain(settings, "to change the state directory", err) ||
        !store(&state, settings, kind, err))
        return EXIT_FAILURE;
    say_effects(&state, settings, kind);
    return EXIT_SUCCESS;
}
