/* What the agent reads: the host's messages, the kernel's events, and files that a sandbox's user
 * can write. */
#include <limits.h>
#include <sys/inotify.h>

#include "agent/account.h"
#include "agent/command.h"
#include "agent/files/change_log.h"
#include "agent/files/watcher.h"
#include "agent/hosts.h"
#include "base/file.h"
#include "link/decoder.h"
#include "link/files.h"
#include "target.h"

static bool check_start(const LinkMessage *start)
{
    const Account account = { "user", "/home/user", .shell = "/bin/sh" };
    Command command = { 0 };

    if (!ACCEPTS(command_prepare(start, &account, &command, err)))
        return false;
    REQUIRE(command.argv[0] && command.path && command.cwd);
    for (char **each = command.env; *each; each++)
        REQUIRE(strchr(*each, '='));
    command_free(&command);
    return true;
}

static bool check_file_request(Bytes encoded)
{
    AUTO_BUFFER Buffer again = { 0 };
    FileRequest request;

    if (!file_request_decode(encoded, &request))
        return false;
    file_request_encode(&again, &request);
    REQUIRE(again.len <= encoded.len && memcmp(again.data, encoded.data, again.len) == 0);
    REQUIRE(!globs_match(request.includes, request.path) || request.includes.len);
    return true;
}

/* Whatever came before it, the agent finds the opening of a new connection. */
static bool take_messages(Bytes input)
{
    static const uint8_t nonce[LINK_NONCE_SIZE] = "0123456789abcdef";
    LinkDecoder *decoder = link_decoder_new(NULL);
    AUTO_BUFFER Buffer stream = { 0 };
    bool is_accepted = false;
    bool is_greeted = false;
    LinkMessage message;

    buffer_add(&stream, input.data, input.len);
    link_encode_opening(&stream, nonce);
    memcpy(link_decoder_room(decoder, stream.len), stream.data, stream.len);
    link_decoder_filled(decoder, stream.len);
    for (LinkResult result; (result = link_decoder_next(decoder, &message)) != LINK_NEED_MORE;) {
        if (result == LINK_DAMAGED)
            continue;
        is_greeted = message.type == LINK_HELLO && !memcmp(message.nonce.data, nonce, sizeof nonce);
        if (message.type == LINK_START)
            is_accepted |= check_start(&message);
        else if (message.type == LINK_OPEN)
            is_accepted |= check_file_request(message.data);
    }
    link_decoder_free(decoder);
    REQUIRE(is_greeted);
    return is_accepted;
}

static void build_messages(size_t index, Buffer *out)
{
    AUTO_BUFFER Buffer request = { 0 };

    file_request_encode(&request, &(FileRequest){ FILE_CHANGES_ENABLE, .path = "a/b.c",
                                                  .includes = SAMPLE("a/*.[ch]\0**/b?c\0") });
    if (index == 0)
        link_encode(out, &(LinkMessage){ LINK_START, .cwd = SAMPLE("a"), .argv = SAMPLE("ls\0-l\0"),
                                         .env = SAMPLE("A=1\0PATH=/bin\0") });
    if (index == 1)
        link_encode(out, &(LinkMessage){ LINK_OPEN, .data = buffer_bytes(&request) });
}

/* The user, a NUL, and what serves as both /etc/passwd and /etc/group. */
static bool resolve_account(Bytes input)
{
    const char *user = file_take_text(&input);
    Account account;

    if (!user || !ACCEPTS(account_resolve(user, input, input, &account, err)))
        return false;
    /* To the kernel, -1 means "stay root". */
    REQUIRE(account.uid != (uid_t)-1 && account.gid != (gid_t)-1);
    REQUIRE(account.group_count > 0 && account.groups[0] == account.gid);
    account_free(&account);
    return true;
}

static bool rename_host(Bytes input)
{
    AUTO_BUFFER Buffer renamed = { 0 };
    AUTO_BUFFER Buffer again = { 0 };

    hosts_rename(&renamed, input, "old", "new");
    hosts_rename(&again, buffer_bytes(&renamed), "new", "new");
    REQUIRE(memmem(renamed.data, renamed.len, "new", 3) && again.len <= renamed.len);
    return renamed.len == input.len;
}

static int event_source;
static int last_watch;

STAND_IN(int, inotify_init1, int flags)
{
    (void)flags;
    return event_source;
}

STAND_IN(int, inotify_add_watch, int fd, const char *path, uint32_t mask)
{
    (void)fd, (void)path, (void)mask;
    return ++last_watch;
}

static void check_change(void *count, size_t root, const char *path, FileChangeKind kind)
{
    AUTO_FREE char *framed = xasprintf("/%s/", path);

    REQUIRE(root == 0 && (!*path || !strstr(framed, "//")) && !strstr(framed, "/../"));
    *(size_t *)count += kind != FILE_OVERFLOW;
}

/* Each is a watch, a cookie, a mask of four bytes and a name up to a NUL. A user chooses those;
 * the lengths are the kernel's, which gives whole events and one part of a path. */
static bool watch_events(Bytes input)
{
    AUTO_FREE char *root = xasprintf("/proc/self/fd/%d/missing", scratch_dir());
    AUTO_BUFFER Buffer events = { 0 };
    size_t sent = 0;
    size_t reported = 0;
    uint64_t head;

    for (const char *name; events.len < 8 * KIB && bytes_take_number(&input, 6, &head) &&
                           (name = file_take_text(&input));
         sent++) {
        size_t len = strlen(name);
        struct inotify_event event = { (int)(head >> 40), (uint32_t)head, head >> 32 & 0xff,
                                       len ? (uint32_t)(len / 16 + 1) * 16 : 0 };

        if (len > NAME_MAX || strchr(name, '/') || text_equal(name, ".") || text_equal(name, ".."))
            return false;
        buffer_add(&events, &event, sizeof event);
        buffer_add(&events, name, len);
        buffer_add(&events, (char[16]){ 0 }, event.len - len);
    }

    AUTO_SPEAKER Speaker kernel = speaker_of(buffer_bytes(&events));
    event_source = fd_take(&kernel.fd);
    last_watch = 0;
    AUTO_WATCHER Watcher *watcher =
        watcher_new(&(WatcherConfig){ check_change, .context = &reported, .is_recursive = true });
    REQUIRE(watcher_add_root(watcher, root));
    watcher_read(watcher);
    REQUIRE(reported <= 2 * sent);
    return reported > 2;
}

static const Bytes accounts_samples[] = {
    SAMPLE("user:staff\0# c\nuser:x:1000:1000::/home/user:/bin/bash\nstaff:x:50:a,user\n"),
    SAMPLE("4294967294\0a:x:4294967294:0:::\nb:x:2:a"),
    { 0 },
};

static const Bytes hosts_samples[] = {
    SAMPLE("127.0.0.1\tlocalhost\n127.0.1.1\told\n::1 a\n"),
    { 0 },
};

const Subject target_subjects[] = {
    { "messages", take_messages, 3000, .build_sample = build_messages },
    { "accounts", resolve_account, 3000, .samples = accounts_samples },
    { "hosts", rename_host, 2000, .samples = hosts_samples },
    { "file events", watch_events, 1000,
      SAMPLES(SAMPLE("\1\0\x40\0\1\0dir\0"
                     "\2\0\0\0\0\2file\0"
                     "\1\7\x40\0\0\x40"
                     "dir\0")) },
    { 0 },
};
