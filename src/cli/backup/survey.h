/* The records belong to the unprivileged server, so a child with no more than its rights reads
 * them. Root takes from that child only a list of paths, which it checks. */
#pragma once

#include <stdio.h>

#include "base/json.h"

typedef struct {
    pid_t child;
    FILE *reports;
    int records; /* a nameless copy, once survey_finish has succeeded */
} Survey;

#define SURVEY_NONE ((Survey){ .records = -1 })

/* With removals held. Gives what inventory_take does, while the records are still being copied. */
json_t *survey_begin(Survey *survey, int data_dir, Error **err);
bool survey_finish(Survey *survey, Error **err);
void survey_free(Survey *survey);
#define AUTO_SURVEY __attribute__((cleanup(survey_free)))
