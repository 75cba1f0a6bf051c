/* Counters and histograms in Prometheus's text format. Any thread may count, without a lock. A
 * series lasts as long as the process, so a label's values must come from a small, fixed set. */
#pragma once

#include "base/buffer.h"

enum { METRIC_LABELS_MAX = 4, METRIC_SLOTS = 256 };

typedef struct MetricSeries MetricSeries;

/* Static, with the last member left out. */
typedef struct {
    const char *name;
    const char *help;
    const char *labels[METRIC_LABELS_MAX];
    bool is_histogram; /* of durations; otherwise a counter */
    MetricSeries *_Atomic slots[METRIC_SLOTS];
} Metric;

/* One for each of the metric's labels. */
#define LABEL_VALUES(...) ((const char *const[METRIC_LABELS_MAX]){ __VA_ARGS__ })

void metric_count(Metric *counter, const char *const *values);
void metric_observe(Metric *histogram, const char *const *values, int64_t duration);
void metric_write(const Metric *metric, Buffer *out);

/* For figures that are read when they are asked for. `type` is "gauge" or "counter". */
void metric_write_head(Buffer *out, const char *name, const char *type, const char *help);
/* `labels` and `values` are as a Metric's, or NULL. */
void metric_write_sample(Buffer *out, const char *name, const char *const *labels,
                         const char *const *values, double value);
/* The head and the one sample of a gauge with no labels. */
void metric_write_gauge(Buffer *out, const char *name, const char *help, double value);
