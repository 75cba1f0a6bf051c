#include "agent/input.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <termios.h>

static void on_writable(void *owner, uint32_t events)
{
    (void)events;
    loop_watch(owner, 0);
}

static void adopt(Input *input, int fd)
{
    input->watch = (Watch){ .fd = fd, .ready = on_writable, .owner = &input->watch };
}

int input_open_pipe(Input *input)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    fcntl(ends[1], F_SETFL, O_NONBLOCK);
    adopt(input, ends[1]);
    return ends[0];
}

bool input_open_terminal(Input *input, uint64_t size)
{
    const int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
    struct termios modes;

    adopt(input, open("/dev/ptmx", flags | O_NONBLOCK));
    if (input->watch.fd < 0 || ioctl(input->watch.fd, TIOCSPTLCK, &(int){ 0 }) < 0)
        return false;
    input->terminal = ioctl(input->watch.fd, TIOCGPTPEER, flags);
    if (input->terminal < 0 || tcgetattr(input->terminal, &modes) < 0)
        return false;
    modes.c_iflag |= IUTF8;
    tcsetattr(input->terminal, TCSANOW, &modes);
    input_resize(input, size);
    return true;
}

void input_resize(Input *input, uint64_t size)
{
    struct winsize window = { .ws_col = (uint16_t)(size >> 16), .ws_row = (uint16_t)size };

    if (input->terminal >= 0)
        ioctl(input->watch.fd, TIOCSWINSZ, &window);
}

static size_t write_some(Input *input, Bytes data)
{
    if (input->watch.fd < 0)
        return data.len;
    if (input->watch.events)
        return 0;

    ssize_t wrote = write(input->watch.fd, data.data, data.len);
    if (wrote < 0 && errno != EAGAIN && errno != EINTR)
        return data.len;
    if (wrote < (ssize_t)data.len)
        loop_watch(&input->watch, EPOLLOUT);
    return (size_t)MAX_OF(wrote, 0);
}

size_t input_write(Input *input, Bytes data)
{
    size_t len = write_some(input, data);

    if (len) {
        input->taken += len;
        input->is_in_line = data.data[len - 1] != '\n' && data.data[len - 1] != '\r';
        input->is_ended = false;
    }
    return len;
}

bool input_end(Input *input)
{
    struct termios modes;

    if (input->terminal < 0 || tcgetattr(input->watch.fd, &modes) < 0) {
        loop_close(&input->watch);
        return true;
    }
    while (!input->is_ended) {
        if (!write_some(input, (Bytes){ &modes.c_cc[VEOF], 1 }))
            return false;
        /* Inside a line, the first one only sends that line on. */
        input->is_ended = !input->is_in_line || !(modes.c_lflag & ICANON);
        input->is_in_line = false;
    }
    return true;
}

void input_close(Input *input)
{
    loop_close(&input->watch);
    fd_close(&input->terminal);
}
