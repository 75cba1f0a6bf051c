/* Each command returns its exit status. If it also fills *err, the caller says so. */
#pragma once

#include "cli/settings.h"

enum { EXIT_USAGE = 2 };

typedef struct {
    const char *name; /* one word, or a group and a word; NULL ends the table */
    CommandBit bit;
    int (*run)(const Settings *settings, Error **err);
    const char *operands; /* as the usage line shows them */
    size_t operands_min;
    size_t operands_max;
    const char *summary;
} Command;

extern const Command command_table[];

int command_serve(const Settings *settings, Error **err);
int command_init(const Settings *settings, Error **err);
int command_env(const Settings *settings, Error **err);
int command_run(const Settings *settings, Error **err);
int command_run_code(const Settings *settings, Error **err);
int command_mcp(const Settings *settings, Error **err);
int command_record(const Settings *settings, Error **err);
int command_move(const Settings *settings, Error **err);
int command_doctor(const Settings *settings, Error **err);
int command_destroy(const Settings *settings, Error **err);
int command_backup(const Settings *settings, Error **err);
int command_restore(const Settings *settings, Error **err);
int command_runtime_list(const Settings *settings, Error **err);
int command_runtime_install(const Settings *settings, Error **err);
int command_runtime_default(const Settings *settings, Error **err);
int command_create(const Settings *settings, Error **err);
int command_ls(const Settings *settings, Error **err);
int command_inspect(const Settings *settings, Error **err);
int command_exec(const Settings *settings, Error **err);
int command_shell(const Settings *settings, Error **err);
int command_logs(const Settings *settings, Error **err);
int command_cp(const Settings *settings, Error **err);
int command_port(const Settings *settings, Error **err);
int command_pause(const Settings *settings, Error **err);
int command_suspend(const Settings *settings, Error **err);
int command_wake(const Settings *settings, Error **err);
int command_stop(const Settings *settings, Error **err);
int command_start(const Settings *settings, Error **err);
int command_snapshot(const Settings *settings, Error **err);
int command_snapshots(const Settings *settings, Error **err);
int command_rollback(const Settings *settings, Error **err);
int command_fork(const Settings *settings, Error **err);
int command_rm(const Settings *settings, Error **err);
int command_policy(const Settings *settings, Error **err);
int command_secret_set(const Settings *settings, Error **err);
int command_secret_ls(const Settings *settings, Error **err);
int command_secret_rm(const Settings *settings, Error **err);
int command_template_build(const Settings *settings, Error **err);
int command_template_import(const Settings *settings, Error **err);
int command_template_ls(const Settings *settings, Error **err);
int command_template_inspect(const Settings *settings, Error **err);
int command_template_tag(const Settings *settings, Error **err);
int command_template_pool(const Settings *settings, Error **err);
int command_template_rm(const Settings *settings, Error **err);
int command_template_prune(const Settings *settings, Error **err);
int command_admin_orgs(const Settings *settings, Error **err);
int command_admin_add_org(const Settings *settings, Error **err);
int command_admin_disable_org(const Settings *settings, Error **err);
int command_admin_enable_org(const Settings *settings, Error **err);
int command_admin_users(const Settings *settings, Error **err);
int command_admin_add_user(const Settings *settings, Error **err);
int command_admin_set_user(const Settings *settings, Error **err);
int command_admin_rm_user(const Settings *settings, Error **err);
int command_admin_keys(const Settings *settings, Error **err);
int command_admin_add_key(const Settings *settings, Error **err);
int command_admin_revoke_key(const Settings *settings, Error **err);
int command_admin_quota(const Settings *settings, Error **err);
int command_admin_usage(const Settings *settings, Error **err);
int command_admin_audit(const Settings *settings, Error **err);
int command_admin_sandboxes(const Settings *settings, Error **err);
int command_admin_force(const Settings *settings, Error **err);
int command_admin_nodes(const Settings *settings, Error **err);
int command_admin_cordon(const Settings *settings, Error **err);
int command_admin_uncordon(const Settings *settings, Error **err);
int command_admin_drain(const Settings *settings, Error **err);
int command_admin_forget(const Settings *settings, Error **err);
int command_admin_login(const Settings *settings, Error **err);
int command_completion(const Settings *settings, Error **err);

static inline int exit_status(bool succeeded)
{
    return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* The word after `group` in the name, or NULL. With no group, the whole name. */
const char *command_name_in(const Command *command, const char *group);

/* help.c. The caller frees. */
char *help_overview(const Command *commands, const char *group);
char *help_for_command(const Command *command);
