#include "cli/credentials.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <sys/stat.h>

#include "base/file.h"

#define GROUP "berth"

/* A start by root itself leaves the owner as it is. */
static bool hand_over(const State *state, Error **err)
{
    AUTO_CLOSE int file = file_open(state->dir, STATE_CREDENTIALS, O_RDONLY | O_NOFOLLOW, err);
    const struct group *group = getgrnam(GROUP);
    const char *sudo_uid = getenv("SUDO_UID");
    uint64_t user;

    if (file < 0)
        return false;
    bool by_user = sudo_uid && parse_decimal(sudo_uid, UINT32_MAX - 1, &user) && user != 0;
    if (fchown(file, by_user ? (uid_t)user : (uid_t)-1, group ? group->gr_gid : 0) < 0 ||
        fchmod(file, group ? 0640 : 0600) < 0)
        return error_errno(err, "set the owner of %s/" STATE_CREDENTIALS, state->path);
    return true;
}

bool credentials_provide(const State *state, const Credentials *given, Credentials *out,
                         Error **err)
{
    if (given ? !credentials_read(state, out, NULL) || !text_equal(out->api_key, given->api_key)
              : !file_exists(state->dir, STATE_CREDENTIALS)) {
        Credentials fresh = given ? *given : auth_credentials_generate();
        AUTO_JSON json_t *document = auth_credentials_to_json(&fresh);
        if (!json_file_write(state->dir, STATE_CREDENTIALS, document, 0600, err))
            return error_wrap(err, "%s", state->path);
    }
    return hand_over(state, err) && credentials_read(state, out, err);
}

bool credentials_read(const State *state, Credentials *out, Error **err)
{
    if (faccessat(state->dir, STATE_CREDENTIALS, R_OK, AT_EACCESS) < 0 && errno == EACCES)
        return error_set(err, ERR_FORBIDDEN,
                         "%s/" STATE_CREDENTIALS " is only for whoever started the server and for "
                         "the group " GROUP "; use sudo",
                         state->path);

    AUTO_JSON json_t *document =
        json_file_read(state->dir, STATE_CREDENTIALS, CREDENTIALS_FORMAT, err);
    return (document && auth_credentials_from_json(document, out, err)) ||
           error_wrap(err, "%s", state->path);
}
