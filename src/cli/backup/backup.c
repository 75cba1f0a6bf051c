/* `berth backup`. It needs nothing of the server but that removals wait while files are opened. */
#include <fcntl.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "cli/backup/archive.h"
#include "cli/backup/output.h"
#include "cli/backup/survey.h"
#include "cli/commands.h"
#include "cli/host.h"
#include "cli/interrupt.h"
#include "cli/privilege.h"
#include "runtime/removal_hold.h"
#include "volume/volume.h"

enum { ATTEMPTS_MAX = 8 };

typedef struct {
    const Settings *settings;
    int state_dir;
    int data_dir;
    int disks_dir;
    json_t *lost_before; /* what the last attempt missed */
} Source;

/* Gives the archive's header. */
static json_t *pin_instant(const Source *source, Survey *survey, Pins *pins, Error **err)
{
    AUTO_CLOSE int hold = removals_hold(source->disks_dir, err);
    int64_t now = clock_wall();
    AUTO_JSON json_t *inventory = hold < 0 ? NULL : survey_begin(survey, source->data_dir, err);
    const json_t *files = json_object_get(inventory, "files");

    if (!inventory || !pins_add_roots(pins, source->state_dir, source->settings->cache_dir,
                                      json_object_get(inventory, "templates"), err))
        return NULL;
    for (size_t i = 0; i < json_array_size(files); i++) {
        if (!pins_add_servers(pins, json_array_get(files, i), err))
            return NULL;
    }
    return json_pack("{si ss so sI so sO}", "format", BACKUP_FORMAT, "version", BERTH_VERSION,
                     "created_at", json_timestamp(now), "sandboxes",
                     (json_int_t)json_get_int(inventory, "sandboxes"), "running",
                     json_or_null(json_object_get(inventory, "running")), "lost", pins->lost);
}

/* A file may have gone in spite of the hold. Only one that later records still name is lost. */
static bool is_settled(Source *source, json_t *lost)
{
    AUTO_JSON json_t *before = source->lost_before;

    source->lost_before = json_incref(lost);
    return json_array_size(lost) == 0 || json_equal(lost, before);
}

static bool write_backup(Source *source, Output *output, Error **err)
{
    for (int attempt = 0; attempt < ATTEMPTS_MAX; attempt++) {
        AUTO_SURVEY Survey survey = SURVEY_NONE;
        AUTO_PINS Pins pins = pins_new(source->data_dir, source->disks_dir);
        AUTO_JSON json_t *header = pin_instant(source, &survey, &pins, err);

        if (!header)
            return false;
        if (!is_settled(source, pins.lost))
            continue;
        if (!pins_copy_changing(&pins, err) || !survey_finish(&survey, err) ||
            !pins_add_open(&pins, BACKUP_RECORDS, fd_take(&survey.records), err) ||
            !backup_pack(output->fd, header, &pins, err) || !output_publish(output, err))
            return false;
        backup_summarize("backed up", header);
        return true;
    }
    return error_set(err, ERR_CONFLICT, "files went missing during each of %d attempts",
                     ATTEMPTS_MAX);
}

static int open_data(State *state, const Settings *settings, Error **err)
{
    struct stat records;

    state->dir = file_open(AT_FDCWD, state->path, O_RDONLY | O_DIRECTORY, err);
    if (state->dir < 0 || !state_check(state, settings->config, err) ||
        !state_check_whole(state, err))
        return -1;
    if (file_exists(state->dir, STATE_NODE)) {
        error_fill(err, ERR_PRECONDITION,
                   "%s is a node's; back up its cluster's database and bucket", state->path);
        return -1;
    }
    AUTO_CLOSE int data =
        file_open(state->dir, STATE_DATA, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, NULL);
    if (data >= 0 && fstatat(data, STATE_RECORDS, &records, AT_SYMLINK_NOFOLLOW) == 0 &&
        records.st_size > 0)
        return fd_take(&data);
    error_fill(err, ERR_NOT_FOUND, "%s has no records, so there is nothing to back up",
               state->path);
    return -1;
}

static bool back_up(const Settings *settings, Error **err)
{
    AUTO_STATE State state = STATE_AT(settings->state_dir);
    AUTO_OUTPUT Output output = OUTPUT_NONE;
    AUTO_CLOSE int data_dir = open_data(&state, settings, err);

    if (data_dir < 0 || !interrupt_watch(err) ||
        !output_open(&output, settings->operands.items[0], err))
        return false;
    host_raise_file_limit();
    AUTO_CLOSE int disks_dir = volume_visit(state.dir, err);
    Source source = { settings, state.dir, data_dir, disks_dir, NULL };
    bool written = disks_dir >= 0 && write_backup(&source, &output, err);
    json_decref(source.lost_before);
    return written || error_wrap(err, "back up %s", state.path);
}

int command_backup(const Settings *settings, Error **err)
{
    if (text_equal(settings->operands.items[0], "-") && isatty(STDOUT_FILENO)) {
        error_fill(err, ERR_INVALID, "a backup is not for a terminal; name a file, or use a pipe");
        return EXIT_USAGE;
    }
    bool done =
        privilege_gain(settings, "to read the state directory", err) && back_up(settings, err);
    interrupt_pass_on();
    return exit_status(done);
}
