#include "sandbox/quota/shares.h"

typedef struct {
    json_t *busy_of_user;  /* how many sandboxes */
    json_t *shares_of_org; /* the sum over its busy users */
    int64_t all_shares;    /* the sum over busy organizations */
} Census;

static int64_t add(json_t *counts, const char *key, int64_t amount)
{
    int64_t before = json_get_int(counts, key);

    json_object_set_new(counts, key, json_integer(before + amount));
    return before;
}

/* An organization's builds have no user, and count as one. */
static const char *user_key(const Claim *claim)
{
    return id_is_set(claim->payer.user_id) ? claim->payer.user_id.text : claim->payer.org_id.text;
}

static void divide_for(Claim *claim, const Census *census)
{
    int64_t siblings = json_get_int(census->busy_of_user, user_key(claim));
    int64_t colleagues = json_get_int(census->shares_of_org, claim->payer.org_id.text);
    double of_org = (double)claim->user_share /
                    (double)(colleagues + (siblings ? 0 : claim->user_share)) /
                    (double)(siblings + !claim->is_busy);
    double weight = (double)claim->org_share * of_org;
    bool has_rival = json_object_size(census->busy_of_user) > (siblings ? 1U : 0U);

    claim->weight = MAX_OF((int64_t)(weight + 0.5), 1);
    claim->part =
        has_rival ? weight / (double)(census->all_shares + (colleagues ? 0 : claim->org_share)) : 0;
}

void shares_divide(Claim *claims, size_t count)
{
    AUTO_JSON json_t *busy_of_user = json_object();
    AUTO_JSON json_t *shares_of_org = json_object();
    Census census = { busy_of_user, shares_of_org, 0 };

    for (const Claim *claim = claims; claim < claims + count; claim++) {
        if (claim->is_busy && !add(busy_of_user, user_key(claim), 1) &&
            !add(shares_of_org, claim->payer.org_id.text, claim->user_share))
            census.all_shares += claim->org_share;
    }
    for (size_t i = 0; i < count; i++)
        divide_for(&claims[i], &census);
}
