/* Finding out whether an engine works, by booting a guest. */
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "runtime/machine.h"

#define BOOT_TIME (3 * MINUTE)

enum { VERDICT_FORMAT = 1 };

static bool boot_within(Runtime *runtime, const Engine *engine, Accelerator accelerator,
                        const Template *template, int64_t patience, Error **err)
{
    Hardware hardware = hardware_for(runtime, engine, template, 2, MEMORY_MIB_MIN);

    hardware.accelerator = accelerator;
    AUTO_MACHINE Machine *machine = machine_boot(runtime, &hardware, deadline_in(patience), err);
    return machine != NULL;
}

bool runtime_try_boot(Runtime *runtime, const Engine *engine, const Template *template, Error **err)
{
    return boot_within(runtime, engine, engine->accelerator, template, BOOT_TIME, err);
}

static json_t *read_verdict(int file)
{
    AUTO_BUFFER Buffer text = { 0 };

    if (file < 0 || lseek(file, 0, SEEK_SET) < 0 || !fd_read_rest(file, 64 * KIB, &text, NULL))
        return NULL;
    AUTO_JSON json_t *verdict = json_loads(buffer_text(&text), 0, NULL);
    return json_get_int(verdict, "format") == VERDICT_FORMAT ? TAKE(verdict) : NULL;
}

static json_t *probe_kvm(Runtime *runtime, const Engine *engine, const Template *template,
                         int64_t patience, int file, const char *subject)
{
    AUTO_ERROR Error *failure = NULL;

    log_info("checking whether %s boots a guest on KVM, for up to %lld s", engine->name,
             patience / SECOND);
    bool works = boot_within(runtime, engine, ACCELERATOR_KVM, template, patience, &failure);
    json_t *verdict = json_pack("{si ss sb so}", "format", VERDICT_FORMAT, "subject", subject,
                                "works", works, "reason", json_text(works ? NULL : failure->text));

    /* A quick failure is cheap to repeat, and its cause may be mended by the next start. */
    AUTO_FREE char *text = json_compact(verdict);
    if (file >= 0 && (works || failure->kind == ERR_UNAVAILABLE) && ftruncate(file, 0) == 0)
        fd_pwrite_all(file, text, strlen(text), 0, NULL);
    return verdict;
}

bool runtime_try_kvm(Runtime *runtime, Engine *engine, const Template *template, int64_t patience,
                     int verdict_file, Error **err)
{
    AUTO_BUFFER Buffer subject = { 0 };

    if (!file_exists(AT_FDCWD, "/dev/kvm"))
        return error_set(err, ERR_PRECONDITION, "this host has no /dev/kvm");
    file_read(AT_FDCWD, "/proc/sys/kernel/random/boot_id", KIB, &subject, NULL);
    buffer_add_text(&subject, engine->vmm->digest);

    flock(verdict_file, LOCK_EX);
    AUTO_JSON json_t *earlier = read_verdict(verdict_file);
    /* Snapshots depend on a KVM that worked before, so a busy moment must not condemn it. */
    if (json_get_bool(earlier, "works"))
        patience = MAX_OF(patience, BOOT_TIME);
    AUTO_JSON json_t *verdict =
        text_equal(json_get_text(earlier, "subject"), buffer_text(&subject))
            ? json_incref(earlier)
            : probe_kvm(runtime, engine, template, patience, verdict_file, buffer_text(&subject));
    flock(verdict_file, LOCK_UN);

    if (!json_get_bool(verdict, "works")) {
        const char *reason = json_get_text(verdict, "reason");
        return error_set(err, ERR_PRECONDITION, "no guest boots on /dev/kvm: %s",
                         reason ? reason : "no reason was recorded");
    }
    runtime->has_kvm = true;
    engine->accelerator = ACCELERATOR_KVM;
    free(TAKE(engine->obstacle));
    return true;
}
