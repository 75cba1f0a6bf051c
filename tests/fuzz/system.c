/* What comes from the kernel, the host's files and tools, a remote server and the command line. */
#include "base/file.h"
#include "http/listener.h"
#include "target.h"

/* Not STAND_INs: the driver needs the real ones, and the linker wraps no call within one file. */
static int open_nothing(int dir, const char *name, unsigned how, Error **err);
static bool keep_file(int dir, const char *name, Bytes content, mode_t mode, Error **err);
static bool listen_nowhere(const char *address, HttpListener *out, Error **err);
#define dir_make open_nothing
#define file_open open_nothing
#define file_replace keep_file

// NOLINTBEGIN(bugprone-suspicious-include)
/* Before libgen.h, which has another basename. */
#include "template/modules.c"

#include "agent/counter.c"
#include "agent/trust.c"
#include "api/operations/process_metrics.c"
#include "cli/admin/quotas.c"
#include "cli/announcement.c"
#include "cli/sandbox/cp.c"
#include "cli/uplink.c"
#include "gateway/process/resolver.c"
#include "http/listener.c"
#include "launcher/cgroup_home.c"
#include "launcher/cgroup_usage.c"
#include "launcher/qemu_install.c"
#include "launcher/requests_proc.c"
#include "runtime/container.c"

#define http_listen listen_nowhere
#include "cli/sandbox/port.c"
// NOLINTEND(bugprone-suspicious-include)

#include <elf.h>

#include "catalog/firecracker_cache.h"
#include "link/files.h"
#include "template/build_log.h"

/* What every file holds, every program prints and the server says. */
static Bytes said;
static size_t piece_size;
static Buffer kept_names;
static Buffer kept_content;

STAND_IN(bool, file_read, int dir, const char *name, size_t max, Buffer *out, Error **err)
{
    (void)dir, (void)max, (void)err;
    if (text_equal(name, "modules.builtin"))
        buffer_add_text(out, "kernel/built-in.ko\n");
    else
        buffer_add(out, said.data, said.len);
    return true;
}

STAND_IN(bool, program_run, const char *const argv[], int lent, int64_t deadline, Buffer *output,
         Error **err)
{
    (void)argv, (void)lent, (void)deadline, (void)err;
    buffer_add(output, said.data, said.len);
    return true;
}

static int open_nothing(int dir, const char *name, unsigned how, Error **err)
{
    (void)dir, (void)name, (void)how, (void)err;
    return file_holding((Bytes){ 0 });
}

static bool keep_file(int dir, const char *name, Bytes content, mode_t mode, Error **err)
{
    (void)dir, (void)mode, (void)err;
    REQUIRE(!strchr(name, '/'));
    buffer_printf(&kept_names, "/%s/", name);
    buffer_truncate(&kept_content, 0);
    buffer_add(&kept_content, content.data, content.len);
    return true;
}

/* A remote server */

STAND_IN(ssize_t, tunnel_read, Tunnel *tunnel, void *out, size_t size)
{
    Bytes piece;

    (void)tunnel;
    if (!said.len || !bytes_take(&said, MIN_OF(MIN_OF(said.len, size), piece_size), &piece))
        return -1;
    memcpy(out, piece.data, piece.len);
    return (ssize_t)piece.len;
}

/* The example of RFC 6455. */
#define THE_KEY "dGhlIHNhbXBsZSBub25jZQ=="
#define THE_ACCEPT "s3pPLMBiTxaQ9kYGzzhZRbK+xOo="

/* Only the key's answer opens it, and no byte behind the head is lost. */
static bool shake_hands(Bytes input)
{
    Uplink uplink = { 0 };

    said = input;
    piece_size = piece_size_of(input);
    bool is_open = ACCEPTS(read_handshake(&uplink, THE_KEY, 0, err));
    AUTO_BUFFER Buffer rest = uplink.early;
    if (!is_open)
        return false;

    const uint8_t *end = memmem(input.data, input.len, "\r\n\r\n", 4);
    size_t head_len = (size_t)(end - input.data) + 4;
    buffer_add(&rest, said.data, said.len);
    REQUIRE(memmem(input.data, head_len, THE_ACCEPT, strlen(THE_ACCEPT)));
    REQUIRE(same_bytes(buffer_bytes(&rest), (Bytes){ end + 4, input.len - head_len }));
    return true;
}

/* The host's tools and files */

/* What is kept has no URL's login, and nothing for a terminal to obey. */
static bool read_build_output(Bytes input)
{
    Progress progress = { 0 };
    BuildLog log = { file_holding((Bytes){ 0 }), .progress = &progress };
    AUTO_BUFFER Buffer kept = { 0 };
    FILE *real_stderr = stderr;
    char shown[64];

    /* It repeats Berth's own lines there. */
    stderr = fmemopen(shown, sizeof shown, "w");
    build_log_add(&log, input);
    AUTO_FREE char *explanation = build_log_explain(&log);
    fclose(stderr);
    stderr = real_stderr;

    bool is_known = log.repair || progress.phase;
    REQUIRE(strlen(explanation) < 2000 && !strpbrk(explanation, "\r\x1b"));
    REQUIRE(lseek(log.file, 0, SEEK_SET) == 0 && fd_read_rest(log.file, GIB, &kept, NULL));
    for (const char *at = buffer_text(&kept); (at = strstr(at, "://")); at += strlen("://"))
        REQUIRE(at[3 + strcspn(at + 3, "@/ \n")] != '@');
    build_log_free(&log);
    return is_known;
}

static bool read_program(Bytes input)
{
    Elf64_Ehdr header;

    if (!ACCEPTS(firecracker_check_format(input, err)))
        return false;
    REQUIRE(input.len >= sizeof header);
    memcpy(&header, input.data, sizeof header);
    REQUIRE(!header.e_phnum || (header.e_phoff <= input.len &&
                                header.e_phnum * sizeof(Elf64_Phdr) <= input.len - header.e_phoff));
    return true;
}

static void build_program(size_t index, Buffer *out)
{
    const Elf64_Ehdr header = { ELFMAG "\2", .e_machine = EM_X86_64, .e_phoff = sizeof header,
                                .e_phnum = 1 };
    const Elf64_Phdr segment = { PT_LOAD, .p_filesz = sizeof header };

    if (index > 0)
        return;
    buffer_add(out, &header, sizeof header);
    buffer_add(out, &segment, sizeof segment);
}

STAND_IN(bool, file_exists, int dir, const char *name)
{
    (void)dir;
    return strstr(name, ".ko.xz");
}

/* The target `stored` has the inside of a module. Here they all need the same ones. */
static const char *needs;

STAND_IN(bool, unpack_stream, Bytes packed, Buffer *out, Error **err)
{
    (void)packed, (void)out, (void)err;
    return true;
}

STAND_IN(char *, unpack_module_depends, Bytes module, Error **err)
{
    (void)module, (void)err;
    return xstrdup(needs);
}

/* The wanted ones and their needs, which each end in a NUL, and modules.order. */
static bool collect_modules(Bytes input)
{
    const char *wanted = file_take_text(&input);

    if (!wanted || !(needs = file_take_text(&input)))
        return false;
    said = input;
    buffer_truncate(&kept_names, 0);
    if (!ACCEPTS(modules_collect(-1, bytes_of_text(wanted), -1, err)))
        return false;

    const char *names = buffer_text(&kept_names);
    REQUIRE(!strstr(names, "-built_in.ko/"));
    for (const char *at = names; (at = strchr(at, '-')); at++) {
        AUTO_FREE char *name = xstrndup(at, strcspn(at, "/") + 1);
        REQUIRE(at[-3] == '/' && !strstr(at + 1, name));
    }
    return true;
}

/* As both resolv.conf and hosts. */
static bool read_resolver_files(Bytes input)
{
    AUTO_FREE char *text = text_of(input);
    Resolver resolver = { .lock = PTHREAD_MUTEX_INITIALIZER };
    const char *name;
    json_t *listed;
    Address address;

    resolver_use_files(&resolver, text, text);
    AUTO_JSON json_t *hosts = resolver.hosts;
    AUTO_FREE char *servers = buffer_take_text(&resolver.servers);
    bool has_servers = !text_equal(servers, "127.0.0.1:53");

    for (char *rest = servers, *server; (server = strsep(&rest, ","));) {
        const char *port = NULL;
        AUTO_FREE char *host = split_address(server, &port);
        REQUIRE(host && address_parse(host, &address) && text_equal(port, "53"));
    }
    json_object_foreach (hosts, name, listed) {
        REQUIRE(strcasestr(text, name) && json_array_size(listed) > 0);
        for (size_t i = 0; i < json_array_size(listed); i++)
            REQUIRE(address_parse(json_string_value(json_array_get(listed, i)), &address) &&
                    address_is_four(address));
    }
    return has_servers || json_object_size(hosts) > 0;
}

static bool read_qemu_answers(Bytes input)
{
    __attribute__((cleanup(qemu_install_free))) QemuInstall qemu = { .binary = xstrdup("qemu") };

    said = input;
    bool is_recent = ACCEPTS(find_version(&qemu, err));
    bool is_listed = ACCEPTS(qemu_install_find_libraries(&qemu, "qemu", -1, err));

    REQUIRE(!is_recent || qemu.major > 8 || (qemu.major == 8 && qemu.minor >= 2));
    REQUIRE(!qemu.library_dirs[QEMU_LIBRARY_DIRS_MAX]);
    for (char **dir = qemu.library_dirs; *dir; dir++) {
        REQUIRE(**dir == '/' && memmem(input.data, input.len, *dir, strlen(*dir)));
        for (char **earlier = qemu.library_dirs; earlier < dir; earlier++)
            REQUIRE(!text_equal(*earlier, *dir));
    }
    return is_recent || (is_listed && qemu.library_dirs[0]);
}

/* The empty path leads to no file. */
static char *with_authority(const char *text, const char *pem)
{
    AUTO_BUFFER Buffer bundle = { 0 };

    buffer_add_text(&bundle, text);
    buffer_free(&kept_names);
    REQUIRE(extend_bundle("", &bundle, bytes_of_text(pem), NULL));
    return buffer_take_text(&kept_content);
}

/* A new authority takes the old one's place. */
static bool extend_trust(Bytes input)
{
    AUTO_FREE char *text = text_of(input);
    AUTO_FREE char *first = with_authority(text, "old\n");
    AUTO_FREE char *second = with_authority(first, "new\n");
    AUTO_FREE char *direct = with_authority(text, "new\n");
    const char *begin = strstr(text, BEGIN);

    REQUIRE(strstr(first, BEGIN "old\n" END) && strstr(second, BEGIN "new\n" END));
    /* Without a whole section, all that was there stays. */
    if (!strstr(text, "# Berth: end"))
        REQUIRE(text_equal(second, direct) && text_after(second, text));
    else if (begin && strstr(begin, END))
        REQUIRE(text_equal(second, direct));
    return !begin || strstr(begin, END);
}

/* The kernel */

/* As both /proc/self/cgroup and mountinfo. */
static bool find_cgroup(Bytes input)
{
    static const char *const controllers[] = { "", "memory" };
    AUTO_FREE char *text = text_of(input);
    bool is_found = false;

    for (size_t i = 0; i < COUNT_OF(controllers); i++) {
        AUTO_FREE char *member = find_membership(text, controllers[i]);
        AUTO_FREE char *dir = member ? find_directory(text, controllers[i], member) : NULL;
        REQUIRE(!member || (strstr(text, member) && strstr(text, controllers[i])));
        REQUIRE(!dir || (!strchr(dir, '\n') && strstr(text, " - cgroup")));
        is_found |= dir != NULL;
    }
    return is_found;
}

/* The host's reader and the agent's agree. */
static bool read_counters(Bytes input)
{
    AUTO_FREE char *text = text_of((Bytes){ input.data, MIN_OF(input.len, 4095U) });
    AUTO_CLOSE int file = file_holding(input);
    int64_t number = number_in(text, "oom_kill ");
    uint64_t counted = counter_read(file, "oom_kill");

    REQUIRE(number < 0 || number == INT64_MAX || counted == (uint64_t)number);
    REQUIRE(counter_read(file, "") == strtoull(text, NULL, 10));
    return number >= 0;
}

static bool read_memory_stat(Bytes input)
{
    AUTO_FREE char *text = text_of(input);
    AUTO_CLOSE int file = file_holding(input);

    int64_t pending = pending_bytes(&(Control){ .fds[CONTROL_FD_MEMORY] = file });
    REQUIRE(pending >= 0);
    REQUIRE(!pending || strstr(text, "_dirty ") || strstr(text, "_writeback "));
    return pending > 0;
}

STAND_IN(int, root_open_process, Root *root, Id jail, pid_t *pid, Error **err)
{
    (void)root, (void)jail, (void)err;
    *pid = 0;
    return file_holding((Bytes){ 0 });
}

STAND_IN(int, pidfd_send_signal, int pidfd, int number, siginfo_t *info, unsigned flags)
{
    (void)pidfd, (void)number, (void)info, (void)flags;
    return 0;
}

/* A tap's two directions are the other way round. */
static bool read_traffic(Bytes input)
{
    AUTO_FREE char *table = text_of(input);
    char *tap = strstr(table, JAIL_TAP ":");
    JailUsage usage = { 0 };
    JailUsage turned = { 0 };

    said = input;
    root_count_traffic(NULL, (Id){ 0 }, &usage);
    if (tap && !strstr(tap + 1, JAIL_TAP ":")) {
        AUTO_FREE char *renamed = xasprintf(NETWORK_DEVICE "%s", tap + strlen(JAIL_TAP));
        said = bytes_of_text(renamed);
        root_count_traffic(NULL, (Id){ 0 }, &turned);
        REQUIRE(usage.network_tx_bytes == turned.network_rx_bytes &&
                usage.network_rx_bytes == turned.network_tx_bytes);
    }
    return usage.network_tx_bytes > 0 && usage.network_rx_bytes > 0;
}

/* As the whole of /proc/self/stat, and as the process's name in it, which shifts no field. */
static bool read_process_stat(Bytes input)
{
    AUTO_FREE char *name = text_of(input);
    AUTO_FREE char *line =
        xasprintf("1 (%s) S 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25\n", name);
    double fields[RESIDENT_PAGES + 1] = { 0 };

    said = bytes_of_text(line);
    REQUIRE(read_fields(fields) && fields[START_TIME] == 22 && own_start_time() == 22);
    said = input;
    int64_t start_time = own_start_time();
    return read_fields(fields) && start_time > 0;
}

/* The command line */

static bool read_address(Bytes input)
{
    AUTO_FREE char *text = text_of(input);
    const char *port = NULL;
    AUTO_FREE char *host = split_address(text, &port);

    if (!host)
        return false;
    AUTO_FREE char *joined = xasprintf(*text == '[' ? "[%s]:%s" : "%s:%s", host, port);
    REQUIRE(*host && text_equal(joined, text) && strtoull(port, NULL, 10) <= UINT16_MAX);
    return true;
}

static char *listened_host;

static bool listen_nowhere(const char *address, HttpListener *out, Error **err)
{
    const char *port;

    (void)out;
    return (listened_host = split_address(address, &port)) ||
           error_set(err, ERR_INVALID, "address");
}

/* It listens on loopback, unless a host is named. */
static bool read_port(Bytes input)
{
    AUTO_FREE char *text = text_of(input);
    Forwarder forwarder = { 0 };

    if (!ACCEPTS(add_port(&forwarder, text, err)))
        return false;
    AUTO_FREE char *host = TAKE(listened_host);
    int port = forwarder.forwards[0].guest_port;
    REQUIRE(forwarder.count == 1 && port >= 1 && port <= UINT16_MAX);
    REQUIRE(strchr(text, ':') != strrchr(text, ':') || text_equal(host, LOOPBACK));
    return true;
}

static bool read_quota(Bytes input)
{
    AUTO_FREE char *text = text_of(input);
    AUTO_JSON json_t *quota = json_pack("{sn sn}", "vcpus", "stored_bytes");
    bool is_assigned = ACCEPTS(assign(quota, text, err));
    int64_t vcpus = json_get_int(quota, "vcpus");
    int64_t bytes = json_get_int(quota, "stored_bytes");

    REQUIRE(json_object_size(quota) == 2 && bytes >= 0 && (is_assigned || (!vcpus && !bytes)));
    REQUIRE(!vcpus || (!bytes && vcpus == strtoll(text + strlen("vcpus="), NULL, 10)));
    return is_assigned;
}

/* With ./ before it, any operand is a local path. */
static bool read_operand(Bytes input)
{
    AUTO_FREE char *text = text_of(input);
    AUTO_FREE char *local = xasprintf("./%s", text);
    const char *colon = guest_colon(text);

    REQUIRE(!guest_colon(local));
    REQUIRE(!colon || (colon > text && colon == strchr(text, ':') &&
                       !memchr(text, '/', (size_t)(colon - text))));
    return colon != NULL;
}

const Subject target_subjects[] = {
    { "handshake", shake_hands, 1000,
      SAMPLES(
          SAMPLE("HTTP/1.1 101 Switching\r\nContent-Length: 2\r\nsec-websocket-accept: " THE_ACCEPT
                 "\r\n\r\n{\"error\":{\"code\":\"a\",\"message\":\"b\"}}")) },
    { "build's output", read_build_output, 500,
      SAMPLES(SAMPLE("I: installing a...\r\nberth: \x1b[1m\n"),
              SAMPLE("E: Failed to fetch http://u:p@example.com/a@b")) },
    { "program's format", read_program, 1000, .build_sample = build_program },
    { "modules", collect_modules, 1000,
      SAMPLES(
          SAMPLE("a-b\nbuilt_in\n\0c,a_b\0kernel/a_b.ko\nkernel/fs/c.ko\nkernel/unused.ko\n")) },
    { "resolver's files", read_resolver_files, 1000,
      SAMPLES(SAMPLE("nameserver 192.0.2.1 # a\nnameserver\t2001:db8::1\r\n"),
              SAMPLE("192.0.2.1 A.example.com. b ; c\n::1 d\n")) },
    { "QEMU's answers", read_qemu_answers, 1000,
      SAMPLES(SAMPLE("QEMU emulator version 8.2.1 (a)\n"),
              SAMPLE("\ta.so => /lib/a.so (0x1)\n\tb.so => /usr/lib/b.so (0x2)\n")) },
    { "trust bundle", extend_trust, 500,
      SAMPLES(SAMPLE("a\n" BEGIN "b\n" END "c\n"), SAMPLE("a\n")) },
    { "own cgroup", find_cgroup, 1000,
      SAMPLES(SAMPLE("0::/a/b\n1 2 0:3 /a /cg rw - cgroup2 none rw\n"),
              SAMPLE("4:cpu,memory:/\n1 2 0:3 / /cg rw shared:1 - cgroup none rw,memory\n")) },
    { "counters", read_counters, 500, SAMPLES(SAMPLE("7\noom_kill_x 1\noom_kill 23\n")) },
    { "memory.stat", read_memory_stat, 500,
      SAMPLES(SAMPLE("anon 1\nfile_dirty 4096\nfile_writeback 8192\n"),
              SAMPLE("\nfile_dirty 9223372036854775807\nfile_writeback 1\n")) },
    { "traffic", read_traffic, 500,
      SAMPLES(SAMPLE("lo: 0\n  " JAIL_TAP ": 1 2 3 4 5 6 7 8 9 10\n"),
              SAMPLE(NETWORK_DEVICE ":1 2 3 4 5 6 7 8 9\n")) },
    { "process's stat", read_process_stat, 500,
      SAMPLES(SAMPLE("1 (a) b) S 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25\n")) },
    { "listener's address", read_address, 500,
      SAMPLES(SAMPLE("[2001:db8::1]:65535"), SAMPLE("example.com:0")) },
    { "forwarded port", read_port, 500,
      SAMPLES(SAMPLE("8080"), SAMPLE(":80"), SAMPLE("81:80"), SAMPLE("[::1]:0:65535")) },
    { "quota", read_quota, 1000,
      SAMPLES(SAMPLE("stored_bytes=8388607TiB"), SAMPLE("vcpus=12345678"), SAMPLE("vcpus=none")) },
    { "cp's operand", read_operand, 500, SAMPLES(SAMPLE("box:/a/b:c")) },
    { 0 },
};
