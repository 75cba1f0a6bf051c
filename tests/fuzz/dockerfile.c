/* What a build is told to do. */
#include "target.h"
#include "template/dockerfile/ignore.h"
#include "template/dockerfile/parse.h"
#include "template/dockerfile/scope.h"

static void check_meaning(const json_t *plan, size_t lines)
{
    const json_t *instructions = json_object_get(plan, "instructions");
    AUTO_SCOPE Scope scope = { *json_get_text(plan, "escape"), .arguments = json_object(),
                               .config = json_object() };
    int64_t last_line = 0;

    for (size_t i = 0; i < json_array_size(instructions); i++) {
        const json_t *instruction = json_array_get(instructions, i);
        const char *name = json_get_text(instruction, "name");
        AUTO_ERROR Error *failure = NULL;

        REQUIRE(json_get_int(instruction, "line") > last_line);
        last_line = json_get_int(instruction, "line");
        REQUIRE(last_line <= (int64_t)lines);
        if (!strstr("FROM RUN COPY ADD", name))
            REQUIRE(scope_apply(&scope, instruction, &failure) == !failure);
        AUTO_FREE char *path = scope_path(&scope, json_get_text(instruction, "text"));
        REQUIRE(*path == '/' && !strstr(path, "/../") && !strstr(path, "//"));
    }
}

static bool read_dockerfile(Bytes input)
{
    AUTO_BUFFER Buffer from_windows = { 0 };
    AUTO_ERROR Error *failure = NULL;
    AUTO_JSON json_t *plan = dockerfile_parse(input, &failure);
    size_t lines = 1;

    if (!plan) {
        REQUIRE(failure->kind == ERR_INVALID && text_after(failure->text, "line "));
        return false;
    }
    for (size_t i = 0; i < input.len; i++) {
        lines += input.data[i] == '\n';
        if (input.data[i] == '\n' && (!i || input.data[i - 1] != '\r'))
            buffer_add_text(&from_windows, "\r");
        buffer_add(&from_windows, input.data + i, 1);
    }
    AUTO_JSON json_t *twin = dockerfile_parse(buffer_bytes(&from_windows), NULL);
    REQUIRE(json_equal(plan, twin));
    check_meaning(plan, lines);
    return true;
}

/* The last pattern that fits decides. */
static bool read_ignores(Bytes input)
{
    AUTO_IGNORES Ignores ignores = { 0 };
    AUTO_IGNORES Ignores with_exception = { 0 };
    AUTO_BUFFER Buffer longer = { 0 };

    if (!ACCEPTS(ignores_parse(input, &ignores, err)))
        return false;
    buffer_add(&longer, input.data, input.len);
    buffer_add_text(&longer, "\n!a/b/c\n");
    REQUIRE(!ignores_parse(buffer_bytes(&longer), &with_exception, NULL) ||
            !ignores_exclude(&with_exception, "a/b/c"));
    return ignores_exclude(&ignores, "a/b/c");
}

static const Bytes dockerfile_samples[] = {
    SAMPLE("# escape=`\nARG A=1\nFROM a AS b\nENV B=${A:-x} C=\"$A `\n# c\n${A##*.}\"\nUSER $B\n"),
    SAMPLE("FROM a\nRUN <<-A cat <<'B' \\\n >x\n\t1\n\tA\n$2\nB\nCOPY --chown=1 [\"a\", \"b\"]\n"),
    SAMPLE("from a\nexpose 1-3/udp\nLABEL a b\nHEALTHCHECK --retries=1 CMD [\"a\"]\n"
           "WORKDIR ../a\n"
           "VOLUME /a\nSHELL [\"a\"]\nENTRYPOINT a\nCMD []\nMAINTAINER **/[a-c]\n"),
    { 0 },
};

static const Bytes dockerignore_samples[] = {
    SAMPLE("# c\n**/[a-c]\n!a/b\n /a/?/\\c* \r\n"),
    SAMPLE("./x/../a/**\n![^a]*\n"),
    { 0 },
};

const Subject target_subjects[] = {
    { "Dockerfile", read_dockerfile, 8000, .samples = dockerfile_samples },
    { ".dockerignore", read_ignores, 3000, .samples = dockerignore_samples },
    { 0 },
};
