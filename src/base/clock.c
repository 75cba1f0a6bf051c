#include "base/clock.h"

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

bool timestamp_parse(const char *text, int64_t *wall)
{
    struct tm utc = { 0 };
    const char *rest = text ? strptime(text, "%Y-%m-%dT%H:%M:%S", &utc) : NULL;
    int64_t fraction = 0;

    if (!rest)
        return false;
    if (*rest == '.') {
        for (int64_t unit = SECOND / 10; *++rest >= '0' && *rest <= '9'; unit /= 10)
            fraction += (*rest - '0') * unit;
    }
    return rest[0] == 'Z' && !rest[1] && !__builtin_mul_overflow(timegm(&utc), SECOND, wall) &&
           !__builtin_add_overflow(*wall, fraction, wall);
}
