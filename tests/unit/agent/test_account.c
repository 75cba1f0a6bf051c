#include "../unit.h"

#include <string.h>

#include "agent/account.h"

static const char passwd[] = "root:x:0:0:root:/root:/bin/bash\n"
                             "\n"
                             "#old:x:7:7::/:\n"
                             "broken\n"
                             "nouid:x::5::/:\n"
                             "nogid:x:6:::/:\n"
                             "minus:x:4294967295:5::/:\n"
                             "users:x:1001:1001::/home/users:/bin/dash\n"
                             "bare:x:1002:9\n"
                             "user:x:1000:1000:A user:/home/user:/bin/zsh";
static const char group[] = "sudo:x:27:users,user\n"
                            "near:x:28:use,user2\n"
                            "user:x:1000:user\n"
                            "staff:x:50:user";

static void assert_resolves(const char *user, bool with_files, const char *expected)
{
    Account account;

    assert_true(account_resolve(user, bytes_of_text(with_files ? passwd : ""),
                                bytes_of_text(with_files ? group : ""), &account, NULL));
    char *text = xasprintf("%s %u:%u %s %s", account.name, account.uid, account.gid, account.home,
                           account.shell);
    for (size_t i = 0; i < account.group_count; i++) {
        AUTO_FREE char *before = text;
        text = xasprintf("%s %u", before, account.groups[i]);
    }
    assert_string_equal(text, expected);
    free(text);
    account_free(&account);
}

static void names_and_numbers_resolve(void **state)
{
    (void)state;
    assert_resolves("", true, "root 0:0 /root /bin/bash 0");
    assert_resolves("user", true, "user 1000:1000 /home/user /bin/zsh 1000 27 50");
    assert_resolves("1000", true, "user 1000:1000 /home/user /bin/zsh 1000 27 50");
    assert_resolves("users:staff", true, "users 1001:50 /home/users /bin/dash 50 27");
    assert_resolves("bare:33", true, "bare 1002:33 / /bin/sh 33");
    assert_resolves("4242", true, "4242 4242:0 / /bin/sh 0");
}

static void root_and_numbers_need_no_files(void **state)
{
    (void)state;
    assert_resolves("", false, "root 0:0 /root /bin/sh 0");
    assert_resolves("root:root", false, "root 0:0 /root /bin/sh 0");
    assert_resolves("5:6", false, "5 5:6 / /bin/sh 6");
}

/* None of these may fall back to root. */
static void the_unknown_and_the_malformed_are_refused(void **state)
{
    static const char *const cases[][2] = {
        { "use", "user \"use\"" },
        { "#old", "#old" },
        { "broken", "broken" },
        { "nouid", "nouid" },
        { "nogid", "nogid" },
        { "minus", "minus" },
        { "4294967295", "4294967295" },
        { "4294967296", "4294967296" },
        { "-1", "-1" },
        { "user:none", "group \"none\"" },
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_ERROR Error *err = NULL;
        Account account;
        assert_false(account_resolve(cases[i][0], bytes_of_text(passwd), bytes_of_text(group),
                                     &account, &err));
        assert_non_null(strstr(err->text, cases[i][1]));
    }
}

static void a_damaged_line_spares_the_others(void **state)
{
    static const char good[] = "\nuser:x:1000:1000::/home/user:/bin/sh";
    static const char alphabet[] = ":::,\n09ax#\0\xff";

    (void)state;
    for (uint64_t round = 0; round < 2000; round++) {
        uint64_t seed = round;
        size_t junk = seeded_below(&seed, 80);
        AUTO_FREE uint8_t *file = xcalloc(junk + strlen(good), 1);
        Account account;

        for (size_t i = 0; i < junk; i++)
            file[i] = (uint8_t)alphabet[seeded_below(&seed, sizeof alphabet - 1)];
        memcpy(file + junk, good, sizeof good - 1);
        Bytes content = { file, junk + strlen(good) };
        assert_true(account_resolve("user", content, content, &account, NULL));
        assert_int_equal(account.uid, 1000);
        assert_int_equal(account.group_count, 1);
        account_free(&account);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_and_numbers_resolve),
        cmocka_unit_test(root_and_numbers_need_no_files),
        cmocka_unit_test(the_unknown_and_the_malformed_are_refused),
        cmocka_unit_test(a_damaged_line_spares_the_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
