// The view, the open request and the filters are kept in the address, so that Back, reloading and links work.

export const FILTERS = ["text", "fault", "model", "key", "user", "since", "until"];

const encoded = (values) => String(new URLSearchParams(Object.entries(values).filter(([, value]) => value)));

export const current = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const linkTo = (changes) => `#${encoded({ ...current(), ...changes })}`;

/** With no step in the browser's history. */
export function replace(changes) {
  history.replaceState(null, "", linkTo(changes));
  dispatchEvent(new HashChangeEvent("hashchange"));
}

export function filters() {
  const values = current();
  return Object.fromEntries(FILTERS.filter((name) => values[name]).map((name) => [name, values[name]]));
}
