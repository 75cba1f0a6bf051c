#include "runtime/pairs.h"

#include "base/file.h"
#include "base/log.h"
#include "base/thread.h"
#include "runtime/snapshot.h"

/* The key of a holder whose files cannot be read. It may need any VMM. */
#define UNKNOWN "unknown"

struct Pairs {
    const Runtime *runtime;
    pthread_mutex_t lock;
    json_t *holders; /* the key of each one's pair */
    json_t *held;    /* by key: the pair, and the count of its holders */
    bool is_removed[VMMS_MAX];
};

static void add_holder(Pairs *pairs, Id holder, const char *key, const Hardware *hardware)
{
    if (json_object_get(pairs->holders, holder.text))
        return;
    json_t *pair = json_object_get(pairs->held, key);
    if (!pair) {
        pair = json_pack("{si so so so}", "kind", (int)hardware->runtime, "vmm",
                         json_text(hardware->vmm_digest), "kernel",
                         json_text(hardware->kernel_digest), "engine", json_text(hardware->engine));
        json_object_set_new(pairs->held, key, pair);
    }
    json_object_set_new(pair, "count", json_integer(json_get_int(pair, "count") + 1));
    json_object_set_new(pairs->holders, holder.text, json_string(key));
}

void pairs_hold(Pairs *pairs, Id holder, const Hardware *hardware)
{
    if (!pairs || !hardware->vmm_digest || !hardware->kernel_digest)
        return;
    AUTO_FREE char *key = xasprintf("%s/%s", hardware->vmm_digest, hardware->kernel_digest);
    LOCK_SCOPE(&pairs->lock);
    add_holder(pairs, holder, key, hardware);
}

static bool is_needed(Pairs *pairs, const Vmm *vmm)
{
    const char *key;
    const json_t *pair;

    json_object_foreach (pairs->held, key, pair) {
        if (text_equal(key, UNKNOWN) || text_equal(json_get_text(pair, "vmm"), vmm->digest))
            return true;
    }
    return vmm->is_current;
}

bool pairs_need(Pairs *pairs, const Vmm *vmm)
{
    LOCK_SCOPE(&pairs->lock);
    return is_needed(pairs, vmm);
}

static void remove_unneeded(Pairs *pairs)
{
    const RuntimeConfig *config = &pairs->runtime->config;

    for (uint32_t i = 0; i < config->vmms->count; i++) {
        const Vmm *vmm = &config->vmms->items[i];
        AUTO_ERROR Error *failure = NULL;

        if (pairs->is_removed[i] || is_needed(pairs, vmm))
            continue;
        pairs->is_removed[i] = true;
        if (launcher_remove_vmm(config->launcher, i, &failure))
            log_info("removed the VMM sha256:%.12s, which nothing needs any more", vmm->digest);
        else
            log_warning("remove the VMM sha256:%.12s: %s", vmm->digest, failure->text);
    }
}

void pairs_release(Pairs *pairs, Id holder)
{
    if (!pairs)
        return;
    LOCK_SCOPE(&pairs->lock);
    AUTO_FREE char *key = xstrdup(json_get_text(pairs->holders, holder.text));
    if (!key)
        return;

    json_t *pair = json_object_get(pairs->held, key);
    int64_t count = json_get_int(pair, "count") - 1;
    json_object_del(pairs->holders, holder.text);
    json_object_set_new(pair, "count", json_integer(count));
    if (count == 0) {
        json_object_del(pairs->held, key);
        remove_unneeded(pairs);
    }
}

json_t *pairs_list(Pairs *pairs, EngineKind kind)
{
    json_t *list = json_array();
    const char *key;
    const json_t *pair;

    if (!pairs)
        return list;
    LOCK_SCOPE(&pairs->lock);
    json_object_foreach (pairs->held, key, pair) {
        if (text_equal(key, UNKNOWN) || json_get_int(pair, "kind") != kind)
            continue;
        json_t *copy = json_deep_copy(pair);
        json_object_del(copy, "kind");
        json_object_del(copy, "count");
        json_array_append_new(list, copy);
    }
    return list;
}

static bool load_machine(Pairs *pairs, Id id)
{
    Hardware hardware = { 0 };
    bool is_readable = machine_read_hardware(pairs->runtime, id, &hardware, NULL);

    if (is_readable)
        pairs_hold(pairs, id, &hardware);
    members_free(hardware_members, &hardware);
    return is_readable;
}

static bool load_snapshot(Pairs *pairs, Id id)
{
    AUTO_SNAPSHOT Snapshot snapshot = { 0 };
    bool is_readable = snapshot_open(pairs->runtime, id, &snapshot, NULL);

    if (is_readable && snapshot.has_memory)
        pairs_hold(pairs, id, &snapshot.hardware);
    return is_readable;
}

static bool load_all(Pairs *pairs, int dir, bool (*load)(Pairs *, Id), Error **err)
{
    AUTO_NAMES char **names = dir_list(dir, ".", err);

    for (char **name = names; name && *name; name++) {
        Id id = id_of(*name);
        if (id_is_set(id) && !load(pairs, id))
            add_holder(pairs, id, UNKNOWN, &(Hardware){ 0 });
    }
    return names != NULL;
}

Pairs *pairs_open(const Runtime *runtime, Error **err)
{
    Pairs *pairs = xcalloc(1, sizeof *pairs);

    *pairs = (Pairs){ runtime, PTHREAD_MUTEX_INITIALIZER, json_object(), json_object(), { 0 } };
    if (!load_all(pairs, runtime->machines_dir, load_machine, err) ||
        !load_all(pairs, runtime->snapshots_dir, load_snapshot, err)) {
        pairs_close(pairs);
        return NULL;
    }
    remove_unneeded(pairs);
    return pairs;
}

void pairs_close(Pairs *pairs)
{
    if (!pairs)
        return;
    json_decref(pairs->holders);
    json_decref(pairs->held);
    free(pairs);
}
