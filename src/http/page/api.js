// The worker's JSON API, as docs/dashboard.md describes it. Only the fields that the page reads are typed.

import { shown } from "./place.js";

/** @typedef {"up" | "disabled" | "silent" | "down"} HostState */

/**
 * @typedef {object} Overview
 * @property {string} version
 * @property {string} zone
 * @property {boolean} ready
 * @property {string} health
 * @property {Record<HostState, number>} hosts
 * @property {number} instances
 * @property {number} waiting
 * @property {number} evicting
 * @property {number} evacuating
 * @property {Record<string, number>} events
 * @property {number} overdue_claims
 * @property {{name: string, allocated: number, capacity: number}[]} resources
 * @property {Record<string, boolean>} children
 * @property {Record<string, number>} refusals
 * @property {{journal_lag_seconds: number, disagreements: number}} worker
 */

/**
 * @typedef {object} Hosts
 * @property {string[]} name
 * @property {(string | null)[]} node
 * @property {HostState[]} state
 * @property {string[][]} aggregates
 * @property {number[]} instances
 * @property {{name: string, allocated: (number | null)[], capacity: (number | null)[]}[]} resources
 */

/** @typedef {{used: number, limit: number | null}} Meter */

/**
 * @typedef {object} HostDetail
 * @property {string} host
 * @property {string | null} node
 * @property {HostState} state
 * @property {string | null} disabled_reason
 * @property {number | null} report_age_s
 * @property {string | null} host_ip
 * @property {Meter | null} memory_mb
 * @property {Meter | null} vcpus
 * @property {Meter | null} disk_gb
 * @property {Record<string, Meter>} resources
 * @property {string[]} aggregates
 * @property {number} failed_builds
 * @property {{hypervisor_type: string | null, traits: string[]}} platform
 * @property {Topology} [topology]
 * @property {Guest[]} guests
 */

/** @typedef {{cells: Cell[], pools: Pool[]}} Topology */

/**
 * @typedef {object} Cell
 * @property {number} id
 * @property {number[]} cpuset
 * @property {number[]} pcpuset
 * @property {number[]} pinned_cpus
 * @property {number} cpu_usage
 * @property {number} memory
 * @property {number} memory_usage
 * @property {{size_kb: number, total: number, used: number, reserved: number}[]} mempages
 */

/**
 * @typedef {object} Pool
 * @property {string} vendor_id
 * @property {string} product_id
 * @property {string} [address]
 * @property {number} [numa_node]
 * @property {number} count
 * @property {number} total
 * @property {boolean} [is_total_reported]
 */

/**
 * @typedef {object} Guest
 * @property {string} id
 * @property {string | null} name
 * @property {string | null} project_id
 * @property {string | null} flavor
 * @property {{memory_mb: number} | null} size
 * @property {string | null} state
 * @property {string} tenure
 */

/**
 * @typedef {object} Sample
 * @property {number} time_ms
 * @property {number} placed_per_second
 * @property {number} refused_per_second
 * @property {number} gone_per_second
 * @property {number | null} p50_seconds
 * @property {number | null} p99_seconds
 */

/**
 * @typedef {object} Entry
 * @property {number} age_seconds
 * @property {string} kind
 * @property {string | null} request_id
 * @property {string | null} instance
 * @property {number} count
 * @property {string | null} name
 * @property {string | null} flavor
 * @property {string | null} project_id
 * @property {string | null} host
 * @property {string | null} zone
 * @property {string} explanation
 */

/**
 * @typedef {object} Branch
 * @property {string} name
 * @property {string} health
 * @property {{waiting: number, overdue: number}} handed
 * @property {string | null} problem
 * @property {Survey | null} zone
 */

/** @typedef {{name: string, hosts: number, free: {memory_mb: number, vcpus: number}, children: Branch[]}} Survey */
/** @typedef {{tree: Survey, served: string[]}} Zones */

/**
 * @typedef {object} Lease
 * @property {string} id
 * @property {string | null} name
 * @property {string | null} project_id
 * @property {string} kind
 * @property {string} state
 * @property {number} count
 * @property {string | null} flavor
 * @property {string[]} hosts
 * @property {number} duration
 * @property {string | null} expected_start
 * @property {{start: string, end: string}[]} periods
 */

/** @typedef {{now: string, total: number, leases: Lease[]}} Calendar */

/**
 * @typedef {object} Answers
 * @property {Overview} overview
 * @property {Hosts} hosts
 * @property {{nodes: HostDetail[]}} host
 * @property {{samples: Sample[]}} series
 * @property {{entries: Entry[]}} history
 * @property {Calendar} leases
 * @property {Zones} zones
 */

const TOKEN_KEY = "zonecast-token";
const PATIENCE_MS = 15_000;

/** The server answered, with an error. */
export class Refused extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN_KEY) !== null;

/** @param {string | null} token */
export function setToken(token) {
  if (token === null) sessionStorage.removeItem(TOKEN_KEY);
  else sessionStorage.setItem(TOKEN_KEY, token);
}

/**
 * Asks about the zone that is shown.
 * @template {keyof Answers} Name
 * @param {Name} name
 * @param {Record<string, string>} parameters
 * @param {AbortSignal} signal
 * @returns {Promise<Answers[Name]>}
 */
export async function get(name, parameters, signal) {
  const [zone, token] = [shown("zone"), sessionStorage.getItem(TOKEN_KEY)];
  const response = await fetch(
    `api/v1/${name}?${new URLSearchParams({ ...parameters, ...(zone && { zone }) })}`,
    {
      headers: token === null ? {} : { Authorization: `Bearer ${token}` },
      signal: AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)]),
    },
  );
  const answer = await response.json();
  if (!response.ok) throw new Refused(response.status, answer.error);
  return answer;
}
