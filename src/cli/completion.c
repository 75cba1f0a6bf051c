/* `berth completion SHELL` prints a script that asks `berth completion --line` for each word, so
 * that all three shells follow the tables of commands and settings. */
#include <string.h>

#include "cli/commands.h"
#include "cli/connection.h"
#include "cli/sandbox/lookup.h"
#include "cli/terminal.h"

/* Tells the script to offer file names too. It comes first. */
#define FILES_MARK ":files"
#define LOOKUP_SECONDS 2

static const struct {
    const char *name;
    const char *script;
} shells[] = {
    { "bash", "_berth() {\n"
              "    local line=${COMP_LINE:0:COMP_POINT} word words\n"
              "    read -ra words <<<\"$line\"\n"
              "    [[ $line == *[[:space:]] ]] && words+=('')\n"
              "    COMPREPLY=()\n"
              "    while IFS= read -r word; do\n"
              "        if [[ $word == " FILES_MARK " ]]; then\n"
              "            mapfile -t COMPREPLY < <(compgen -f -- \"$2\")\n"
              "            ((${#COMPREPLY[@]})) && compopt -o filenames 2>/dev/null\n"
              "        else\n"
              "            [[ $word == *: ]] && compopt -o nospace 2>/dev/null\n"
              "            COMPREPLY+=(\"$word\")\n"
              "        fi\n"
              "    done < <(\"$1\" completion --line -- \"${words[@]:1}\" 2>/dev/null)\n"
              "}\n"
              "complete -F _berth berth\n" },
    { "zsh",
      "#compdef berth\n"
      "_berth() {\n"
      "    local word\n"
      "    for word in ${(f)\"$($words[1] completion --line -- \"${(@)words[2,CURRENT]}\" "
      "2>/dev/null)\"}; do\n"
      "        case $word in\n"
      "        " FILES_MARK ") _files ;;\n"
      "        *:) compadd -S '' -- $word ;;\n"
      "        *) compadd -- $word ;;\n"
      "        esac\n"
      "    done\n"
      "}\n"
      "if [[ $funcstack[1] == _berth ]]; then _berth \"$@\"; else compdef _berth berth; fi\n" },
    { "fish", "function __berth_complete\n"
              "    set -l words (commandline -opc)\n"
              "    set -l last (commandline -ct)\n"
              "    set -l program $words[1]\n"
              "    set -e words[1]\n"
              "    for word in ($program completion --line -- $words \"$last\" 2>/dev/null)\n"
              "        if test \"$word\" = " FILES_MARK "\n"
              "            __fish_complete_path \"$last\"\n"
              "        else\n"
              "            printf '%s\\n' $word\n"
              "        end\n"
              "    end\n"
              "end\n"
              "complete -c berth -f -a '(__berth_complete)'\n" },
};

typedef struct {
    const char *typed; /* the word so far */
    const Command *command;
    size_t operands;         /* before that word */
    const Setting *awaiting; /* the flag whose value it is */
    bool flags_ended;
    Settings settings; /* for finding the server */
} Line;

/* Only what no shell would read as more than a word, since names come from other people. */
static void offer(const Line *line, const char *word)
{
    AUTO_FREE char *quoted = word ? shell_quote(word) : NULL;

    if (word && *word != ':' && text_equal(word, quoted) && text_after(word, line->typed))
        print_line(word, NULL);
}

static void offer_commands(const Line *line, const char *group)
{
    AUTO_FREE char *previous = NULL;

    for (const Command *command = command_table; command->name; command++) {
        const char *name = command_name_in(command, group);
        char *word = name ? xstrndup(name, strcspn(name, " ")) : NULL;
        if (!text_equal(word, previous))
            offer(line, word);
        free(previous);
        previous = word;
    }
}

static void offer_flags(const Line *line)
{
    for (const Setting *setting = setting_table; setting->name; setting++) {
        AUTO_FREE char *flag = xasprintf("--%s", setting->name);
        if (setting->commands & line->command->bit)
            offer(line, flag);
    }
}

static void offer_values(const Line *line, const Setting *setting)
{
    static const char *const levels[] = { "debug", "info", "warning", "error", NULL };
    bool is_runtime = setting->type == SETTING_RUNTIME || setting->type == SETTING_RUNTIMES;
    const char *const *values = is_runtime                       ? runtime_names
                                : setting->type == SETTING_LEVEL ? levels
                                                                 : NULL;

    if (setting->type == SETTING_PATH || setting->type == SETTING_PATHS)
        print_line(FILES_MARK, NULL);
    for (; values && *values; values++)
        offer(line, *values);
}

/* By name; by short id if it has none, or once that is being typed. */
static void offer_items(const Line *line, const ItemKind *kind, const char *path,
                        const char *suffix)
{
    AUTO_CONNECTION Connection connection;
    const json_t *item;
    size_t index;

    alarm(LOOKUP_SECONDS);
    if (!connection_open(&connection, &line->settings, false, NULL))
        return;
    AUTO_JSON json_t *items = lookup_list(&connection.client, kind, path, NULL);
    json_array_foreach (items, index, item) {
        const char *name = json_get_text(item, kind->name_key);
        AUTO_FREE char *by_name =
            name && *name && *name != '-' ? xasprintf("%s%s", name, suffix) : NULL;
        AUTO_FREE char *by_id =
            xasprintf("%s%s", lookup_short_id(json_get_text(item, kind->id_key)), suffix);
        offer(line, by_name);
        if (!by_name || *line->typed)
            offer(line, by_id);
    }
}

/* The usage line says what each operand is. */
static void offer_operands(const Line *line)
{
    AUTO_FREE char *usage = xstrdup(line->command->operands);
    char *rest = usage;
    const char *wanted = strsep(&rest, " ");

    for (size_t i = 0; i < line->operands && wanted && !strstr(wanted, "..."); i++)
        wanted = strsep(&rest, " ");
    wanted = wanted ? wanted + strspn(wanted, "[") : "";

    bool is_path = text_after(wanted, "SANDBOX:");
    if (is_path && !strchr(line->typed, ':'))
        print_line(FILES_MARK, NULL);
    if (text_after(wanted, "SANDBOX"))
        offer_items(line, &sandbox_kind, "/v1/sandboxes", is_path ? ":" : "");
    if (text_after(wanted, "SNAPSHOT"))
        offer_items(line, &snapshot_kind, "/v1/snapshots", "");
    for (size_t i = 0; text_equal(wanted, "SHELL") && i < COUNT_OF(shells); i++)
        offer(line, shells[i].name);
}

static const Setting *flag_awaiting_value(const Line *line, const char *word)
{
    const char *name = text_after(word, "--");

    for (const Setting *setting = setting_table; setting->name; setting++) {
        if ((setting->commands & line->command->bit) && setting->type != SETTING_SWITCH &&
            (name ? text_equal(setting->name, name) : setting->letter == word[strlen(word) - 1]))
            return setting;
    }
    return NULL;
}

static void read_word(Line *line, char *word)
{
    const Setting *awaiting = TAKE(line->awaiting);

    if (awaiting) {
        if (text_equal(awaiting->name, "state-dir"))
            line->settings.state_dir = word;
    } else if (line->flags_ended || *word != '-' || !word[1]) {
        line->flags_ended |= settings_flags_end_after(line->command->bit, ++line->operands);
    } else if (text_equal(word, "--")) {
        line->flags_ended = true;
    } else {
        line->awaiting = flag_awaiting_value(line, word);
    }
}

static void complete(const Settings *settings)
{
    char *const *words = settings->operands.items;
    size_t last = settings->operands.count - 1;
    Line line = { words[last], .settings.state_dir = settings->state_dir };
    size_t next = 0;

    for (const Command *command = command_table; last && command->name; command++) {
        if (text_equal(command->name, words[0]) ||
            (last > 1 && text_equal(command_name_in(command, words[0]), words[1]))) {
            line.command = command;
            next = strchr(command->name, ' ') ? 2 : 1;
        }
    }
    if (!line.command) {
        if (last < 2)
            offer_commands(&line, last && !text_equal(words[0], "help") ? words[0] : NULL);
        return;
    }
    for (; next < last; next++)
        read_word(&line, words[next]);
    if (line.awaiting)
        offer_values(&line, line.awaiting);
    else if (*line.typed == '-' && !line.flags_ended)
        offer_flags(&line);
    else
        offer_operands(&line);
}

int command_completion(const Settings *settings, Error **err)
{
    if (settings->completes_line) {
        complete(settings);
        return EXIT_SUCCESS;
    }
    for (size_t i = 0; settings->operands.count == 1 && i < COUNT_OF(shells); i++) {
        if (text_equal(settings->operands.items[0], shells[i].name))
            return exit_status(print_text(shells[i].script, err));
    }
    error_fill(err, ERR_INVALID, "expected one of bash, zsh and fish");
    return EXIT_USAGE;
}
