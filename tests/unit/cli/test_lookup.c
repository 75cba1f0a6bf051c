#include "../unit.h"

#include <string.h>

#include "cli/copy/tar.h"
#include "cli/sandbox/lookup.h"

#define FIRST "sbx_01a2aca1-e350-7000-a294-53a226294275"
#define OTHER "sbx_01a2aca1-e64f-7000-a75e-e62755265d0d"
#define THIRD "sbx_01a2aca2-0c25-7000-814a-01a2aca1ffff"

static void names_come_between_ids_and_prefixes(void **state)
{
    AUTO_JSON json_t *items = json_pack("[{ss ss} {ss ss} {ss ss}]", "id", FIRST, "name", "e627",
                                        "id", OTHER, "name", FIRST, "id", THIRD, "name", "x");
    const char *const cases[][2] = {
        { FIRST, FIRST },       { "e627", FIRST },         { "e6275", OTHER },
        { "53A2", FIRST },      { "sbx_01a2aca2", THIRD }, { "01a2aca1-e6", OTHER },
        { "01a2aca1f", THIRD }, { "01a2aca1", NULL },      { "53a", NULL },
        { "", NULL },           { FIRST "0", NULL },
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const json_t *found = lookup_match(&sandbox_kind, items, cases[i][0], NULL);
        if (!text_equal(json_get_text(found, "id"), cases[i][1]))
            fail_msg("\"%s\" gave the wrong sandbox", cases[i][0]);
    }
}

static void a_shared_name_is_refused(void **state)
{
    AUTO_JSON json_t *items =
        json_pack("[{ss ss} {ss ss}]", "id", FIRST, "name", "web", "id", THIRD, "name", "web");
    AUTO_ERROR Error *failure = NULL;

    (void)state;
    assert_null(lookup_match(&sandbox_kind, items, "web", &failure));
    assert_non_null(strstr(failure->text, "53a226294275, 01a2aca1ffff"));
}

/* Every name of up to eight of these three letters. */
static void a_clean_name_never_leads_up(void **state)
{
    (void)state;
    for (unsigned number = 0; number < 9841; number++) {
        char name[9] = "";
        size_t len = 0;
        for (unsigned rest = number; rest; rest = (rest - 1) / 3)
            name[len++] = "a./"[(rest - 1) % 3];

        AUTO_FREE char *clean = tar_clean_name(name, NULL);
        AUTO_FREE char *framed = xasprintf("/%s/", clean && *clean ? clean : name);
        if (!clean)
            assert_true(*name == '/' || strstr(framed, "/../"));
        else if (*clean)
            assert_false(strstr(framed, "/../") || strstr(framed, "/./") || strstr(framed, "//"));
        else
            assert_null(strchr(name, 'a'));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_come_between_ids_and_prefixes),
        cmocka_unit_test(a_shared_name_is_refused),
        cmocka_unit_test(a_clean_name_never_leads_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
