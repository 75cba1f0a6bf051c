/* From the steps that E2B's builder sends to an order for Berth's. */
#include <string.h>

#include "api/base64.h"
#include "api/e2b/inside.h"
#include "base/embed.h"
#include "store/digest.h"
#include "template/dockerfile/parse.h"

#define READY_TIME (10 * MINUTE)
#define HUB "docker.io"

extern const EmbeddedFile e2b_files[];

enum { ARGUMENTS_MAX = 1024, ARGUMENT_MAX = 100 << 10, USER_MAX = 64 };

typedef struct {
    const char *template;
    json_t *instructions;
    json_t *uploads;
    const char *user;
    int line;
    bool forces;
} Plan;

Id e2b_upload_id(const char *template, const char *files_hash)
{
    AUTO_FREE char *both = xasprintf("%s/%s", template, files_hash);
    char digest[DIGEST_TEXT_SIZE];
    Id id = { 0 };

    digest_text(bytes_of_text(both), digest);
    id_parse_bare(digest, &id);
    return id;
}

/* The plan owns it. */
static json_t *add(Plan *plan, const char *name, const char *text)
{
    json_t *instruction = json_pack("{si ss ss s{} s[] sb}", "line", plan->line, "name", name,
                                    "text", text, "flags", "heredocs", "forces", plan->forces);

    json_array_append_new(plan->instructions, instruction);
    return instruction;
}

/* One word that a Dockerfile takes as it is; with `expands`, but for its variables. */
static char *quoted(const char *text, bool expands)
{
    Buffer word = { 0 };

    buffer_add_text(&word, "\"");
    for (; *text; text++)
        buffer_printf(&word, "%s%c", strchr(expands ? "\"\\" : "\"\\$", *text) ? "\\" : "", *text);
    buffer_add_text(&word, "\"");
    return buffer_take_text(&word);
}

static json_t *shell_command(const char *text)
{
    return json_pack("[ssss]", "/bin/sh", "-c",
                     "[ ! -x /bin/bash ] || exec /bin/bash -c \"$0\"; exec /bin/sh -c \"$0\"",
                     text);
}

static void add_script(Plan *plan, const char *what, const char *script, const char *argument)
{
    Bytes text = embedded_find(e2b_files, script)->content;

    json_object_update_new(add(plan, "RUN", what),
                           json_pack("{s[sss%ss] ss}", "list", "/bin/sh", "-c", text.data, text.len,
                                     script, argument, "user", "0"));
}

static bool add_user(Plan *plan, const char *name, Error **err)
{
    static const char letters[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-:";

    if (!*name || *name == '-' || strlen(name) > USER_MAX || name[strspn(name, letters)])
        return error_set(err, ERR_INVALID, "a user's name is letters, digits and ._-");
    if (!text_equal(name, "root") && !strchr(name, ':') && name[strspn(name, "0123456789")])
        add_script(plan, "(make the user if it is missing)", "add_user.sh", name);
    add(plan, "USER", name);
    plan->user = name;
    return true;
}

/* The upload holds just what a pattern matched, so that is the directory above its first wildcard.
 */
static char *source_of(const char *pattern)
{
    size_t len = strcspn(pattern, "*?[{");

    if (!pattern[len])
        return quoted(pattern, false);
    while (len && pattern[len - 1] != '/')
        len--;
    AUTO_FREE char *directory = xasprintf("%.*s.", (int)len, pattern);
    return quoted(directory, false);
}

static const char *argument(const json_t *args, size_t index)
{
    return json_string_value(json_array_get(args, index)) ?: "";
}

static bool add_copy(Plan *plan, const Fields *step, const json_t *args, Error **err)
{
    AUTO_FREE char *source = source_of(argument(args, 0));
    AUTO_FREE char *target = quoted(argument(args, 1), false);
    AUTO_FREE char *text = xasprintf("%s %s", argument(args, 0), argument(args, 1));
    const char *hash = NULL;

    if (!field_text(step, "filesHash", FIELD_REQUIRED, 1, E2B_NAME_MAX, &hash, err))
        return false;
    json_object_update_new(add(plan, "COPY", text),
                           json_pack("{s[ss] s{ss ss*} si}", "list", source, target, "flags",
                                     "chown", *argument(args, 2) ? argument(args, 2) : plan->user,
                                     "chmod", *argument(args, 3) ? argument(args, 3) : NULL,
                                     "upload", (int)json_array_size(plan->uploads)));
    json_array_append_new(plan->uploads, json_id("", e2b_upload_id(plan->template, hash)));
    return true;
}

static void add_variables(Plan *plan, const json_t *args)
{
    for (size_t i = 0; i < json_array_size(args); i += 2) {
        AUTO_FREE char *name = quoted(argument(args, i), false);
        AUTO_FREE char *value = quoted(argument(args, i + 1), true);
        AUTO_FREE char *text = xasprintf("%s=%s", name, value);
        add(plan, "ENV", text);
    }
}

static bool add_step(Plan *plan, const Fields *step, Error **err)
{
    static const char *const types[] = { "COPY", "ENV", "RUN", "WORKDIR", "USER", NULL };
    enum { COPY, ENV, RUN, WORKDIR, USER };
    json_t *args = NULL;
    int type = 0;

    if (!field_enum(step, "type", FIELD_REQUIRED, types, &type, err) ||
        !field_array(step, "args", FIELD_REQUIRED, type <= ENV ? 2 : 1, ARGUMENTS_MAX, &args,
                     err) ||
        !field_bool(step, "force", FIELD_OPTIONAL, &plan->forces, err))
        return false;
    for (size_t i = 0; i < json_array_size(args); i++) {
        const json_t *each = json_array_get(args, i);
        if (!json_is_null(each) && (!json_is_string(each) || json_string_has_nul(each) ||
                                    json_string_length(each) > ARGUMENT_MAX))
            return field_fail(step, "args", err, ERR_INVALID,
                              "must be strings of at most %d KiB, with no NUL", ARGUMENT_MAX >> 10);
    }
    if (type == COPY)
        return add_copy(plan, step, args, err);
    if (type == USER)
        return add_user(plan, argument(args, 0), err);

    AUTO_FREE char *path = quoted(argument(args, 0), false);
    if (type == ENV)
        add_variables(plan, args);
    else if (type == WORKDIR)
        add(plan, "WORKDIR", path);
    else
        json_object_update_new(add(plan, "RUN", argument(args, 0)),
                               json_pack("{so ss*}", "list", shell_command(argument(args, 0)),
                                         "user", *argument(args, 1) ? argument(args, 1) : NULL));
    return true;
}

/* With its registry, so that no template of the same name can stand in for it. */
static char *qualified(const char *image)
{
    size_t first = strcspn(image, "/");
    bool has_host =
        image[first] && (strcspn(image, ".:") < first || text_after(image, "localhost/"));

    return xasprintf("%s%s", has_host ? "" : image[first] ? HUB "/" : HUB "/library/", image);
}

/* E2B's own images need its daemon, and Berth has their like built in. */
static const char *builtin_for(const char *image)
{
    static const char *const likes[][2] = {
        { HUB "/e2bdev/base", "base" }, { HUB "/e2bdev/code-interpreter", "code-interpreter-v1" }
    };

    for (size_t i = 0; i < COUNT_OF(likes); i++) {
        const char *rest = text_after(image, likes[i][0]);
        if (rest && (!*rest || text_equal(rest, ":latest")))
            return likes[i][1];
    }
    return NULL;
}

static bool read_registry(const Fields *body, const char *image, json_t *order, Error **err)
{
    static const char *const types[] = { "registry", "gcp", "aws", NULL };
    enum { REGISTRY, GCP, AWS };
    const char *user = "_json_key";
    const char *password = NULL;
    AUTO_BUFFER Buffer digits = { 0 };
    int type = 0;
    Fields in;

    if (!field_object(body, "fromImageRegistry", FIELD_OPTIONAL, &in, err) || !in.object)
        return !*err;
    if (!field_enum(&in, "type", FIELD_REQUIRED, types, &type, err))
        return false;
    if (type == AWS)
        return e2b_lacks("a login to ECR; give the user AWS and the password from "
                         "`aws ecr get-login-password`",
                         err);
    if ((type == REGISTRY &&
         !field_text(&in, "username", FIELD_REQUIRED, 1, ARGUMENT_MAX, &user, err)) ||
        !field_text(&in, type == GCP ? "serviceAccountJson" : "password", FIELD_REQUIRED, 0,
                    ARGUMENT_MAX, &password, err))
        return false;
    AUTO_FREE char *pair = xasprintf("%s:%s", user, password);
    AUTO_FREE char *registry = xstrndup(image, strcspn(image, "/"));
    base64_encode(bytes_of_text(pair), &digits);
    return json_object_set_new(order, "auth",
                               json_pack("{s{ss}}", registry, "auth", buffer_text(&digits))) == 0;
}

/* Gives the template that it starts from, or an empty object for an image. */
static json_t *add_base(const ApiCall *call, const Fields *body, Plan *plan, json_t *order,
                        Error **err)
{
    const char *template = NULL;
    const char *given = NULL;

    if (!field_text(body, "fromTemplate", FIELD_OPTIONAL, 1, E2B_NAME_MAX, &template, err) ||
        !field_text(body, "fromImage", template ? FIELD_OPTIONAL : FIELD_REQUIRED, 0, E2B_NAME_MAX,
                    &given, err))
        return NULL;
    AUTO_FREE char *image = template ? NULL : qualified(given);
    template = template ?: builtin_for(image);
    if (!template) {
        if (!image_reference_check(image, err) || !read_registry(body, image, order, err))
            return NULL;
        json_object_set_new(add(plan, "FROM", image), "is_image", json_true());
        add_script(plan, "(install what programs for E2B expect)", "provision.sh", "");
        return add_user(plan, "user", err) ? json_object() : NULL;
    }

    json_t *base = e2b_find_template(call, template, err);
    if (!base)
        return NULL;
    add(plan, "FROM", json_get_text(base, "reference"));
    plan->user = json_get_text(json_object_get(base, "config"), "user");
    add(plan, "USER", plan->user);
    return base;
}

/* Without one of its own it keeps its base's. */
static bool read_start(const Fields *body, const json_t *base, json_t *order, Error **err)
{
    const char *start = "";
    const char *ready = "";
    json_t *inherited = json_object_get(json_object_get(base, "manifest"), "start");

    if (!field_text(body, "startCmd", FIELD_OPTIONAL, 0, ARGUMENT_MAX, &start, err) ||
        !field_text(body, "readyCmd", FIELD_OPTIONAL, 0, ARGUMENT_MAX, &ready, err))
        return false;
    if (!*start && !*ready && !inherited)
        return true;
    json_t *how = !*start && inherited ? json_deep_copy(inherited)
                                       : json_pack("{so sI}", "command", shell_command(start),
                                                   "timeout", (json_int_t)READY_TIME);
    if (*ready)
        json_object_set_new(how, "ready", shell_command(ready));
    return json_object_set_new(order, "start", how) == 0;
}

json_t *e2b_read_order(const ApiCall *call, const Fields *body, json_t *note, Error **err)
{
    json_t *sizes = json_object_get(note, "sizes");
    json_t *builder = json_copy(sizes);
    Plan plan = { json_get_text(note, "name"), json_array(), .uploads = json_array() };
    AUTO_JSON json_t *order =
        json_pack("{sO s{ss sb so} so s{} sb sO so}", "tags", json_object_get(note, "tags"), "plan",
                  "escape", "\\", "starts_at_home", true, "instructions", plan.instructions,
                  "uploads", plan.uploads, "arguments", "is_operator", call->caller.is_operator,
                  "defaults", sizes, "builder", builder);
    json_t *steps = NULL;
    Fields step;

    json_object_set_new(builder, "network_policy",
                        e2b_read_egress(call, &(Fields){ 0 }, &(Fields){ 0 }, NULL));
    if (!field_bool(body, "force", FIELD_OPTIONAL, &plan.forces, err) ||
        !field_array(body, "steps", FIELD_OPTIONAL, 0, INSTRUCTIONS_MAX, &steps, err))
        return NULL;
    json_object_set_new(order, "pull", json_boolean(plan.forces));
    AUTO_JSON json_t *base = add_base(call, body, &plan, order, err);
    for (size_t i = 0; base && i < json_array_size(steps); i++) {
        plan.line++;
        if (!field_item(body, "steps", i, &step, err) || !add_step(&plan, &step, err))
            return NULL;
    }
    return base && read_start(body, base, order, err) ? TAKE(order) : NULL;
}
