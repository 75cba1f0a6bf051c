/* Contexts that each serve one COPY, and may be compressed. */
#include "sandbox/build/inside.h"

static size_t count_of(const Build *build)
{
    return json_array_size(json_object_get(build->order, "uploads"));
}

bool contexts_take(Build *build, Error **err)
{
    const json_t *ids = json_object_get(build->order, "uploads");
    bool has_all = true;

    build->contexts = xcalloc(count_of(build) + 1, sizeof *build->contexts);
    for (size_t i = 0; i < count_of(build); i++) {
        Id id = id_of(json_string_value(json_array_get(ids, i)));
        build->contexts[i] = has_all ? uploads_take(build->service, build->org_id, id, err) : -1;
        has_all = build->contexts[i] >= 0;
    }
    return has_all;
}

void contexts_free(Build *build)
{
    for (size_t i = 0; build->contexts && i < count_of(build); i++)
        fd_close(&build->contexts[i]);
    free(TAKE(build->contexts));
}

static bool expand(Build *build, Error **err)
{
    AUTO_WORKSHOP Workshop workshop = WORKSHOP_INIT(build);
    AUTO_JSON json_t *report = workshop_start(&workshop, json_pack("{ss}", "kind", "expand"),
                                              build->upload, WORKSHOP_OFFLINE, NULL, err)
                                   ? workshop_finish(&workshop, err)
                                   : NULL;

    fd_close(&build->upload);
    build->upload = fd_take(&workshop.product);
    return report && (lseek(build->upload, 0, SEEK_SET) == 0 || error_errno(err, "rewind it"));
}

bool context_choose(Build *build, const json_t *instruction, TarIndex *index, Error **err)
{
    if (!json_object_get(instruction, "upload"))
        return true;
    tar_index_free(index);
    *index = (TarIndex){ 0 };
    fd_close(&build->upload);
    build->upload = fd_take(&build->contexts[json_get_int(instruction, "upload")]);
    return ((tar_is_at(build->upload, 0) || expand(build, err)) &&
            tar_index_read(build->upload, index, err)) ||
           error_wrap(err, "the uploaded files");
}
