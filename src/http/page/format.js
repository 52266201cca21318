// Numbers and names as people read them.

const WHOLE = new Intl.NumberFormat(undefined, { maximumFractionDigits: 0 });
const BRIEF = new Intl.NumberFormat(undefined, { maximumSignificantDigits: 3 });
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

const BYTE_UNITS = ["MiB", "GiB", "TiB", "PiB"];

/** The standard resources. One that is measured in bytes has the unit of its amounts. */
const RESOURCES = new Map([
  ["memory_mb", { label: "RAM", unit: "MiB" }],
  ["vcpus", { label: "vCPUs", unit: "" }],
  ["disk_gb", { label: "Disk", unit: "GiB" }],
]);

/** @param {number} number */
export const whole = (number) => WHOLE.format(number);

/** @param {number} number */
const brief = (number) => BRIEF.format(number);

/** @param {number} perSecond */
export const rate = (perSecond) => brief(Math.round(perSecond * 100) / 100);

/** @param {number} timeMs */
export const clock = (timeMs) => CLOCK.format(timeMs);

/**
 * Rounded down, so that only what is full reads as 100%.
 * @param {number} share
 */
export const percent = (share) => `${Math.floor(share * 100 + 1e-9)}%`;

/** @param {number} seconds */
export const duration = (seconds) => (seconds < 1 ? `${brief(seconds * 1000)} ms` : `${brief(seconds)} s`);

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {string} resource */
export const label = (resource) => RESOURCES.get(resource)?.label ?? resource;

/**
 * @param {string} resource
 * @param {number} quantity
 */
export function amount(resource, quantity) {
  let unit = BYTE_UNITS.indexOf(RESOURCES.get(resource)?.unit ?? "");
  if (unit < 0) return whole(quantity);
  for (; quantity >= 1024 && unit < BYTE_UNITS.length - 1; unit++) quantity /= 1024;
  return `${quantity >= 1000 ? whole(quantity) : brief(quantity)} ${BYTE_UNITS[unit]}`;
}

/**
 * @param {string} resource
 * @param {number} used
 * @param {number | null} limit
 */
export function usage(resource, used, limit) {
  return amount(resource, used) + (limit === null ? ", no limit" : ` of ${amount(resource, limit)}`);
}

/**
 * Where there is none of a resource, none is free.
 * @param {number} used
 * @param {number} limit
 */
export const shareOf = (used, limit) => (limit > 0 ? used / limit : 1);

/** @param {number} seconds */
export function age(seconds) {
  if (seconds < 60) return seconds < 2 ? "now" : `${seconds} s ago`;
  return seconds < 3600
    ? `${Math.floor(seconds / 60)} min ago`
    : `${whole(Math.floor(seconds / 3600))} h ago`;
}
