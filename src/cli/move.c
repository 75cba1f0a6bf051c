/* `berth move`: a single host becomes the first node of a cluster. Its files and its running
 * sandboxes stay where they are. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/wait.h>

#include "base/file.h"
#include "cli/commands.h"
#include "cli/node.h"
#include "cli/privilege.h"
#include "cli/terminal.h"
#include "cluster/founding.h"
#include "store/seal.h"

#define KEPT_RECORDS STATE_RECORDS ".moved"

typedef struct {
    const char *database;
    int data_dir;
    Id node;
    Secret key;
    Secret seal_key;
} Move;

static bool copy_records(const Move *move, Error **err)
{
    Db *single = db_open(move->data_dir, STATE_RECORDS, err);
    Db *shared = single ? db_connect(move->database, err) : NULL;
    bool is_copied =
        shared && cluster_found(single, shared, move->node, &move->key, move->seal_key, err);

    db_close(shared);
    db_close(single);
    return is_copied;
}

/* The records are the server's, so root does not open them. Gives the wait status. */
static int copy_as_server(const Move *move)
{
    int status = -1;
    pid_t child = fork();

    if (child == 0) {
        Error *failure = NULL;
        if (!privilege_drop(&failure) || !copy_records(move, &failure))
            say("%s", failure->text);
        _exit(exit_status(!failure));
    }
    if (child > 0)
        waitpid(child, &status, 0);
    return status;
}

static bool begin(State *state, Move *move, bool *is_first_try, Error **err)
{
    *is_first_try = !file_exists(state->dir, STATE_NODE);
    if (*is_first_try && !file_exists(move->data_dir, STATE_RECORDS))
        return error_set(err, ERR_NOT_FOUND, "%s has no records to move", state->path);
    if (*is_first_try)
        return node_mark(state, move->node = id_new(), true, err);

    AUTO_JSON json_t *doc = json_file_read(state->dir, STATE_NODE, NODE_FORMAT, err);
    move->node = json_get_id(doc, "id");
    return doc && (json_get_bool(doc, "is_moving") ||
                   error_set(err, ERR_CONFLICT, "%s is a node's already", state->path));
}

static bool move_state(const Settings *settings, Error **err)
{
    AUTO_STATE State state = STATE_AT(settings->state_dir);
    Move move = { .database = settings->node.database };
    bool is_first_try;

    if (!move.database || !settings->node.key_file)
        return error_set(err, ERR_INVALID, "name the cluster with --database and --cluster-key");
    if (!cluster_key_read(settings->node.key_file, &move.key, err) ||
        (state.dir = file_open(AT_FDCWD, state.path, O_RDONLY | O_DIRECTORY, err)) < 0 ||
        !state_check(&state, settings->config, err) || !state_check_whole(&state, err))
        return false;
    AUTO_CLOSE int data_dir = move.data_dir =
        file_open(state.dir, STATE_DATA, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, err);
    if (data_dir < 0)
        return error_wrap(err, "%s has no records to move", state.path);
    if (!state_open_lock(&state, err) || !state_lock(&state, LOCK_OWNER, err))
        return error_wrap(err, "stop the server first, which leaves its sandboxes running");
    if (!seal_key_provide(state.dir, STATE_SEAL_KEY, &move.seal_key, err) ||
        !begin(&state, &move, &is_first_try, err))
        return false;

    int status = copy_as_server(&move);
    if (status != 0) {
        bool is_undone =
            is_first_try && WIFEXITED(status) && unlinkat(state.dir, STATE_NODE, 0) == 0;
        return error_set(err, ERR_PRECONDITION, "%s",
                         is_undone ? "nothing was moved"
                                   : "the move is not finished; run it again");
    }
    if (!node_mark(&state, move.node, false, err))
        return false;
    renameat(data_dir, STATE_RECORDS, data_dir, KEPT_RECORDS);
    say("moved; start the server with the cluster's settings, and it uploads its snapshots and "
        "templates");
    return true;
}

int command_move(const Settings *settings, Error **err)
{
    return exit_status(privilege_gain(settings, "to change the state directory", err) &&
                       move_state(settings, err));
}
