/* One table gives each setting its flag, its BERTH_* variable and its key in the --config file.
 * A flag beats a variable, which beats the file. */
#pragma once

#include "sandbox/service.h"

typedef enum {
    COMMAND_SERVE = 1 << 0,
    COMMAND_INIT = 1 << 1,
    COMMAND_ENV = 1 << 2,
    COMMAND_RUN = 1 << 3,
    COMMAND_RECORD = 1 << 4,
    COMMAND_DOCTOR = 1 << 5,
    COMMAND_DESTROY = 1 << 6,
    COMMAND_RUNTIME_LIST = 1 << 7,
    COMMAND_RUNTIME_INSTALL = 1 << 8,
    COMMAND_RUNTIME_DEFAULT = 1 << 9,
    COMMAND_CREATE = 1 << 10,
    COMMAND_LS = 1 << 11,
    COMMAND_INSPECT = 1 << 12,
    COMMAND_EXEC = 1 << 13,
    COMMAND_SHELL = 1 << 14,
    COMMAND_LOGS = 1 << 15,
    COMMAND_CP = 1 << 16,
    COMMAND_PORT = 1 << 17,
    COMMAND_CHANGE_STATE = 1 << 18,
    COMMAND_SNAPSHOT = 1 << 19,
    COMMAND_SNAPSHOTS = 1 << 20,
    COMMAND_ROLLBACK = 1 << 21,
    COMMAND_FORK = 1 << 22,
    COMMAND_RM = 1 << 23,
    COMMAND_COMPLETION = 1 << 24,
    COMMAND_POLICY = 1 << 25,
    COMMAND_SECRET_SET = 1 << 26,
    COMMAND_SECRET_LS = 1 << 27,
    COMMAND_SECRET_RM = 1 << 28,
    COMMAND_TEMPLATE_BUILD = 1 << 29,
    COMMAND_TEMPLATE_IMPORT = 1 << 30,
    COMMAND_TEMPLATE_LS = 1ULL << 31,
    COMMAND_TEMPLATE_REPORT = 1ULL << 32,
    COMMAND_TEMPLATE_CHANGE = 1ULL << 33,
    COMMAND_RUN_CODE = 1ULL << 34,
    COMMAND_ADMIN_CHANGE = 1ULL << 48,
    COMMAND_ADMIN_REPORT = 1ULL << 49,
    COMMAND_ADMIN_LIST = 1ULL << 50,
    COMMAND_ADMIN_AUDIT = 1ULL << 51,
    COMMAND_ADMIN_ADD_ORG = 1ULL << 52,
    COMMAND_ADMIN_ADD_USER = 1ULL << 53,
    COMMAND_ADMIN_SET_USER = 1ULL << 54,
    COMMAND_ADMIN_ADD_KEY = 1ULL << 55,
    COMMAND_BACKUP = 1ULL << 56,
    COMMAND_RESTORE = 1ULL << 57,
    COMMAND_ADMIN_DRAIN = 1ULL << 58,
    COMMAND_MOVE = 1ULL << 59,
    COMMAND_MCP = 1ULL << 45,
} CommandBit;

enum { LISTENERS_MAX = 16 };

typedef struct {
    char **items;
    size_t count;
} TextList;

typedef struct {
    char *config;
    char *state_dir;
    char *cache_dir;
    char *cgroup_parent;
    TextList listen;
    char *tls_cert;
    char *tls_key;
    bool tls_local_ca;
    bool allow_plain_http;
    char *public_url;
    char *domain;
    TextList trusted_proxies;
    int64_t audit_retention;
    char *mirror;
    char *firecracker_url;
    bool skip_firecracker;
    bool require_kvm;
    int64_t kvm_probe_time;
    TextList enable_runtime; /* only containers need enabling */
    char *default_runtime;   /* NULL leaves it to the state directory */
    int64_t log_level;
    char *log_format;
    bool public_metrics;
    int64_t drain_timeout;
    DiskRate disk_rate;
    ServiceSettings service;
    TextList trusted_registries;
    struct {
        char *by_default;
        TextList permits;
        char *profiles;
        char *ceiling;
        char *authorities;
        TextList resolvers;
        GatewayLimits limits;
        AwsConfig aws; /* but for its prefixes */
        TextList aws_prefixes;
    } egress;
    struct {
        char *database;
        BlobConfig objects; /* but for its key */
        char *key_file;
        char *name;
        char *listen;
        char *address;
        int64_t lease;
        int64_t drain_on_stop;
    } node;

    bool help;
    bool wait;
    bool json;
    bool yes;
    bool all;
    bool quiet;
    bool follow;
    bool force;
    bool disk_only;
    bool of_snapshots;
    bool completes_line;
    bool containment;
    bool of_network;
    char *secret_arn;
    int64_t count;
    TextList filters;
    int64_t wait_timeout;
    struct {
        char *template;
        char *image;
        char *snapshot;
        char *runtime;
        char *name;
        TextList labels;
        TextList allow;
        TextList inject;
        TextList egress_profiles;
        char *network_policy;
        char *idle_action;
        int64_t vcpu; /* 0, here and below, leaves it to the server */
        int64_t memory_mib;
        int64_t disk_mib;
        int64_t idle_timeout;
        int64_t timeout;
        TextList env;
        char *user;
        char *cwd;
        bool interactive;
        bool tty;
        bool detach;
        bool keep;
        TextList inputs;
        TextList outputs;
        char *record;
        bool files_as_sudo_user;
    } run; /* also of `create` and `exec` */
    struct {
        char *text;
        char *language;
        char *sandbox;
        char *results;
    } code;
    struct {
        int64_t max_sandboxes;
        int64_t max_output;
    } mcp;
    struct {
        TextList tags;
        char *file;
        TextList arguments;
        char *target;
        bool no_cache;
        bool pull;
        char *authfile;
        bool insecure;
        char *start;
        bool starts_image;
        char *ready;
        int64_t start_timeout;
        TextList default_allow;
        char *default_policy;
        int64_t pool;
    } build;
    struct {
        char *from;
        char *version;
        char *sha256;
    } install;
    struct {
        char *org;
        char *slug;
        char *role;
        char *name;
        bool sets_password;
        TextList surfaces;
        int64_t lifetime;
        bool federation;
        char *action;
    } admin;

    TextList operands;
    char *const *argv; /* the whole command line, to execute it again */
} Settings;

typedef enum {
    SETTING_SWITCH,      /* bool */
    SETTING_TEXT,        /* char * */
    SETTING_PATH,        /* char * */
    SETTING_NUMBER,      /* int64_t */
    SETTING_DURATION,    /* int64_t */
    SETTING_LEVEL,       /* int64_t, a LogLevel */
    SETTING_RUNTIME,     /* char *, one of runtime_names */
    SETTING_RUNTIMES,    /* TextList of those */
    SETTING_RATIO,       /* double; "unlimited" is 0 */
    SETTING_ADDRESSES,   /* TextList */
    SETTING_ASSIGNMENTS, /* TextList of KEY=VALUE */
    SETTING_PATHS,       /* TextList, as typed */
    SETTING_TEXTS,       /* TextList, as typed */
    SETTING_WORDS,       /* TextList, split at commas and blanks */
} SettingType;

typedef bool SettingCheck(const char *text, Error **err);

typedef struct {
    const char *name; /* NULL ends the table */
    const char *placeholder;
    SettingType type;
    size_t offset;
    uint64_t commands;
    const char *help;
    const char *preset;
    int64_t min;
    int64_t max;
    bool flag_only;      /* an option of one call, which no variable or file should supply */
    char letter;         /* of its short flag, if it has one */
    SettingCheck *check; /* of a text or of each in a list; or NULL */
} Setting;

/* setting_table.c */
extern const Setting setting_table[];
/* "BERTH_STATE_DIR", for the caller to free. */
char *setting_variable(const Setting *setting);

/* setting_value.c */
bool setting_is_list(const Setting *setting);
/* Replaces the value, or adds to a list. The error quotes `text`. */
bool setting_store(const Setting *setting, const char *text, Settings *settings, Error **err);
void setting_clear(const Setting *setting, Settings *settings);
/* Such as "0 to 1024"; NULL where there is none. The caller frees. */
char *setting_range(const Setting *setting);
/* As the API spells it, in the largest unit that fits. The caller frees. */
char *duration_format(int64_t duration);
/* By any name that a user may type for it. */
bool runtime_parse(const char *text, EngineKind *out, Error **err);
void text_list_add(TextList *list, const char *text);
bool text_list_has(const TextList *list, const char *text);
void text_list_free(TextList *list);

/* settings.c. `args` follow the command's name and end with NULL. Free the result either way. */
bool settings_read(CommandBit command, char *const *args, Settings *settings, Error **err);
/* Whether what follows that many operands belongs to a guest's command. */
bool settings_flags_end_after(CommandBit command, size_t operands);
void settings_free(Settings *settings);
#define AUTO_SETTINGS __attribute__((cleanup(settings_free)))
