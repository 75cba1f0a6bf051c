#include "agent/spawn.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

#include "agent/account_files.h"
#include "agent/command.h"
#include "agent/container.h"
#include "agent/task.h"

enum { USER_MAX = 1024 };

typedef enum { STEP_PREPARE, STEP_USER, STEP_DIRECTORY, STEP_SEARCH, STEP_EXECUTE } Step;

struct Spawn {
    Account account;
    Command command;
    int streams[3];
    bool has_terminal;
    TaskPlace place;
    Task *task;

    /* Written by the child. */
    Step step;
    int failure;
    const char *cwd;
    char resolved_cwd[PATH_MAX];
};

/* From here to child_main the code runs in the child, under the rules in task.h. */

static long call(long number, long first, long second)
{
    return task_syscall(number, first, second, 0, 0);
}

static long prepare(const Spawn *spawn)
{
    uint64_t no_signals = 0;
    long result = call(SYS_setsid, 0, 0);

    for (size_t i = 0; i < COUNT_OF(spawn->place.joined) && result >= 0; i++) {
        if (spawn->place.joined[i] >= 0)
            result = task_syscall(SYS_write, spawn->place.joined[i], (long)"0", 1, 0);
    }
    for (int i = 0; i < 3 && result >= 0; i++) {
        if (spawn->streams[i] >= 0)
            result = call(SYS_dup2, spawn->streams[i], i);
    }
    if (result >= 0 && spawn->has_terminal)
        result = call(SYS_ioctl, STDIN_FILENO, TIOCSCTTY);
    /* The exec would be too late: a working directory under /proc/self/fd outlasts it, and the
     * agent's descriptors lead to cgroups of the host that it can write. */
    if (result >= 0 && container_is_ours())
        result = call(SYS_close_range, STDERR_FILENO + 1, UINT_MAX);
    if (result < 0)
        return result;
    return task_syscall(SYS_rt_sigprocmask, SIG_SETMASK, (long)&no_signals, 0, sizeof no_signals);
}

static long become_user(const Account *account)
{
    long result = call(SYS_setgroups, (long)account->group_count, (long)account->groups);

    if (result >= 0 && account->gid)
        result = call(SYS_setgid, account->gid, 0);
    if (result >= 0 && account->uid)
        result = call(SYS_setuid, account->uid, 0);
    return result;
}

/* The child starts in the agent's directory, which is the root. */
static long enter_directory(Spawn *spawn)
{
    const char *asked = spawn->command.cwd;
    const char *home = spawn->account.home;

    spawn->cwd = asked;
    if (*asked != '/')
        spawn->cwd = call(SYS_chdir, (long)home, 0) == 0 ? home : "/";
    if (!*asked)
        return 0;
    long result = call(SYS_chdir, (long)asked, 0);
    if (result == 0 && *asked != '/' && call(SYS_getcwd, (long)spawn->resolved_cwd, PATH_MAX) > 0)
        spawn->cwd = spawn->resolved_cwd;
    return result;
}

/* Moves on to STEP_EXECUTE if the file is there, which tells a missing interpreter from it. */
static long try_program(Spawn *spawn, const char *path)
{
    const Command *command = &spawn->command;
    long result = task_syscall(SYS_execve, (long)path, (long)command->argv, (long)command->env, 0);

    if (call(SYS_access, (long)path, F_OK) == 0)
        spawn->step = STEP_EXECUTE;
    return result;
}

static long search_path(Spawn *spawn, const char *name)
{
    char path[PATH_MAX];
    size_t name_size = strlen(name) + 1;
    long result = -ENOENT;

    for (const char *dir = spawn->command.path, *end;; dir = end + 1) {
        end = strchrnul(dir, ':');
        size_t len = (size_t)(end - dir);
        if (len + 1 + name_size <= sizeof path) {
            memcpy(path, dir, len);
            path[len] = '/';
            memcpy(path + len + (len > 0), name, name_size); /* an empty entry means "here" */
            if (call(SYS_access, (long)path, F_OK) == 0)
                result = try_program(spawn, path);
        }
        if (!*end || (result != -ENOENT && result != -EACCES))
            return result;
    }
}

static long run_steps(Spawn *spawn)
{
    const char *name = spawn->command.argv[0];
    long result = prepare(spawn);

    if (result < 0)
        return result;
    spawn->step = STEP_USER;
    result = become_user(&spawn->account);
    if (result < 0)
        return result;
    spawn->step = STEP_DIRECTORY;
    result = enter_directory(spawn);
    if (result < 0)
        return result;
    spawn->step = STEP_SEARCH;
    return strchr(name, '/') ? try_program(spawn, name) : search_path(spawn, name);
}

static int child_main(void *argument)
{
    Spawn *spawn = argument;

    spawn->failure = (int)-run_steps(spawn);
    return EXIT_FAILURE;
}

static LinkRefusal refusal_for(int cause)
{
    switch (cause) {
    case ENOENT:
    case ENOTDIR:
        return LINK_REFUSAL_NOT_FOUND;
    case EACCES:
    case EPERM:
        return LINK_REFUSAL_DENIED;
    case EAGAIN:
    case ENOMEM:
    case EMFILE:
    case ENFILE:
        return LINK_REFUSAL_BUSY;
    default:
        return LINK_REFUSAL_INVALID;
    }
}

void spawn_refuse(SpawnResult *result, int cause, const char *format, ...)
{
    char doing[1024];
    va_list args;

    va_start(args, format);
    vsnprintf(doing, sizeof doing, format, args);
    va_end(args);
    result->refusal = refusal_for(cause);
    result->text = xasprintf("%s: %s", doing, strerror(cause));
}

static void explain_failure(const Spawn *spawn, SpawnResult *result)
{
    const char *name = spawn->command.argv[0];
    int cause = spawn->failure;

    if (spawn->step == STEP_PREPARE)
        spawn_refuse(result, cause, "prepare the process");
    else if (spawn->step == STEP_USER)
        spawn_refuse(result, cause, "become user \"%s\"", spawn->account.name);
    else if (spawn->step == STEP_DIRECTORY)
        spawn_refuse(result, cause, "enter the working directory \"%s\"", spawn->command.cwd);
    else if (spawn->step == STEP_SEARCH && !strchr(name, '/'))
        spawn_refuse(result, cause, "find the executable \"%s\" on PATH", name);
    else if (spawn->step == STEP_EXECUTE && cause == ENOENT)
        spawn_refuse(result, cause, "find the interpreter of \"%s\"", name);
    else
        spawn_refuse(result, cause, "run the executable \"%s\"", name);
}

static void spawn_free(Spawn *spawn)
{
    account_free(&spawn->account);
    command_free(&spawn->command);
    free(spawn->task);
    free(spawn);
}

static bool resolve(Spawn *spawn, const LinkMessage *start, Error **err)
{
    AUTO_BUFFER Buffer user = { 0 };

    buffer_add(&user, start->user.data, start->user.len);
    if (user.len > USER_MAX || strlen(buffer_text(&user)) != user.len)
        return error_set(err, ERR_INVALID, "the user is too long or holds a NUL");
    return account_look_up(buffer_text(&user), &spawn->account, err) &&
           command_prepare(start, &spawn->account, &spawn->command, err);
}

Spawn *spawn_start(const LinkMessage *start, const TaskPlace *place, const int streams[3],
                   pid_t *pid, SpawnResult *result)
{
    Spawn *spawn = xcalloc(1, sizeof *spawn);
    AUTO_ERROR Error *err = NULL;

    if (!resolve(spawn, start, &err)) {
        *result = (SpawnResult){ .refusal = LINK_REFUSAL_INVALID, .text = xstrdup(err->text) };
        spawn_free(spawn);
        return NULL;
    }

    /* /dev/stdout opens the pipe anew, which only its owner may do. */
    pid_t started = 0;
    spawn->has_terminal = start->number == LINK_INPUT_TERMINAL;
    gid_t group = spawn->has_terminal ? (gid_t)-1 : spawn->account.gid; /* it stays "tty" */
    for (int i = 0; i < 3; i++) {
        spawn->streams[i] = streams[i];
        if (streams[i] >= 0 && spawn->account.uid &&
            fchown(streams[i], spawn->account.uid, group) < 0)
            started = -errno;
    }
    spawn->cwd = "/";
    spawn->place = *place;
    spawn->task = xrealloc(NULL, 1, sizeof *spawn->task);
    if (started == 0)
        started = task_start(spawn->task, place, child_main, spawn);
    if (started < 0) {
        spawn_refuse(result, -started, "create a process");
        spawn_free(spawn);
        return NULL;
    }
    *pid = started;
    return spawn;
}

bool spawn_finish(Spawn *spawn, SpawnResult *result)
{
    if (task_shares_memory(spawn->task))
        return false;
    if (spawn->failure)
        explain_failure(spawn, result);
    else
        *result = (SpawnResult){ .user = TAKE(spawn->account.name), .cwd = xstrdup(spawn->cwd) };
    spawn_free(spawn);
    return true;
}

void spawn_result_free(SpawnResult *result)
{
    free(result->text);
    free(result->user);
    free(result->cwd);
    *result = (SpawnResult){ 0 };
}
