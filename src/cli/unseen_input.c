#include "cli/unseen_input.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <termios.h>

#include "base/file.h"
#include "cli/json_input.h"

static struct termios with_echo;

static void restore_and_end(int number)
{
    tcsetattr(STDIN_FILENO, TCSAFLUSH, &with_echo);
    signal(number, SIG_DFL);
    raise(number);
}

static bool read_typed_line(const char *prompt, size_t max, Buffer *out, Error **err)
{
    struct termios silent = with_echo;

    silent.c_lflag = (silent.c_lflag & ~(tcflag_t)ECHO) | ECHONL;
    signal(SIGINT, restore_and_end);
    signal(SIGTERM, restore_and_end);
    tcsetattr(STDIN_FILENO, TCSAFLUSH, &silent);
    fputs(prompt, stderr);
    ssize_t got = read(STDIN_FILENO, buffer_reserve(out, max), max);
    tcsetattr(STDIN_FILENO, TCSAFLUSH, &with_echo);
    buffer_commit(out, (size_t)MAX_OF(got, 0));
    return got >= 0 || error_errno(err, "read standard input");
}

bool unseen_input_read(const char *prompt, size_t max, Buffer *out, Error **err)
{
    AUTO_BUFFER Buffer text = { 0 };

    if (!(tcgetattr(STDIN_FILENO, &with_echo) == 0
              ? read_typed_line(prompt, max, &text, err)
              : fd_read_rest(STDIN_FILENO, max + strlen("\r\n"), &text, err)))
        return false;
    Bytes line = json_input_without_mark(buffer_bytes(&text));
    while (line.len && (line.data[line.len - 1] == '\n' || line.data[line.len - 1] == '\r'))
        line.len--;
    buffer_add(out, line.data, line.len);
    return true;
}
