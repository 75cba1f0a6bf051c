#include "sandbox/search.h"

#include <string.h>

#include "base/buffer.h"
#include "sandbox/templates/inside.h"

enum { PAGE = 64, SIFTED_PAGE = 256, MARK_MAX = 128 };
enum { PATTERNS_MAX = SANDBOX_DELETED + 2 + 2 * SEARCH_LABELS_MAX, OTHER_VALUES_MAX = 5 };

typedef struct {
    Buffer sql;
    DbValue values[PATTERNS_MAX + OTHER_VALUES_MAX + 1];
    size_t value_count;
    char *patterns[PATTERNS_MAX];
    size_t pattern_count;
} Query;

static void query_free(Query *query)
{
    buffer_free(&query->sql);
    while (query->pattern_count)
        free(query->patterns[--query->pattern_count]);
}

static void add(Query *query, const char *sql, DbValue value)
{
    buffer_add_text(&query->sql, sql);
    query->values[query->value_count++] = value;
}

/* Takes the pattern. */
static void add_like(Query *query, const char *joint, char *pattern)
{
    buffer_add_text(&query->sql, joint);
    add(query, "doc LIKE ? ESCAPE '!'", DB_TEXT(pattern));
    query->patterns[query->pattern_count++] = pattern;
}

void search_add_label(SandboxSearch *search, const char *key, const char *value)
{
    if (search->label_count == SEARCH_LABELS_MAX)
        return;
    search->labels[search->label_count].key = key;
    search->labels[search->label_count++].value = value;
}

/* For LIKE: as much of the text's start as every way to write it has in common. True if all. */
static bool add_mark(Buffer *mark, const char *text)
{
    for (; *text > ' ' && *text <= '~' && !strchr("\"\\%!", *text) && mark->len < MARK_MAX; text++)
        buffer_printf(mark, "%s%c", *text == '_' ? "!" : "", *text);
    return !*text;
}

/* A value that is no string starts so, or has a first character that is left out of its mark. */
static bool may_be_bare(const char *mark)
{
    return strchr("-0123456789[{tfn", *mark) != NULL;
}

static void sift_by_label(Query *query, const char *key, const char *value)
{
    AUTO_BUFFER Buffer key_mark = { 0 };
    AUTO_BUFFER Buffer value_mark = { 0 };
    bool has_key = add_mark(&key_mark, key);
    const char *end = add_mark(&value_mark, value) ? "\"" : "";
    const char *name = buffer_text(&key_mark);
    const char *content = buffer_text(&value_mark);

    add_like(query, " AND (",
             has_key ? xasprintf("%%\"%s\":\"%s%s%%", name, content, end)
                     : xasprintf("%%\"%s%%", name));
    if (has_key && may_be_bare(content))
        add_like(query, " OR ", xasprintf("%%\"%s\":%s%%", name, content));
    buffer_add_text(&query->sql, ")");
}

static void sift_by_state(Query *query, const SandboxSearch *search)
{
    buffer_add_text(&query->sql, " AND (1 = 0");
    for (int state = 0; state <= SANDBOX_DELETED; state++) {
        if (search->states & 1U << state)
            add_like(query, " OR ", xasprintf("%%\"state\":\"%s\"%%", sandbox_state_names[state]));
    }
    if (search->also_evicted)
        add_like(query, " OR ", xstrdup("%\"evicted\":true%"));
    buffer_add_text(&query->sql, ")");
}

/* The sieve is not in the WHERE: so each page costs the same, whatever fits and whatever a planner
 * would guess, and SQLite's other users get their turn between two. */
json_t *search_read_page(Db *db, const SandboxSearch *search, bool *is_last, Error **err)
{
    __attribute__((cleanup(query_free))) Query query = { 0 };

    buffer_add_text(&query.sql, "SELECT id, CASE WHEN 1 = 1");
    if (id_is_set(search->org_id))
        add(&query, " AND org_id = ?", DB_ID(search->org_id));
    for (size_t i = 0; i < search->label_count; i++)
        sift_by_label(&query, search->labels[i].key, search->labels[i].value);
    if (search->states)
        sift_by_state(&query, search);
    int64_t limit = query.value_count ? SIFTED_PAGE : PAGE;

    buffer_add_text(&query.sql, " THEN doc END AS stored FROM sandboxes WHERE deleted_at = 0");
    if (search->audience) {
        add(&query, " AND org_id = ?", DB_ID(search->audience->org_id));
        add(&query, " AND owner_id = ?", DB_TEXT(search->audience->owner_id.text));
    } else {
        add(&query, " AND org_id <> ?", DB_ID(BUILDERS));
    }
    if (search->is_oldest_first)
        add(&query, " AND id > ? ORDER BY id", DB_TEXT(search->past.text));
    else
        add(&query, " AND id < ? ORDER BY id DESC", DB_BEFORE(search->past));
    add(&query, " LIMIT ?", DB_INT(limit));

    json_t *rows = db_query_values(db, err, buffer_text(&query.sql), query.values);
    *is_last = (int64_t)json_array_size(rows) < limit;
    return rows;
}
