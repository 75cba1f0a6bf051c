#include "cli/sandbox/table.h"

#include <locale.h>
#include <string.h>
#include <wchar.h>

#include "base/clock.h"
#include "base/utf8.h"
#include "cli/terminal.h"

enum { GAP = 3 };

static char *cell_text(const json_t *cell)
{
    const char *text = json_string_value(cell);
    Buffer shown = { 0 };

    utf8_add_printable(&shown, bytes_of_text(text && *text ? text : "-"));
    return buffer_take_text(&shown);
}

/* The program's own locale stays "C", in which libarchive leaves file names as they are. */
static size_t width_of(const char *text)
{
    static locale_t utf8;
    AUTO_FREE wchar_t *wide = xcalloc(strlen(text) + 1, sizeof *wide);

    if (!utf8)
        utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
    locale_t before = uselocale(utf8);
    size_t count = mbstowcs(wide, text, strlen(text));
    int width = count == (size_t)-1 ? -1 : wcswidth(wide, count);
    uselocale(before);
    return width < 0 ? strlen(text) : (size_t)width;
}

bool table_print(const json_t *rows, Error **err)
{
    size_t columns = json_array_size(json_array_get(rows, 0));
    AUTO_FREE size_t *widths = xcalloc(columns, sizeof *widths);
    AUTO_BUFFER Buffer out = { 0 };
    const json_t *row;
    size_t index;

    json_array_foreach (rows, index, row) {
        for (size_t i = 0; i < columns; i++) {
            AUTO_FREE char *text = cell_text(json_array_get(row, i));
            size_t width = width_of(text);
            widths[i] = MAX_OF(widths[i], width);
        }
    }
    json_array_foreach (rows, index, row) {
        for (size_t i = 0; i < columns; i++) {
            AUTO_FREE char *text = cell_text(json_array_get(row, i));
            if (i + 1 < columns)
                buffer_printf(&out, "%s%*s", text, (int)(widths[i] - width_of(text) + GAP), "");
            else
                buffer_printf(&out, "%s\n", text);
        }
    }
    return print_text(buffer_text(&out), err);
}

json_t *table_age(const char *timestamp)
{
    static const struct {
        int64_t length;
        const char *name;
    } units[] = { { DAY, "day" }, { HOUR, "hour" }, { MINUTE, "minute" }, { SECOND, "second" } };
    int64_t then;

    if (!timestamp_parse(timestamp, &then))
        return json_null();
    int64_t age = clock_wall() - then;
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        long long count = age / units[i].length;
        if (count > 0)
            return json_sprintf("%lld %s%s ago", count, units[i].name, count > 1 ? "s" : "");
    }
    return json_string("just now");
}

char *size_format(uint64_t bytes)
{
    static const char *const units[] = { "KiB", "MiB", "GiB", "TiB" };
    double amount = (double)bytes / KIB;
    size_t unit = 0;

    if (bytes < KIB)
        return xasprintf("%d B", (int)bytes);
    for (; amount >= KIB && unit + 1 < COUNT_OF(units); unit++)
        amount /= KIB;
    return xasprintf("%.1f %s", amount, units[unit]);
}
