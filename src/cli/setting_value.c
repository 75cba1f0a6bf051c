/* From text to a setting's value, wherever the text came from. */
#include <string.h>

#include "api/fields.h"
#include "cli/settings.h"

#define SEPARATORS ", \t"
#define RATIO_MIN 0.001
#define RUNTIME_CHOICE "fc, qemu or container"

static void *slot_of(const Setting *setting, Settings *settings)
{
    return (char *)settings + setting->offset;
}

void text_list_add(TextList *list, const char *text)
{
    list->items = xrealloc(list->items, list->count + 1, sizeof *list->items);
    list->items[list->count++] = xstrdup(text);
}

bool text_list_has(const TextList *list, const char *text)
{
    for (size_t i = 0; i < list->count; i++) {
        if (text_equal(list->items[i], text))
            return true;
    }
    return false;
}

void text_list_free(TextList *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i]);
    free(list->items);
    *list = (TextList){ 0 };
}

char *duration_format(int64_t duration)
{
    static const struct {
        int64_t length;
        char letter;
    } units[] = { { DAY, 'd' }, { HOUR, 'h' }, { MINUTE, 'm' }, { SECOND, 's' } };

    for (size_t i = 0; i < COUNT_OF(units); i++) {
        if (duration % units[i].length == 0)
            return xasprintf("%lld%c", (long long)(duration / units[i].length), units[i].letter);
    }
    AUTO_FREE char *number = xasprintf("%lld.%09lld", duration / SECOND, duration % SECOND);
    size_t len = strlen(number);
    while (number[len - 1] == '0')
        len--;
    return xasprintf("%.*ss", (int)len, number);
}

char *setting_range(const Setting *setting)
{
    if (setting->type == SETTING_NUMBER)
        return xasprintf("%lld to %lld", (long long)setting->min, (long long)setting->max);
    if (setting->type == SETTING_RATIO)
        return xasprintf("%g to %lld, or unlimited", RATIO_MIN, (long long)setting->max);
    if (setting->type == SETTING_LEVEL)
        return xstrdup("debug, info, warning or error");
    if (setting->type == SETTING_RUNTIME || setting->type == SETTING_RUNTIMES)
        return xstrdup(RUNTIME_CHOICE);
    if (setting->type != SETTING_DURATION)
        return NULL;
    AUTO_FREE char *min = duration_format(setting->min);
    AUTO_FREE char *max = duration_format(setting->max);
    return xasprintf("%s to %s", min, max);
}

static bool find_word(const char *const *words, const char *text, int64_t *index)
{
    for (*index = 0; words[*index]; ++*index) {
        if (strcasecmp(words[*index], text) == 0)
            return true;
    }
    return false;
}

static bool store_switch(const char *text, bool *out, Error **err)
{
    static const char *const words[] = {
        "false", "true", "no", "yes", "off", "on", "0", "1", NULL
    };
    int64_t index;

    if (!find_word(words, text, &index))
        return error_set(err, ERR_INVALID, "\"%s\" is neither true nor false", text);
    *out = index % 2;
    return true;
}

static bool store_text(const Setting *setting, const char *text, char **out, Error **err)
{
    if (!*text)
        return error_set(err, ERR_INVALID, "the value is empty");
    if (setting->type == SETTING_PATH && *text == '~')
        return error_set(err, ERR_INVALID, "\"%s\" starts with ~, which only a shell expands",
                         text);
    if (setting->check && !setting->check(text, err))
        return false;
    free(*out);
    *out = xstrdup(text);
    return true;
}

static bool refuse(const Setting *setting, const char *text, const char *wanted, Error **err)
{
    AUTO_FREE char *range = setting_range(setting);
    return error_set(err, ERR_INVALID, "\"%s\" is not %s %s", text, wanted, range);
}

static bool store_number(const Setting *setting, const char *text, int64_t *out, Error **err)
{
    uint64_t value;

    if (!parse_decimal(text, (uint64_t)setting->max, &value) || (int64_t)value < setting->min)
        return refuse(setting, text, "a whole number from", err);
    *out = (int64_t)value;
    return true;
}

static bool store_duration(const Setting *setting, const char *text, int64_t *out, Error **err)
{
    int64_t value;

    if (!duration_parse(text, &value) || value < setting->min || value > setting->max)
        return refuse(setting, text, "a duration (a number and one of s, m, h or d) from", err);
    *out = value;
    return true;
}

static bool store_level(const Setting *setting, const char *text, int64_t *out, Error **err)
{
    static const char *const levels[] = { "debug", "info", "warning", "error", NULL };
    return find_word(levels, text, out) || refuse(setting, text, "one of", err);
}

bool runtime_parse(const char *text, EngineKind *out, Error **err)
{
    int64_t index;

    if (!find_word(runtime_names, strcasecmp(text, "firecracker") == 0 ? "fc" : text, &index))
        return error_set(err, ERR_INVALID, "\"%s\" is not one of " RUNTIME_CHOICE, text);
    *out = (EngineKind)index;
    return true;
}

static bool store_runtime(const Setting *setting, const char *text, char **out, Error **err)
{
    EngineKind kind;
    return runtime_parse(text, &kind, err) && store_text(setting, runtime_names[kind], out, err);
}

static bool store_runtimes(const char *text, TextList *out, Error **err)
{
    AUTO_FREE char *copy = xstrdup(text);
    size_t before = out->count;
    EngineKind kind;

    for (char *rest = copy, *name; (name = strsep(&rest, SEPARATORS));) {
        if (!*name)
            continue;
        if (!runtime_parse(name, &kind, err))
            return false;
        text_list_add(out, runtime_names[kind]);
    }
    return out->count > before || error_set(err, ERR_INVALID, "the value is empty");
}

static bool store_ratio(const Setting *setting, const char *text, double *out, Error **err)
{
    char *end;
    double value = strtod(text, &end);

    if (strcasecmp(text, "unlimited") == 0)
        value = 0;
    else if (*end || text[strspn(text, "0123456789.")] || value < RATIO_MIN ||
             value > (double)setting->max)
        return refuse(setting, text, "a number from", err);
    *out = value;
    return true;
}

static bool is_address(const char *text)
{
    const char *colon = strrchr(text, ':');
    uint64_t port;

    if (!colon || colon == text || !parse_decimal(colon + 1, UINT16_MAX, &port))
        return false;
    return *text == '[' ? colon[-1] == ']' : text + strcspn(text, ":/\"'") == colon;
}

static bool store_addresses(const char *text, TextList *out, Error **err)
{
    AUTO_FREE char *copy = xstrdup(text);
    size_t before = out->count;

    for (char *rest = copy, *address; (address = strsep(&rest, SEPARATORS));) {
        if (!*address)
            continue;
        if (!is_address(address))
            return error_set(err, ERR_INVALID, "\"%s\" is not HOST:PORT or [IPV6]:PORT", address);
        if (out->count == LISTENERS_MAX)
            return error_set(err, ERR_INVALID, "more than %d addresses", LISTENERS_MAX);
        text_list_add(out, address);
    }
    return out->count > before || error_set(err, ERR_INVALID, "the value is empty");
}

static bool store_assignment(const char *text, TextList *out, Error **err)
{
    if (*text == '=' || !strchr(text, '='))
        return error_set(err, ERR_INVALID, "\"%s\" is not KEY=VALUE", text);
    text_list_add(out, text);
    return true;
}

static bool store_item(const Setting *setting, const char *text, TextList *out, Error **err)
{
    if (setting->check && !setting->check(text, err))
        return false;
    text_list_add(out, text);
    return true;
}

static bool store_words(const Setting *setting, const char *text, TextList *out, Error **err)
{
    AUTO_FREE char *copy = xstrdup(text);
    size_t before = out->count;

    for (char *rest = copy, *word; (word = strsep(&rest, SEPARATORS));) {
        if (*word && !store_item(setting, word, out, err))
            return false;
    }
    return out->count > before || error_set(err, ERR_INVALID, "the value is empty");
}

bool setting_store(const Setting *setting, const char *text, Settings *settings, Error **err)
{
    void *slot = slot_of(setting, settings);

    switch (setting->type) {
    case SETTING_SWITCH:
        return store_switch(text, slot, err);
    case SETTING_TEXT:
    case SETTING_PATH:
        return store_text(setting, text, slot, err);
    case SETTING_NUMBER:
        return store_number(setting, text, slot, err);
    case SETTING_DURATION:
        return store_duration(setting, text, slot, err);
    case SETTING_LEVEL:
        return store_level(setting, text, slot, err);
    case SETTING_RUNTIME:
        return store_runtime(setting, text, slot, err);
    case SETTING_RUNTIMES:
        return store_runtimes(text, slot, err);
    case SETTING_RATIO:
        return store_ratio(setting, text, slot, err);
    case SETTING_ADDRESSES:
        return store_addresses(text, slot, err);
    case SETTING_ASSIGNMENTS:
        return store_assignment(text, slot, err);
    case SETTING_PATHS:
    case SETTING_TEXTS:
        return store_item(setting, text, slot, err);
    case SETTING_WORDS:
        return store_words(setting, text, slot, err);
    }
    abort();
}

bool setting_is_list(const Setting *setting)
{
    return setting->type == SETTING_ADDRESSES || setting->type == SETTING_ASSIGNMENTS ||
           setting->type == SETTING_RUNTIMES || setting->type == SETTING_PATHS ||
           setting->type == SETTING_TEXTS || setting->type == SETTING_WORDS;
}

void setting_clear(const Setting *setting, Settings *settings)
{
    if (setting_is_list(setting))
        text_list_free(slot_of(setting, settings));
    else if (setting->type == SETTING_TEXT || setting->type == SETTING_PATH ||
             setting->type == SETTING_RUNTIME)
        free(TAKE(*(char **)slot_of(setting, settings)));
}
