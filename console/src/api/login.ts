// The login token. It lives in this tab's session storage: a cookie would go to every port of the
// host, and local storage would outlast the tab and be open to whatever is served here next.

const KEY = "berth.token.v1";

export const loginEvents = new EventTarget();

export function loginToken(): string | null {
  return sessionStorage.getItem(KEY);
}

export function beginLogin(token: string): void {
  sessionStorage.setItem(KEY, token);
  loginEvents.dispatchEvent(new Event("begin"));
}

/** `expired` is for a login that the server, and not the user, has ended. */
export function endLogin(how: "expired" | "left"): void {
  sessionStorage.removeItem(KEY);
  loginEvents.dispatchEvent(new Event(how));
}
