#include "runtime/mappings.h"

#include <ctype.h>
#include <string.h>

#include "base/memory.h"

enum { CANDIDATES_MAX = 8 };

typedef struct {
    uint64_t start;
    uint64_t end;
    uint64_t offset;
    Bytes path;
    bool is_unreserved;
} Area;

static Bytes take_until(Bytes *in, char delimiter)
{
    const uint8_t *found = memchr(in->data, delimiter, in->len);
    Bytes field;
    Bytes skipped;

    bytes_take(in, found ? (size_t)(found - in->data) : in->len, &field);
    while (in->len && in->data[0] == (uint8_t)delimiter)
        bytes_take(in, 1, &skipped);
    return field;
}

static bool take_hex(Bytes *in, char delimiter, uint64_t *out)
{
    Bytes digits = take_until(in, delimiter);

    *out = 0;
    for (size_t i = 0; i < digits.len; i++) {
        int digit = digits.data[i];
        if (!isxdigit(digit))
            return false;
        *out = *out << 4 | (uint64_t)(isdigit(digit) ? digit - '0' : tolower(digit) - 'a' + 10);
    }
    return digits.len > 0 && digits.len <= 16;
}

static bool is_text(Bytes bytes, const char *text)
{
    return bytes.len && bytes.len == strlen(text) && memcmp(bytes.data, text, bytes.len) == 0;
}

/* "START-END PERMISSIONS OFFSET DEVICE INODE PATH" */
static bool parse_heading(Bytes line, Area *out)
{
    *out = (Area){ 0 };
    if (!take_hex(&line, '-', &out->start) || !take_hex(&line, ' ', &out->end))
        return false;
    take_until(&line, ' ');
    if (!take_hex(&line, ' ', &out->offset))
        return false;
    take_until(&line, ' ');
    take_until(&line, ' ');
    out->path = take_until(&line, ' '); /* without " (deleted)" */
    return out->start < out->end;
}

static bool has_unreserved_flag(Bytes line)
{
    if (!is_text(take_until(&line, ' '), "VmFlags:"))
        return false;
    while (line.len) {
        if (is_text(take_until(&line, ' '), "nr"))
            return true;
    }
    return false;
}

/* A heading, and the details that smaps has beneath it. */
static bool take_area(Bytes *text, Area *out)
{
    bool found = false;

    for (Bytes rest = *text; rest.len; *text = rest) {
        Bytes line = take_until(&rest, '\n');
        Area area;
        if (!parse_heading(line, &area)) {
            if (found && has_unreserved_flag(line))
                out->is_unreserved = true;
        } else if (found) {
            break;
        } else {
            *out = area;
            found = true;
        }
    }
    return found;
}

bool mappings_of_file(const char *maps, const char *path, uint64_t size, GuestMemory *out)
{
    for (bool found = true; found && out->count < CANDIDATES_MAX;) {
        Bytes text = bytes_of_text(maps);
        Area area;

        for (found = false; !found && take_area(&text, &area);)
            found = is_text(area.path, path) && area.offset == guest_memory_size(out);
        if (found)
            guest_memory_add(out, area.start, area.end - area.start, false);
    }
    return guest_memory_size(out) == size;
}

/* The highest of exactly that size, or else the highest that is larger. */
static Area *pick(Area *areas, size_t count, uint64_t size)
{
    Area *larger = NULL;

    for (size_t i = count; i-- > 0;) {
        if (areas[i].end - areas[i].start == size)
            return &areas[i];
        if (!larger && areas[i].end - areas[i].start > size)
            larger = &areas[i];
    }
    return larger;
}

bool mappings_unreserved(const char *smaps, const uint64_t sizes[], size_t count, GuestMemory *out)
{
    Area areas[CANDIDATES_MAX];
    size_t area_count = 0;
    uint64_t total = 0;
    Area area;

    for (Bytes text = bytes_of_text(smaps); take_area(&text, &area);) {
        if (!area.is_unreserved || area.path.len)
            continue;
        if (area_count == CANDIDATES_MAX)
            return false;
        areas[area_count++] = area;
        total += area.end - area.start;
    }
    for (size_t i = 0; i < count; i++) {
        Area *home = pick(areas, area_count, sizes[i]);
        if (!home)
            return false;
        home->end -= sizes[i];
        guest_memory_add(out, home->end, sizes[i], false);
    }
    return guest_memory_size(out) == total;
}

static bool split_region(const char *maps, const char *path, const MemoryExtent *region,
                         GuestMemory *out)
{
    uint64_t next = region->address;
    uint64_t limit = region->address + region->size;
    Area area;

    for (Bytes text = bytes_of_text(maps); next < limit && take_area(&text, &area);) {
        if (area.start > next || area.end <= next)
            continue;
        uint64_t end = MIN_OF(area.end, limit);
        guest_memory_add(out, next, end - next, !is_text(area.path, path));
        next = end;
    }
    return next == limit;
}

bool mappings_split_blank(const char *maps, const char *path, const GuestMemory *regions,
                          GuestMemory *out)
{
    for (size_t i = 0; i < regions->count; i++) {
        if (!split_region(maps, path, &regions->extents[i], out))
            return false;
    }
    return true;
}
