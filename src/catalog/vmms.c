#include "catalog/vmms.h"

#include <fcntl.h>
#include <string.h>

#include "base/file.h"
#include "base/log.h"
#include "catalog/firecracker_cache.h"
#include "catalog/kept.h"
#include "template/cache.h"

enum { LAST_SEEN_FORMAT = 1 };

/* Each finder gives the program, opened, or -1. */
static int find_qemu(const char *cache_dir, Vmm *vmm, Error **err)
{
    (void)cache_dir;
    if (!qemu_install_find(&vmm->qemu, err)) {
        error_prefix(err, "QEMU cannot be used (`berth doctor` tells the repair)");
        return -1;
    }
    vmm->major = vmm->qemu.major;
    vmm->minor = vmm->qemu.minor;
    vmm->patch = vmm->qemu.patch;
    return file_open(AT_FDCWD, vmm->qemu.program, O_RDONLY, err);
}

static int find_firecracker(const char *cache_dir, Vmm *vmm, Error **err)
{
    FirecrackerBuild build;
    int program = firecracker_cache_open(cache_dir, &build, err);

    if (program < 0)
        return -1;
    vmm->major = build.version.major;
    vmm->minor = build.version.minor;
    vmm->patch = build.version.patch;
    vmm->firecracker = firecracker_cache_path(cache_dir, &build);
    text_copy(vmm->digest, sizeof vmm->digest, build.digest.hex);
    return program;
}

static const struct {
    const char *name;
    int (*find)(const char *cache_dir, Vmm *vmm, Error **err);
    const char *last_seen; /* the file with the stamp and the digest of the last current one */
} kinds[] = {
    [ENGINE_QEMU] = { "QEMU", find_qemu, "qemu.json" },
    [ENGINE_FIRECRACKER] = { "Firecracker", find_firecracker, "firecracker.json" },
};

/* The program is read only if `last_seen` is of another. Gives the same record for this one. */
static json_t *identify(EngineKind kind, const char *cache_dir, const json_t *last_seen, Vmm *vmm,
                        Error **err)
{
    AUTO_CLOSE int program = kinds[kind].find(cache_dir, vmm, err);
    AUTO_FREE char *stamp = file_stamp(program);
    Digest digest;

    if (program < 0)
        return NULL;
    bool is_known = stamp && text_equal(stamp, json_get_text(last_seen, "stamp")) &&
                    digest_parse(json_get_text(last_seen, "digest"), &digest);
    if (!is_known && !digest_of_file(program, &digest, err))
        return NULL;
    if (*vmm->digest && !text_equal(vmm->digest, digest.hex)) {
        error_fill(err, ERR_PRECONDITION,
                   "the Firecracker in %s is damaged; `" FIRECRACKER_INSTALL_COMMAND
                   "` replaces it",
                   cache_dir);
        return NULL;
    }
    text_copy(vmm->digest, sizeof vmm->digest, digest.hex);
    vmm->kind = kind;
    vmm->is_current = true;
    return json_pack("{si ss? ss}", "format", LAST_SEEN_FORMAT, "stamp", stamp, "digest",
                     digest.hex);
}

void vmms_find(VmmList *list, const char *cache_dir)
{
    for (EngineKind kind = 0; kind < COUNT_OF(kinds); kind++) {
        AUTO_ERROR Error *failure = NULL;
        Vmm *vmm = &list->items[list->count];
        AUTO_JSON json_t *seen = identify(kind, cache_dir, NULL, vmm, &failure);

        if (seen) {
            list->count++;
        } else {
            vmm_free(vmm);
            list->absence[kind] = xstrdup(failure->text);
        }
    }
}

static Vmm *listed(VmmList *list, const char *digest)
{
    for (size_t i = 0; i < list->count; i++) {
        if (text_equal(list->items[i].digest, digest))
            return &list->items[i];
    }
    return NULL;
}

static bool load_kept(VmmList *list, int dir, Error **err)
{
    AUTO_NAMES char **names = dir_list(dir, ".", err);
    Digest digest;

    for (char **name = names; name && *name; name++) {
        if (!digest_parse(*name, &digest))
            continue;
        if (list->count == VMMS_MAX)
            return error_set(err, ERR_PRECONDITION,
                             "there are more than %d, the most that a server takes", VMMS_MAX);
        kept_load(dir, digest.hex, &list->items[list->count++]);
    }
    return names != NULL;
}

/* Leaves in `slot` a sound copy of `found` or, where none can be made, `found` itself. */
static void keep(int dir, Vmm *found, Vmm *slot)
{
    AUTO_ERROR Error *failure = NULL;

    if (!*slot->digest || slot->defect) {
        vmm_free(slot);
        if (kept_add(dir, found, &failure))
            kept_load(dir, found->digest, slot);
    }
    if (failure || slot->defect) {
        log_warning("the state directory keeps no copy of %s, so an upgrade of it before the next "
                    "start would strand its snapshots: %s",
                    kinds[found->kind].name, failure ? failure->text : slot->defect);
        vmm_free(slot);
        *slot = *found;
        *found = (Vmm){ 0 };
        return;
    }
    slot->is_current = true;
    memcpy(slot->qemu.library_dirs, found->qemu.library_dirs, sizeof found->qemu.library_dirs);
    memset(found->qemu.library_dirs, 0, sizeof found->qemu.library_dirs);
}

/* A server has to run for room to be made, so the last current one stays that. */
static void refuse_for_room(VmmList *list, int dir, const Vmm *found, const json_t *last_seen)
{
    Vmm *last = listed(list, json_get_text(last_seen, "digest"));
    AUTO_FREE char *refusal = xasprintf(
        "%s %d.%d.%d (sha256:%.12s) is not used: the state directory already keeps %d VMMs, the "
        "most it can; stop the sandboxes and delete the snapshots of an earlier one, then restart",
        kinds[found->kind].name, found->major, found->minor, found->patch, found->digest, VMMS_MAX);

    log_warning("%s", refusal);
    if (last)
        kept_find_libraries(dir, last);
    if (last && !last->defect && last->kind == found->kind)
        last->is_current = true;
    else
        list->absence[found->kind] = TAKE(refusal);
}

static void choose_current(VmmList *list, EngineKind kind, const char *cache_dir, int dir)
{
    AUTO_JSON json_t *last_seen =
        json_file_read(dir, kinds[kind].last_seen, LAST_SEEN_FORMAT, NULL);
    AUTO_ERROR Error *failure = NULL;
    AUTO_VMM Vmm found = { 0 };
    AUTO_JSON json_t *seen = identify(kind, cache_dir, last_seen, &found, &failure);

    if (!seen) {
        list->absence[kind] = xstrdup(failure->text);
        return;
    }
    Vmm *slot = listed(list, found.digest);
    if (!slot && list->count == VMMS_MAX) {
        refuse_for_room(list, dir, &found, last_seen);
        return;
    }
    keep(dir, &found, slot ? slot : &list->items[list->count++]);
    if (!json_equal(seen, last_seen))
        json_file_write(dir, kinds[kind].last_seen, seen, 0644, NULL);
}

bool vmms_keep(VmmList *list, const char *cache_dir, int state_dir, Error **err)
{
    AUTO_CLOSE int dir = cache_dir_make(state_dir, VMMS_DIR, err);

    if (dir < 0 || !load_kept(list, dir, err))
        return error_wrap(err, "the VMMs that the state directory keeps");
    for (EngineKind kind = 0; kind < COUNT_OF(kinds); kind++)
        choose_current(list, kind, cache_dir, dir);
    for (Vmm *vmm = list->items; vmm < list->items + list->count; vmm++) {
        if (!vmm->is_current)
            kept_find_libraries(dir, vmm);
        if (vmm->defect)
            log_warning("the VMM sha256:%.12s cannot be used: %s", vmm->digest, vmm->defect);
    }
    return true;
}

void vmms_free(VmmList *list)
{
    while (list->count)
        vmm_free(&list->items[--list->count]);
    for (EngineKind kind = 0; kind < ENGINE_KIND_COUNT; kind++)
        free(TAKE(list->absence[kind]));
}
