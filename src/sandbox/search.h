/* Which sandboxes a list is after, and the query that reads their records a page at a time. */
#pragma once

#include "sandbox/records.h"

enum { SEARCH_LABELS_MAX = 4 };

typedef struct {
    const Audience *audience; /* NULL for every organization's */
    Id past;                  /* it starts beyond this one */
    bool is_oldest_first;

    /* The rest only spares the parsing of records that cannot fit. The caller judges the others. */
    Id org_id;
    unsigned states;   /* a bit for each; 0 takes all */
    bool also_evicted; /* whatever `states` says */
    size_t label_count;
    struct {
        const char *key;
        const char *value; /* a string's content, or another value's JSON */
    } labels[SEARCH_LABELS_MAX];
} SandboxSearch;

/* An entry that the metadata must have. It borrows both, which may be percent-encoded. */
void search_add_label(SandboxSearch *search, const char *key, const char *value);

/* Rows of {id, stored} in order. `stored` is the record as text, or null if that cannot fit; such a
 * row still comes, since the sandbox may show a state that is not stored. */
json_t *search_read_page(Db *db, const SandboxSearch *search, bool *is_last, Error **err);
