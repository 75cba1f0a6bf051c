/* Finding the pieces that the bucket has. A chunk of which little is still wanted is passed over:
 * its pieces are packed anew, so that a bundle never keeps or fetches much more than it is. */
#include <string.h>

#include "blob/segment.h"

enum { LEAST_SHARE_DIVISOR = 8 };

typedef struct {
    ObjectName name;
    Buffer table; /* empty if the chunk is of no use */
    size_t wanted;
} Candidate;

typedef struct {
    Segment *segment;
    Candidate *candidates;
    size_t count;
} Search;

static void search_free(Search *search)
{
    for (size_t i = 0; i < search->count; i++)
        buffer_free(&search->candidates[i].table);
    free(search->candidates);
}

static bool follow_hooks(Search *search, Error **err)
{
    static const ListStatement select = { "SELECT DISTINCT object FROM blob_hooks WHERE hook IN (",
                                          "?", ")", 1 };
    const Segment *segment = search->segment;
    AUTO_BUFFER Buffer hooks = { 0 };
    AUTO_JSON json_t *seen = json_object();
    int64_t hook;

    for (const Piece *piece = segment->pieces; piece < segment->pieces + segment->count; piece++) {
        if (segment_lacks(segment, piece) && hash_is_hook(&piece->hash, &hook))
            values_add(&hooks, DB_INT(hook));
    }
    AUTO_JSON json_t *rows = index_run_list(segment->store->db, &select, &hooks, err);
    search->candidates = xcalloc(json_array_size(rows) + 1, sizeof *search->candidates);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const char *name = json_get_text(json_array_get(rows, i), "object");
        if (!json_object_get(seen, name) &&
            object_name_parse(name, &search->candidates[search->count].name))
            search->count++;
        json_object_set_new(seen, name, json_true());
    }
    return rows != NULL;
}

/* Counts the lacking pieces that the chunk has, and unless `number` is NO_CHUNK places them. */
static size_t match(const Segment *segment, const Candidate *candidate, uint32_t number)
{
    Bytes table = buffer_bytes(&candidate->table);
    size_t count = 0;
    uint64_t len;
    Bytes entry;

    for (uint64_t start = 0;
         bytes_take(&table, HASH_BYTES, &entry) && bytes_take_number(&table, 2, &len);
         start += len) {
        Hash hash;
        memcpy(hash.bytes, entry.data, HASH_BYTES);
        Piece *piece = segment_find(segment, &hash);
        if (!piece || !segment_lacks(segment, piece))
            continue;
        count++;
        if (number != NO_CHUNK) {
            piece->extent.chunk = number;
            piece->extent.start = (uint32_t)start;
            segment->store->reused_bytes += piece->extent.len;
        }
    }
    return count;
}

static bool read_table(void *context, size_t index, Error **err)
{
    const Search *search = context;
    Candidate *candidate = &search->candidates[index];
    AUTO_ERROR Error *failure = NULL;

    if (!object_get_table(search->segment->store, &candidate->name, &candidate->table, &failure))
        return failure->kind == ERR_PRECONDITION || error_move(err, &failure);
    candidate->wanted = match(search->segment, candidate, NO_CHUNK);
    return true;
}

static bool is_worth_it(const Candidate *candidate, size_t wanted)
{
    return wanted && wanted * LEAST_SHARE_DIVISOR >= candidate->table.len / TABLE_ENTRY_BYTES;
}

static int most_wanted_first(const void *a, const void *b)
{
    return (int)((const Candidate *)b)->wanted - (int)((const Candidate *)a)->wanted;
}

static uint32_t number_of(Segment *segment, const ObjectName *name)
{
    if (!json_object_get(segment->numbers, name->text))
        json_object_set_new(segment->numbers, name->text,
                            json_integer(manifest_add_chunk(&segment->manifest, name)));
    return (uint32_t)json_get_int(segment->numbers, name->text);
}

bool segment_reuse(Segment *segment, Error **err)
{
    __attribute__((cleanup(search_free))) Search search = { .segment = segment };
    AUTO_JSON json_t *names = json_array();

    if (!follow_hooks(&search, err) ||
        !workers_run(segment->store, search.count, read_table, &search, err))
        return false;
    qsort(search.candidates, search.count, sizeof *search.candidates, most_wanted_first);
    for (const Candidate *each = search.candidates; each < search.candidates + search.count;
         each++) {
        if (is_worth_it(each, each->wanted))
            json_array_append_new(names, json_string(each->name.text));
    }
    if (!json_array_size(names))
        return true;

    AUTO_JSON json_t *claimed = bundle_claim_old(segment->store, segment->upload, names, err);
    for (const Candidate *each = search.candidates; each < search.candidates + search.count;
         each++) {
        if (json_object_get(claimed, each->name.text) &&
            is_worth_it(each, match(segment, each, NO_CHUNK)))
            match(segment, each, number_of(segment, &each->name));
    }
    return claimed != NULL;
}
