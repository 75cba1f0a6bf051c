#include "template/tar_index.h"

#include <string.h>

#include "base/file.h"
#include "template/dockerfile/scope.h"

#define NAMES_MAX (128 * MIB)

enum { BLOCK = 256 << 10, LINKS_FOLLOWED_MAX = 40 };

typedef struct {
    TarIndex *index;
    size_t capacity;
    size_t name_bytes;
    json_t *places; /* of each name, its entry's position */
    Digester *digester;
    IndexEntry *current;
} Indexer;

static void entry_free(IndexEntry *each)
{
    free((char *)each->entry.name);
    free((char *)each->entry.link);
    free((void *)each->entry.attributes.data);
}

void tar_index_free(TarIndex *index)
{
    while (index->count)
        entry_free(&index->entries[--index->count]);
    free(TAKE(index->entries));
}

static IndexEntry *find_added(const Indexer *indexer, const char *name)
{
    const json_t *place = json_object_get(indexer->places, name);
    return place ? &indexer->index->entries[json_integer_value(place)] : NULL;
}

/* A later entry replaces an earlier one of the same name. */
static IndexEntry *put(Indexer *indexer, const char *name, IndexEntry wanted)
{
    TarIndex *index = indexer->index;
    Bytes attributes = wanted.entry.attributes;
    uint8_t *copy = attributes.len ? xcalloc(1, attributes.len) : NULL;

    wanted.entry.name = xstrdup(name);
    wanted.entry.link = xstrdup(wanted.entry.link);
    wanted.entry.attributes.data = copy ? memcpy(copy, attributes.data, attributes.len) : NULL;
    indexer->name_bytes += 2 * strlen(name) + strlen(wanted.entry.link) + attributes.len;

    IndexEntry *place = find_added(indexer, name);
    if (place) {
        entry_free(place);
    } else {
        if (!index->entries || index->count == indexer->capacity) {
            indexer->capacity = 2 * indexer->capacity + 64;
            index->entries = xrealloc(index->entries, indexer->capacity, sizeof *index->entries);
        }
        json_object_set_new_nocheck(indexer->places, name, json_integer((json_int_t)index->count));
        place = &index->entries[index->count++];
    }
    *place = wanted;
    return place;
}

static void add_directory(Indexer *indexer, const char *name)
{
    if (!find_added(indexer, name))
        put(indexer, name, (IndexEntry){ .entry = { TAR_DIRECTORY, .link = "", .mode = 0755 } });
}

static bool add_entry(Indexer *indexer, const TarReader *reader, Error **err)
{
    IndexEntry wanted = { reader->entry, .offset = (int64_t)reader->offset };
    AUTO_FREE char *framed = xasprintf("/%s/", wanted.entry.name);
    AUTO_FREE char *name = path_clean(wanted.entry.name);

    if (strstr(framed, "/../"))
        return error_set(err, ERR_INVALID, "the entry \"%s\" leads out of the archive",
                         wanted.entry.name);
    if (indexer->index->count >= INDEX_ENTRIES_MAX || indexer->name_bytes > NAMES_MAX)
        return error_set(err, ERR_TOO_LARGE, "it has more than %d entries, or %lld MiB of names",
                         INDEX_ENTRIES_MAX, NAMES_MAX / MIB);
    for (char *slash = name; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        add_directory(indexer, name);
    }
    if (wanted.entry.type == TAR_HARD_LINK) {
        AUTO_FREE char *target = path_clean(wanted.entry.link);
        IndexEntry *first = find_added(indexer, target);
        if (!first || first->entry.type == TAR_DIRECTORY)
            return error_set(err, ERR_INVALID, "\"%s\" is a hard link to no file in the archive",
                             name);
        first->is_linked = first->entry.type == TAR_FILE;
        wanted = *first;
    }
    IndexEntry *added = put(indexer, name, wanted);
    indexer->current = reader->entry.type == TAR_FILE ? added : NULL;
    return true;
}

static bool index_some(Indexer *indexer, TarReader *reader, Bytes data, Error **err)
{
    for (TarEvent event; (event = tar_read(reader, &data)) != TAR_NEED_MORE;) {
        if (event == TAR_DAMAGED)
            return error_set(err, ERR_INVALID, "it cannot be read as a tar: %s", reader->problem);
        if (event == TAR_GOT_ENTRY && !add_entry(indexer, reader, err))
            return false;
        if (event == TAR_GOT_DATA)
            digester_add(indexer->digester, reader->data);
        if (event == TAR_ENTRY_DONE && indexer->current)
            indexer->current->digest = digester_take(indexer->digester);
    }
    return true;
}

/* A slash sorts before all else. */
static int compare_names(const char *a, const char *b)
{
    while (*a && *a == *b)
        a++, b++;
    return (*a == '/' ? 1 : 2 * (uint8_t)*a) - (*b == '/' ? 1 : 2 * (uint8_t)*b);
}

static int compare_entries(const void *a, const void *b)
{
    return compare_names(((const IndexEntry *)a)->entry.name, ((const IndexEntry *)b)->entry.name);
}

bool tar_index_read(int fd, TarIndex *out, Error **err)
{
    AUTO_JSON json_t *places = json_object();
    AUTO_DIGESTER Digester *digester = digester_new();
    AUTO_TAR_READER TarReader reader = { 0 };
    AUTO_FREE uint8_t *block = xcalloc(1, BLOCK);
    Indexer indexer = { out, .places = places, .digester = digester };

    add_directory(&indexer, "");
    for (ssize_t got; (got = pread(fd, block, BLOCK, (off_t)reader.offset));) {
        if (got < 0)
            return error_errno(err, "read the archive");
        if (!index_some(&indexer, &reader, (Bytes){ block, (size_t)got }, err))
            return false;
    }
    qsort(out->entries, out->count, sizeof *out->entries, compare_entries);
    const char *problem = tar_explain_end(&reader);
    return !problem || error_set(err, ERR_INVALID, "it cannot be read as a tar: %s", problem);
}

static const IndexEntry *find(const TarIndex *index, const char *name)
{
    IndexEntry key = { .entry.name = name };
    return bsearch(&key, index->entries, index->count, sizeof key, compare_entries);
}

const IndexEntry *tar_index_resolve(const TarIndex *index, const char *path)
{
    AUTO_FREE char *name = path_clean(path);
    int links = 0;

    for (size_t at = 0; index->count && links < LINKS_FOLLOWED_MAX;) {
        at += strcspn(name + at, "/");
        AUTO_FREE char *part = xstrndup(name, at);
        const IndexEntry *found = find(index, part);
        if (!found || (found->entry.type != TAR_SYMLINK && !name[at++]))
            return found;
        if (found->entry.type != TAR_SYMLINK)
            continue;
        const char *link = found->entry.link;
        AUTO_FREE char *joined =
            xasprintf("%s/../%s/%s", *link == '/' ? "" : part, link, name + at);
        free(name);
        name = path_clean(joined);
        at = 0;
        links++;
    }
    return NULL;
}

const IndexEntry *tar_index_after(const TarIndex *index, const IndexEntry *top)
{
    const IndexEntry *next = top + 1;
    size_t len = strlen(top->entry.name);

    while (
        next < index->entries + index->count &&
        (!len || (text_after(next->entry.name, top->entry.name) && next->entry.name[len] == '/')))
        next++;
    return next;
}

bool tar_is_at(int fd, int64_t offset)
{
    AUTO_TAR_READER TarReader reader = { 0 };
    uint8_t block[TAR_BLOCK];
    Bytes header = { block, sizeof block };

    return fd_pread_all(fd, block, sizeof block, offset, NULL) && !bytes_all_zero(header) &&
           tar_read(&reader, &header) != TAR_DAMAGED;
}
