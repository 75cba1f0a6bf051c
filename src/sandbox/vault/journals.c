#include "base/file.h"
#include "sandbox/vault/inside.h"

static bool put(Service *service, Id sandbox, Error **err)
{
    AUTO_ERROR Error *failure = NULL;
    AUTO_CLOSE int dir = file_open(service->journals_dir, sandbox.text, 0, &failure);
    AUTO_NAMES char **names = dir < 0 ? NULL : dir_list(dir, ".", &failure);
    AUTO_BUFFER Buffer files = { 0 };
    bool has = false;

    if (!names && failure->kind != ERR_NOT_FOUND)
        return error_move(err, &failure);
    /* Journals that this node never fetched are not replaced by none. */
    if (!names && !vault_has(service, sandbox.text, &has, err))
        return false;
    for (char **name = names; name && *name; name++)
        buffer_add(&files, &(BlobFile){ *name, dir, *name, NULL }, sizeof(BlobFile));
    return has || blob_put(service->vault->store,
                           &(BlobBundle){ sandbox.text, (const BlobFile *)files.data,
                                          .file_count = files.len / sizeof(BlobFile) },
                           err);
}

bool vault_store_journals(Service *service, Id sandbox, Error **err)
{
    if (!service->vault)
        return true;
    AUTO_TURN Turn turn = turn_take(service->vault, sandbox.text);
    if (!put(service, sandbox, err))
        return error_wrap(err, "store the journals");

    /* A deletion's drop may have come before the put began. */
    AUTO_JSON json_t *rows =
        db_query(service->db, err, "SELECT doc FROM sandboxes WHERE id = ? AND deleted_at = 0",
                 DB_ID(sandbox));
    const char *state = json_get_text(json_object_get(json_array_get(rows, 0), "doc"), "state");
    if (!rows || (state && !text_equal(state, sandbox_state_names[SANDBOX_DELETING])))
        return rows != NULL;
    vault_drop(service, sandbox);
    return error_set(err, ERR_NOT_FOUND, "the sandbox was deleted");
}

bool vault_fetch_journals(Service *service, Id sandbox, Error **err)
{
    if (!service->vault || file_exists(service->journals_dir, sandbox.text))
        return true;
    AUTO_TURN Turn turn = turn_take(service->vault, sandbox.text);
    AUTO_STAGING Staging staging = NO_STAGING;

    if (file_exists(service->journals_dir, sandbox.text))
        return true;
    AUTO_JSON json_t *found = blob_find(service->vault->store, sandbox.text, err);
    return (found && staging_open(&staging, service->journals_dir, err) &&
            blob_get(service->vault->store, found, blob_place_in, &staging.dir, err) &&
            staging_publish(&staging, NULL, sandbox.text, err)) ||
           error_wrap(err, "fetch the journals");
}
