/* Gathers the settings from their sources, the strongest first. */
#include "cli/settings.h"

#include <assert.h>
#include <fcntl.h>
#include <string.h>

#include "base/file.h"
#include "cli/config_file.h"
#include "cli/suggest.h"

enum { SETTINGS_MAX = 192 };

typedef enum { FROM_NOWHERE, FROM_PRESET, FROM_FILE, FROM_VARIABLE, FROM_FLAG } Source;

typedef struct {
    CommandBit command;
    Settings *settings;
    Source sources[SETTINGS_MAX];
    bool in_file[SETTINGS_MAX];
} Reader;

static size_t index_of(const Setting *setting)
{
    assert(setting - setting_table < SETTINGS_MAX);
    return (size_t)(setting - setting_table);
}

/* A value that loses, or that is for another command, is still checked. */
static bool offer(Reader *reader, const Setting *setting, Source source, const char *text,
                  Error **err)
{
    Source *winner = &reader->sources[index_of(setting)];
    AUTO_SETTINGS Settings unused = { 0 };

    if (source < *winner || !(setting->commands & reader->command))
        return setting_store(setting, text, &unused, err);
    *winner = source;
    return setting_store(setting, text, reader->settings, err);
}

static const Setting *find_flag(CommandBit command, const char *name, Error **err)
{
    Suggestion suggestion = { .typed = name };
    bool is_for_others = false;

    for (const Setting *setting = setting_table; setting->name; setting++) {
        bool matches = text_equal(setting->name, name);
        if (!(setting->commands & command))
            is_for_others |= matches;
        else if (matches)
            return setting;
        else
            suggestion_offer(&suggestion, setting->name);
    }
    AUTO_FREE char *hint = suggestion_text(&suggestion, "--");
    if (is_for_others)
        error_fill(err, ERR_INVALID, "this command does not take --%s", name);
    else
        error_fill(err, ERR_INVALID, "unknown flag --%s%s", name, hint);
    return NULL;
}

/* `value` is NULL unless it was part of the flag's word. Leaves *args at the last word used. */
static bool read_value(Reader *reader, const Setting *setting, const char *value,
                       char *const **args, Error **err)
{
    if (!value && setting->type != SETTING_SWITCH) {
        value = *++*args;
        if (!value || text_after(value, "--"))
            return error_set(err, ERR_INVALID, "--%s needs a value: %s", setting->name,
                             setting->placeholder);
    }
    return offer(reader, setting, FROM_FLAG, value ? value : "true", err) ||
           error_wrap(err, "--%s", setting->name);
}

static bool read_long_flag(Reader *reader, char *const **args, Error **err)
{
    const char *word = **args + 2;
    const char *equals = strchr(word, '=');
    AUTO_FREE char *name = xstrndup(word, strcspn(word, "="));
    const Setting *setting = find_flag(reader->command, name, err);

    return setting && read_value(reader, setting, equals ? equals + 1 : NULL, args, err);
}

static const Setting *find_letter(CommandBit command, char letter)
{
    for (const Setting *setting = setting_table; setting->name; setting++) {
        if (setting->letter == letter && (setting->commands & command))
            return setting;
    }
    return NULL;
}

/* Switches share a word, as in -it, and the last flag may have its value there too. */
static bool read_short_flags(Reader *reader, char *const **args, Error **err)
{
    const char *word = **args;

    for (const char *rest = word + 1; *rest;) {
        const Setting *setting = find_letter(reader->command, *rest++);
        if (!setting)
            return error_set(err, ERR_INVALID, "unknown flag %s%s", word,
                             word[2] ? "; long flags start with two dashes" : "");
        if (*rest && (*rest == '=' || setting->type != SETTING_SWITCH))
            return read_value(reader, setting, rest + (*rest == '='), args, err);
        if (!read_value(reader, setting, NULL, args, err))
            return false;
    }
    return true;
}

bool settings_flags_end_after(CommandBit command, size_t operands)
{
    return (command == COMMAND_RUN && operands >= 1) || (command == COMMAND_EXEC && operands >= 2);
}

static bool read_flags(Reader *reader, char *const *args, Error **err)
{
    TextList *operands = &reader->settings->operands;
    bool flags_ended = false;

    for (; *args; args++) {
        if (flags_ended || **args != '-' || text_equal(*args, "-")) {
            text_list_add(operands, *args);
            flags_ended |= settings_flags_end_after(reader->command, operands->count);
        } else if (text_equal(*args, "--")) {
            flags_ended = true;
        } else if (!(text_after(*args, "--") ? read_long_flag : read_short_flags)(reader, &args,
                                                                                  err)) {
            return false;
        }
    }
    return true;
}

static bool read_variables(Reader *reader, Error **err)
{
    for (const Setting *setting = setting_table; setting->name; setting++) {
        if (setting->flag_only || !(setting->commands & reader->command))
            continue;
        AUTO_FREE char *variable = setting_variable(setting);
        const char *value = getenv(variable);
        if (value && *value && !offer(reader, setting, FROM_VARIABLE, value, err))
            return error_wrap(err, "%s", variable);
    }
    return true;
}

static const Setting *find_key(const char *key, Error **err)
{
    Suggestion suggestion = { .typed = key };

    for (const Setting *setting = setting_table; setting->name; setting++) {
        bool is_key = !setting->flag_only && !text_equal(setting->name, "config");
        if (!text_equal(setting->name, key)) {
            if (is_key)
                suggestion_offer(&suggestion, setting->name);
            continue;
        }
        if (is_key)
            return setting;
        error_fill(err, ERR_INVALID, "%s cannot be set in a file; use --%s", key, key);
        return NULL;
    }
    AUTO_FREE char *hint = suggestion_text(&suggestion, "");
    error_fill(err, ERR_INVALID, "unknown key \"%s\"%s", key, hint);
    return NULL;
}

/* A file means the same from every working directory. */
static char *beside_file(const char *file, const char *path)
{
    const char *slash = strrchr(file, '/');

    if (!slash || strchr("/~", *path))
        return xstrdup(path);
    return xasprintf("%.*s/%s", (int)(slash - file), file, path);
}

static bool read_key(const char *key, const char *value, void *context, Error **err)
{
    Reader *reader = context;
    const Setting *setting = find_key(key, err);

    if (!setting)
        return false;
    if (reader->in_file[index_of(setting)] && !setting_is_list(setting))
        return error_set(err, ERR_INVALID, "%s is set twice", key);
    reader->in_file[index_of(setting)] = true;

    AUTO_FREE char *path =
        setting->type == SETTING_PATH ? beside_file(reader->settings->config, value) : NULL;
    return offer(reader, setting, FROM_FILE, path ? path : value, err) ||
           error_wrap(err, "%s", key);
}

static bool read_file(Reader *reader, const char *path, Error **err)
{
    AUTO_BUFFER Buffer text = { 0 };

    if (!file_read(AT_FDCWD, path, CONFIG_FILE_MAX, &text, err))
        return error_wrap(err, "read the config file");
    return config_parse(buffer_bytes(&text), read_key, reader, err) || error_wrap(err, "%s", path);
}

static bool read_presets(Reader *reader, Error **err)
{
    for (const Setting *setting = setting_table; setting->name; setting++) {
        if (setting->preset && !offer(reader, setting, FROM_PRESET, setting->preset, err))
            return false;
    }
    return true;
}

bool settings_read(CommandBit command, char *const *args, Settings *settings, Error **err)
{
    Reader reader = { .command = command, .settings = settings };

    if (!read_flags(&reader, args, err))
        return false;
    return settings->help || (read_variables(&reader, err) &&
                              (!settings->config || read_file(&reader, settings->config, err)) &&
                              read_presets(&reader, err));
}

void settings_free(Settings *settings)
{
    for (const Setting *setting = setting_table; setting->name; setting++)
        setting_clear(setting, settings);
    text_list_free(&settings->operands);
}
