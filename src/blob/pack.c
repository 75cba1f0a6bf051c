#include <string.h>

#include "blob/segment.h"

typedef struct {
    Segment *segment;
    uint32_t *indexes; /* of the pieces to send; each CHUNK_PIECES of them are a chunk */
    size_t count;
    ObjectName *names;
} Packing;

static size_t pieces_in(const Packing *packing, size_t chunk)
{
    return MIN_OF(CHUNK_PIECES, packing->count - chunk * CHUNK_PIECES);
}

static Piece *piece_at(const Packing *packing, size_t chunk, size_t place)
{
    return &packing->segment->pieces[packing->indexes[chunk * CHUNK_PIECES + place]];
}

static void write_table(const Packing *packing, size_t chunk, Buffer *table)
{
    for (size_t i = 0; i < pieces_in(packing, chunk); i++) {
        const Piece *piece = piece_at(packing, chunk, i);
        buffer_add(table, piece->hash.bytes, HASH_BYTES);
        buffer_add_number(table, 2, piece->extent.len);
    }
}

static void plan_chunk(Packing *packing, size_t chunk, Buffer *hooks)
{
    ObjectName *name = &packing->names[chunk];
    AUTO_BUFFER Buffer table = { 0 };
    int64_t hook;

    write_table(packing, chunk, &table);
    *name = object_name_new(packing->segment->store, buffer_bytes(&table));
    uint32_t number = manifest_add_chunk(&packing->segment->manifest, name);
    for (uint32_t i = 0, start = 0; i < pieces_in(packing, chunk); i++) {
        Piece *piece = piece_at(packing, chunk, i);
        piece->extent.chunk = number;
        piece->extent.start = start;
        start += piece->extent.len;
        if (hash_is_hook(&piece->hash, &hook)) {
            values_add(hooks, DB_INT(hook));
            values_add(hooks, DB_TEXT(name->text));
        }
    }
}

static bool send_chunk(void *context, size_t chunk, Error **err)
{
    const Packing *packing = context;
    const Segment *segment = packing->segment;
    AUTO_BUFFER Buffer content = { 0 };
    AUTO_BUFFER Buffer table = { 0 };

    if (!segment_read(segment, packing->indexes + chunk * CHUNK_PIECES, pieces_in(packing, chunk),
                      &content, err))
        return false;
    /* Other bundles will trust the table, so it must be true of what is sent. */
    for (size_t i = 0; i < pieces_in(packing, chunk); i++) {
        const Piece *piece = piece_at(packing, chunk, i);
        Hash hash = hash_of(segment->store,
                            (Bytes){ content.data + piece->extent.start, piece->extent.len });
        if (memcmp(&hash, &piece->hash, sizeof hash) != 0)
            return error_set(err, ERR_UNAVAILABLE, "%s changed while it was being stored",
                             segment->bundle->files[piece->extent.file].name);
    }
    write_table(packing, chunk, &table);
    return object_put(segment->store, &packing->names[chunk], buffer_bytes(&table),
                      buffer_bytes(&content), err);
}

bool segment_send(Segment *segment, Error **err)
{
    AUTO_FREE uint32_t *indexes = xcalloc(segment->count + 1, sizeof *indexes);
    AUTO_FREE ObjectName *names = xcalloc(segment->count / CHUNK_PIECES + 1, sizeof *names);
    AUTO_BUFFER Buffer hooks = { 0 };
    Packing packing = { segment, indexes, 0, names };

    for (uint32_t i = 0; i < segment->count; i++) {
        if (segment_lacks(segment, &segment->pieces[i]))
            indexes[packing.count++] = i;
    }
    size_t chunks = (packing.count + CHUNK_PIECES - 1) / CHUNK_PIECES;
    for (size_t i = 0; i < chunks; i++)
        plan_chunk(&packing, i, &hooks);
    return !chunks ||
           (bundle_claim_new(segment->store, segment->upload, names, chunks, err) &&
            workers_run(segment->store, chunks, send_chunk, &packing, err) &&
            (!hooks.len || bundle_add_hooks(segment->store, segment->upload, &hooks, err)));
}
