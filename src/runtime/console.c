#include "runtime/console.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"

#define FIFO "console"

enum { TAIL_BYTES = 4096, READS_PER_DRAIN = 16 };

/* For reading too, so that a write never fails for lack of a server. */
int console_create(int dir, Error **err)
{
    if (mkfifoat(dir, FIFO, 0600) == 0)
        return file_open(dir, FIFO, O_RDWR | O_NONBLOCK, err);
    error_fill_errno(err, "make the console's FIFO");
    return -1;
}

bool console_open(Console *console, int dir, Error **err)
{
    console->fifo = file_open(dir, FIFO, O_RDONLY | O_NONBLOCK, err);
    return console->fifo >= 0;
}

void console_close(Console *console)
{
    fd_close(&console->fifo);
    buffer_free(&console->tail);
}

void console_drain(Console *console)
{
    char chunk[TAIL_BYTES];

    for (int i = 0; i < READS_PER_DRAIN; i++) {
        ssize_t got = read(console->fifo, chunk, sizeof chunk);
        if (got <= 0)
            return;
        buffer_add(&console->tail, chunk, (size_t)got);
        if (console->tail.len > TAIL_BYTES)
            buffer_consume(&console->tail, console->tail.len - TAIL_BYTES);
    }
}

void console_read(Console *console, const char *noise, Buffer *out)
{
    console_drain(console);
    for (Bytes rest = buffer_bytes(&console->tail), line; rest.len;) {
        const uint8_t *end = memchr(rest.data, '\n', rest.len);
        bytes_take(&rest, end ? (size_t)(end - rest.data) + 1 : rest.len, &line);
        if (!memmem(line.data, line.len, noise, strlen(noise)))
            buffer_add(out, line.data, line.len);
    }
}
