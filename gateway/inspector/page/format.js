// Numbers, times and names, as people read them.

const whole = new Intl.NumberFormat("en");
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const shares = new Intl.NumberFormat("en", { style: "percent", maximumSignificantDigits: 3 });
const TIME = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const times = new Intl.DateTimeFormat(undefined, TIME);
const dates = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", ...TIME });

export const OUTCOMES = { fine: "Fine", saved: "Saved", spoilt: "Spoilt", failed: "Failed", abandoned: "Abandoned" };

export const number = (value) => whole.format(value);
export const roughly = (value) => compact.format(value);
export const percent = (share) => (share === null ? "–" : shares.format(share));
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const joined = (...facts) => facts.filter(Boolean).join(" · ");
export const dateAndTime = (date) => dates.format(date);

export function duration(ms) {
  if (ms === null || ms === undefined) return "–";
  if (ms < 999.5) return `${ms.toFixed(ms < 10 ? 1 : 0)} ms`;
  return `${(ms / 1000).toFixed(ms < 10_000 ? 2 : 1)} s`;
}

/** With its date, unless it is today. */
export function moment(date) {
  return (date.toDateString() === new Date().toDateString() ? times : dates).format(date);
}
