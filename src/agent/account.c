#include "agent/account.h"

#include <limits.h>
#include <string.h>

#include "link/message.h"

enum { PASSWD_NAME, PASSWD_UID = 2, PASSWD_GID, PASSWD_HOME = 5, PASSWD_SHELL, FIELDS_MAX };
enum { GROUP_NAME, GROUP_GID = 2, GROUP_MEMBERS };

/* A line of either file. Both keep the name and the id in the same fields. */
typedef struct {
    Bytes fields[FIELDS_MAX];
    uint32_t id;
} Entry;

static Bytes take_until(Bytes *in, char separator)
{
    const uint8_t *found = in->len ? memchr(in->data, separator, in->len) : NULL;
    Bytes part;
    Bytes skipped;

    bytes_take(in, found ? (size_t)(found - in->data) : in->len, &part);
    bytes_take(in, 1, &skipped);
    return part;
}

static bool same(Bytes a, Bytes b)
{
    return a.len == b.len && (!a.len || memcmp(a.data, b.data, a.len) == 0);
}

/* The highest value is left out: to the kernel it means "do not change", which would be root. */
static bool parse_id(Bytes text, uint32_t *out)
{
    char digits[16] = "";
    uint64_t value;

    if (!text.len || text.len >= sizeof digits || memchr(text.data, 0, text.len))
        return false;
    memcpy(digits, text.data, text.len);
    if (!parse_decimal(digits, UINT32_MAX - 1, &value))
        return false;
    *out = (uint32_t)value;
    return true;
}

static bool take_entry(Bytes *file, Entry *out)
{
    while (file->len) {
        Bytes line = take_until(file, '\n');
        for (size_t i = 0; i < FIELDS_MAX; i++)
            out->fields[i] = take_until(&line, ':');
        Bytes name = out->fields[PASSWD_NAME];
        if (name.len && name.data[0] != '#' && parse_id(out->fields[PASSWD_UID], &out->id))
            return true;
    }
    return false;
}

/* A number is an id; anything else is a name. */
static bool find_entry(Bytes file, Bytes key, Entry *out)
{
    uint32_t id;
    bool by_id = parse_id(key, &id);

    while (take_entry(&file, out)) {
        if (by_id ? out->id == id : same(out->fields[PASSWD_NAME], key))
            return true;
    }
    return false;
}

static char *text_or(Bytes text, const char *otherwise)
{
    return text.len ? xstrndup((const char *)text.data, text.len) : xstrdup(otherwise);
}

static bool find_user(Bytes passwd, Bytes key, Account *out)
{
    Entry entry;

    if (!find_entry(passwd, key, &entry) || !parse_id(entry.fields[PASSWD_GID], &out->gid)) {
        entry = (Entry){ 0 };
        if (!same(key, bytes_of_text("root")) && !parse_id(key, &entry.id))
            return false;
        entry.fields[PASSWD_NAME] = entry.id ? key : bytes_of_text("root");
        out->gid = 0;
    }
    out->uid = entry.id;
    out->name = text_or(entry.fields[PASSWD_NAME], "");
    out->home = text_or(entry.fields[PASSWD_HOME], out->uid ? "/" : "/root");
    out->shell = text_or(entry.fields[PASSWD_SHELL], "/bin/sh");
    return true;
}

static bool find_group(Bytes group, Bytes key, gid_t *out)
{
    Entry entry = { 0 };

    if (parse_id(key, out))
        return true;
    bool found = find_entry(group, key, &entry);
    *out = found ? entry.id : 0;
    return found || same(key, bytes_of_text("root"));
}

static void add_group(Account *account, gid_t gid)
{
    account->groups = xrealloc(account->groups, account->group_count + 1, sizeof gid);
    account->groups[account->group_count++] = gid;
}

static void add_memberships(Account *account, Bytes group)
{
    Bytes name = bytes_of_text(account->name);
    Entry entry;

    add_group(account, account->gid);
    while (account->group_count < NGROUPS_MAX && take_entry(&group, &entry)) {
        bool member = false;
        for (Bytes members = entry.fields[GROUP_MEMBERS]; members.len && !member;)
            member = same(take_until(&members, ','), name);
        if (member && entry.id != account->gid)
            add_group(account, entry.id);
    }
}

bool account_resolve(const char *user, Bytes passwd, Bytes group, Account *out, Error **err)
{
    Bytes group_key = bytes_of_text(user);
    Bytes user_key = take_until(&group_key, ':');
    Account account = { 0 };

    if (!find_user(passwd, user_key.len ? user_key : bytes_of_text("0"), &account))
        return error_set(err, ERR_INVALID, LINK_NO_USER "\"%.*s\" in /etc/passwd",
                         (int)user_key.len, user);
    if (group_key.len && !find_group(group, group_key, &account.gid)) {
        account_free(&account);
        return error_set(err, ERR_INVALID, "there is no group \"%s\" in /etc/group",
                         (const char *)group_key.data);
    }
    add_memberships(&account, group);
    *out = account;
    return true;
}

void account_free(Account *account)
{
    free(account->name);
    free(account->home);
    free(account->shell);
    free(account->groups);
    *account = (Account){ 0 };
}
