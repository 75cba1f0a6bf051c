/* What COPY and ADD take. */
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <string.h>
#include <sys/mman.h>

#include "base/file.h"
#include "sandbox/build/inside.h"
#include "sandbox/capacity.h"
#include "sandbox/egress/inside.h"

#define WILDCARDS "*?["

enum { MATCHES_MAX = 10000 };

void sources_free(Source **list)
{
    while (*list) {
        AUTO_FREE Source *source = *list;
        *list = source->next;
        if (source->owns_file)
            fd_close(&source->file);
        tar_index_free(&source->own_index);
        free(source->name);
    }
}

static const char *last_part(const char *path)
{
    return text_after(strrchr(path, '/') ?: "", "/") ?: path;
}

static Source *append(Source **list, const char *path, int file, bool owns_file)
{
    Source *source = xcalloc(1, sizeof *source);

    *source = (Source){ file, .name = xstrdup(last_part(path)), .owns_file = owns_file };
    while (*list)
        list = &(*list)->next;
    return *list = source;
}

/* Adds the names in a directory. One that is missing has none. */
typedef bool Lister(const void *place, const char *directory, json_t *names, Error **err);

static bool match_part(Lister *list, const void *place, const char *path, const char *part,
                       json_t *out, Error **err)
{
    AUTO_JSON json_t *names = json_array();
    bool is_pattern = strpbrk(part, WILDCARDS);

    if (is_pattern && strlen(part) > NAME_MAX)
        return error_set(err, ERR_INVALID, "a name with a wildcard can have %d bytes", NAME_MAX);
    if (!is_pattern)
        json_array_append_new(names, json_string_nocheck(part));
    else if (!list(place, path, names, err))
        return false;
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (is_pattern && !text_equal(part, name) && fnmatch(part, name, 0) != 0)
            continue;
        AUTO_FREE char *joined = xasprintf("%s/%s", path, name);
        if (strlen(joined) >= PATH_MAX)
            return error_set(err, ERR_INVALID, "a source's path can have %d bytes", PATH_MAX - 1);
        json_array_append_new(out, json_string_nocheck(joined));
    }
    return json_array_size(out) <= MATCHES_MAX ||
           error_set(err, ERR_INVALID, "a pattern can match %d paths", MATCHES_MAX);
}

/* One name with a wildcard, or all the names up to the next such: each part costs a pass over the
 * paths so far. NULL after the last. */
static char *take_part(char **rest)
{
    char *part = *rest;
    char *wildcard = part ? strpbrk(part, WILDCARDS) : NULL;
    char *slash =
        wildcard ? memrchr(part, '/', (size_t)(wildcard - part)) ?: strchr(wildcard, '/') : NULL;

    *rest = slash ? slash + 1 : NULL;
    if (slash)
        *slash = '\0';
    return part;
}

/* What follows the last wildcard need not exist. */
static json_t *match(Lister *list, const void *place, const char *pattern, Error **err)
{
    AUTO_FREE char *clean = path_clean(pattern);
    AUTO_JSON json_t *paths = json_pack("[s]", "");

    for (char *rest = clean, *part; (part = take_part(&rest));) {
        AUTO_JSON json_t *above = paths;
        paths = json_array();
        for (size_t i = 0; i < json_array_size(above); i++) {
            if (!match_part(list, place, json_string_value(json_array_get(above, i)), part, paths,
                            err))
                return NULL;
        }
    }
    return TAKE(paths);
}

/* Links can make a small tree endless, so a match must end with its build. */
typedef struct {
    const Build *build;
    const TarIndex *context;
    FileAccess stage;
} Place;

static bool list_context(const void *argument, const char *directory, json_t *names, Error **err)
{
    const Place *place = argument;
    const TarIndex *index = place->context;

    if (!build_goes_on(place->build, err))
        return false;
    const IndexEntry *top = tar_index_resolve(index, directory);
    if (!top)
        return true;
    for (const IndexEntry *each = top + 1, *end = tar_index_after(index, top); each < end;
         each = tar_index_after(index, each))
        json_array_append_new(names, json_string_nocheck(last_part(each->entry.name)));
    return true;
}

bool sources_from_context(Source **list, const Build *build, const TarIndex *context,
                          const char *pattern, Error **err)
{
    AUTO_JSON json_t *paths =
        match(list_context, &(Place){ build, .context = context }, pattern, err);

    for (size_t i = 0; i < json_array_size(paths); i++) {
        if (!build_goes_on(build, err))
            return false;
        const char *path = json_string_value(json_array_get(paths, i));
        const IndexEntry *top = tar_index_resolve(context, path);
        if (!top && !strpbrk(pattern, WILDCARDS))
            return error_set(err, ERR_NOT_FOUND,
                             "%s is not in the context, or .dockerignore leaves it out", pattern);
        if (!top)
            continue;
        Source *source = append(list, path, build->upload, false);
        source->top = top;
        source->end = tar_index_after(context, top);
        source->may_be_archive = top->entry.type == TAR_FILE;
        list = &source->next;
    }
    return paths != NULL;
}

static void note_name(void *names, const FileEntry *entry)
{
    json_array_append_new(names, json_string_nocheck(last_part(entry->path)));
}

static bool list_guest(const void *argument, const char *directory, json_t *names, Error **err)
{
    const Place *place = argument;
    AUTO_FREE char *path = xasprintf("%s/", directory);
    AUTO_ERROR Error *failure = NULL;

    if (!build_goes_on(place->build, err))
        return false;
    return files_visit(&place->stage, &(FileRequest){ FILE_LIST, .length = 1, .path = path },
                       note_name, names, &failure) ||
           failure->kind == ERR_NOT_FOUND || failure->kind == ERR_CONFLICT ||
           error_move(err, &failure);
}

json_t *sources_match_in_stage(BuildStage *stage, const char *pattern, Error **err)
{
    Place place = { .build = stage->build };
    return stage_access(stage, &place.stage, err) ? match(list_guest, &place, pattern, err) : NULL;
}

/* Takes the file. */
static bool append_archive(Source **list, const char *path, int file, Error **err)
{
    Source *source = append(list, path, file, true);

    if (!tar_index_read(file, &source->own_index, err))
        return error_wrap(err, "%s", path);
    source->top = source->own_index.entries;
    source->end = source->top + source->own_index.count;
    source->keeps_owners = true;
    return true;
}

bool source_from_stage(Source **list, BuildStage *stage, const char *path, Error **err)
{
    Service *service = stage->build->service;
    int64_t room = service->settings.max_template_mib * MIB;
    AUTO_CLOSE int file = library_make_file(service, NULL, err);
    AUTO_DOWNLOAD Download download = { 0 };
    FileAccess access;

    if (file < 0 || !build_goes_on(stage->build, err) || !stage_access(stage, &access, err) ||
        !download_begin(&download, &access, &(FileRequest){ FILE_PACK, FILE_EXACT, .path = path },
                        err))
        return false;
    for (Bytes piece; download_next(&download, &piece, err);) {
        if (!piece.len)
            return append_archive(list, path, fd_take(&file), err);
        if ((room -= (int64_t)piece.len) < 0 || capacity_disk_is_short(service->capacity))
            return error_set(err, ERR_TOO_LARGE,
                             "%s is more than --max-template-mib or the host's disk allows", path);
        if (!build_goes_on(stage->build, err) || !fd_write_all(file, piece.data, piece.len, err))
            break;
    }
    return false;
}

/* Takes the file. */
static Source *append_file(Source **list, const char *name, int file, mode_t mode, Error **err)
{
    Source *source = append(list, name, file, true);

    source->own_entry.entry = (TarEntry){ TAR_FILE,
                                          "",
                                          "",
                                          mode,
                                          .size = lseek(file, 0, SEEK_END),
                                          .modified = timespec_of(clock_wall()) };
    source->top = &source->own_entry;
    source->end = source->top + 1;
    lseek(file, 0, SEEK_SET);
    return digest_of_file(file, &source->own_entry.digest, err) ? source : NULL;
}

bool source_from_text(Source **list, const char *name, const char *text, Error **err)
{
    AUTO_CLOSE int file = memfd_create("heredoc", MFD_CLOEXEC);

    return (file >= 0 || error_errno(err, "keep the heredoc")) &&
           fd_write_all(file, text, strlen(text), err) &&
           append_file(list, name, fd_take(&file), 0644, err);
}

bool source_from_url(Source **list, Build *build, const char *url, const char *checksum,
                     Error **err)
{
    AUTO_SANDBOX_RECORD SandboxRecord policy = build_sandbox_record(build);
    AUTO_WORKSHOP Workshop workshop = WORKSHOP_INIT(build);
    json_t *profiles = json_object_get(json_object_get(build->order, "builder"), "profiles");
    AUTO_FREE char *path = xstrndup(url, strcspn(url, "?#"));
    AUTO_JSON json_t *report =
        egress_furnish(build->service, &policy, profiles, err) &&
                workshop_start(&workshop,
                               json_pack("{ss so}", "kind", "fetch", "url", json_text(url)), -1,
                               WORKSHOP_BEHIND_GATEWAY, &policy, err)
            ? workshop_finish(&workshop, err)
            : NULL;
    const Source *source = report ? append_file(list, *last_part(path) ? path : "download",
                                                fd_take(&workshop.product), 0600, err)
                                  : NULL;

    if (!source)
        return error_wrap(err, "%s", path);
    return !*checksum || text_equal(text_after(checksum, "sha256:"), source->top->digest.hex) ||
           error_set(err, ERR_INVALID, "%s has the digest sha256:%s, not %s", path,
                     source->top->digest.hex, checksum);
}

static bool is_compressed(const Source *source)
{
    static const char *const marks[] = { "\x1f\x8b", "BZh", "\3757zXZ", "\x28\xb5\x2f\xfd" };
    char start[8] = "";

    if (source->top->entry.size < (int64_t)sizeof start ||
        !fd_pread_all(source->file, start, sizeof start - 1, source->top->offset, NULL))
        return false;
    for (size_t i = 0; i < COUNT_OF(marks); i++) {
        if (text_after(start, marks[i]))
            return true;
    }
    return false;
}

static int copy_out(Service *service, const Source *source, Error **err)
{
    AUTO_CLOSE int copy = library_make_file(service, NULL, err);
    off_t from = source->top->offset;

    for (off_t to = 0, size = source->top->entry.size; copy >= 0 && to < size;) {
        if (copy_file_range(source->file, &from, copy, &to, (size_t)(size - to), 0) <= 0) {
            error_fill_errno(err, "copy %s", source->name);
            return -1;
        }
    }
    return fd_take(&copy);
}

bool source_unpacked(Source **list, Build *build, const Source *archive, Error **err)
{
    bool is_plain =
        archive->top->entry.size >= TAR_BLOCK && tar_is_at(archive->file, archive->top->offset);
    AUTO_WORKSHOP Workshop workshop = WORKSHOP_INIT(build);

    if (!is_plain && !is_compressed(archive))
        return true;
    AUTO_CLOSE int copy = copy_out(build->service, archive, err);
    if (copy < 0 || is_plain)
        return copy >= 0 && append_archive(list, archive->name, fd_take(&copy), err);

    AUTO_JSON json_t *report = workshop_start(&workshop, json_pack("{ss}", "kind", "expand"), copy,
                                              WORKSHOP_OFFLINE, NULL, err)
                                   ? workshop_finish(&workshop, err)
                                   : NULL;
    if (!report)
        return error_wrap(err, "%s", archive->name);
    return !tar_is_at(workshop.product, 0) ||
           append_archive(list, archive->name, fd_take(&workshop.product), err);
}

bool sources_digest(const Source *list, const Build *build, Digest *out, Error **err)
{
    AUTO_DIGESTER Digester *digester = digester_new();

    for (; list; list = list->next) {
        if (!build_goes_on(build, err))
            return false;
        for (const IndexEntry *each = list->top; each < list->end; each++) {
            const TarEntry *entry = &each->entry;
            AUTO_BUFFER Buffer line = { 0 };
            buffer_printf(&line, "%s%c%s%c%s%c%c %o %s %d %zu\n", list->name, 0, entry->name, 0,
                          entry->link, 0, entry->type, entry->mode, each->digest.hex,
                          each->is_linked, entry->attributes.len);
            digester_add(digester, buffer_bytes(&line));
            digester_add(digester, entry->attributes);
        }
    }
    *out = digester_take(digester);
    return true;
}
