#include "cli/process/tty.h"

#include <errno.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <termios.h>

/* The main screen, a visible cursor, plain text and keys, no mouse reports and no bracketed paste.
 */
static const char tidy_screen[] = "\033[?1047l\033[?25h\033[m\033[?1l\033>"
                                  "\033[?1000l\033[?1002l\033[?1003l\033[?1006l\033[?2004l\r\n";

static struct termios usual;
static struct termios raw;
static volatile sig_atomic_t is_raw;
static int resized = -1;

json_t *tty_size(void)
{
    struct winsize size;

    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_col && size.ws_row)
            return json_pack("{si si}", "cols", size.ws_col, "rows", size.ws_row);
    }
    return json_pack("{si si}", "cols", 80, "rows", 24);
}

static void note_resize(int number)
{
    int saved_errno = errno;

    (void)number;
    eventfd_write(resized, 1);
    errno = saved_errno;
}

int tty_watch_size(Error **err)
{
    if (resized < 0 && (resized = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        error_fill_errno(err, "watch the terminal's size");
    sigaction(SIGWINCH, &(struct sigaction){ .sa_handler = note_resize, .sa_flags = SA_RESTART },
              NULL);
    return resized;
}

bool tty_may_read(void)
{
    pid_t foreground = tcgetpgrp(STDIN_FILENO);
    return foreground <= 0 || foreground == getpgrp();
}

static void put_back(bool tidy)
{
    if (tidy && isatty(STDOUT_FILENO))
        (void)!write(STDOUT_FILENO, tidy_screen, sizeof tidy_screen - 1);
    tcsetattr(STDIN_FILENO, TCSANOW, &usual);
}

/* Lets the signal do what it does. Only a stop comes back. */
static void restore_for_signal(int number)
{
    int saved_errno = errno;
    struct sigaction ours;
    sigset_t only;

    if (is_raw)
        put_back(number != SIGTSTP);
    sigaction(number, &(struct sigaction){ .sa_handler = SIG_DFL }, &ours);
    sigemptyset(&only);
    sigaddset(&only, number);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    raise(number);
    sigaction(number, &ours, NULL);
    if (is_raw)
        tcsetattr(STDIN_FILENO, TCSANOW, &raw);
    note_resize(number);
    errno = saved_errno;
}

static bool is_harmless(int number)
{
    return number == SIGCHLD || number == SIGCONT || number == SIGURG || number == SIGWINCH ||
           number == SIGTTIN || number == SIGTTOU;
}

static void guard_against_signals(void)
{
    struct sigaction present;

    for (int number = 1; number < NSIG; number++) {
        if (!is_harmless(number) && sigaction(number, NULL, &present) == 0 &&
            present.sa_handler == SIG_DFL)
            sigaction(number, &(struct sigaction){ .sa_handler = restore_for_signal }, NULL);
    }
}

bool tty_make_raw(Error **err)
{
    if (is_raw)
        return true;
    /* A background job waits here, so as not to take a line editor's settings for the usual. */
    tcdrain(STDIN_FILENO);
    if (tcgetattr(STDIN_FILENO, &usual) < 0)
        return error_errno(err, "read the terminal's settings");
    raw = usual;
    cfmakeraw(&raw);
    guard_against_signals();
    is_raw = true;
    return tcsetattr(STDIN_FILENO, TCSANOW, &raw) == 0 || error_errno(err, "make the terminal raw");
}

void tty_restore(bool tidy)
{
    if (is_raw)
        put_back(tidy);
    is_raw = false;
}
