#include "cli/help.h"

enum { FLAG_COLUMN = 32 };

const char *command_name_in(const Command *command, const char *group)
{
    const char *rest = group ? text_after(command->name, group) : NULL;
    return group ? (rest && *rest == ' ' ? rest + 1 : NULL) : command->name;
}

char *help_overview(const Command *commands, const char *group)
{
    Buffer text = { 0 };

    buffer_add_text(&text, "Berth runs untrusted code in microVMs, behind an HTTP API.\n\n"
                           "Usage: berth COMMAND [OPTION...]\n\nCommands:\n");
    for (const Command *command = commands; command->name; command++) {
        if (command_name_in(command, group))
            buffer_printf(&text, "  %-17s %s\n", command->name, command->summary);
    }
    buffer_add_text(&text, "\n`berth COMMAND --help` lists a command's options, and "
                           "`berth --version` prints the version.\n");
    return buffer_take_text(&text);
}

char *help_flag(const Setting *setting)
{
    const char letter[] = { setting->letter ? ',' : '\0', ' ', '-', setting->letter, '\0' };

    return xasprintf("--%s%s %s", setting->name, letter,
                     setting->placeholder ? setting->placeholder : "");
}

char *help_values(const Setting *setting)
{
    AUTO_FREE char *range = setting_range(setting);

    if (!setting->preset)
        return TAKE(range);
    return xasprintf("%s%sdefault %s", range ? range : "", range ? "; " : "", setting->preset);
}

static void add_setting(Buffer *text, const Setting *setting)
{
    AUTO_FREE char *flag = help_flag(setting);
    AUTO_FREE char *values = help_values(setting);

    buffer_printf(text, "  %-*s%s\n", FLAG_COLUMN, flag, setting->help);
    if (values)
        buffer_printf(text, "  %-*s(%s)\n", FLAG_COLUMN, "", values);
}

static void add_section(Buffer *text, const char *title, CommandBit command, bool flag_only)
{
    buffer_printf(text, "\n%s\n", title);
    for (const Setting *setting = setting_table; setting->name; setting++) {
        if ((setting->commands & command) && setting->flag_only == flag_only)
            add_setting(text, setting);
    }
}

char *help_for_command(const Command *command)
{
    Buffer text = { 0 };

    buffer_printf(&text, "Usage: berth %s [OPTION...]%s%s\n\n%s.\n", command->name,
                  *command->operands ? " " : "", command->operands, command->summary);
    add_section(&text, "Options:", command->bit, true);
    add_section(&text, "Settings:", command->bit, false);
    buffer_add_text(&text, "\nA setting such as --log-level is also the variable BERTH_LOG_LEVEL "
                           "and the key log-level\nin the config file. A flag beats a variable, "
                           "which beats the file.\n");
    return buffer_take_text(&text);
}
