#include "../unit.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "api/fields.h"
#include "base/file.h"
#include "base/log.h"
#include "cli/config_file.h"
#include "cli/settings.h"

#define ARGS(...) ((char *const[]){ __VA_ARGS__, NULL })

static char directory[] = "/tmp/berth-settings-XXXXXX";
static char config[64];

static void write_config_bytes(Bytes content)
{
    FILE *file = fopen(config, "w");
    assert_non_null(file);
    assert_int_equal(fwrite(content.data, 1, content.len, file), content.len);
    fclose(file);
}

static void write_config(const char *text)
{
    write_config_bytes(bytes_of_text(text));
}

static Settings accepted(CommandBit command, char *const *args)
{
    Settings settings = { 0 };
    AUTO_ERROR Error *failure = NULL;

    if (!settings_read(command, args, &settings, &failure))
        fail_msg("%s", failure->text);
    return settings;
}

static void assert_refused(CommandBit command, char *const *args, const char *words)
{
    AUTO_SETTINGS Settings settings = { 0 };
    AUTO_ERROR Error *failure = NULL;

    if (settings_read(command, args, &settings, &failure))
        fail_msg("accepted, instead of: %s", words);
    else if (!strstr(failure->text, words))
        fail_msg("\"%s\" lacks \"%s\"", failure->text, words);
}

static void defaults(void **state)
{
    AUTO_SETTINGS Settings settings = accepted(COMMAND_SERVE, ARGS(NULL));

    (void)state;
    assert_string_equal(settings.state_dir, "/var/lib/berth");
    assert_string_equal(settings.cache_dir, "/var/cache/berth");
    assert_int_equal(settings.listen.count, 2);
    assert_string_equal(settings.listen.items[0], "127.0.0.1:8080");
    assert_string_equal(settings.listen.items[1], "127.0.0.1:8090");
    assert_null(settings.mirror);
    assert_false(settings.require_kvm);
    assert_int_equal(settings.log_level, LOG_INFO);
    assert_int_equal(settings.service.pool_size, 2);
    assert_true(settings.service.overcommit == 0);
    assert_int_equal(settings.service.max_memory_mib, 8192);
    assert_int_equal(settings.service.memory_reserve_mib, 0);
    assert_int_equal(settings.service.output_limit_mib, 256);
    assert_int_equal(settings.service.stream_stall, 60 * SECOND);
    assert_int_equal(settings.service.checkpoint_interval, 15 * MINUTE);
    assert_int_equal(settings.service.record_retention, 7 * DAY);
}

static void enabled_runtimes_are_a_list(void **state)
{
    (void)state;
    write_config("enable-runtime = qemu\nenable-runtime = container\n");
    AUTO_SETTINGS Settings by_file = accepted(COMMAND_SERVE, ARGS("--config", config));
    AUTO_SETTINGS Settings by_flags =
        accepted(COMMAND_SERVE, ARGS("--config", config, "--enable-runtime=Firecracker, qemu",
                                     "--enable-runtime", "fc"));

    assert_true(text_list_has(&by_file.enable_runtime, "container"));
    assert_null(by_file.default_runtime);
    assert_int_equal(by_flags.enable_runtime.count, 3);
    assert_string_equal(by_flags.enable_runtime.items[0], "fc");
    assert_false(text_list_has(&by_flags.enable_runtime, "container"));
    assert_refused(COMMAND_SERVE, ARGS("--enable-runtime=,"), "empty");
    assert_refused(COMMAND_SERVE, ARGS("--default-runtime=fc,qemu"), "is not one of");
}

static void flag_beats_variable_beats_file(void **state)
{
    (void)state;
    write_config("pool = 1\nmax-memory-mib = 1001\novercommit = 1.5\nrequire-kvm = yes\n"
                 "listen = a:1\nlisten = a:2\nstream-stall = 1.5m\n");
    setenv("BERTH_CONFIG", config, 1);
    setenv("BERTH_POOL", "20", 1);
    setenv("BERTH_MAX_MEMORY_MIB", "1002", 1);
    setenv("BERTH_STREAM_STALL", "", 1);
    AUTO_SETTINGS Settings plain = accepted(COMMAND_SERVE, ARGS(NULL));
    AUTO_SETTINGS Settings flagged =
        accepted(COMMAND_SERVE,
                 ARGS("--pool=30", "--listen", "b:1,[::1]:2", "--listen=b:3", "--require-kvm=no"));

    assert_int_equal(plain.service.pool_size, 20);
    assert_int_equal(plain.listen.count, 2);
    assert_true(plain.require_kvm);
    assert_int_equal(flagged.service.pool_size, 30);
    assert_int_equal(flagged.service.max_memory_mib, 1002);
    assert_true(flagged.service.overcommit == 1.5);
    assert_int_equal(flagged.service.stream_stall, 90 * SECOND);
    assert_false(flagged.require_kvm);
    assert_int_equal(flagged.listen.count, 3);
    assert_string_equal(flagged.listen.items[1], "[::1]:2");
}

static void a_file_reads_the_same_however_it_was_typed(void **state)
{
    static const char *const spellings[] = {
        "pool=5\nstate-dir=/a b#c",
        "\xef\xbb\xbf[berth]\r\npool = 5\r\nstate_dir = /a b#c\r\n",
        "\xef\xbb\xbfpool = 5\rstate-dir = /a b#c\r",
        "[Berth]\n  POOL = \"5\"\n\tState_Dir: '/a b#c'  \n",
        "# one\n; two\n\npool = 5 # three\n\n    state-dir = \"/a b#c\" ; four\n",
        "\u00a0pool\u00a0= 5\nstate-dir =\u00a0/a b#c",
        "pool = 5\t; five\n[berth] # six\nstate-dir = /a b#c\n",
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        write_config(spellings[i]);
        AUTO_SETTINGS Settings settings = accepted(COMMAND_SERVE, ARGS("--config", config));
        assert_int_equal(settings.service.pool_size, 5);
        assert_string_equal(settings.state_dir, "/a b#c");
    }
}

static void long_lines_are_whole_or_refused(void **state)
{
    (void)state;
    for (int len = CONFIG_LINE_MAX - 3; len <= CONFIG_LINE_MAX + 3; len++) {
        int digits = len - (int)strlen("mirror=");
        AUTO_FREE char *text = xasprintf("# %0999d\r\nmirror=%0*d\r\npool=9", 0, digits, 0);
        write_config(text);
        if (len > CONFIG_LINE_MAX) {
            assert_refused(COMMAND_SERVE, ARGS("--config", config), "line 2: longer than 16384");
            continue;
        }
        AUTO_SETTINGS Settings settings = accepted(COMMAND_SERVE, ARGS("--config", config));
        assert_int_equal(strlen(settings.mirror), digits);
        assert_int_equal(settings.service.pool_size, 9);
    }
}

static void paths_in_a_file_start_from_the_file(void **state)
{
    AUTO_FREE char *wanted = xasprintf("%s/state ; x", directory);

    (void)state;
    write_config("state-dir = \"state ; x\"");
    AUTO_SETTINGS Settings settings = accepted(COMMAND_ENV, ARGS("--config", config));
    assert_string_equal(settings.state_dir, wanted);
}

static void a_bad_file_is_refused_by_line(void **state)
{
    static const char *const cases[][2] = {
        { "\r\n\r\npool = many", "line 3: pool: \"many\" is not a whole number from 0 to 1024" },
        { "pool = 1\nstat_dir = /x", "line 2: unknown key \"stat-dir\"; did you mean state-dir?" },
        { "pool = 1\npool = 2", "line 2: pool is set twice" },
        { "pool = 1\npool 2\nmirror = x", "line 2: expected KEY = VALUE" },
        { "[berth\npool = 1", "line 1: expected KEY = VALUE" },
        { "[server]\npool = 1", "line 2: pool is in the section [server]" },
        { "mirror = \"x", "line 1: mirror: the quote is not closed" },
        { "listen = \"a:1\", \"a:2\"", "line 1: listen: text follows the closing quote" },
        { "state-dir = \u201c/x\u201d", "line 1: state-dir: use straight quotes" },
        { "state-dir = /x\u00a0", "line 1: state-dir: the value holds a no-break space" },
        { "state-dir =", "line 1: state-dir: the value is empty" },
        { "state-dir = ~/x", "line 1: state-dir: \"~/x\" starts with ~" },
        { "yes = true", "line 1: yes cannot be set in a file" },
        { "overcommit = 1,5", "line 1: overcommit: \"1,5\" is not a number" },
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_FREE char *words = xasprintf("%s: %s", config, cases[i][1]);
        write_config(cases[i][0]);
        assert_refused(COMMAND_DESTROY, ARGS("--config", config), words);
    }
    write_config_bytes((Bytes){ (const uint8_t *)"\xff\xfep\0o\0o\0l\0", 10 });
    assert_refused(COMMAND_SERVE, ARGS("--config", config), "line 1: not UTF-8");
}

static void a_bad_flag_is_refused_by_name(void **state)
{
    static char *const cases[][2] = {
        { "--pool=-1", "--pool: \"-1\" is not" },
        { "--pool=1025", "from 0 to 1024" },
        { "--pool=99999999999999999999", "from 0 to 1024" },
        { "--pool", "--pool needs a value" },
        { "--max-memory-mib=127", "from 128 to" },
        { "--max-memory=1", "did you mean --max-memory-mib?" },
        { "--lsiten=a:1", "did you mean --listen?" },
        { "--yes", "does not take --yes" },
        { "-pool", "two dashes" },
        { "--overcommit=nan", "\"nan\" is not" },
        { "--overcommit=0", "\"0\" is not" },
        { "--overcommit=", "\"\" is not" },
        { "--stream-stall=60", "\"60\" is not a duration" },
        { "--stream-stall=2d", "from 0.1s to 1d" },
        { "--listen=8080", "\"8080\" is not HOST:PORT" },
        { "--listen=a:65536", "is not HOST:PORT" },
        { "--listen=::1:80", "is not HOST:PORT" },
        { "--listen=http://a:80", "is not HOST:PORT" },
        { "--listen=,", "the value is empty" },
        { "--log-level=loud", "debug, info, warning or error" },
        { "--require-kvm=maybe", "neither true nor false" },
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(COMMAND_SERVE, ARGS(cases[i][0]), cases[i][1]);
    assert_refused(COMMAND_DESTROY, ARGS("--state-dir", "--yes"), "--state-dir needs a value");
    setenv("BERTH_POOL", "2x", 1);
    assert_refused(COMMAND_SERVE, ARGS(NULL), "BERTH_POOL: \"2x\" is not");
}

static void no_variable_confirms_a_destroy(void **state)
{
    (void)state;
    setenv("BERTH_YES", "true", 1);
    AUTO_SETTINGS Settings settings = accepted(COMMAND_DESTROY, ARGS(NULL));
    assert_false(settings.yes);
}

static void flags_after_the_program_are_the_programs(void **state)
{
    AUTO_SETTINGS Settings settings =
        accepted(COMMAND_RUN, ARGS("--env", "A=b,c", "--timeout=2s", "ls", "--help", "--", ""));

    (void)state;
    assert_false(settings.help);
    assert_int_equal(settings.operands.count, 4);
    assert_string_equal(settings.operands.items[2], "--");
    assert_string_equal(settings.run.env.items[0], "A=b,c");
    assert_int_equal(settings.run.timeout, 2 * SECOND);
}

static void short_flags_combine_and_take_values(void **state)
{
    AUTO_SETTINGS Settings settings = accepted(
        COMMAND_EXEC, ARGS("-itu", "root", "-eA=b", "web", "-w=/", "-t=no", "ls", "-d", "-"));

    (void)state;
    assert_true(settings.run.interactive && !settings.run.tty && !settings.run.detach);
    assert_string_equal(settings.run.user, "root");
    assert_string_equal(settings.run.env.items[0], "A=b");
    assert_string_equal(settings.run.cwd, "/");
    assert_int_equal(settings.operands.count, 4);
    assert_refused(COMMAND_EXEC, ARGS("-iu"), "--user needs a value");
    assert_refused(COMMAND_LS, ARGS("-i"), "unknown flag -i");
}

static void no_command_has_a_flag_twice(void **state)
{
    (void)state;
    for (const Setting *a = setting_table; a->name; a++) {
        for (const Setting *b = a + 1; b->name; b++) {
            if ((a->commands & b->commands) &&
                (text_equal(a->name, b->name) || (a->letter && a->letter == b->letter)))
                fail_msg("--%s and --%s clash", a->name, b->name);
        }
    }
}

static void a_formatted_duration_reads_back(void **state)
{
    static const int64_t steps[] = { 1, MILLISECOND, SECOND, HOUR };
    uint64_t seed = 2;

    (void)state;
    for (size_t round = 0; round < 4000; round++) {
        int64_t step = steps[round % COUNT_OF(steps)];
        int64_t duration = step * (int64_t)(1 + seeded_below(&seed, (size_t)(365 * DAY / step)));
        AUTO_FREE char *text = duration_format(duration);
        int64_t read = 0;
        assert_true(duration_parse(text, &read));
        assert_int_equal(read, duration);
    }
}

static void any_file_is_read_or_refused_with_its_line(void **state)
{
    static const char *const pieces[] = {
        "pool", "listen", "state_dir", "=", ":", " ",   "\t", "\n",    "\r", "\"",  "'",
        "#",    ";",      "[",         "]", "1", "a:1", ",",  "berth", "~",  "\xff"
    };
    uint64_t seed = 3;

    (void)state;
    for (int round = 0; round < 3000; round++) {
        AUTO_BUFFER Buffer text = { 0 };
        AUTO_SETTINGS Settings settings = { 0 };
        AUTO_ERROR Error *failure = NULL;

        buffer_add_text(&text, round % 2 ? "state-dir=" : "");
        for (size_t count = seeded_below(&seed, 10); count; count--)
            buffer_add_text(&text, pieces[seeded_below(&seed, COUNT_OF(pieces))]);
        write_config(buffer_text(&text));
        if (settings_read(COMMAND_SERVE, ARGS("--config", config), &settings, &failure))
            assert_true(*settings.state_dir == '/' && !strpbrk(settings.state_dir, "\r\n"));
        else
            assert_non_null(strstr(failure->text, ": line "));
    }
}

static int forget_variables(void **state)
{
    (void)state;
    return clearenv();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(defaults, forget_variables),
        cmocka_unit_test_setup(enabled_runtimes_are_a_list, forget_variables),
        cmocka_unit_test_setup(flag_beats_variable_beats_file, forget_variables),
        cmocka_unit_test_setup(a_file_reads_the_same_however_it_was_typed, forget_variables),
        cmocka_unit_test_setup(long_lines_are_whole_or_refused, forget_variables),
        cmocka_unit_test_setup(paths_in_a_file_start_from_the_file, forget_variables),
        cmocka_unit_test_setup(a_bad_file_is_refused_by_line, forget_variables),
        cmocka_unit_test_setup(a_bad_flag_is_refused_by_name, forget_variables),
        cmocka_unit_test_setup(no_variable_confirms_a_destroy, forget_variables),
        cmocka_unit_test_setup(flags_after_the_program_are_the_programs, forget_variables),
        cmocka_unit_test_setup(short_flags_combine_and_take_values, forget_variables),
        cmocka_unit_test(no_command_has_a_flag_twice),
        cmocka_unit_test_setup(a_formatted_duration_reads_back, forget_variables),
        cmocka_unit_test_setup(any_file_is_read_or_refused_with_its_line, forget_variables),
    };

    if (!mkdtemp(directory))
        return 1;
    snprintf(config, sizeof config, "%s/berth.conf", directory);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    tree_remove(AT_FDCWD, directory, NULL);
    return failures;
}
