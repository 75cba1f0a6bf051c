#include "cli/copy/run_files.h"

#include <fcntl.h>
#include <string.h>

#include "base/file.h"
#include "cli/copy/copy.h"
#include "cli/copy/place.h"
#include "cli/interrupt.h"
#include "cli/invoker.h"
#include "cli/terminal.h"

typedef struct {
    Client *client;
    const Settings *settings;
    const char *sandbox_id;
} Job;

typedef struct {
    char *guest;
    char *host;
} Pair;

static void pair_free(Pair *pair)
{
    free(pair->guest);
    free(pair->host);
}
#define AUTO_PAIR __attribute__((cleanup(pair_free)))

/* Only the host's path may hold a colon. Both are NULL unless both are there. */
static Pair pair_of(const char *text, bool is_input)
{
    const char *colon = is_input ? strrchr(text, ':') : strchr(text, ':');
    if (!colon || colon == text || !colon[1])
        return (Pair){ 0 };
    char *left = xstrndup(text, (size_t)(colon - text));
    char *right = xstrdup(colon + 1);

    return is_input ? (Pair){ .guest = right, .host = left }
                    : (Pair){ .guest = left, .host = right };
}

static bool check_pairs(const TextList *pairs, bool is_input, Error **err)
{
    for (size_t i = 0; i < pairs->count; i++) {
        AUTO_PAIR Pair pair = pair_of(pairs->items[i], is_input);
        if (!pair.host || text_equal(pair.host, "-"))
            return error_set(err, ERR_INVALID, "--%s: \"%s\" is not two paths, as %s",
                             is_input ? "input" : "output", pairs->items[i],
                             is_input ? "HOST:GUEST" : "GUEST:HOST");
    }
    return true;
}

bool run_files_check_flags(const Settings *settings, Error **err)
{
    return check_pairs(&settings->run.inputs, true, err) &&
           check_pairs(&settings->run.outputs, false, err);
}

static bool open_writable(HostTarget *target, const char *path, bool is_file, Error **err)
{
    struct stat found = { 0 };

    if (!host_target_open(target, path, err))
        return false;
    fstatat(target->parent, target->name, &found, AT_SYMLINK_NOFOLLOW);
    if (S_ISLNK(found.st_mode))
        return error_set(err, ERR_CONFLICT, "%s is a symbolic link%s", path,
                         is_file ? "" : "; end it with / to copy into its directory");
    if (is_file && (target->must_be_directory || (found.st_mode && !S_ISREG(found.st_mode))))
        return error_set(err, ERR_CONFLICT, "%s is not a regular file", path);
    return faccessat(target->parent, S_ISDIR(found.st_mode) ? target->name : ".", W_OK, 0) == 0 ||
           error_errno(err, "write %s", path);
}

static bool check_host(void *context, Error **err)
{
    const Settings *settings = ((const Job *)context)->settings;
    AUTO_HOST_TARGET HostTarget record = { .parent = -1 };

    for (size_t i = 0; i < settings->run.inputs.count; i++) {
        AUTO_PAIR Pair pair = pair_of(settings->run.inputs.items[i], true);
        if (pair.host && access(pair.host, R_OK) < 0)
            return error_errno(err, "--input: read %s", pair.host);
    }
    for (size_t i = 0; i < settings->run.outputs.count; i++) {
        AUTO_PAIR Pair pair = pair_of(settings->run.outputs.items[i], false);
        AUTO_HOST_TARGET HostTarget target = { .parent = -1 };
        if (!open_writable(&target, pair.host, false, err))
            return error_wrap(err, "--output");
    }
    return !settings->run.record || open_writable(&record, settings->run.record, true, err) ||
           error_wrap(err, "--record");
}

bool run_files_check_host(const Settings *settings, Error **err)
{
    Job job = { .settings = settings };
    bool has_files =
        settings->run.inputs.count || settings->run.outputs.count || settings->run.record;

    return !has_files || invoker_run(settings, check_host, &job, err);
}

static Copy copy_of(const Job *job, const Pair *pair)
{
    return (Copy){ job->client, job->sandbox_id, job->settings->run.user,       pair->guest,
                   pair->host,  .follows = true, .quiet = job->settings->quiet, .exact = true };
}

/* Looking for the server again may take root, and so may starting another. */
static bool run_job(Client *client, const Settings *settings, const char *sandbox_id,
                    InvokerWork *work, Error **err)
{
    Client settled = *client;
    Job job = { settings->run.files_as_sudo_user ? &settled : client, settings, sandbox_id };

    settled.relocate = NULL;
    settled.may_have_sent = false;
    return invoker_run(settings, work, &job, err);
}

static bool send_inputs(void *context, Error **err)
{
    const Job *job = context;
    const TextList *inputs = &job->settings->run.inputs;

    for (size_t i = 0; i < inputs->count; i++) {
        AUTO_PAIR Pair pair = pair_of(inputs->items[i], true);
        Copy copy = copy_of(job, &pair);
        if (!copy_in(&copy, err))
            return error_wrap(err, "--input %s", inputs->items[i]);
    }
    return true;
}

bool run_files_send(Client *client, const Settings *settings, const char *sandbox_id, Error **err)
{
    return !settings->run.inputs.count || run_job(client, settings, sandbox_id, send_inputs, err);
}

static bool fetch_outputs(void *context, Error **err)
{
    const Job *job = context;
    const TextList *outputs = &job->settings->run.outputs;
    AUTO_FREE HostTarget *targets = xcalloc(outputs->count, sizeof *targets);
    AUTO_FREE Error **failures = xcalloc(outputs->count, sizeof(Error *));
    bool all_fetched = true;

    (void)err;
    for (size_t i = 0; i < outputs->count; i++) {
        AUTO_PAIR Pair pair = pair_of(outputs->items[i], false);
        host_target_open(&targets[i], pair.host, &failures[i]);
    }
    for (size_t i = 0; i < outputs->count; i++) {
        AUTO_PAIR Pair pair = pair_of(outputs->items[i], false);
        Copy copy = copy_of(job, &pair);
        if (failures[i] || !copy_out(&copy, &targets[i], &failures[i])) {
            if (!interrupt_signal())
                say("--output %s: %s", outputs->items[i], failures[i]->text);
            all_fetched = false;
        }
        error_clear(&failures[i]);
        host_target_free(&targets[i]);
    }
    return all_fetched;
}

bool run_files_fetch(Client *client, const Settings *settings, const char *sandbox_id, Error **err)
{
    return !settings->run.outputs.count ||
           run_job(client, settings, sandbox_id, fetch_outputs, err);
}

static bool write_record(void *context, Error **err)
{
    const Job *job = context;
    AUTO_FREE char *path = xasprintf("/v1/sandboxes/%s/record", job->sandbox_id);
    AUTO_JSON json_t *record = client_call(job->client, (Transfer){ "GET", .url = path }, err);
    AUTO_HOST_TARGET HostTarget target = { .parent = -1 };

    if (!record || !host_target_open(&target, job->settings->run.record, err))
        return false;
    AUTO_FREE char *text = json_pretty(record);
    AUTO_NEW_FILE NewFile file = NEW_FILE(target.parent, target.name);
    mode_t mask = umask(0);
    umask(mask);
    return new_file_open(&file, err) && fd_write_all(file.fd, text, strlen(text), err) &&
           new_file_finish(&file, DEFFILEMODE & ~mask, (struct timespec){ .tv_nsec = UTIME_NOW },
                           err);
}

bool run_files_record(Client *client, const Settings *settings, const char *sandbox_id, Error **err)
{
    return !settings->run.record || run_job(client, settings, sandbox_id, write_record, err) ||
           error_wrap(err, "--record %s", settings->run.record);
}
