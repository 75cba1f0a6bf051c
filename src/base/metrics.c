#include "base/metrics.h"

#include <stdatomic.h>
#include <stdio.h>

#include "base/clock.h"

static const int64_t bounds[] = {
    MILLISECOND,       5 * MILLISECOND,   10 * MILLISECOND,  25 * MILLISECOND, 50 * MILLISECOND,
    100 * MILLISECOND, 250 * MILLISECOND, 500 * MILLISECOND, SECOND,           2500 * MILLISECOND,
    10 * SECOND,       30 * SECOND,       2 * MINUTE,        10 * MINUTE,      HOUR,
};

struct MetricSeries {
    char *values[METRIC_LABELS_MAX];
    /* Each counts only what the one before it does not. A counter uses the first. */
    _Atomic uint64_t buckets[COUNT_OF(bounds) + 1];
    _Atomic uint64_t microseconds;
    MetricSeries *next;
};

static size_t slot_of(const char *const *values)
{
    size_t hash = 0;

    for (size_t i = 0; i < METRIC_LABELS_MAX && values[i]; i++) {
        for (const char *letter = values[i]; *letter; letter++)
            hash = hash * 31 + (unsigned char)*letter;
    }
    return hash % METRIC_SLOTS;
}

static MetricSeries *find(MetricSeries *series, const char *const *values)
{
    for (; series; series = series->next) {
        size_t same = 0;
        while (same < METRIC_LABELS_MAX && text_equal(series->values[same], values[same]))
            same++;
        if (same == METRIC_LABELS_MAX)
            break;
    }
    return series;
}

static MetricSeries *series_of(Metric *metric, const char *const *values)
{
    MetricSeries *_Atomic *slot = &metric->slots[slot_of(values)];

    for (;;) {
        MetricSeries *first = *slot;
        MetricSeries *series = find(first, values);
        if (series)
            return series;

        series = xcalloc(1, sizeof *series);
        series->next = first;
        for (size_t i = 0; i < METRIC_LABELS_MAX; i++)
            series->values[i] = xstrdup(values[i]);
        if (atomic_compare_exchange_strong(slot, &first, series))
            return series;
        for (size_t i = 0; i < METRIC_LABELS_MAX; i++)
            free(series->values[i]);
        free(series);
    }
}

void metric_count(Metric *counter, const char *const *values)
{
    series_of(counter, values)->buckets[0]++;
}

void metric_observe(Metric *histogram, const char *const *values, int64_t duration)
{
    MetricSeries *series = series_of(histogram, values);
    size_t bucket = 0;

    while (bucket < COUNT_OF(bounds) && duration > bounds[bucket])
        bucket++;
    series->buckets[bucket]++;
    series->microseconds += (uint64_t)MAX_OF(duration, 0) / 1000;
}

void metric_write_head(Buffer *out, const char *name, const char *type, const char *help)
{
    buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void write_label(Buffer *out, bool is_first, const char *name, const char *value)
{
    buffer_printf(out, "%c%s=\"", is_first ? '{' : ',', name);
    for (; *value; value++) {
        if (*value == '\\' || *value == '"' || *value == '\n')
            buffer_add_text(out, "\\");
        buffer_add(out, *value == '\n' ? "n" : value, 1);
    }
    buffer_add_text(out, "\"");
}

/* What follows the name. `bound` is a bucket's, or NULL. */
static void write_rest(Buffer *out, const char *const *labels, const char *const *values,
                       const char *bound, double value)
{
    size_t count = 0;

    for (; labels && count < METRIC_LABELS_MAX && labels[count]; count++)
        write_label(out, count == 0, labels[count], values[count]);
    if (bound)
        write_label(out, count++ == 0, "le", bound);
    buffer_printf(out, "%s %.15g\n", count ? "}" : "", value);
}

void metric_write_sample(Buffer *out, const char *name, const char *const *labels,
                         const char *const *values, double value)
{
    buffer_add_text(out, name);
    write_rest(out, labels, values, NULL, value);
}

void metric_write_gauge(Buffer *out, const char *name, const char *help, double value)
{
    metric_write_head(out, name, "gauge", help);
    metric_write_sample(out, name, NULL, NULL, value);
}

static void write_histogram(const Metric *metric, const MetricSeries *series, Buffer *out)
{
    const char *const *values = (const char *const *)series->values;
    uint64_t count = 0;

    for (size_t i = 0; i <= COUNT_OF(bounds); i++) {
        char bound[32] = "+Inf";
        if (i < COUNT_OF(bounds))
            snprintf(bound, sizeof bound, "%g", (double)bounds[i] / SECOND);
        count += series->buckets[i];
        buffer_printf(out, "%s_bucket", metric->name);
        write_rest(out, metric->labels, values, bound, (double)count);
    }
    buffer_printf(out, "%s_sum", metric->name);
    write_rest(out, metric->labels, values, NULL, (double)series->microseconds / 1e6);
    buffer_printf(out, "%s_count", metric->name);
    write_rest(out, metric->labels, values, NULL, (double)count);
}

void metric_write(const Metric *metric, Buffer *out)
{
    metric_write_head(out, metric->name, metric->is_histogram ? "histogram" : "counter",
                      metric->help);
    for (size_t slot = 0; slot < METRIC_SLOTS; slot++) {
        for (const MetricSeries *series = metric->slots[slot]; series; series = series->next) {
            if (metric->is_histogram)
                write_histogram(metric, series, out);
            else
                metric_write_sample(out, metric->name, metric->labels,
                                    (const char *const *)series->values,
                                    (double)series->buckets[0]);
        }
    }
}
