#include "cli/privilege.h"

#include <grp.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/program.h"
#include "cli/terminal.h"
#include "launcher/syscall_filter.h"

static void keep_variable(Buffer *option, const char *name)
{
    if (getenv(name))
        buffer_printf(option, "%s%s", option->len ? "," : "--preserve-env=", name);
}

/* By name alone: a value on sudo's command line would show a proxy's password to every user. */
static void list_kept_variables(Buffer *option)
{
    static const char *const proxies[] = { "http_proxy", "https_proxy", "no_proxy",
                                           "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY" };

    for (const Setting *setting = setting_table; setting->name; setting++) {
        AUTO_FREE char *variable = setting_variable(setting);
        if (!setting->flag_only)
            keep_variable(option, variable);
    }
    for (size_t i = 0; i < COUNT_OF(proxies); i++)
        keep_variable(option, proxies[i]);
}

bool privilege_gain(const Settings *settings, const char *why, Error **err)
{
    if (geteuid() == 0)
        return true;
    AUTO_FREE char *sudo = program_find("sudo", err);
    if (!sudo)
        return error_wrap(err, "root is needed %s", why);
    AUTO_FREE char *self = realpath("/proc/self/exe", NULL);
    if (!self)
        return error_errno(err, "root is needed %s, and sudo needs this program's path", why);

    AUTO_BUFFER Buffer kept = { 0 };
    __attribute__((cleanup(text_list_free))) TextList words = { 0 };
    list_kept_variables(&kept);
    for (size_t i = 0; i < settings->build.arguments.count; i++) {
        if (!strpbrk(settings->build.arguments.items[i], "=,"))
            keep_variable(&kept, settings->build.arguments.items[i]);
    }
    text_list_add(&words, "sudo");
    text_list_add(&words, "--user=root");
    if (kept.len)
        text_list_add(&words, buffer_text(&kept));
    text_list_add(&words, "--");
    text_list_add(&words, self);
    char *const *word = settings->argv + 1;
    bool is_about_templates = text_equal(*word, "template");
    text_list_add(&words, *word++);
    if (is_about_templates)
        text_list_add(&words, *word++);
    if (is_about_templates || settings->run.inputs.count || settings->run.outputs.count ||
        settings->run.record)
        text_list_add(&words, "--files-as-sudo-user");
    for (; *word; word++)
        text_list_add(&words, *word);
    text_list_add(&words, NULL);

    say("using sudo, since root is needed %s", why);
    execv(sudo, words.items);
    return error_errno(err, "run %s", sudo);
}

bool privilege_drop(Error **err)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };

    for (int capability = 0; prctl(PR_CAPBSET_READ, capability, 0, 0, 0) >= 0; capability++) {
        if (prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) < 0)
            return error_errno(err, "drop capabilities");
    }
    if (chdir("/") < 0 || setgroups(0, NULL) < 0 ||
        setresgid(SERVICE_ID, SERVICE_ID, SERVICE_ID) < 0 ||
        setresuid(SERVICE_ID, SERVICE_ID, SERVICE_ID) < 0 ||
        syscall(SYS_capset, &header, none) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return error_errno(err, "become user and group %d", SERVICE_ID);
    return syscall_filter_guard_terminal(err);
}
