#include "base/clock.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>

static int64_t read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

int64_t clock_wall(void)
{
    return read_clock(CLOCK_REALTIME);
}

int64_t clock_monotonic(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

int64_t time_add(int64_t time, int64_t duration)
{
    int64_t sum;
    return __builtin_add_overflow(time, duration, &sum) ? NO_DEADLINE : sum;
}

int64_t deadline_in(int64_t duration)
{
    return time_add(clock_monotonic(), duration);
}

int deadline_poll_ms(int64_t deadline)
{
    if (deadline == NO_DEADLINE)
        return -1;
    int64_t left = deadline - clock_monotonic();
    if (left <= 0)
        return 0;
    int64_t ms = (left - 1) / MILLISECOND + 1;
    return ms > INT_MAX ? INT_MAX : (int)ms;
}

struct timespec timespec_of(int64_t time)
{
    return (struct timespec){ .tv_sec = time / SECOND, .tv_nsec = time % SECOND };
}

void clock_sleep(int64_t duration)
{
    struct timespec left = timespec_of(duration);
    while (nanosleep(&left, &left) < 0 && errno == EINTR)
        continue;
}

void timestamp_format(int64_t wall, char out[TIMESTAMP_SIZE])
{
    struct timespec time = timespec_of(wall);
    struct tm utc;

    gmtime_r(&time.tv_sec, &utc);
    size_t len = strftime(out, TIMESTAMP_SIZE, "%Y-%m-%dT%H:%M:%S", &utc);
    snprintf(out + len, TIMESTAMP_SIZE - len, ".%06dZ", (int)(time.tv_nsec / 1000));
}

/* Consumes text that looks like the pattern, in which 0 stands for a digit, and gives its numbers.
 */
static bool take_pattern(const char **text, const char *pattern, int *numbers)
{
    for (; *pattern; pattern++, ++*text) {
        if (*pattern == '0' ? !isdigit((unsigned char)**text)
                            : toupper((unsigned char)**text) != *pattern)
            return false;
        if (*pattern == '0')
            *numbers = *numbers * 10 + (**text - '0');
        else
            numbers++;
    }
    return true;
}

bool timestamp_parse(const char *text, int64_t *wall)
{
    int n[6] = { 0 };
    int zone[2] = { 0 };
    int64_t fraction = 0;

    if (!text || !take_pattern(&text, "0000-00-00T00:00:00", n))
        return false;
    if (*text == '.' && isdigit((unsigned char)text[1])) {
        for (int64_t unit = SECOND / 10; isdigit((unsigned char)*++text); unit /= 10)
            fraction += unit * (*text - '0');
    }
    char sign = *text++;
    if (sign == '+' || sign == '-' ? !take_pattern(&text, "00:00", zone)
                                   : sign != 'Z' && sign != 'z')
        return false;
    struct tm day = { .tm_year = n[0] - 1900, .tm_mon = n[1] - 1, .tm_mday = n[2] };
    int64_t seconds = timegm(&day);
    if (*text || day.tm_mon != n[1] - 1 || n[3] > 23 || n[4] > 59 || n[5] > 60 || zone[0] > 23 ||
        zone[1] > 59)
        return false;
    int ahead = (zone[0] * 60 + zone[1]) * (sign == '-' ? -1 : 1);
    seconds += (n[3] * 60 + n[4] - ahead) * 60 + n[5];
    return !__builtin_mul_overflow(seconds, SECOND, wall) &&
           !__builtin_add_overflow(*wall, fraction, wall);
}
