#include "cli/endpoint.h"

#include <string.h>

#include "base/utf8.h"
#include "cli/announcement.h"
#include "cli/credentials.h"
#include "cli/transfer.h"

#define READY_PATIENCE (2 * SECOND)

void endpoint_free(Endpoint *endpoint)
{
    free(endpoint->api_url);
    free(endpoint->data_url);
    free(endpoint->token);
    free(endpoint->public_url);
    free(endpoint->bundle);
    free(endpoint->side_bundle);
    *endpoint = (Endpoint){ 0 };
}

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

bool endpoint_is_in_environment(void)
{
    return variable("SPACE_API_URL") != NULL;
}

static char *origin_from(const char *name, Error **err)
{
    const char *url = variable(name);

    if (!text_after(url, "http://") && !text_after(url, "https://")) {
        error_fill(err, ERR_INVALID, "%s: \"%s\" is not an http:// or https:// URL", name, url);
        return NULL;
    }
    size_t len = strlen(url);
    while (url[len - 1] == '/')
        len--;
    return xstrndup(url, len);
}

bool endpoint_from_environment(Endpoint *endpoint, Error **err)
{
    const char *token = variable("SPACE_API_TOKEN");
    const char *data = variable("SPACE_DATA_PLANE_URL") ? "SPACE_DATA_PLANE_URL" : "SPACE_API_URL";

    if (!token)
        return error_set(err, ERR_INVALID, "SPACE_API_URL is set, but SPACE_API_TOKEN is not");
    if (utf8_has_control(bytes_of_text(token)))
        return error_set(err, ERR_INVALID, "SPACE_API_TOKEN holds a control character");
    endpoint_free(endpoint);
    endpoint->token = xstrdup(token);
    return (endpoint->api_url = origin_from("SPACE_API_URL", err)) &&
           (endpoint->data_url = origin_from(data, err));
}

bool endpoint_from_state(State *state, Endpoint *endpoint, Error **err)
{
    AUTO_JSON json_t *server = state_visit(state, err) ? announcement_read(state, err) : NULL;
    Credentials credentials;

    if (!server || !credentials_read(state, &credentials, err))
        return false;
    const json_t *urls = json_object_get(server, "urls");
    const char *first = json_string_value(json_array_get(urls, 0));
    const char *second = json_string_value(json_array_get(urls, 1));

    endpoint_free(endpoint);
    *endpoint = (Endpoint){
        .api_url = xstrdup(first),
        .data_url = xstrdup(second ? second : first),
        .token = xstrdup(credentials.api_key),
        .public_url = xstrdup(json_get_text(server, "public_url")),
        .bundle = xstrdup(json_get_text(server, "bundle")),
        .side_bundle = xstrdup(json_get_text(server, "side_bundle")),
        .on_demand = json_get_bool(server, "on_demand"),
    };
    return true;
}

bool endpoint_is_ready(const Endpoint *endpoint)
{
    AUTO_FREE char *url = xasprintf("%s/readyz", endpoint->api_url);
    Transfer transfer = { .method = "GET", .url = url, .patience = READY_PATIENCE };
    AUTO_REPLY Reply reply = { 0 };

    return transfer_run(&transfer, &reply, NULL) && reply.status == 200;
}
