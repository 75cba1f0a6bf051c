/* COPY, ADD and WORKDIR: each sends the guest archives whose names start at its root. */
#include <string.h>

#include "base/file.h"
#include "sandbox/build/inside.h"

enum { BLOCK = 128 << 10, SOURCES_MAX = 20000, SOURCE_FILES_MAX = 100 };

typedef struct {
    char *target; /* absolute */
    bool target_is_directory;
    char *owner; /* or "" */
    int mode;    /* or -1 */
    bool unpacks;
    Source *sources;
    BuildStage *from;
    json_t *patterns; /* in that stage */
    FileAccess access;
} Copy;

static void copy_free(Copy *copy)
{
    free(copy->target);
    free(copy->owner);
    sources_free(&copy->sources);
    json_decref(copy->patterns);
}

static bool send_content(Upload *upload, const Source *source, const IndexEntry *file, Error **err)
{
    AUTO_FREE uint8_t *block = xrealloc(NULL, 1, BLOCK);

    for (int64_t at = 0; at < file->entry.size; at += BLOCK) {
        size_t len = (size_t)MIN_OF(file->entry.size - at, BLOCK);
        if (!fd_pread_all(source->file, block, len, file->offset + at, err) ||
            !upload_write(upload, (Bytes){ block, len }, err))
            return false;
    }
    return upload_write(upload, tar_padding((uint64_t)file->entry.size), err);
}

/* `links` has the first name of each file that has several, by its offset. */
static bool send_entry(Upload *upload, const Copy *copy, const Source *source,
                       const IndexEntry *each, const char *name, json_t *links, Error **err)
{
    AUTO_FREE char *place = xasprintf("%lld", (long long)each->offset);
    AUTO_BUFFER Buffer header = { 0 };
    TarEntry entry = each->entry;

    entry.name = name;
    entry.mode = copy->mode < 0 ? entry.mode : (mode_t)copy->mode;
    if (!source->keeps_owners)
        entry.uid = entry.gid = 0;
    if (each->is_linked && json_get_text(links, place))
        entry =
            (TarEntry){ .type = TAR_HARD_LINK, .name = name, .link = json_get_text(links, place) };
    else if (each->is_linked)
        json_object_set_new(links, place, json_string_nocheck(name));
    tar_add_header(&header, &entry);
    return upload_write(upload, buffer_bytes(&header), err) &&
           (entry.type != TAR_FILE || send_content(upload, source, each, err));
}

static bool begin(Upload *upload, const Copy *copy, const char *directory, Error **err)
{
    /* To Docker a bare number is also the gid, whatever /etc/passwd says. */
    bool is_number = *copy->owner && !copy->owner[strspn(copy->owner, "0123456789")];
    AUTO_FREE char *owner =
        is_number ? xasprintf("%s:%s", copy->owner, copy->owner) : xstrdup(copy->owner);

    return upload_begin(
        upload, &copy->access,
        &(FileRequest){ FILE_UNPACK, FILE_EXACT, .path = directory, .new_path = owner }, err);
}

static bool finish(Upload *upload, Error **err)
{
    FileTotals totals;
    return upload_write(upload, tar_end_marker(), err) && upload_finish(upload, &totals, err);
}

static bool send_source(BuildStage *stage, const Copy *copy, const Source *source, Error **err)
{
    bool is_tree = source->top->entry.type == TAR_DIRECTORY;
    bool goes_inside = is_tree || copy->target_is_directory;
    size_t skipped = strlen(source->top->entry.name);
    AUTO_JSON json_t *links = json_object();
    AUTO_UPLOAD Upload upload = { 0 };

    if (!begin(&upload, copy, goes_inside ? copy->target : "/", err))
        return false;
    for (const IndexEntry *each = source->top + is_tree; each < source->end; each++) {
        AUTO_FREE char *name = goes_inside
                                   ? xasprintf("%s/%s", copy->target,
                                               is_tree ? each->entry.name + skipped : source->name)
                                   : xstrdup(copy->target);
        if (!build_goes_on(stage->build, err) ||
            !send_entry(&upload, copy, source, each, name, links, err))
            return false;
    }
    return finish(&upload, err);
}

static void pass_over(void *context, const FileEntry *entry)
{
    (void)context;
    (void)entry;
}

static bool look_at_target(Copy *copy, bool has_several, Error **err)
{
    AUTO_FREE char *inside = xasprintf("%s/.", copy->target);

    copy->target_is_directory =
        copy->target_is_directory ||
        files_visit(&copy->access, &(FileRequest){ FILE_STAT, .path = inside }, pass_over, NULL,
                    NULL);
    return copy->target_is_directory || !has_several ||
           error_set(err, ERR_INVALID,
                     "with several sources, the target must be a directory and end with /");
}

static bool copy_from_stage(BuildStage *stage, Copy *copy, const char *pattern, Error **err)
{
    AUTO_JSON json_t *paths = sources_match_in_stage(copy->from, pattern, err);

    if (!paths || !look_at_target(
                      copy, json_array_size(paths) > 1 || json_array_size(copy->patterns) > 1, err))
        return false;
    for (size_t i = 0; i < json_array_size(paths); i++) {
        AUTO_SOURCES Source *source = NULL;
        AUTO_ERROR Error *failure = NULL;
        if (source_from_stage(&source, copy->from, json_string_value(json_array_get(paths, i)),
                              &failure)) {
            if (!send_source(stage, copy, source, err))
                return false;
        } else if (failure->kind != ERR_NOT_FOUND || !strpbrk(pattern, "*?[")) {
            return error_move(err, &failure);
        }
    }
    return true;
}

static bool copy_all(BuildStage *stage, void *context, Error **err)
{
    Copy *copy = context;

    if (!stage_access(stage, &copy->access, err) ||
        !look_at_target(copy, copy->sources && copy->sources->next, err))
        return false;
    for (size_t i = 0; i < json_array_size(copy->patterns); i++) {
        if (!copy_from_stage(stage, copy, json_string_value(json_array_get(copy->patterns, i)),
                             err))
            return false;
    }
    for (const Source *source = copy->sources; source; source = source->next) {
        AUTO_SOURCES Source *content = NULL;
        if ((copy->unpacks && source->may_be_archive &&
             !source_unpacked(&content, stage->build, source, err)) ||
            !send_source(stage, copy, content ? content : source, err))
            return false;
    }
    return true;
}

static bool add_heredoc(BuildStage *stage, Copy *copy, const json_t *heredoc, Error **err)
{
    const char *content = json_get_text(heredoc, "content");
    AUTO_FREE char *text = json_get_bool(heredoc, "expands")
                               ? scope_expand_heredoc(&stage->scope, content, err)
                               : xstrdup(content);

    return text && source_from_text(&copy->sources, json_get_text(heredoc, "name"), text, err);
}

static bool add_source(BuildStage *stage, Copy *copy, const char *word, const char *checksum,
                       const TarIndex *context, Error **err)
{
    AUTO_FREE char *path = scope_expand(&stage->scope, word, err);

    if (!path)
        return false;
    bool is_url = text_after(path, "http://") || text_after(path, "https://");
    const char *suffix = is_url ? strstr(path, ".git") : NULL;
    if (is_url && !copy->unpacks)
        return error_set(err, ERR_INVALID, "only ADD takes a URL");
    if (copy->unpacks && (text_after(path, "git@") || text_after(path, "git://") ||
                          (suffix && (!suffix[strlen(".git")] || suffix[strlen(".git")] == '#'))))
        return error_set(err, ERR_INVALID,
                         "ADD of a Git repository is not supported; RUN git clone instead");
    if (is_url)
        return source_from_url(&copy->sources, stage->build, path, checksum, err);
    if (*checksum)
        return error_set(err, ERR_INVALID, "--checksum goes only with a URL");
    return copy->from ? json_array_append_new(copy->patterns, json_text(path)) == 0
                      : sources_from_context(&copy->sources, stage->build, context, path, err);
}

static bool read_options(Scope *scope, const json_t *flags, const char *target, Copy *copy,
                         Error **err)
{
    AUTO_FREE char *mode = scope_expand(scope, json_get_text(flags, "chmod"), err);
    AUTO_FREE char *path = mode ? scope_expand(scope, target, err) : NULL;

    if (!path || !(copy->owner = scope_expand(scope, json_get_text(flags, "chown"), err)))
        return false;
    const char *last_part = text_after(strrchr(path, '/') ?: "", "/") ?: path;
    copy->target = scope_path(scope, path);
    copy->target_is_directory = !*last_part || text_equal(last_part, ".");
    copy->mode = *mode ? (int)strtol(mode, NULL, 8) : -1;
    return (!mode[strspn(mode, "01234567")] && strlen(mode) <= 5 && copy->mode <= ALLPERMS) ||
           error_set(err, ERR_INVALID, "--chmod takes an octal mode, from 0 to 7777");
}

static bool check_count(const Source *list, Error **err)
{
    for (int count = 1, files = 0; list; list = list->next, count++) {
        if (count > SOURCES_MAX || (files += list->owns_file) > SOURCE_FILES_MAX)
            return error_set(err, ERR_INVALID,
                             "one instruction can take %d sources, and %d heredocs and URLs",
                             SOURCES_MAX, SOURCE_FILES_MAX);
    }
    return true;
}

bool step_copy(BuildStage *stage, const json_t *instruction, BuildStage *from,
               const TarIndex *context, Error **err)
{
    const json_t *flags = json_object_get(instruction, "flags");
    const json_t *heredocs = json_object_get(instruction, "heredocs");
    json_t *list = json_object_get(instruction, "list");
    AUTO_JSON json_t *words =
        list ? json_incref(list) : words_fields(json_get_text(instruction, "text"));
    AUTO_FREE char *checksum = scope_expand(&stage->scope, json_get_text(flags, "checksum"), err);
    __attribute__((cleanup(copy_free)))
    Copy copy = { .unpacks = text_equal(json_get_text(instruction, "name"), "ADD"),
                  .from = from,
                  .patterns = json_array() };
    size_t count = json_array_size(words);

    if (count < 2)
        return error_set(err, ERR_INVALID, "it needs a source and a target");
    if (!checksum || !read_options(&stage->scope, flags,
                                   json_string_value(json_array_get(words, count - 1)), &copy, err))
        return false;
    for (size_t i = 0, next = 0; i + 1 < count; i++) {
        const char *word = json_string_value(json_array_get(words, i));
        const json_t *heredoc = json_array_get(heredocs, next);
        bool is_heredoc = text_equal(word, json_get_text(heredoc, "marker"));
        next += is_heredoc;
        i += is_heredoc && json_get_bool(heredoc, "is_apart");
        if (!(is_heredoc ? add_heredoc(stage, &copy, heredoc, err)
                         : add_source(stage, &copy, word, checksum, context, err)) ||
            !check_count(copy.sources, err))
            return false;
    }

    Digest digest;
    if (!sources_digest(copy.sources, stage->build, &digest, err))
        return false;
    AUTO_FREE char *origin = from ? stage_key(from) : NULL;
    return stage_step(stage,
                      json_pack("[o b o i b s s? O]", json_text(copy.target),
                                copy.target_is_directory, json_text(copy.owner), copy.mode,
                                copy.unpacks, digest.hex, origin, copy.patterns),
                      copy_all, &copy, err);
}

bool stage_make_workdir(BuildStage *stage, const char *owner, Error **err)
{
    __attribute__((cleanup(copy_free)))
    Copy copy = { scope_path(&stage->scope, "."), .owner = xstrdup(owner) };
    AUTO_UPLOAD Upload upload = { 0 };

    return stage_access(stage, &copy.access, err) && begin(&upload, &copy, copy.target, err) &&
           finish(&upload, err);
}

static bool make_workdir(BuildStage *stage, void *unused, Error **err)
{
    (void)unused;
    return stage_make_workdir(stage, scope_user(&stage->scope), err);
}

bool step_workdir(BuildStage *stage, Error **err)
{
    AUTO_FREE char *path = scope_path(&stage->scope, ".");

    return stage_step(stage, json_pack("[ss]", path, scope_user(&stage->scope)), make_workdir, NULL,
                      err);
}
