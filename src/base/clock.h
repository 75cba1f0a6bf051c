/* Times and durations are signed nanoseconds. A deadline is on the monotonic clock. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define MILLISECOND 1000000LL
#define SECOND (1000 * MILLISECOND)
#define MINUTE (60 * SECOND)
#define HOUR (60 * MINUTE)
#define DAY (24 * HOUR)
#define NO_DEADLINE INT64_MAX

enum { TIMESTAMP_SIZE = 40 };

int64_t clock_wall(void);
int64_t clock_monotonic(void);
/* time + duration, or NO_DEADLINE where that would overflow. */
int64_t time_add(int64_t time, int64_t duration);
int64_t deadline_in(int64_t duration);
/* The time left as poll(2) wants it: rounded up, 0 once past, -1 for NO_DEADLINE. */
int deadline_poll_ms(int64_t deadline);
struct timespec timespec_of(int64_t time);
void clock_sleep(int64_t duration);
/* RFC 3339 in UTC, with microseconds. */
void timestamp_format(int64_t wall, char out[TIMESTAMP_SIZE]);
/* The reverse, with any decimals and offset. NULL, and a time beyond 2262, is false. */
bool timestamp_parse(const char *text, int64_t *wall);
