const THREE_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const CLOCK = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });

/** @param {number} value */
export const number = (value) => (value < 100 ? THREE_DIGITS : WHOLE).format(value);

/** @param {Date} time */
export const clock = (time) => CLOCK.format(time);

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @type {(seconds: number) => [value: string, unit: string]} */
export const duration = (seconds) =>
  seconds < 1 ? [number(seconds * 1000), "ms"] : [number(seconds), "s"];

/** @param {number} bytes */
export const size = (bytes) =>
  bytes < 2 ** 30 ? `${number(bytes / 2 ** 20)} MiB` : `${number(bytes / 2 ** 30)} GiB`;

/** @type {(range: {first: number, count: number}) => string} */
export const span = ({ first, count }) =>
  count === 1 ? `${first}` : `${first}–${first + count - 1}`;

/**
 * Joins the parts that are there.
 * @param {(string | false | undefined)[]} parts
 */
export const facts = (...parts) => parts.filter(Boolean).join(" · ");
