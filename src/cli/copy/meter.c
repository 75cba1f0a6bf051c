#include "cli/copy/meter.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/utf8.h"
#include "cli/sandbox/table.h"

#define QUIET_TIME (500 * MILLISECOND)
#define LINE_INTERVAL (100 * MILLISECOND)
#define WIPE_LINE "\r\033[K"
/* A line that wrapped could not be wiped. */
#define WRAP_OFF "\033[?7l"
#define WRAP_ON "\033[?7h"

Meter meter_begin(const char *name, bool quiet)
{
    bool is_wanted = !quiet && isatty(STDERR_FILENO) && !text_equal(getenv("TERM"), "dumb");

    return (Meter){ .name = name,
                    .began = clock_monotonic(),
                    .next_line = is_wanted ? deadline_in(QUIET_TIME) : NO_DEADLINE };
}

void meter_add(Meter *meter, uint64_t bytes)
{
    int64_t now = clock_monotonic();

    meter->done += bytes;
    if (now < meter->next_line)
        return;
    double seconds = (double)(now - meter->began) / SECOND;
    AUTO_FREE char *done = size_format(meter->done);
    AUTO_FREE char *total = size_format(meter->total);
    AUTO_FREE char *rate = size_format((uint64_t)((double)meter->done / seconds));
    AUTO_BUFFER Buffer line = { 0 };

    buffer_printf(&line, WIPE_LINE WRAP_OFF "%s", done);
    if (meter->done <= meter->total)
        buffer_printf(&line, " of %s", total);
    buffer_printf(&line, ", %s/s: ", rate);
    utf8_add_printable(&line, bytes_of_text(meter->name));
    buffer_add_text(&line, WRAP_ON);
    fd_write_all(STDERR_FILENO, line.data, line.len, NULL);
    meter->is_shown = true;
    meter->next_line = now + LINE_INTERVAL;
}

void meter_clear(Meter *meter)
{
    if (meter->is_shown)
        fd_write_all(STDERR_FILENO, WIPE_LINE, sizeof WIPE_LINE - 1, NULL);
    meter->is_shown = false;
}
