#include "sandbox/egress/aws.h"

#include <curl/curl.h>
#include <stdio.h>
#include <string.h>

#define ORG_PLACEHOLDER "{org_id}"

enum { REGION_SIZE = 33, REPLY_MAX = 256 << 10, FETCH_SECONDS = 10 };

static bool read_region(const char *arn, char region[REGION_SIZE])
{
    int end = 0;

    return sscanf(arn,
                  "arn:%*[a-z-]:secretsmanager:%32[a-z0-9-]:%*[0-9]:secret:%*[A-Za-z0-9/_+=.@!-]%n",
                  region, &end) == 1 &&
           end && !arn[end];
}

bool aws_arn_is_valid(const char *arn)
{
    char region[REGION_SIZE];
    return read_region(arn, region);
}

static bool has_prefix(const char *arn, const char *prefix, Id org_id)
{
    const char *place = strstr(prefix, ORG_PLACEHOLDER);
    AUTO_FREE char *filled = place ? xasprintf("%.*s%s%s", (int)(place - prefix), prefix,
                                               org_id.text, place + strlen(ORG_PLACEHOLDER))
                                   : xstrdup(prefix);
    return text_after(arn, filled) != NULL;
}

bool aws_permits(const AwsConfig *config, Id org_id, const char *arn, Error **err)
{
    if (!config->endpoint)
        return error_set(err, ERR_FORBIDDEN,
                         "no ARN is permitted: the operator has not set --aws-secrets-endpoint");
    for (size_t i = 0; i < json_array_size(config->prefixes); i++) {
        if (has_prefix(arn, json_string_value(json_array_get(config->prefixes, i)), org_id))
            return true;
    }
    return error_set(err, ERR_FORBIDDEN, "this ARN starts with no --aws-secret-prefix");
}

static size_t receive(char *data, size_t size, size_t count, void *context)
{
    Buffer *reply = context;

    if (reply->len + size * count > REPLY_MAX)
        return 0;
    buffer_add(reply, data, size * count);
    return size * count;
}

static void sign(CURL *curl, const AwsConfig *config, const char *arn, struct curl_slist **headers)
{
    char region[REGION_SIZE] = "";

    read_region(arn, region);
    AUTO_FREE char *scope = xasprintf("aws:amz:%s:secretsmanager", region);
    curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, scope);
    curl_easy_setopt(curl, CURLOPT_USERNAME, config->access_key_id);
    curl_easy_setopt(curl, CURLOPT_PASSWORD, config->secret_access_key);
    *headers = curl_slist_append(*headers, "Content-Type: application/x-amz-json-1.1");
    *headers = curl_slist_append(*headers, "X-Amz-Target: secretsmanager.GetSecretValue");
    if (config->session_token) {
        AUTO_FREE char *token = xasprintf("X-Amz-Security-Token: %s", config->session_token);
        *headers = curl_slist_append(*headers, token);
    }
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, *headers);
}

static bool post(const AwsConfig *config, const char *arn, long *status, Buffer *reply, Error **err)
{
    AUTO_JSON json_t *request = json_pack("{ss}", "SecretId", arn);
    AUTO_FREE char *body = json_compact(request);
    struct curl_slist *headers = NULL;
    CURL *curl = curl_easy_init();

    if (!curl)
        return error_set(err, ERR_UNAVAILABLE, "libcurl does not start");
    sign(curl, config, arn, &headers);
    curl_easy_setopt(curl, CURLOPT_URL, config->endpoint);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_NOPROXY, text_after(config->endpoint, "http://") ? "*" : NULL);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)FETCH_SECONDS);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, reply);
    CURLcode code = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, status);
    curl_easy_cleanup(curl);
    curl_slist_free_all(headers);
    return code == CURLE_OK || error_set(err, ERR_UNAVAILABLE, "%s", curl_easy_strerror(code));
}

json_t *aws_fetch(const AwsConfig *config, const char *arn, Error **err)
{
    AUTO_BUFFER Buffer reply = { 0 };
    long status = 0;

    if (!post(config, arn, &status, &reply, err))
        return NULL;
    AUTO_JSON json_t *answer = json_loadb(buffer_text(&reply), reply.len, 0, NULL);
    json_t *value = json_object_get(answer, "SecretString");
    const char *type = json_get_text(answer, "__type");
    bool may_pass = status >= 500 || status == 429 || (type && strstr(type, "Throttling"));

    if (status == 200 && json_is_string(value))
        return json_incref(value);
    /* Only the type is quoted: a message about a signature repeats the request, token and all. */
    if (status == 200)
        error_fill(err, ERR_PRECONDITION, "the reply has no SecretString");
    else
        error_fill(err, may_pass ? ERR_UNAVAILABLE : ERR_PRECONDITION, "status %ld, %.100s", status,
                   type ? type : "with no type of error");
    return NULL;
}
