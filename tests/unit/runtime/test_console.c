#include "runtime/console.h"
#include "scratch.h"

static void a_flood_is_dropped_and_the_last_words_outlast_the_server(void **state)
{
    char path[] = "/tmp/berth-scratch-XXXXXX";
    AUTO_CLOSE int dir = file_open(AT_FDCWD, mkdtemp(path), O_RDONLY | O_DIRECTORY, NULL);
    AUTO_CLOSE int vmm = console_create(dir, NULL);
    AUTO_BUFFER Buffer text = { 0 };
    Console console = { 0 };
    size_t lines = 0;

    (void)state;
    while (write(vmm, "flood\n", 6) > 0)
        assert_in_range(++lines, 1, MIB);
    assert_true(console_open(&console, dir, NULL));
    console_drain(&console);
    console_close(&console);

    const char *last = "first\nsome noise here\npanic";
    assert_true(fd_write_all(vmm, last, strlen(last), NULL));
    assert_true(console_open(&console, dir, NULL));
    fd_close(&vmm);
    console_read(&console, "noise", &text);
    assert_string_equal(buffer_text(&text), "first\npanic");
    console_close(&console);
    assert_true(tree_remove(AT_FDCWD, path, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_flood_is_dropped_and_the_last_words_outlast_the_server),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
