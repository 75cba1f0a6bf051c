#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#include <cmocka.h>

#include "base/file.h"
#include "template/dockerfile/ignore.h"
#include "template/dockerfile/scope.h"
#include "template/tar_index.h"

static void expands_words(void **unused)
{
    static const char *const cases[][2] = {
        { "$A ${A}x $Ax $", "a.b.c a.b.cx  $" },
        { "'$A' \"$A\" \\$A \"\\$A\\n\"", "$A a.b.c $A $A\\n" },
        { "${EMPTY:-d} ${EMPTY-d} ${NONE-d}", "d  d" },
        { "${EMPTY:+s} ${EMPTY+s} ${NONE+s}", " s " },
        { "${NONE:-${EMPTY:-'}'}}", "}" },
        { "${A#*.} ${A##*.} ${A%.*} ${A%%.*} ${A#x}", "b.c c a.b a a.b.c" },
        { "${EMPTY?}", "" },
        { "${EMPTY:?}", NULL },
        { "${A/b/c}", NULL },
        { "${}", NULL },
        { "${A", NULL },
        { "'open", NULL },
    };
    AUTO_JSON json_t *variables = json_pack("{ss ss}", "A", "a.b.c", "EMPTY", "");

    (void)unused;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_FREE char *got =
            words_expand(&(Lexicon){ variables, .escape = '\\' }, cases[i][0], NULL);
        if (!text_equal(got, cases[i][1]))
            fail_msg("%s gave %s", cases[i][0], got ? got : "an error");
    }
}

static void bounds_expansion(void **unused)
{
    AUTO_SCOPE Scope scope = { '\\', .arguments = json_pack("{ss}", "A", "a"),
                               .config = json_object() };
    AUTO_JSON json_t *doubling = json_pack("{ss ss}", "name", "ENV", "text", "A=$A$A");
    AUTO_BUFFER Buffer nested = { 0 };
    AUTO_ERROR Error *failure = NULL;

    (void)unused;
    for (int i = 0; i < 17; i++)
        assert_true(scope_apply(&scope, doubling, NULL));
    assert_false(scope_apply(&scope, doubling, NULL));
    for (int i = 0; i < 100000; i++)
        buffer_add_text(&nested, "${A:-");
    assert_null(scope_expand(&scope, buffer_text(&nested), &failure));
    assert_non_null(strstr(failure->text, "nest more than"));
}

static void bounds_what_a_stage_expands_in_all(void **unused)
{
    static const char *const cases[][2] = {
        { "ENV", "a=$LONG" },   { "ARG", "a=$LONG" },
        { "VOLUME", "$LONG" },  { "LABEL", "a=${NONE+${LONG#$LONG}}" },
        { "EXPOSE", "1-9999" },
    };
    AUTO_FREE char *value = xasprintf("%4096s", "");

    (void)unused;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_SCOPE Scope scope = { '\\', .arguments = json_pack("{ss}", "LONG", value),
                                   .config = json_object() };
        AUTO_BUFFER Buffer text = { 0 };
        AUTO_ERROR Error *failure = NULL;

        for (int word = 0; word < 9000; word++)
            buffer_printf(&text, "%s ", cases[i][1]);
        AUTO_JSON json_t *instruction =
            json_pack("{ss ss}", "name", cases[i][0], "text", buffer_text(&text));
        assert_false(scope_apply(&scope, instruction, &failure));
        assert_non_null(strstr(failure->text, "expand to more than 32 MiB"));
    }
}

static void ignores_paths(void **unused)
{
    static const struct {
        const char *patterns;
        const char *path;
        bool is_excluded;
    } cases[] = {
        { "a", "a/b", true },
        { "a", "b/a", false },
        { "a", "ab", false },
        { "\xef\xbb\xbf/a/ \r\n", "a", true },
        { "./a/../b", "b", true },
        { "#a\n #b", "#a", false },
        { "*.md", "a/b.md", false },
        { "*/temp?", "a/temp1/x", true },
        { "**/*.md", "b.md", true },
        { "**.md", "a/b/c.md", true },
        { "a/**/z", "a/b/c/z", true },
        { "a/**", "a", false },
        { "*\n!keep", "keep/x", false },
        { "!keep\n*", "keep", true },
        { ".", "a", false },
    };

    (void)unused;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_IGNORES Ignores ignores = { 0 };
        assert_true(ignores_parse(bytes_of_text(cases[i].patterns), &ignores, NULL));
        if (ignores_exclude(&ignores, cases[i].path) != cases[i].is_excluded)
            fail_msg("case %zu", i);
    }
    AUTO_IGNORES Ignores ignores = { 0 };
    assert_false(ignores_parse((Bytes){ (const uint8_t *)"\xff\xfe"
                                                         "a\0",
                                        4 },
                               &ignores, NULL));
    assert_false(ignores_parse(bytes_of_text("# note\rsecret\r"), &ignores, NULL));
    assert_true(ignores_parse(bytes_of_text("*\n!a/*/c"), &ignores, NULL));
    assert_true(ignores_may_spare(&ignores, "a/b"));
    assert_false(ignores_may_spare(&ignores, "b"));
}

static void follows_links_only_within_an_archive(void **unused)
{
    static const char *const links[][2] = { { "a/up", "../../../b" },
                                            { "a/root", "/" },
                                            { "a-b", "a/up" },
                                            { "loop", "loop" },
                                            { "host", "/etc" } };
    AUTO_CLOSE int fd = memfd_create("tar", MFD_CLOEXEC);
    AUTO_TAR_INDEX TarIndex index = { 0 };
    AUTO_BUFFER Buffer tar = { 0 };

    (void)unused;
    tar_add_header(&tar, &(TarEntry){ .type = TAR_FILE, .name = "./b/file" });
    for (size_t i = 0; i < COUNT_OF(links); i++)
        tar_add_header(
            &tar, &(TarEntry){ .type = TAR_SYMLINK, .name = links[i][0], .link = links[i][1] });
    buffer_add(&tar, tar_end_marker().data, tar_end_marker().len);
    assert_true(fd_write_all(fd, tar.data, tar.len, NULL) && tar_index_read(fd, &index, NULL));

    assert_string_equal(tar_index_resolve(&index, "a/root/a-b/file")->entry.name, "b/file");
    assert_string_equal(tar_index_after(&index, tar_index_resolve(&index, "a"))->entry.name, "a-b");
    assert_null(tar_index_resolve(&index, "loop"));
    assert_null(tar_index_resolve(&index, "host/passwd"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(expands_words),
        cmocka_unit_test(bounds_expansion),
        cmocka_unit_test(bounds_what_a_stage_expands_in_all),
        cmocka_unit_test(ignores_paths),
        cmocka_unit_test(follows_links_only_within_an_archive),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
