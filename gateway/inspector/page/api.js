// Asking `gateway inspect`.

export class CutOff extends Error {}

export async function get(path, query = {}) {
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`).catch(() => null);
  if (!response || response.status === 403) {
    throw new CutOff("gateway inspect has ended. Start it again, and open the address that it prints.");
  }
  if (response.ok) return response.json();
  const body = await response.json().catch(() => ({}));
  throw new Error(body.error ?? `gateway inspect failed with status ${response.status}.`);
}

/** A `get` that gives null in place of an answer that a later call has overtaken. */
export function latestOnly() {
  let calls = 0;
  return async (path, query) => {
    const call = ++calls;
    try {
      const answer = await get(path, query);
      return call === calls ? answer : null;
    } catch (error) {
      if (call === calls) throw error;
      return null;
    }
  };
}
