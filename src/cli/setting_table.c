#include <ctype.h>

#include "catalog/release.h"
#include "cli/settings.h"

#define AT(member) offsetof(Settings, member)

enum {
    SERVERS = COMMAND_SERVE | COMMAND_RUN, /* `run` may start a server of its own */
    BUILDERS = SERVERS | COMMAND_INIT,
    CHOOSERS = SERVERS | COMMAND_RUNTIME_LIST | COMMAND_RUNTIME_DEFAULT,
    INSTALLERS = COMMAND_INIT | COMMAND_RUNTIME_INSTALL,
    STATEFUL = CHOOSERS | COMMAND_ENV | COMMAND_RECORD | COMMAND_DOCTOR | COMMAND_DESTROY,
    EVERY_COMMAND = STATEFUL | INSTALLERS,
};

const Setting setting_table[] = {
    { "config", "FILE", SETTING_PATH, AT(config), EVERY_COMMAND,
      .help = "Read settings from this INI file" },
    { "state-dir", "DIR", SETTING_PATH, AT(state_dir), STATEFUL,
      "Where sandboxes, records and credentials are kept", .preset = "/var/lib/berth" },
    { "cache-dir", "DIR", SETTING_PATH, AT(cache_dir),
      BUILDERS | COMMAND_DOCTOR | INSTALLERS | COMMAND_RUNTIME_LIST,
      "Where the guest kernel, the templates and Firecracker are kept",
      .preset = "/var/cache/berth" },
    { "listen", "HOST:PORT", SETTING_ADDRESSES, AT(listen), COMMAND_SERVE,
      "Where to listen; repeat it or use commas; port 0 picks one",
      .preset = "127.0.0.1:8080,127.0.0.1:8090" },
    { "mirror", "URL", SETTING_TEXT, AT(mirror), BUILDERS,
      .help = "The Debian mirror for templates, if not the host's" },
    { "firecracker-url", "URL", SETTING_TEXT, AT(firecracker_url), INSTALLERS,
      "Where Firecracker's releases are", .preset = RELEASE_BASE_URL },
    { "skip-firecracker", NULL, SETTING_SWITCH, AT(skip_firecracker), COMMAND_INIT,
      .help = "Do not download Firecracker, even where KVM works" },
    { "require-kvm", NULL, SETTING_SWITCH, AT(require_kvm),
      SERVERS | COMMAND_DOCTOR | COMMAND_RUNTIME_LIST,
      .help = "Fail where guests would be emulated" },
    /* Some hosts offer a /dev/kvm in which a stock kernel hangs; a working one boots in a second.
     */
    { "kvm-probe-time", "DURATION", SETTING_DURATION, AT(kvm_probe_time), BUILDERS | COMMAND_DOCTOR,
      "How long a first guest may take to boot on KVM", "12s", SECOND, .max = HOUR },
    { "enable-runtime", "NAME", SETTING_RUNTIMES, AT(enable_runtime),
      SERVERS | COMMAND_DOCTOR | COMMAND_RUNTIME_LIST,
      .help = "Allow `container`, which shares the host's kernel; takes a list" },
    { "default-runtime", "NAME", SETTING_RUNTIME, AT(default_runtime), CHOOSERS,
      .help = "The runtime of a create that names none; else the stored one, or fc" },
    { "log-level", "LEVEL", SETTING_LEVEL, AT(log_level), EVERY_COMMAND,
      "The least level that is logged", .preset = "info" },
    { "pool", "N", SETTING_NUMBER, AT(service.pool_size), COMMAND_SERVE,
      "Sandboxes kept ready for a create", "2", 0, .max = 1024 },
    { "overcommit", "RATIO", SETTING_RATIO, AT(service.overcommit), SERVERS,
      "Memory promised to sandboxes, over the host's", "unlimited", .max = 1000 },
    { "max-memory-mib", "MIB", SETTING_NUMBER, AT(service.max_memory_mib), SERVERS,
      "The most memory that one sandbox may have", "8192", MEMORY_MIB_MIN, .max = MEMORY_MIB_MAX },
    { "memory-reserve-mib", "MIB", SETTING_NUMBER, AT(service.memory_reserve_mib), SERVERS,
      "Host memory kept free; 0 takes a twentieth, at least 256", "0", 0, .max = 1 << 24 },
    { "disk-mibps", "MIB", SETTING_NUMBER, AT(disk_rate.mibps), SERVERS,
      "The MiB of its disk that a VM may move each second; 0 is no limit", "2048", 0,
      .max = 1 << 20 },
    { "disk-iops", "N", SETTING_NUMBER, AT(disk_rate.iops), SERVERS,
      "The disk requests that a VM may make each second; 0 is no limit", "100000", 0,
      .max = 100000000 },
    { "output-limit-mib", "MIB", SETTING_NUMBER, AT(service.output_limit_mib), SERVERS,
      "Output kept of one command", "256", 1, .max = 1 << 20 },
    { "stream-stall", "DURATION", SETTING_DURATION, AT(service.stream_stall), SERVERS,
      "How long a reader of output may make no progress", "60s", 100 * MILLISECOND, .max = DAY },
    { "checkpoint-interval", "DURATION", SETTING_DURATION, AT(service.checkpoint_interval), SERVERS,
      "The time between periodic snapshots", "15m", 100 * MILLISECOND, .max = 365 * DAY },
    { "record-retention", "DURATION", SETTING_DURATION, AT(service.record_retention), SERVERS,
      "How long a deleted sandbox's record stays", "7d", 100 * MILLISECOND, .max = 3650 * DAY },

    { "wait", NULL, SETTING_SWITCH, AT(wait), COMMAND_ENV, "Wait until a server is ready",
      .flag_only = true },
    { "timeout", "DURATION", SETTING_DURATION, AT(wait_timeout), COMMAND_ENV, "How long to wait",
      "30m", MILLISECOND, 365 * DAY, true },
    { "json", NULL, SETTING_SWITCH, AT(json), COMMAND_DOCTOR | COMMAND_RUNTIME_LIST,
      "Print the results as JSON", .flag_only = true },
    { "yes", NULL, SETTING_SWITCH, AT(yes), COMMAND_DESTROY, "Do not ask first",
      .flag_only = true },
    { "template", "NAME", SETTING_TEXT, AT(run.template), COMMAND_RUN,
      "What the sandbox starts from", DEFAULT_TEMPLATE, .flag_only = true },
    { "runtime", "NAME", SETTING_RUNTIME, AT(run.runtime), COMMAND_RUN,
      "What runs the sandbox, if not the server's default", .flag_only = true },
    { "vcpu", "N", SETTING_NUMBER, AT(run.vcpu), COMMAND_RUN, "The sandbox's processors", NULL, 1,
      VCPUS_MAX, true },
    { "memory-mib", "MIB", SETTING_NUMBER, AT(run.memory_mib), COMMAND_RUN, "The sandbox's memory",
      NULL, MEMORY_MIB_MIN, MEMORY_MIB_MAX, true },
    { "disk-mib", "MIB", SETTING_NUMBER, AT(run.disk_mib), COMMAND_RUN, "The sandbox's disk", NULL,
      1, DISK_MIB_MAX, true },
    { "env", "KEY=VALUE", SETTING_ASSIGNMENTS, AT(run.env), COMMAND_RUN,
      "A variable for the command; may be repeated", .flag_only = true },
    { "user", "NAME", SETTING_TEXT, AT(run.user), COMMAND_RUN, "Who runs the command",
      .flag_only = true },
    { "cwd", "DIR", SETTING_TEXT, AT(run.cwd), COMMAND_RUN, "Where the command starts",
      .flag_only = true },
    { "timeout", "DURATION", SETTING_DURATION, AT(run.timeout), COMMAND_RUN,
      "Kill the command after this long", NULL, MILLISECOND, 365 * DAY, true },
    { "from", "FILE", SETTING_PATH, AT(install.from), COMMAND_RUNTIME_INSTALL,
      "Take this program, and download nothing", .flag_only = true },
    { "version", "VERSION", SETTING_TEXT, AT(install.version), COMMAND_RUNTIME_INSTALL,
      "The release, of 1.15 or 1.16, if not " RELEASE_DEFAULT_VERSION, .flag_only = true },
    { "sha256", "DIGEST", SETTING_TEXT, AT(install.sha256), COMMAND_RUNTIME_INSTALL,
      "The digest that the release's archive, or the file, must have", .flag_only = true },
    { "help", NULL, SETTING_SWITCH, AT(help), EVERY_COMMAND, "Show this text", .flag_only = true },
    { 0 },
};

char *setting_variable(const Setting *setting)
{
    char *name = xasprintf("BERTH_%s", setting->name);

    for (char *letter = name; *letter; letter++)
        *letter = *letter == '-' ? '_' : (char)toupper(*letter);
    return name;
}
