// Talks to the peer that served the page.

// The token comes in the URL's fragment. It moves to storage at once, which
// keeps it out of screenshots and bookmarks.
let token;

export function takeToken() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token")?.match(/^\w+/)?.[0];
  if (given) history.replaceState(null, "", "/");
  token = given ?? remembered("token");
  if (given) remember("token", given);
}

// The job whose tab was picked stands in the fragment, so that a reload keeps it.
export const pickedJob = () => new URLSearchParams(location.hash.slice(1)).get("job");

export const pickJob = (job) => history.replaceState(null, "", `/#${new URLSearchParams({ job })}`);

// A browser may be set to refuse storage. The page then works until a reload.
export function remember(key, value) {
  try {
    localStorage.setItem(key, value);
  } catch {}
}

export function remembered(key) {
  try {
    return localStorage.getItem(key);
  } catch {
    return null;
  }
}

// ask returns a route's reply. What the peer refuses is thrown with its code.
export async function ask(method, route, parameters = {}, seconds = 0) {
  const response = await fetch(`/dashboard/${route}?${new URLSearchParams(parameters)}`, {
    method,
    headers: { Authorization: `Bearer ${token}` },
    signal: seconds ? AbortSignal.timeout(1000 * seconds) : null,
  });
  const reply = await response.json();
  if (!response.ok) throw Object.assign(new Error(reply.error.message), { code: reply.error.code });
  return reply;
}
