#include "agent/flush.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>

#include "agent/task.h"
#include "base/memory.h"

typedef struct {
    uint64_t request;
    void (*done)(uint64_t request, int failure);
} Waiter;

static Task task;
static pid_t child;
static Waiter waiters[64];
static size_t waiter_count;
static size_t covered; /* the first waiters, who asked before the running sync began */

static int sync_root(void *argument)
{
    long root = task_syscall(SYS_open, (long)"/", O_RDONLY | O_DIRECTORY, 0, 0);

    (void)argument;
    if (root < 0)
        return (int)-root;
    long result = task_syscall(SYS_syncfs, root, 0, 0, 0);
    task_syscall(SYS_close, root, 0, 0, 0);
    return (int)-result;
}

static void answer_covered(int failure)
{
    for (size_t i = 0; i < covered; i++)
        waiters[i].done(waiters[i].request, failure);
    waiter_count -= covered;
    memmove(waiters, waiters + covered, waiter_count * sizeof *waiters);
    covered = 0;
}

static void start_if_wanted(void)
{
    if (child || !waiter_count)
        return;
    covered = waiter_count;
    pid_t pid = task_start(&task, NULL, sync_root, NULL);
    if (pid > 0)
        child = pid;
    else
        answer_covered(sync_root(NULL)); /* out of processes: a stall is better than lost data */
}

void flush_request(uint64_t request, void (*done)(uint64_t request, int failure))
{
    if (waiter_count == COUNT_OF(waiters)) {
        done(request, EAGAIN);
        return;
    }
    waiters[waiter_count++] = (Waiter){ request, done };
    start_if_wanted();
}

void flush_forget_requests(void)
{
    waiter_count = covered = 0;
}

void flush_note_exit(pid_t pid, int status)
{
    if (pid != child)
        return;
    child = 0;
    answer_covered(WIFEXITED(status) ? WEXITSTATUS(status) : EINTR);
    start_if_wanted();
}

bool flush_is_running(void)
{
    return child != 0;
}
