#include "cli/mcp/workers.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "cli/interrupt.h"
#include "cli/mcp/tool_call.h"
#include "cli/mcp/upkeep.h"

/* Some clients give up on a call that shows no progress for a minute. */
#define PROGRESS_INTERVAL (5 * SECOND)

enum { RESULT_FD = STDERR_FILENO + 1, PIECE = 64 * KIB };

/* Only the parent speaks the protocol, so a worker gives up standard input and output. */
static _Noreturn void work(const Bounds *bounds, const Message *call, pid_t parent, int fd)
{
    int nothing = open("/dev/null", O_RDWR);

    if (nothing < 0 || dup2(nothing, STDIN_FILENO) < 0 || dup2(nothing, STDOUT_FILENO) < 0 ||
        dup2(fd, RESULT_FD) < 0)
        _exit(EXIT_FAILURE);
    closefrom(RESULT_FD + 1);
    if (!interrupt_watch(NULL) || prctl(PR_SET_PDEATHSIG, SIGTERM) < 0 || getppid() != parent)
        _exit(EXIT_FAILURE);
    if (call)
        tool_call_serve(bounds, call->tool, call->arguments, RESULT_FD);
    else
        upkeep_renew(bounds);
    _exit(EXIT_SUCCESS);
}

static Worker *start(Workers *workers, const Message *call)
{
    sigset_t signals = stop_signals();
    pid_t parent = getpid();
    sigset_t usual;
    int ends[2];

    if (workers->count == WORKERS_MAX || pipe2(ends, O_CLOEXEC) < 0)
        return NULL;
    AUTO_CLOSE int reading = ends[0];
    AUTO_CLOSE int writing = ends[1];
    /* Until the worker has its own watch, a signal for it would wake the parent's. */
    sigprocmask(SIG_BLOCK, &signals, &usual);
    pid_t pid = fork();
    if (pid == 0)
        work(workers->bounds, call, parent, writing);
    sigprocmask(SIG_SETMASK, &usual, NULL);
    if (pid < 0)
        return NULL;
    workers->all[workers->count] = (Worker){ pid, fd_take(&reading), .began = clock_monotonic(),
                                             .progress_due = deadline_in(PROGRESS_INTERVAL) };
    return &workers->all[workers->count++];
}

static Worker *find(Workers *workers, const json_t *id)
{
    for (size_t i = 0; i < workers->count; i++) {
        if (json_equal(workers->all[i].request.id, id))
            return &workers->all[i];
    }
    return NULL;
}

void workers_call(Workers *workers, const Message *call)
{
    size_t calls = 0;

    if (find(workers, call->request.id)) {
        workers->send(protocol_refusal(call->request.id, "a call with this id is still running"),
                      workers->context);
        return;
    }
    for (size_t i = 0; i < workers->count; i++)
        calls += workers->all[i].request.id != NULL;
    /* The last place is the renewer's. */
    Worker *worker =
        calls < CALLS_MAX && workers->count < WORKERS_MAX - 1 ? start(workers, call) : NULL;
    if (!worker) {
        json_t *result = tool_failure("Error: too many calls are running, or too many ports are "
                                      "exposed. Wait for a call to end, and try again.");
        workers->send(protocol_reply(&call->request, result), workers->context);
        return;
    }
    worker->request = call->request;
    json_incref(worker->request.id);
    json_incref(worker->request.progress_token);
}

static void forget_request(Worker *worker)
{
    json_decref(worker->request.id);
    json_decref(worker->request.progress_token);
    worker->request = (Request){ 0 };
    buffer_free(&worker->result);
}

static void cancel(Worker *worker)
{
    kill(worker->pid, SIGTERM);
    forget_request(worker);
}

void workers_cancel(Workers *workers, const json_t *id)
{
    Worker *worker = find(workers, id);

    if (worker)
        cancel(worker);
}

void workers_cancel_all(Workers *workers)
{
    for (size_t i = 0; i < workers->count; i++)
        cancel(&workers->all[i]);
}

void workers_renew(Workers *workers)
{
    const Worker *worker = workers->renewer ? NULL : start(workers, NULL);

    if (worker)
        workers->renewer = worker->pid;
}

int64_t workers_watch(const Workers *workers, struct pollfd *events)
{
    int64_t due = NO_DEADLINE;

    for (size_t i = 0; i < workers->count; i++) {
        events[i] = (struct pollfd){ workers->all[i].fd, POLLIN, 0 };
        if (workers->all[i].request.progress_token)
            due = MIN_OF(due, workers->all[i].progress_due);
    }
    return due;
}

static void pass_result_on(Workers *workers, Worker *worker)
{
    json_t *result = json_loads(buffer_text(&worker->result), 0, NULL)
                         ?: tool_failure("Error: the process that served this call has died. Check "
                                         "whether the call has had its effect, and try again.");

    workers->send(protocol_reply(&worker->request, result), workers->context);
    forget_request(worker);
}

/* False at the worker's end. */
static bool read_result(Workers *workers, Worker *worker)
{
    static char piece[PIECE];
    ssize_t got = TEMP_FAILURE_RETRY(read(worker->fd, piece, sizeof piece));

    if (!worker->request.id)
        return got > 0;
    buffer_add(&worker->result, piece, (size_t)MAX_OF(got, 0));
    if (got <= 0 || piece[got - 1] == '\n')
        pass_result_on(workers, worker);
    return got > 0;
}

static void reap(Workers *workers, Worker *worker)
{
    close(worker->fd);
    TEMP_FAILURE_RETRY(waitpid(worker->pid, NULL, 0));
    if (workers->renewer == worker->pid)
        workers->renewer = 0;
    *worker = workers->all[--workers->count];
}

void workers_serve(Workers *workers, const struct pollfd *events)
{
    int64_t now = clock_monotonic();

    /* Backwards, since the last one takes the place of one that has ended. */
    for (size_t i = workers->count; i--;) {
        Worker *worker = &workers->all[i];
        if (events[i].revents && !read_result(workers, worker)) {
            reap(workers, worker);
        } else if (worker->request.progress_token && now >= worker->progress_due) {
            worker->progress_due = now + PROGRESS_INTERVAL;
            workers->send(protocol_progress(&worker->request, (now - worker->began) / SECOND),
                          workers->context);
        }
    }
}

void workers_await_all(Workers *workers)
{
    while (workers->count) {
        if (!read_result(workers, workers->all))
            reap(workers, workers->all);
    }
}
