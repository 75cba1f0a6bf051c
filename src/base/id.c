#include "base/id.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "base/clock.h"

/* Milliseconds in the high 48 bits, and below them 12 bits that keep the order. */
static uint64_t next_stamp(void)
{
    static _Atomic uint64_t last;
    uint64_t now = (uint64_t)(clock_wall() / MILLISECOND) << 12;
    uint64_t seen = atomic_load(&last);
    uint64_t stamp;

    do
        stamp = now > seen ? now : seen + 1;
    while (!atomic_compare_exchange_weak(&last, &seen, stamp));
    return stamp;
}

Id id_new(void)
{
    uint64_t stamp = next_stamp();
    uint64_t random;
    Id id;

    random_fill(&random, sizeof random);
    snprintf(id.text, sizeof id.text, "%08x-%04x-7%03x-%04x-%012" PRIx64, (uint32_t)(stamp >> 28),
             (uint16_t)(stamp >> 12), (unsigned)(stamp & 0xfff), (unsigned)(random >> 50) | 0x8000,
             random & 0xffffffffffff);
    return id;
}

bool id_parse(const char *text, Id *out)
{
    Id id = { 0 };

    if (strlen(text) != sizeof id.text - 1)
        return false;
    for (size_t i = 0; text[i]; i++) {
        bool wants_hyphen = i == 8 || i == 13 || i == 18 || i == 23;
        if (wants_hyphen ? text[i] != '-' : !isxdigit((unsigned char)text[i]))
            return false;
        id.text[i] = (char)tolower((unsigned char)text[i]);
    }
    *out = id;
    return true;
}

Id id_of(const char *text)
{
    Id id = { 0 };
    if (text)
        id_parse(text, &id);
    return id;
}

bool id_is_set(Id id)
{
    return id.text[0] != '\0';
}

bool id_equal(Id a, Id b)
{
    return strcmp(a.text, b.text) == 0;
}

void random_fill(void *out, size_t len)
{
    for (size_t done = 0; done < len;) {
        ssize_t got = getrandom((char *)out + done, len - done, 0);
        if (got < 0 && errno != EINTR)
            abort();
        done += got > 0 ? (size_t)got : 0;
    }
}

BareId id_bare(Id id)
{
    const char *text = id.text;
    BareId bare;

    snprintf(bare.text, sizeof bare.text, "%.8s%.4s%.4s%.4s%.12s", text, text + 9, text + 14,
             text + 19, text + 24);
    return bare;
}

bool id_parse_bare(const char *digits, Id *out)
{
    Id spelled;

    if (strnlen(digits, sizeof(BareId)) < sizeof(BareId) - 1)
        return false;
    snprintf(spelled.text, sizeof spelled.text, "%.8s-%.4s-%.4s-%.4s-%.12s", digits, digits + 8,
             digits + 12, digits + 16, digits + 20);
    return id_parse(spelled.text, out);
}
