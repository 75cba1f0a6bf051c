/* Goes through a Dockerfile's stages: the target, and those that it turns out to need. */
#include <string.h>

#include "sandbox/build/inside.h"

/* Each stage that waits for another has its frames on the thread's stack. */
enum { STAGES_MAX = 100, SHOWN_MAX = 300 };

typedef struct {
    size_t first; /* its FROM */
    size_t end;
    char *name; /* or NULL */
    bool is_built;
    BuildStage stage;
} Section;

typedef struct {
    Build *build;
    const json_t *instructions;
    Scope globals;
    const json_t *given;
    TarIndex context;
    Section sections[STAGES_MAX];
    size_t count;
    bool has_blamed; /* the failure names its line */
} Plan;

static void plan_free(Plan **pointer)
{
    AUTO_FREE Plan *plan = *pointer;

    for (Section *section = plan->sections; section < plan->sections + plan->count; section++) {
        stage_rest(&section->stage);
        scope_free(&section->stage.scope);
        free(section->name);
    }
    scope_free(&plan->globals);
    tar_index_free(&plan->context);
}

static bool blame(Plan *plan, const json_t *instruction, Error **err)
{
    if (!plan->has_blamed)
        error_prefix(err, "line %d: %s", (int)json_get_int(instruction, "line"),
                     json_get_text(instruction, "name"));
    plan->has_blamed = true;
    return false;
}

/* Among the first `count`. */
static Section *find_section(Plan *plan, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++) {
        if (plan->sections[i].name && strcasecmp(plan->sections[i].name, name) == 0)
            return &plan->sections[i];
    }
    return NULL;
}

static bool add_section(Plan *plan, size_t first, Error **err)
{
    AUTO_JSON json_t *words =
        words_fields(json_get_text(json_array_get(plan->instructions, first), "text"));
    const char *keyword = json_string_value(json_array_get(words, 1));
    const char *name = json_string_value(json_array_get(words, 2));

    if (keyword && (json_array_size(words) != 3 || strcasecmp(keyword, "AS") != 0))
        return error_set(err, ERR_INVALID, "it takes IMAGE, or IMAGE AS NAME");
    if (name && find_section(plan, plan->count, name))
        return error_set(err, ERR_INVALID, "an earlier stage is named %s", name);
    if (plan->count == STAGES_MAX)
        return error_set(err, ERR_INVALID, "a Dockerfile can have %d stages", STAGES_MAX);
    plan->sections[plan->count++] =
        (Section){ first, .name = xstrdup(name), .stage.build = plan->build };
    return true;
}

static bool divide(Plan *plan, Error **err)
{
    for (size_t i = 0; i < json_array_size(plan->instructions); i++) {
        const json_t *instruction = json_array_get(plan->instructions, i);
        bool is_from = text_equal(json_get_text(instruction, "name"), "FROM");
        if (is_from ? !add_section(plan, i, err)
                    : !plan->count && !scope_apply(&plan->globals, instruction, err))
            return blame(plan, instruction, err);
        if (plan->count)
            plan->sections[plan->count - 1].end = i + 1;
    }
    return true;
}

static bool build_section(Plan *plan, Section *section, Error **err);

static void announce(const Plan *plan, size_t index)
{
    const json_t *instruction = json_array_get(plan->instructions, index);
    AUTO_BUFFER Buffer flags = { 0 };
    const char *name;
    const json_t *value;

    json_object_foreach (json_object_get(instruction, "flags"), name, value)
        buffer_printf(&flags, " --%s%s%s", name, json_string_length(value) ? "=" : "",
                      json_string_value(value));
    build_say(plan->build, "[%zu/%zu] %s%s %.*s", index + 1, json_array_size(plan->instructions),
              json_get_text(instruction, "name"), buffer_text(&flags), SHOWN_MAX,
              json_get_text(instruction, "text"));
}

static bool begin(Plan *plan, Section *section, Error **err)
{
    const json_t *instruction = json_array_get(plan->instructions, section->first);
    const char *text = json_get_text(instruction, "text");
    AUTO_FREE char *word = xstrndup(text, strcspn(text, " \t"));
    AUTO_FREE char *base = scope_expand(&plan->globals, word, err);
    AUTO_FREE char *platform =
        base ? scope_expand(&plan->globals,
                            json_get_text(json_object_get(instruction, "flags"), "platform"), err)
             : NULL;
    BuildStage *stage = &section->stage;

    if (!platform)
        return false;
    if (*platform && !text_after(platform, "linux/amd64") &&
        !text_equal(platform, "linux/x86_64") && !text_equal(platform, "amd64"))
        return error_set(err, ERR_INVALID,
                         "the platform %s is not supported: Berth runs linux/amd64", platform);
    Section *parent = find_section(plan, (size_t)(section - plan->sections), base);
    if (parent && !build_section(plan, parent, err))
        return false;
    announce(plan, section->first);
    stage->base = parent ? parent->stage.base : image_find(plan->build, base, err);
    if (!stage->base)
        return false;
    stage->snapshot = parent ? parent->stage.snapshot : (Id){ 0 };
    stage->scope = (Scope){ plan->globals.escape, plan->given, plan->globals.arguments,
                            parent ? json_copy(parent->stage.scope.arguments) : json_object(),
                            .config = parent ? json_deep_copy(parent->stage.scope.config)
                                             : config_of_template(stage->base) };
    stage->scope.starts_at_home =
        json_get_bool(json_object_get(plan->build->order, "plan"), "starts_at_home");
    /* An image that names no directory has that one. */
    if (json_get_bool(instruction, "is_image") &&
        text_equal(json_get_text(stage->scope.config, "workdir"), "/"))
        json_object_del(stage->scope.config, "workdir");
    return !json_object_get(stage->scope.config, "on_build") ||
           error_set(err, ERR_INVALID, "%s has ONBUILD triggers, which are not supported", base);
}

static bool copy(Plan *plan, Section *section, size_t index, Error **err)
{
    const json_t *instruction = json_array_get(plan->instructions, index);
    AUTO_FREE char *name = scope_expand(
        &section->stage.scope, json_get_text(json_object_get(instruction, "flags"), "from"), err);
    size_t earlier = (size_t)(section - plan->sections);
    BuildStage image = { .build = plan->build };
    uint64_t number;

    if (!name || !context_choose(plan->build, instruction, &plan->context, err))
        return false;
    bool is_number = parse_decimal(name, UINT32_MAX, &number);
    Section *other = is_number ? &plan->sections[MIN_OF(number, earlier)]
                               : find_section(plan, plan->count, name);
    if (other && other >= section)
        return error_set(err, ERR_INVALID, "--from=%s is not an earlier stage", name);
    if (other && !build_section(plan, other, err))
        return false;
    announce(plan, index);
    if (!other && *name && !(image.base = image_find(plan->build, name, err)))
        return false;

    BuildStage *from = other ? &other->stage : *name ? &image : NULL;
    bool is_copied = step_copy(&section->stage, instruction, from, &plan->context, err);
    if (from)
        stage_rest(from);
    return is_copied;
}

static bool carry_out(Plan *plan, Section *section, size_t index, Error **err)
{
    const json_t *instruction = json_array_get(plan->instructions, index);
    const char *name = json_get_text(instruction, "name");
    BuildStage *stage = &section->stage;

    plan->build->is_forced |= json_get_bool(instruction, "forces");
    if (text_equal(name, "FROM"))
        return begin(plan, section, err);
    if (text_equal(name, "COPY") || text_equal(name, "ADD"))
        return copy(plan, section, index, err);
    announce(plan, index);
    if (text_equal(name, "RUN"))
        return step_run(stage, instruction, err);
    return scope_apply(&stage->scope, instruction, err) &&
           (!text_equal(name, "WORKDIR") || step_workdir(stage, err));
}

static bool build_section(Plan *plan, Section *section, Error **err)
{
    for (size_t i = section->first; i < section->end && !section->is_built; i++) {
        if (!build_goes_on(plan->build, err) || !carry_out(plan, section, i, err))
            return blame(plan, json_array_get(plan->instructions, i), err);
    }
    section->is_built = true;
    return true;
}

static const Template *files_of(BuildStage *stage, Error **err)
{
    Build *build = stage->build;
    AUTO_FREE char *key = xasprintf("export:%s", stage->snapshot.text);
    const Template *files =
        id_is_set(stage->snapshot)
            ? build_keep(build, library_recall(build->service, build->org_id, key))
            : stage->base;
    FileAccess access;

    if (files)
        return files;
    files = stage_make_workdir(stage, "", err) && stage_access(stage, &access, err)
                ? image_export(build, &access, stage->scope.config, err)
                : NULL;
    return files && library_remember(build->service, build->org_id, key, files, err) ? files : NULL;
}

static json_t *platform_arguments(void)
{
    return json_pack("{ss ss ss ss ss ss ss ss}", "TARGETPLATFORM", "linux/amd64", "TARGETOS",
                     "linux", "TARGETARCH", "amd64", "TARGETVARIANT", "", "BUILDPLATFORM",
                     "linux/amd64", "BUILDOS", "linux", "BUILDARCH", "amd64", "BUILDVARIANT", "");
}

const Template *dockerfile_build(Build *build, json_t **config, Error **err)
{
    const json_t *parsed = json_object_get(build->order, "plan");
    const char *wanted = json_get_text(build->order, "target");
    __attribute__((cleanup(plan_free))) Plan *plan = xcalloc(1, sizeof *plan);

    plan->build = build;
    plan->instructions = json_object_get(parsed, "instructions");
    plan->given = json_object_get(build->order, "arguments");
    plan->globals = (Scope){ *json_get_text(parsed, "escape"), plan->given, NULL,
                             platform_arguments(), .config = json_object() };
    if (build->upload >= 0 && !tar_index_read(build->upload, &plan->context, err)) {
        error_prefix(err, "the context");
        return NULL;
    }
    if (!divide(plan, err))
        return NULL;

    Section *target =
        wanted ? find_section(plan, plan->count, wanted) : &plan->sections[plan->count - 1];
    if (!target)
        error_fill(err, ERR_INVALID, "the Dockerfile has no stage named %s", wanted);
    if (!target || !build_section(plan, target, err))
        return NULL;
    *config = json_deep_copy(target->stage.scope.config);
    return files_of(&target->stage, err);
}
