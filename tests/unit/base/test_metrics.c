#include <stdio.h>
#include <string.h>

#include "../unit.h"
#include "base/metrics.h"
#include "base/thread.h"

enum { THREADS = 4, SERIES = 1000, ROUNDS = 5 };

static Metric counter = { "c_total", "Help.", .labels = { "n" } };

static void *count_all(void *unused)
{
    for (int i = 0; i < ROUNDS * SERIES; i++) {
        char value[16];
        snprintf(value, sizeof value, "%d", i % SERIES);
        metric_count(&counter, LABEL_VALUES(value));
    }
    return unused;
}

static void threads_lose_no_count(void **state)
{
    AUTO_BUFFER Buffer text = { 0 };
    pthread_t threads[THREADS];

    (void)state;
    for (size_t i = 0; i < THREADS; i++)
        assert_true(thread_start("count", count_all, NULL, &threads[i], NULL));
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    metric_write(&counter, &text);
    for (int i = 0; i < SERIES; i++) {
        AUTO_FREE char *line = xasprintf("\nc_total{n=\"%d\"} %d\n", i, THREADS * ROUNDS);
        assert_non_null(strstr(buffer_text(&text), line));
    }
}

static void buckets_add_up_and_labels_are_escaped(void **state)
{
    static Metric histogram = { "h", "Help.", .labels = { "l" }, .is_histogram = true };
    static const char *const lines[] = {
        "h_bucket{l=\"\\\"\\\\\\n\",le=\"0.5\"} 0\n",
        "h_bucket{l=\"\\\"\\\\\\n\",le=\"1\"} 1\n",
        "h_bucket{l=\"\\\"\\\\\\n\",le=\"3600\"} 1\n",
        "h_bucket{l=\"\\\"\\\\\\n\",le=\"+Inf\"} 2\n",
        "h_sum{l=\"\\\"\\\\\\n\"} 86401\n",
        "h_count{l=\"\\\"\\\\\\n\"} 2\n",
    };
    AUTO_BUFFER Buffer text = { 0 };

    (void)state;
    metric_observe(&histogram, LABEL_VALUES("\"\\\n"), SECOND);
    metric_observe(&histogram, LABEL_VALUES("\"\\\n"), DAY);
    metric_write(&histogram, &text);
    for (size_t i = 0; i < COUNT_OF(lines); i++)
        assert_non_null(strstr(buffer_text(&text), lines[i]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_lose_no_count),
        cmocka_unit_test(buckets_add_up_and_labels_are_escaped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
