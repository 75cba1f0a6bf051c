#include "../unit.h"

#include <stdio.h>
#include <string.h>

#include "agent/files/change_log.h"

static void a_glob_fits_a_path_or_a_directory_above_it(void **state)
{
    static const struct {
        const char *glob;
        const char *path;
        bool fits;
    } cases[] = {
        { "*.o", "a.o", true },
        { "*.o", "x/y/a.o", true },
        { "*.o", "a.out", false },
        { "build", "x/build/a", true },
        { "build/", "x/build", true },
        { "/build", "x/build", false },
        { "./build", "build/a", true },
        { "src/*.c", "src/a.c", true },
        { "src/*.c", "src/x/a.c", false },
        { "src/*.c", "x/src/a.c", false },
        { "src/**/*.c", "src/a.c", true },
        { "src/**/*.c", "src/x/y/a.c", true },
        { "src/**/*.c", "src", false },
        { "**/a/b", "a/a/a/b", true },
        { "src/**", "src/a", true },
        { "[ab]?", "bc", true },
        { "**", "a", true },
        { "*", ".hidden", true },
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Bytes glob = { (const uint8_t *)cases[i].glob, strlen(cases[i].glob) + 1 };
        if (globs_match(glob, cases[i].path) != cases[i].fits)
            fail_msg("%s and %s", cases[i].glob, cases[i].path);
    }
}

/* Whatever came after the last loss is there, with exactly its kinds. */
static void the_log_is_bounded_and_knows_what_it_lost(void **state)
{
    enum { PATHS = FILE_CHANGES_MAX + 2000, STEPS = 4 * PATHS };
    static struct {
        size_t path;
        FileChangeKind kind;
    } history[STEPS];
    static uint64_t expected[PATHS];
    const LoggedChange *change;
    uint64_t seed = 1;
    ChangeLog log;
    char path[24];

    (void)state;
    change_log_init(&log);
    for (size_t i = 0; i < STEPS; i++) {
        history[i].path = seeded_below(&seed, PATHS);
        history[i].kind = (FileChangeKind)seeded_below(&seed, FILE_OVERFLOW);
        snprintf(path, sizeof path, "%zu", history[i].path / 2);
        change_log_note(&log, history[i].path % 2, path, history[i].kind, (int64_t)i);
    }
    assert_int_equal(log.count, FILE_CHANGES_MAX);
    assert_in_range(log.lost_position, 1, STEPS - FILE_CHANGES_MAX);

    for (size_t i = log.lost_position; i < STEPS; i++)
        expected[history[i].path] |= 1U << history[i].kind;
    TAILQ_FOREACH(change, &log.changes, in_order)
    expected[2 * strtoul(change->path, NULL, 10) + change->root] ^=
        change_kinds_since(change, log.lost_position, 0);
    assert_true(bytes_all_zero((Bytes){ (const uint8_t *)expected, sizeof expected }));
    change_log_free(&log);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_glob_fits_a_path_or_a_directory_above_it),
        cmocka_unit_test(the_log_is_bounded_and_knows_what_it_lost),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
