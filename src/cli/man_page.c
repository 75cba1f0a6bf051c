/* A program of the build. It prints berth(1) from the tables of commands and settings. */
#include <stdio.h>

#include "cli/help.h"

static const char opening[] =
    ".TH BERTH 1 \"\" \"Berth " BERTH_VERSION "\" \"Berth Manual\"\n"
    ".nh\n.ad l\n"
    ".SH NAME\n"
    "berth \\- run untrusted code in microVMs, behind an HTTP API\n"
    ".SH SYNOPSIS\n"
    "\\fBberth\\fR \\fICOMMAND\\fR [\\fIOPTION\\fR...]\n.br\n"
    "\\fBberth \\-\\-version\\fR\n"
    ".SH DESCRIPTION\n"
    "Berth keeps sandboxes: machines that run commands, and can be suspended, forked and deleted.\n"
    "\\fBberth serve\\fR is the server, and most other commands are its clients.\n"
    "A command that needs root says why, and runs itself again through \\fBsudo\\fR(8).\n";

static const char about_settings[] =
    ".SH SETTINGS\n"
    "Each is a flag, a variable, and under the flag's name a key in the file of "
    "\\fB\\-\\-config\\fR.\n"
    "A flag beats a variable, which beats the file.\n"
    "\\fBberth\\fR \\fICOMMAND\\fR \\fB\\-\\-help\\fR lists those that a command uses.\n";

static const char closing[] =
    ".SH ENVIRONMENT\n"
    ".TP\n.BR SPACE_API_URL \", \" SPACE_API_TOKEN\n"
    "The server that clients use, in place of the one on the state directory.\n"
    ".TP\n.B SSL_CERT_FILE\nThe authorities that clients trust.\n"
    ".SH EXIT STATUS\n"
    "0 for success, 2 for a usage error, and 1 for any other failure.\n"
    "\\fBrun\\fR, \\fBexec\\fR and \\fBshell\\fR give the program's own, 124 after a timeout,\n"
    "and 125 if Berth fails.\n"
    ".SH FILES\n"
    ".TP\n.I /etc/berth/berth.conf\nThe settings of \\fBberth.service\\fR.\n"
    ".TP\n.I /var/lib/berth\nSandboxes, records and credentials.\n"
    ".TP\n.I /var/cache/berth\nThe guest kernel and the built-in templates.\n"
    ".SH SEE ALSO\n"
    "The manual, which is installed in \\fIshare/doc/berth\\fR.\n";

static void put_escaped(const char *text)
{
    fputs("\\&", stdout); /* or a leading dot would be a request */
    for (; *text; text++) {
        const char *escape = *text == '-'    ? "\\-"
                             : *text == '\\' ? "\\e"
                             : *text == '\'' ? "\\(aq"
                             : *text == '`'  ? "\\(ga"
                                             : NULL;
        if (escape)
            fputs(escape, stdout);
        else
            putchar(*text);
    }
}

static void put_line(const char *before, const char *text, const char *after)
{
    fputs(before, stdout);
    put_escaped(text);
    puts(after);
}

static void put_setting(const Setting *setting)
{
    AUTO_FREE char *flag = help_flag(setting);
    AUTO_FREE char *values = help_values(setting);
    AUTO_FREE char *variable = setting_variable(setting);

    put_line(".TP\n\\fB", flag, "\\fR");
    put_line("", setting->help, values ? "" : ".");
    if (values)
        put_line("(", values, ").");
    if (!setting->flag_only)
        put_line("Variable: \\fB", variable, "\\fR.");
}

static void put_command(const Command *command)
{
    AUTO_FREE char *usage = xasprintf("berth %s %s", command->name, command->operands);

    put_line(".SS ", usage, "");
    put_line("", command->summary, ".");
    for (const Setting *setting = setting_table; setting->name; setting++) {
        if (setting->flag_only && (setting->commands & command->bit) && setting->letter != 'h')
            put_setting(setting);
    }
}

int main(void)
{
    fputs(opening, stdout);
    puts(".SH COMMANDS");
    for (const Command *command = command_table; command->name; command++)
        put_command(command);
    fputs(about_settings, stdout);
    for (const Setting *setting = setting_table; setting->name; setting++) {
        if (!setting->flag_only)
            put_setting(setting);
    }
    fputs(closing, stdout);
    return exit_status(fflush(stdout) == 0 && !ferror(stdout));
}
