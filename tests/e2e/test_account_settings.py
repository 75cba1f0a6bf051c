"""--trusted-proxy and --audit-retention."""

import pytest
from account_support import ADMIN, try_login

from harness import wait_until

pytestmark = pytest.mark.runtime_independent


def test_behind_a_trusted_proxy_an_outsider_cannot_lock_the_operator_out(reconfigure):
    server = reconfigure("--trusted-proxy", "127.0.0.0/8")
    email, right = server.credentials["email"], server.credentials["password"]

    def status(hops, password):
        return try_login(server.api, email, password, headers={"X-Forwarded-For": hops}).status

    assert status("192.0.2.1", right) == 200
    # Only the last hop is the proxy's word.
    guesses = [status(f"192.0.2.1, 198.51.100.{n % 4}", "a guess") for n in range(36)]
    assert guesses[:30] == [401] * 30 and 429 in guesses[30:]
    assert status("192.0.2.1", right) == 200
    newest = server.log_in().get(f"{ADMIN}/audit-events?limit=3").expect(200)
    assert [each["address"] for each in newest] == ["127.0.0.1", "192.0.2.1", "198.51.100.3"]


def test_audit_events_go_after_their_retention(reconfigure):
    operator = reconfigure().log_in()
    assert operator.get(f"{ADMIN}/audit-events").expect(200)
    reconfigure("--audit-retention", "0.1s")
    wait_until(lambda: operator.get(f"{ADMIN}/audit-events").expect(200) == [], "their end")
