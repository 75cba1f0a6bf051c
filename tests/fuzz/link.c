/* A hostile guest against the host's own link, relay, channels, journals and records. The link's
 * thread is left out so that a run can be repeated: the guest takes its turn wherever the host
 * would wait. */
#include "runtime/guest_link.c" // NOLINT(bugprone-suspicious-include)

#include "base/file.h"
#include "sandbox/channel_relay.h"
#include "sandbox/files.h"
#include "sandbox/relay.h"
#include "target.h"

enum { COMMANDS = 3, CHANNEL = 1, REQUEST = 4, READ_MOST = 8 };

static const uint8_t nonce[LINK_NONCE_SIZE] = "0123456789abcdef";

typedef struct {
    Machine machine;
    GuestLink link;
    LinkDecoder *decoder;
    LinkDecoder *agent; /* reads what the host says */
    int guest_socket;
    Sandbox *sandbox;
    Command *commands[COMMANDS];
    Bytes records; /* that a file worker has yet to send */
    uint64_t records_sent;
    size_t record_left;
    size_t piece_size;
    bool has_damage;
} Host;

static Host host;

/* Every channel gets the number 1. */
STAND_IN(void, random_fill, void *out, size_t len)
{
    memset(out, 0, len);
}

STAND_IN(const Template *, template_by_digest, const TemplateCatalog *catalog, const char *digest,
         Error **err)
{
    (void)catalog, (void)digest, (void)err;
    return NULL;
}

STAND_IN(json_t *, egress_environment, const Service *service, const SandboxRecord *record)
{
    (void)service, (void)record;
    return json_object();
}

STAND_IN(bool, capacity_disk_is_short, const Capacity *capacity)
{
    (void)capacity;
    return false;
}

static Id id_numbered(size_t number)
{
    Id id = { "00000000-0000-7000-8000-000000000000" };

    id.text[strlen(id.text) - 1] += (char)number;
    return id;
}

static Sandbox *the_sandbox(void)
{
    static Runtime runtime;
    static Service service = { .settings = { .output_limit_mib = 1, .stream_stall = HOUR },
                               .runtime = &runtime,
                               .registry_lock = PTHREAD_MUTEX_INITIALIZER };
    static Sandbox *sandbox;
    SandboxRecord record = { id_numbered(8), id_numbered(9), .state = SANDBOX_RUNNING };

    if (sandbox)
        return sandbox;
    service.db = db_open(scratch_dir(), "records.db", NULL);
    service.journals_dir = scratch_dir();
    REQUIRE(service.db && records_migrate(service.db, NULL) &&
            sandbox_record_save(service.db, &record, (Id){ 0 }, NULL));
    sandbox = sandbox_new(&service, &record);
    sandbox->machine = &host.machine;
    sandbox->admits = true;
    registry_add(sandbox);
    return sandbox;
}

static void host_begin(size_t piece_size)
{
    int ends[2];

    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0);
    host = (Host){ .machine = { .pidfd = -1, .link = &host.link },
                   .link = { &host.machine, .wakeup = -1, .lock = PTHREAD_MUTEX_INITIALIZER,
                             .changed = PTHREAD_COND_INITIALIZER, .socket = ends[0],
                             .last_request = REQUEST - 1 },
                   .decoder = link_decoder_new(nonce),
                   .agent = link_decoder_new(NULL),
                   .guest_socket = ends[1],
                   .sandbox = the_sandbox(),
                   .piece_size = piece_size };
    host.sandbox->release_count = 0;
    relay_attach(host.sandbox);
}

static void host_end(void)
{
    REQUIRE(!host.sandbox->channels && !host.sandbox->commands && !host.link.calls);
    link_decoder_free(host.decoder);
    link_decoder_free(host.agent);
    buffer_free(&host.link.outbound);
    close(host.link.socket);
    close(host.guest_socket);
}

/* No guest can make the host talk nonsense, or let go of output or a process too early. */
static void check_what_the_host_says(void)
{
    LinkMessage said;
    LinkResult result;

    for (ssize_t got;
         (got = read(host.guest_socket, link_decoder_room(host.agent, 4096), 4096)) > 0;)
        link_decoder_filled(host.agent, (size_t)got);
    while ((result = link_decoder_next(host.agent, &said)) == LINK_GOT_MESSAGE) {
        REQUIRE(said.type < LINK_WELCOME);
        if (said.type != LINK_ACKNOWLEDGE && said.type != LINK_RELEASE)
            continue;
        REQUIRE(said.process >= 1 && said.process <= COMMANDS);
        const Command *command = host.commands[said.process - 1];
        REQUIRE(said.type == LINK_RELEASE ? !command_find(host.sandbox, command->record.id)
                                          : said.offset <= command->journal.end_offset);
    }
    REQUIRE(result == LINK_NEED_MORE);
}

static void guest_says(Bytes data)
{
    REQUIRE(fd_write_all(host.guest_socket, data.data, data.len, NULL));
    if (!receive(&host.link, host.decoder)) {
        link_decoder_free(host.decoder);
        host.decoder = link_decoder_new(nonce);
        host.link.connected = false;
        host.has_damage = true;
    }
    wait_for_event(&host.link, 0);
    check_what_the_host_says();
}

static void guest_sends(LinkMessage message)
{
    AUTO_BUFFER Buffer encoded = { 0 };

    link_encode(&encoded, &message);
    guest_says(buffer_bytes(&encoded));
}

static void add_command(size_t index)
{
    CommandRecord record = { id_numbered(index),
                             host.sandbox->org_id,
                             host.sandbox->id,
                             .argv = json_pack("[s]", "true"),
                             .process = (int64_t)index + 1,
                             .state = index ? COMMAND_ATTACHING : COMMAND_OPEN,
                             .pty =
                                 index == 1 ? json_pack("{si si}", "cols", 1, "rows", 1) : NULL };

    REQUIRE(host.commands[index] = command_load(host.sandbox->service, &record, NULL));
    command_enlist(host.sandbox, host.commands[index]);
}

/* The journal replays all that was taken, in order, and an end is on record. */
static void check_and_remove_command(Command *command)
{
    const Journal *journal = &command->journal;
    const CommandRecord *record = &command->record;
    AUTO_JOURNAL_CURSOR JournalCursor cursor = { .next = journal->first };
    AUTO_COMMAND_RECORD CommandRecord stored = { 0 };
    uint64_t offset = 0;

    for (JournalEntry entry; cursor.next.position < journal->end.position;
         offset = entry.end_offset) {
        REQUIRE(journal_read(journal->fd, &cursor, journal->end.position, &entry, NULL));
        REQUIRE(entry.end_offset >= offset + entry.data.len);
        REQUIRE(entry.end_offset == offset + entry.data.len || record->output_lost);
    }
    REQUIRE(offset == command->received && offset <= INT64_MAX && !command->skipping);
    if (command_find(host.sandbox, record->id)) {
        command_end(host.sandbox, command);
    } else {
        REQUIRE(record_from_row(
            command_members,
            db_row(host.sandbox->service->db, NULL, COMMAND_BY_ID, DB_ID(record->id)), "command",
            &stored, NULL));
        REQUIRE(stored.state == record->state && stored.exit_code == record->exit_code);
        REQUIRE(stored.exit_code >= 0 && stored.exit_code <= 255 && stored.pid >= 0);
    }
    REQUIRE(journal->fd < 0 || unlinkat(journal->dir, journal->name, 0) == 0);
    command_drop(&command);
}

static void use_channel(Channel *channel)
{
    const Flow *flow = &channel->flow;
    uint8_t taken[READ_MOST];

    REQUIRE(flow_peek(flow).len <= flow->window && flow_room(flow) <= flow->window);
    REQUIRE(flow->delivered <= flow->sent && flow->sent <= flow->written + flow->is_ended);
    REQUIRE(channel_origin(channel) <= INT64_MAX);
    channel_read(channel, taken, sizeof taken, 0, NULL);
    if (flow->written < 8)
        channel_write(channel, bytes_of_text("ping"), 0, NULL);
    else
        channel_end(channel);
}

static bool take_messages(Bytes input)
{
    Channel *channel = NULL;
    LinkCall call;

    host_begin(8 * piece_size_of(input));
    for (size_t i = 0; i < COMMANDS; i++)
        add_command(i);
    guest_link_submit(&host.link, (LinkMessage){ .type = LINK_FLUSH }, &call);
    REQUIRE(channel = channel_open(host.sandbox->service, host.sandbox->org_id, host.sandbox->id,
                                   &(ChannelRequest){ LINK_CHANNEL_PORT, .target = 80 }, NULL));
    channel->flow.window = 8 * READ_MOST; /* one that a short input can overrun */
    for (Bytes piece;
         input.len && bytes_take(&input, MIN_OF(input.len, host.piece_size), &piece);) {
        use_channel(channel);
        guest_says(piece);
    }
    use_channel(channel);
    bool is_accepted = !host.has_damage && host.sandbox->command_count < COMMANDS;

    channel_close(&channel);
    REQUIRE(!ACCEPTS(guest_link_await(&call, 0, err)) || call.answered);
    for (size_t i = 0; i < COMMANDS; i++)
        check_and_remove_command(host.commands[i]);
    host_end();
    return is_accepted;
}

#define TEXT(literal) bytes_of_text(literal)

static void build_messages(size_t index, Buffer *out)
{
    const LinkMessage talks[][9] = {
        { { LINK_STARTED, .process = 2, .number = 7, .user = TEXT("user"), .cwd = TEXT("/\xff") },
          { LINK_OUTPUT, .process = 2, .number = STREAM_STDOUT, .data = TEXT("one") },
          { LINK_OUTPUT, .process = 2, .offset = 2, .number = STREAM_STDERR, .data = TEXT("etwo") },
          { LINK_OUTPUT, .process = 1, .offset = LINK_WINDOW, .number = 1, .data = TEXT("late") },
          { LINK_EXITED, .process = 2, .offset = 6, .number = 9, .cause = LINK_CAUSE_KILLED } },
        { { LINK_REFUSED, .process = 3, .number = LINK_REFUSAL_BUSY, .text = TEXT("busy") },
          { LINK_DONE, .request = REQUEST, .number = ESRCH, .text = TEXT("gone") },
          { LINK_UNKNOWN, .process = 1 } },
        { { LINK_OPENED, .channel = CHANNEL, .offset = 1 },
          { LINK_GUEST_DATA, .channel = CHANNEL, .data = TEXT("pong, and more than one read") },
          { LINK_GUEST_TAKEN, .channel = CHANNEL, .offset = 4 },
          { LINK_GUEST_DATA, .channel = CHANNEL, .offset = 27, .number = 1, .data = TEXT("d!") },
          { LINK_FAILED, .channel = CHANNEL, .number = EPIPE, .text = TEXT("cut") },
          { LINK_EXITED, .process = 1, .cause = LINK_CAUSE_TIMEOUT } },
    };
    static const Bytes in_two_frames = SAMPLE("\xc6\0\4\0\0\0\0\xb7\x7f\0\4\0\0\0\3\xb7");

    if (index >= COUNT_OF(talks))
        return;
    buffer_add_text(out, "stale");
    link_encode(out,
                &(LinkMessage){ LINK_WELCOME, .nonce = { nonce, sizeof nonce }, .version = 1 });
    for (const LinkMessage *message = talks[index]; message->type; message++)
        link_encode(out, message);
    buffer_add(out, in_two_frames.data, in_two_frames.len);
}

/* Encodes again each message up to the first damage. */
static bool retell(Bytes input, size_t piece_size, Buffer *out)
{
    LinkDecoder *decoder = link_decoder_new(nonce);
    LinkResult result = LINK_NEED_MORE;
    LinkMessage message;

    for (Bytes piece; result != LINK_DAMAGED && input.len;) {
        bytes_take(&input, MIN_OF(input.len, piece_size), &piece);
        memcpy(link_decoder_room(decoder, piece.len), piece.data, piece.len);
        link_decoder_filled(decoder, piece.len);
        while ((result = link_decoder_next(decoder, &message)) == LINK_GOT_MESSAGE)
            link_encode(out, &message);
    }
    link_decoder_free(decoder);
    return result != LINK_DAMAGED;
}

static bool decode_frames(Bytes input)
{
    AUTO_BUFFER Buffer at_once = { 0 };
    AUTO_BUFFER Buffer in_pieces = { 0 };
    AUTO_BUFFER Buffer again = { 0 };
    bool is_sound = retell(input, SIZE_MAX, &at_once);

    REQUIRE(is_sound == retell(input, piece_size_of(input), &in_pieces));
    REQUIRE(same_buffers(&at_once, &in_pieces));
    if (at_once.len && at_once.data[0] == LINK_WELCOME)
        REQUIRE(retell(buffer_bytes(&at_once), SIZE_MAX, &again) && same_buffers(&at_once, &again));
    return is_sound && at_once.len;
}

/* A file call that waits again once the worker's stream has ended would hang. */
static void worker_goes_on(void)
{
    LinkMessage message = { LINK_GUEST_DATA, .channel = CHANNEL, .offset = host.records_sent };

    REQUIRE(!host.sandbox->channels->flow.end_arrived);
    /* One record at a time, since an answer that comes too early is refused. */
    if (!host.record_left) {
        if (host.records.len >= FILE_HEADER_SIZE)
            file_header_decode(host.records.data, &(FileRecordType){ 0 }, &host.record_left);
        host.record_left = MIN_OF(FILE_HEADER_SIZE + host.record_left, host.records.len);
    }
    bytes_take(&host.records, MIN_OF(host.record_left, host.piece_size), &message.data);
    host.record_left -= message.data.len;
    host.records_sent += message.data.len;
    message.number = !host.records.len;
    guest_sends(message);
}

STAND_IN(bool, fd_wait, int fd, short events, int64_t deadline)
{
    (void)fd, (void)events, (void)deadline;
    worker_goes_on();
    return true;
}

static void check_entry(void *context, const FileEntry *entry)
{
    (void)context;
    REQUIRE(*entry->path == '/' && entry->size <= INT64_MAX && entry->uid <= UINT32_MAX);
}

static void check_change(void *context, const FileChange *change)
{
    (void)context;
    REQUIRE(*change->root == '/' && change->kinds && change->kinds < 2U << FILE_OVERFLOW);
}

static bool download(const FileAccess *access, const FileRequest *request, Error **err)
{
    AUTO_DOWNLOAD Download download = { 0 };
    uint64_t total = 0;
    Bytes piece;

    if (!download_begin(&download, access, request, err))
        return false;
    do {
        if (!download_next(&download, &piece, err))
            return false;
        total += piece.len;
        REQUIRE(total <= download.extent.length);
    } while (piece.len);
    REQUIRE(download.extent.length == FILE_UNKNOWN_SIZE ||
            (total == download.extent.length && total <= request->length));
    return true;
}

static bool upload(const FileAccess *access, const FileRequest *request, Error **err)
{
    const FileRequest target = { .flags = FILE_ANNOUNCE, .path = "a" };
    AUTO_UPLOAD Upload upload = { 0 };
    FileTotals totals;

    if (!upload_begin(&upload, access, request, err) ||
        (!upload.is_archive && !upload_file(&upload, &target, err)) ||
        !upload_write(&upload, TEXT("abc"), err) || !upload_finish(&upload, &totals, err))
        return false;
    REQUIRE(upload.is_archive ? totals.bytes <= INT64_MAX : totals.files == 1 && totals.bytes == 3);
    return true;
}

static bool watch(const FileAccess *access, Error **err)
{
    AUTO_FILE_CALL FileCall *call = watch_open(access, "/", 0, err);
    WatchResult result = call ? watch_catch_up(call, 4, check_change, NULL, err) : WATCH_FAILED;

    for (FileChange change; result == WATCH_QUIET || result == WATCH_CHANGED;) {
        result = watch_poll(call, &change, err);
        if (result == WATCH_CHANGED)
            check_change(NULL, &change);
        else if (result == WATCH_QUIET && !host.sandbox->channels->flow.end_arrived)
            worker_goes_on();
    }
    return result == WATCH_ENDED;
}

static bool call_worker(FileVerb verb, Error **err)
{
    const FileAccess access = { host.sandbox->service, host.sandbox->org_id,
                                .sandbox_id = host.sandbox->id };
    const FileRequest request = { verb, .length = 100, .path = "/" };
    FileTracking tracking;

    switch (verb) {
    case FILE_STAT:
    case FILE_LIST:
        return files_visit(&access, &request, check_entry, NULL, err);
    case FILE_READ:
    case FILE_PACK:
        return download(&access, &request, err);
    case FILE_WRITE:
    case FILE_UNPACK:
        return upload(&access, &request, err);
    case FILE_WATCH:
        return watch(&access, err);
    case FILE_CHANGES_ENABLE:
    case FILE_CHANGES_QUERY:
        return files_track(&access, &request, &tracking, check_change, NULL, err);
    default:
        return files_change(&access, &request, err);
    }
}

/* The first byte is the verb that the rest answers. */
static bool take_records(Bytes input)
{
    uint64_t verb = 0;

    if (!bytes_take_number(&input, 1, &verb) || verb < FILE_STAT || verb > FILE_CHANGES_QUERY)
        return false;
    host_begin(8 * piece_size_of(input));
    host.records = input;
    guest_sends((LinkMessage){ LINK_WELCOME, .nonce = { nonce, sizeof nonce } });

    bool is_accepted = ACCEPTS(call_worker((FileVerb)verb, err));
    host_end();
    return is_accepted;
}

static void build_records(size_t index, Buffer *out)
{
    const FileRecord entry = { FILE_ENTRY,
                               .entry = { 0100644, 3, .path = "/a", .labels = SAMPLE("a\0b\0") } };
    const FileRecord change = { FILE_CHANGE, .change = { 1 << FILE_MODIFIED, 1, "/", "a" } };
    const FileRecord ready = { FILE_READY, .extent = { 1, 3, 9, "/a" } };
    const FileRecord data = { FILE_DATA, .data = SAMPLE("abc") };
    const FileRecord end = { FILE_END, .totals = { 1, 3 } };
    const struct {
        FileVerb verb;
        FileRecord records[7];
    } answers[] = {
        { FILE_STAT, { entry, end } },
        { FILE_LIST, { entry, { .type = FILE_BUSY }, entry, end } },
        { FILE_READ, { ready, data, end } },
        { FILE_PACK, { data, data, end } },
        { FILE_WRITE, { ready, end } },
        { FILE_UNPACK, { ready, end } },
        { FILE_REMOVE, { end, { FILE_FAILURE, .failure = { ENOENT, 1, "gone" } } } },
        { FILE_WATCH, { ready, change, { .type = FILE_CHANGE }, change, end } },
        { FILE_CHANGES_QUERY, { { FILE_TRACKING, .tracking = { 1, 1, 1, 1, 0 } }, change, end } },
    };

    if (index >= COUNT_OF(answers))
        return;
    buffer_add_number(out, 1, answers[index].verb);
    for (const FileRecord *record = answers[index].records; record->type; record++)
        file_record_encode(out, record);
}

const Subject target_subjects[] = {
    { "frames", decode_frames, 3000, .build_sample = build_messages },
    { "messages", take_messages, 1000, .build_sample = build_messages },
    { "file records", take_records, 2000, .build_sample = build_records },
    { 0 },
};
