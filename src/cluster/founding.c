#include "cluster/founding.h"

#include "cluster/key.h"
#include "cluster/nodes.h"
#include "sandbox/custody/custody.h"

/* Other nodes may start first, and must not take it for lost before it has had time to. */
#define FIRST_LEASE DAY

static bool migrate(Db *db, Error **err)
{
    Auth *auth = auth_open(db, err);

    auth_close(auth);
    return auth && custody_migrate(db, err) && nodes_migrate(db, err);
}

bool cluster_found(Db *single, Db *shared, Id node, const Secret *key, Secret seal_key, Error **err)
{
    if (!migrate(single, err) || !migrate(shared, err))
        return false;
    AUTO_JSON json_t *earlier = nodes_get(shared, node, NULL);
    if (earlier)
        return true;

    AUTO_JSON json_t *doc = json_pack("{ss ss}", "name", "first", "address", "");
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(shared, DB_DURABLE, err);
    return transaction && db_copy(single, shared, err) &&
           cluster_key_unlock(key, shared, &seal_key, err) &&
           custody_assign_all(shared, node, err) &&
           nodes_join(shared, node, false, FIRST_LEASE, doc, err) >= 0 &&
           db_commit(&transaction, err);
}
