#include <fcntl.h>
#include <signal.h>
#include <string.h>

#include "base/log.h"
#include "base/revision.h"
#include "cli/commands.h"
#include "cli/suggest.h"
#include "cli/terminal.h"
#include "gateway/gateway.h"
#include "template/workshop/workshop.h"

/* Otherwise the first file that is opened would receive the output. Writes to these still fail. */
static void occupy_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDONLY) != fd)
            _exit(EXIT_FAILURE);
    }
}

static bool is_group(const char *word)
{
    for (const Command *command = command_table; command->name; command++) {
        if (command_name_in(command, word))
            return true;
    }
    return false;
}

static const Command *find_command(const char *group, const char *name, Error **err)
{
    Suggestion suggestion = { .typed = name };
    AUTO_FREE char *help = xasprintf("berth %s%s--help", group ? group : "", group ? " " : "");

    for (const Command *command = command_table; name && command->name; command++) {
        const char *candidate = command_name_in(command, group);
        if (!candidate)
            continue;
        if (text_equal(candidate, name) && !strchr(name, ' '))
            return command;
        suggestion_offer(&suggestion, candidate);
    }
    if (!group && name) {
        suggestion_offer(&suggestion, "runtime");
        suggestion_offer(&suggestion, "secret");
    }
    AUTO_FREE char *hint = suggestion_text(&suggestion, "");
    if (!name)
        error_fill(err, ERR_INVALID, "expected a command\nSee `%s`.", help);
    else if (*name == '-')
        error_fill(err, ERR_INVALID, "a command must come before %s\nSee `%s`.", name, help);
    else
        error_fill(err, ERR_INVALID, "unknown command \"%s\"%s\nSee `%s`.", name, hint, help);
    return NULL;
}

static bool check_operands(const Command *command, const TextList *operands, Error **err)
{
    if (operands->count < command->operands_min)
        return error_set(err, ERR_INVALID, "expected %s", command->operands);
    if (operands->count > command->operands_max)
        return error_set(err, ERR_INVALID, "unexpected argument \"%s\"",
                         operands->items[command->operands_max]);
    return true;
}

static int print_help(const char *group, const Command *command, Error **err)
{
    AUTO_FREE char *text =
        command ? help_for_command(command) : help_overview(command_table, group);
    return exit_status(print_text(text, err));
}

static int run_command(const Command *command, char **argv, char **args, Error **err)
{
    AUTO_SETTINGS Settings settings = { .argv = argv };

    if (!settings_read(command->bit, args, &settings, err) ||
        (!settings.help && !check_operands(command, &settings.operands, err))) {
        say("%s\nSee `berth %s --help`.", (*err)->text, command->name);
        error_clear(err);
        return EXIT_USAGE;
    }
    if (settings.help)
        return print_help(NULL, command, err);
    log_set_level((LogLevel)settings.log_level);
    log_set_brief(command->bit != COMMAND_SERVE);
    log_set_json(text_equal(settings.log_format, "json"));
    return command->run(&settings, err);
}

static bool take_help(char ***words)
{
    const char *word = **words;
    bool is_help = text_equal(word, "--help") || text_equal(word, "-h") || text_equal(word, "help");

    *words += is_help;
    return is_help;
}

static int dispatch(int argc, char **argv, Error **err)
{
    char **words = argv + (argc > 0);

    if (text_equal(*words, GATEWAY_COMMAND))
        gateway_main();
    if (text_equal(*words, WORKSHOP_COMMAND))
        workshop_main();
    if (text_equal(*words, "--version")) {
        AUTO_FREE char *version = xasprintf("berth " BERTH_VERSION " (%s)", source_revision);
        return exit_status(print_line(version, err));
    }

    bool wants_help = take_help(&words);
    const char *group = *words && is_group(*words) ? *words++ : NULL;
    wants_help |= group && take_help(&words);
    if (wants_help && !*words)
        return print_help(group, NULL, err);
    const Command *command = find_command(group, *words, err);
    if (!command)
        return EXIT_USAGE;
    return wants_help ? print_help(NULL, command, err) : run_command(command, argv, words + 1, err);
}

int main(int argc, char **argv)
{
    AUTO_ERROR Error *failure = NULL;

    occupy_standard_descriptors();
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGCHLD, SIG_DFL); /* if it came ignored, no tool could be waited for */
    int status = dispatch(argc, argv, &failure);
    if (failure && log_is_json())
        log_error("%s", failure->text);
    else if (failure)
        say("%s", failure->text);
    return status;
}
