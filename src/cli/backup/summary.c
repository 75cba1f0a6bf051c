#include "base/buffer.h"
#include "base/log.h"
#include "cli/backup/archive.h"

enum { NAMED_MAX = 20 };

static void warn_of(const json_t *names, const char *prefix, const char *what)
{
    AUTO_BUFFER Buffer list = { 0 };
    size_t count = json_array_size(names);

    for (size_t i = 0; i < MIN_OF(count, NAMED_MAX); i++)
        buffer_printf(&list, " %s%s", prefix, json_string_value(json_array_get(names, i)) ?: "?");
    if (count > NAMED_MAX)
        buffer_printf(&list, " and %zu more (" BACKUP_HEADER " lists them)", count - NAMED_MAX);
    if (count)
        log_warning("%s:%s", what, buffer_text(&list));
}

void backup_summarize(const char *done, const json_t *header)
{
    long long count = json_get_int(header, "sandboxes");

    log_info("%s %lld sandbox%s, as of %s", done, count, count == 1 ? "" : "es",
             json_get_text(header, "created_at") ?: "an unknown time");
    warn_of(json_object_get(header, "running"), "sbx_",
            "these were running or paused, and are restored as stopped, with their disks as after "
            "a power cut");
    warn_of(json_object_get(header, "lost"), "",
            "the records name files that the state directory had lost, so the backup lacks them");
}
